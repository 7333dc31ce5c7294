"""Protocols for computing on shared integers modulo 2^64."""

from typing import Any

from unpooled.mpc.protocols.aby3 import Aby3
from unpooled.mpc.protocols.base import Bilinear, Client, Protocol, Scheme

PROTOCOLS: dict[str, type[Protocol[Any]]] = {"aby3": Aby3}

__all__ = ["PROTOCOLS", "Bilinear", "Client", "Protocol", "Scheme"]
