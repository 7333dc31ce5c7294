"""Differentially private methods whose noise protects a sum."""

from unpooled.methods.base import Method
from unpooled.methods.central_dp.dp_fedavg import DpFedAvg
from unpooled.methods.central_dp.geyer import GeyerDp

METHODS: tuple[type[Method], ...] = (DpFedAvg, GeyerDp)
