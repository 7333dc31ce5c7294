"""Ways to bring owners' updates to the coordinator."""

from unpooled.federated.aggregation.base import LARGEST_VALUE, Aggregation, Collector, Sender
from unpooled.federated.aggregation.masked import Masked
from unpooled.federated.aggregation.plain import Plain

__all__ = ["LARGEST_VALUE", "Aggregation", "Collector", "Masked", "Plain", "Sender"]
