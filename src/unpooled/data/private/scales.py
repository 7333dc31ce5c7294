"""A column's location and spread, from histograms that are already noisy."""

from dataclasses import dataclass

import numpy as np

from unpooled.data.private.questions import OCTAVES, ZERO
from unpooled.net import Array

# In standard deviations of the noise: what an empty cell shows once in 10^9 tries, and what is
# enough beside cells that are known to be full.
CERTAIN, _LIKELY = 6.0, 1.5
EVIDENT = 4.5  # for the fullest stretch of a histogram, which is seldom empty
_TAIL = 0.005
CLIPPED_AT = 5  # spreads from the mean

Grid = tuple[float, float, int]


@dataclass(frozen=True)
class Histogram:
    counts: Array  # in rows, or in parties
    sigma: float

    def occupied(self) -> Array:
        """The counts, with zero wherever there seems to be only noise."""
        counts, running = self.counts, np.concatenate([[0], np.cumsum(self.counts)])
        first, last = np.triu_indices(len(running), 1)
        evidence = (running[last] - running[first]) / np.sqrt(last - first)
        best = int(np.argmax(evidence))
        kept = counts > CERTAIN * self.sigma
        kept[first[best] : last[best]] |= evidence[best] > EVIDENT * self.sigma
        for _ in counts:
            beside = np.convolve(kept, [1, 1, 1])[1:-1] > 0
            kept |= beside & (counts > _LIKELY * self.sigma)
        return np.where(kept, np.maximum(counts, 0), 0)


@dataclass(frozen=True)
class Scale:
    mean: float
    spread: float
    finer: Grid | None  # where to look next, if the values lie within a step or so of the grid

    @property
    def limits(self) -> tuple[float, float]:
        return self.mean - CLIPPED_AT * self.spread, self.mean + CLIPPED_AT * self.spread


def first_grid(magnitudes: Histogram) -> Grid | None:
    """A grid that spans nearly all of a column's numbers, as fine as the noise allows."""
    counts, sigma = (
        Histogram(magnitudes.counts[:ZERO], magnitudes.sigma).occupied(),
        magnitudes.sigma,
    )
    if not counts.any():
        return None
    top = int(np.searchsorted(np.cumsum(counts), (1 - _TAIL) * counts.sum()))
    zeros = magnitudes.counts[ZERO] if magnitudes.counts[ZERO] > EVIDENT * sigma else 0
    clarity = (counts.sum() + zeros) / sigma
    steps = 8 if clarity < 40 else 16 if clarity < 80 else 32 if clarity < 300 else 64
    if not zeros and counts[top] > 0.9 * counts.sum():  # most of the grid will be empty
        steps *= 4
    return -(2.0 ** OCTAVES[top]), 2.0 ** OCTAVES[top], steps + 1


def scale_on(grid: Grid, histogram: Histogram) -> Scale | None:
    weights = histogram.occupied()
    if not weights.any():
        return None
    points, step = np.linspace(*grid, retstep=True)
    mean = float(np.average(points, weights=weights))
    seen = float(np.sqrt(np.average((points - mean) ** 2, weights=weights)))
    finer = (mean - 1.5 * float(step), mean + 1.5 * float(step), 25) if seen < 0.55 * step else None
    return Scale(mean, max(seen, float(step) / 12**0.5), finer)
