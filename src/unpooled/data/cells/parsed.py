"""A column's values under each convention by which it might have been written."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Parsed:
    present: Mask
    # Under the conventions that read the most cells; NaN where a cell is missing or unread.
    readings: Mapping[str, Floats]
    # The cells that some convention reads, if not necessarily the best one.
    readable: Mask
    # A row and a reason, where readable cells cannot stand together.
    conflict: tuple[int, str] | None = None

    @classmethod
    def best_of(
        cls, present: Mask, readings: Mapping[str, Floats], conflict: tuple[int, str] | None = None
    ) -> Self:
        read = {name: ~np.isnan(values) for name, values in readings.items()}
        counts = {name: np.count_nonzero(mask) for name, mask in read.items()}
        best = {name: readings[name] for name in readings if counts[name] == max(counts.values())}
        return cls(present, best, np.logical_or.reduce(list(read.values())), conflict)

    @property
    def is_mostly_read(self) -> bool:
        return bool(np.count_nonzero(self.readable) > np.count_nonzero(self.present) / 2)

    @property
    def shown(self) -> str | None:
        """The one convention under which every cell can be read."""
        (name, values), *others = self.readings.items()
        return None if others or self.first_unread(values) is not None else name

    def first_unread(self, values: Floats) -> int | None:
        return first(self.present & np.isnan(values))

    def first_ambiguous(self) -> int | None:
        """The first cell that two conventions both read, but differently."""
        values, *others = self.readings.values()
        differs = np.zeros(len(values), dtype=bool)
        for other in others:
            differs |= (values < other) | (values > other)
        return first(differs)


def first(mask: Mask) -> int | None:
    return int(mask.argmax()) if mask.any() else None
