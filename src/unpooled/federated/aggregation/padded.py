"""FLAME's reports, which the shuffler pads with dummies to a fixed count for each coordinate."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom

from unpooled.federated.aggregation.sampled import Sampled
from unpooled.net import Array
from unpooled.privacy.chance import Chance
from unpooled.privacy.randomisers.base import bounded


@dataclass(frozen=True)
class Padded(Sampled):
    """SS-Double, and with every coordinate SS-Simple. A dummy is the randomiser's output for 0."""

    padding: int

    def fit(self, coordinates: Array, chance: Chance) -> tuple[Array, Array]:
        """Which entries stay, at random where there are too many, and the dummies' coordinates."""
        order = chance.permutation(len(coordinates))
        order = order[np.argsort(coordinates[order], kind="stable")]
        counts = np.bincount(coordinates, minlength=self.length)
        rank = np.arange(len(order)) - (counts.cumsum() - counts)[coordinates[order]]
        lacking = (self.padding - counts).clip(min=0)
        return order[rank < self.padding], np.repeat(np.arange(self.length), lacking)

    def expected(self, owners: int) -> Array:
        kinds, kind = np.unique(self.rivals, return_inverse=True)
        expected: Array = binom.sf(np.arange(self.padding)[:, None], owners, 1 / kinds).sum(axis=0)
        return expected[kind]

    def deviation(self, owners: int) -> float:
        spread = self.randomiser.variance + 1 - self.count / self.length
        return math.sqrt(self.padding * spread) / float(self.expected(owners).mean())


@dataclass(frozen=True)
class Largest(Padded):
    """SS-Topk. The padding must be no less than a round's owners, so that nothing is dropped.

    Decoys and dummies are alike, so after the shuffle it is as if each owner had reported every
    coordinate of a vector with all but its `count` largest set to 0.
    """

    decoys: int

    @property
    def entries(self) -> int:
        return min(self.length, self.count + self.decoys)

    def report(self, vector: Array, chance: Chance) -> tuple[Array, Array]:
        order = chance.permutation(self.length)  # it breaks ties, and chooses the decoys
        top = np.argsort(-np.abs(np.nan_to_num(vector[order])), kind="stable")[: self.count]
        sparse = np.zeros(self.length)
        sparse[order[top]] = bounded(vector[order[top]])
        decoys = np.delete(order, top)[: self.entries - self.count]
        coordinates = np.sort(np.append(order[top], decoys))
        return coordinates, self.randomiser.randomise(sparse[coordinates], chance)

    def expected(self, owners: int) -> Array:
        return np.full(self.length, owners)
