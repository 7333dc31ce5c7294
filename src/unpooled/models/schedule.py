"""The settings of gradient descent, with every default already chosen."""

from typing import Literal

import msgspec
import numpy as np

from unpooled.net import Array


class Schedule(msgspec.Struct, frozen=True):
    epochs: int
    batch_size: int
    rate: float
    decays: bool  # only a rate that the job left to the product
    optimizer: Literal["sgd", "adam"]
    momentum: float
    seed: int
    weight_limit: float
    # If set, `batch_size` is for an owner with this many rows, and other owners scale it to take
    # as many steps. Otherwise a large owner counts twice: by its weight, and by its extra steps.
    typical_rows: int | None = None

    def batch_for(self, rows: int) -> int:
        if not self.typical_rows:
            return self.batch_size
        steps = max(1, round(self.typical_rows / self.batch_size))
        return max(8, -(-rows // steps))

    def rate_at(self, progress: float) -> float:
        """A decaying rate holds for the first half of training, then falls evenly to zero."""
        return self.rate * min(1.0, 2 * (1 - progress)) if self.decays else self.rate

    def order(self, rows: int, *epoch: int) -> Array:
        """The public order of the rows in one pass."""
        return np.random.default_rng([self.seed, *epoch]).permutation(rows)

    def batches(self, rows: int, *epoch: int) -> list[Array]:
        """That order in batches, of which the last may be short."""
        order, size = self.order(rows, *epoch), self.batch_for(rows)
        return [order[start : start + size] for start in range(0, rows, size)]


def divergence_advice(when: str, limit: float) -> str:
    return (
        f"Training diverged in {when}: a weight is not finite or has grown past {limit:g}, so no "
        "model was saved. Lower training.learning_rate, or scale array features to a size near 1. "
        "If such weights are expected, raise training.weight_limit."
    )
