"""Local randomisers: each turns a number in [-1, 1] into an integer that is safe to publish."""

from unpooled.privacy.randomisers.base import Randomiser
from unpooled.privacy.randomisers.binary import RandomisedResponse, two_point
from unpooled.privacy.randomisers.laplace import ClippedLaplace
from unpooled.privacy.randomisers.zhao import hybrid, pm_opt, pm_sub, three_outputs

__all__ = [
    "ClippedLaplace",
    "RandomisedResponse",
    "Randomiser",
    "hybrid",
    "pm_opt",
    "pm_sub",
    "three_outputs",
    "two_point",
]
