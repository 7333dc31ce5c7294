"""What every local randomiser offers."""

from abc import ABC, abstractmethod

import numpy as np

from unpooled.net import Array
from unpooled.privacy.chance import Chance


class Randomiser(ABC):
    """No output is more than e^epsilon times as likely for one input as for another."""

    epsilon: float
    variance: float  # of an estimate, for the worst input

    @abstractmethod
    def randomise(self, values: Array, chance: Chance) -> Array:
        """An int64 output for each value, independently. Any float is a valid input."""

    @abstractmethod
    def estimate(self, outputs: Array) -> Array:
        """Unbiased for inputs in [-1, 1]."""

    @abstractmethod
    def could_give(self, outputs: Array) -> Array:
        """Which of these an honest owner could have sent."""


def bounded(values: Array) -> Array:
    """Into [-1, 1], with NaN as 0. It never raises, since an error would depend on private data."""
    inside: Array = np.nan_to_num(values).astype(np.float64).clip(-1, 1)
    return inside


def rounded_to_grid(values: Array, steps: int, chance: Chance) -> Array:
    """Integers from 0 to `steps`, standing for -1 to 1, and right on average.

    This is the only step in floating point. Privacy holds for whichever integer comes out.
    """
    place = (bounded(values) + 1) * (steps / 2)
    below = np.floor(place)
    rounded: Array = (below + (chance.uniform(len(place)) < place - below)).astype(np.int64)
    return rounded
