"""Fixed-point arithmetic over any protocol. There is no cryptography at this level."""

from unpooled.mpc.fixed.encoding import decode, encode, magnitude_limit
from unpooled.mpc.fixed.values import Bit, Fixed

__all__ = ["Bit", "Fixed", "decode", "encode", "magnitude_limit"]
