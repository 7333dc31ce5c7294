"""Federated methods in which the coordinator sees only sums."""

from unpooled.methods.base import Method
from unpooled.methods.secure_sum.secagg import SecAgg
from unpooled.methods.secure_sum.verifynet import VerifyNet

METHODS: tuple[type[Method], ...] = (SecAgg, VerifyNet)
