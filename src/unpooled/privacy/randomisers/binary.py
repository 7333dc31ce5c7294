"""Randomisers with two outputs."""

import numpy as np

from unpooled.net import Array
from unpooled.privacy.chance import Chance
from unpooled.privacy.randomisers.table import Design, Table, ratio_within


def two_point(epsilon: float) -> Table:
    """Sun, Qian and Chen, IJCAI 2021, for a range with centre 0 and radius 1."""
    ratio = ratio_within(epsilon)
    probabilities = np.array([[ratio, 1], [1, ratio]]) / (ratio + 1)
    return Table(Design(probabilities, np.array([-1, 1]) * (ratio + 1) / (ratio - 1)), epsilon)


class RandomisedResponse:
    """Warner's: a bit is kept with probability e^epsilon / (1 + e^epsilon), and else flipped."""

    def __init__(self, epsilon: float) -> None:
        self.table = two_point(epsilon)
        self.keeps = float(self.table.probabilities(1)[1])

    def respond(self, bits: Array, chance: Chance) -> Array:
        return self.table.randomise(np.where(bits, 1.0, -1.0), chance).astype(bool)

    def expected(self, ones: int, zeros: int) -> float:
        """How many responses are 1, on average, given how many bits are."""
        return ones * self.keeps + zeros * (1 - self.keeps)
