"""Simulated owners' speeds. No party waits for this clock; it says what a round would take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from unpooled.net import Array


@dataclass(frozen=True)
class Clock:
    rows_per_second: Array  # by an owner's place in the job
    bytes_per_second: Array

    @classmethod
    def draw(
        cls, owners: int, compute: Sequence[float], megabits: Sequence[float], seed: int
    ) -> Self:
        """Each speed is log-uniform between the two ends of its range."""
        places = np.random.default_rng([seed, 5]).random((2, owners))
        rows, bits = (
            low * (high / low) ** place for (low, high), place in zip((compute, megabits), places)
        )
        return cls(rows, bits * 1e6 / 8)

    def turnaround(self, place: int, rows: float, sent_bytes: float) -> float:
        """The seconds to pass over that many rows, and to move that many bytes down and up."""
        return float(rows / self.rows_per_second[place] + sent_bytes / self.bytes_per_second[place])
