"""Ways to bring owners' vectors together as a weighted mean."""

from unpooled.federated.aggregation.base import LARGEST_VALUE, Aggregation, Sender
from unpooled.federated.aggregation.masked import Masked
from unpooled.federated.aggregation.plain import Plain

__all__ = ["LARGEST_VALUE", "Aggregation", "Masked", "Plain", "Sender"]
