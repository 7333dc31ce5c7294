"""A report of a few randomised coordinates of a vector in [-1, 1], and the mean of such reports."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unpooled.errors import BadMessage
from unpooled.net import Array
from unpooled.privacy.chance import Chance
from unpooled.privacy.randomisers import Randomiser


@dataclass(frozen=True)
class Sampled:
    """Entry j of a report is from the coordinates equal to j modulo `count`, uniformly.

    So the entries are independent, each is the same randomiser at every owner, and which
    coordinates are sent does not depend on the data.
    """

    length: int
    count: int
    randomiser: Randomiser

    @property
    def entries(self) -> int:
        return self.count

    @cached_property
    def rivals(self) -> Array:
        """For each coordinate, the number among which it is drawn."""
        strata = np.arange(self.length) % self.count
        rivals: Array = np.bincount(strata)[strata]
        return rivals

    def report(self, vector: Array, chance: Chance) -> tuple[Array, Array]:
        """The coordinates, and an output for each."""
        drawn = (chance.uniform(self.count) * self.rivals[: self.count]).astype(np.int64)
        coordinates = np.arange(self.count) + self.count * drawn
        return coordinates, self.randomiser.randomise(vector[coordinates], chance)

    def mean(self, coordinates: Array, outputs: Array, owners: int, source: str) -> Array:
        """Unbiased, from all the entries of that many owners in any order."""
        if not (self.holds(coordinates) and self.randomiser.could_give(outputs).all()):
            raise BadMessage(f"A report {source} has a value that no owner could have made.")
        # Otherwise the sum's rounding would show their order, which the shuffler can tie to owners.
        order = np.argsort(outputs)
        estimates = self.randomiser.estimate(outputs[order])
        totals = np.bincount(coordinates[order], estimates, self.length)
        mean: Array = totals / self.expected(owners)
        return mean

    def holds(self, coordinates: Array) -> bool:
        return bool(((coordinates >= 0) & (coordinates < self.length)).all())

    def expected(self, owners: int) -> Array:
        """The number of owners' entries that a coordinate has on average."""
        return owners / self.rivals

    def deviation(self, owners: int) -> float:
        """About the standard deviation of a coordinate of the mean."""
        share = self.count / self.length
        return math.sqrt((self.randomiser.variance + 1 - share) / (owners * share))
