"""What every aggregation offers to the owners and to the coordinator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from unpooled.errors import Diverged
from unpooled.net import Array, Party

LARGEST_VALUE = 2.0**22

# send(label, model, share, make): `model` is what this owner was given to start from, `share` its
# weight, and `make` computes its float32 vector. All owners' shares add up to at most 1. Masking
# calls `make` as late as it can, so that few vectors exist at once.
Sender: TypeAlias = Callable[[str, Array, float, Callable[[], Array]], None]


class Aggregation(ABC):
    @abstractmethod
    def sender(self, party: Party, coordinator: str, length: int) -> Sender:
        """An owner's side."""

    @abstractmethod
    def total(
        self, party: Party, label: str, model: Array, length: int, shares: Mapping[str, float]
    ) -> tuple[Array, list[str]]:
        """The coordinator's side: the sum of share * vector, and the owners that are in it."""


def checked(vector: Array, owner: str, label: str) -> Array:
    if not (vector.min() > -LARGEST_VALUE and vector.max() < LARGEST_VALUE):  # NaN fails too
        size = "is not finite" if not np.isfinite(vector).all() else f"exceeds {LARGEST_VALUE:,.0f}"
        raise Diverged(
            f"Training diverged in {label}: the update of '{owner}' {size}, so no model was "
            "saved. Lower training.learning_rate, or scale array features to a size near 1."
        )
    return vector
