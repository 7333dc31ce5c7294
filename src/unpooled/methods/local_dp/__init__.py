"""Differentially private methods in which each owner randomises its own report."""

from unpooled.methods.base import Method
from unpooled.methods.local_dp.flame import Flame
from unpooled.methods.local_dp.ldp_fedsgd import LdpFedSgd
from unpooled.methods.local_dp.ldp_fl import LdpFl
from unpooled.methods.local_dp.rr_ladp import RrLadp

METHODS: tuple[type[Method], ...] = (LdpFedSgd, Flame, RrLadp, LdpFl)
