"""A randomiser with finitely many outputs, sampled exactly from a table of integers."""

import math
from typing import NamedTuple

import numpy as np

from unpooled.net import Array
from unpooled.privacy.chance import Chance
from unpooled.privacy.randomisers.base import Randomiser, bounded, rounded_to_grid

_WHOLE = 1 << 52
_LARGEST_EPSILON = 16.0  # beyond it the rarest outputs are too rare to round, and little is gained


class Design(NamedTuple):
    """A mechanism on paper. Its rows are for evenly spaced inputs from -1 to 1."""

    probabilities: Array  # a column for each output
    estimates: Array  # what each output stands for

    @property
    def variances(self) -> Array:
        inputs = np.linspace(-1, 1, len(self.probabilities))
        variances: Array = self.probabilities @ self.estimates**2 - inputs**2
        return variances

    def spread_over(self, rows: int) -> "Design":
        """The same mechanism with more rows. Between two rows it is their mixture."""
        old, new = np.linspace(-1, 1, len(self.probabilities)), np.linspace(-1, 1, rows)
        columns = [np.interp(new, old, column) for column in self.probabilities.T]
        return Design(np.stack(columns, axis=1), self.estimates)


def ratio_within(epsilon: float) -> float:
    """The likelihood ratio to design for, which leaves room to round the probabilities."""
    return math.exp(min(epsilon, _LARGEST_EPSILON) * (1 - 1e-4))


class Table(Randomiser):
    def __init__(self, design: Design, epsilon: float) -> None:
        used = design.probabilities.max(axis=0) > 0
        weights = np.rint(design.probabilities[:, used] * _WHOLE).astype(np.int64)
        weights[np.arange(len(weights)), weights.argmax(axis=1)] += _WHOLE - weights.sum(axis=1)
        # Checked on the integers that are really sampled, so no error in a design can leak.
        most, least = weights.max(axis=0), weights.min(axis=0)
        if least.min() <= 0 or np.log1p((most - least) / least).max() > epsilon:
            raise ValueError(f"the table does not keep within epsilon {epsilon:g}")
        self.epsilon, self.weights, self.estimates = epsilon, weights, design.estimates[used]
        self.variance = float(design.spread_over(257).variances.max())
        self._ends = weights.cumsum()  # row i takes up the integers from i * _WHOLE

    def probabilities(self, value: float) -> Array:
        """Of each output."""
        place, rows = bounded(np.array(value)), np.linspace(-1, 1, len(self.weights))
        return np.array([np.interp(place, rows, column) / _WHOLE for column in self.weights.T])

    def randomise(self, values: Array, chance: Chance) -> Array:
        rows = rounded_to_grid(values, len(self.weights) - 1, chance)
        draws = rows * _WHOLE + chance.below(_WHOLE, len(rows))
        outputs: Array = np.searchsorted(self._ends, draws, side="right") % len(self.estimates)
        return outputs

    def estimate(self, outputs: Array) -> Array:
        estimates: Array = self.estimates[outputs]
        return estimates

    def could_give(self, outputs: Array) -> Array:
        return (outputs >= 0) & (outputs < len(self.estimates))
