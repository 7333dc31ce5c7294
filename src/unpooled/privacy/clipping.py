"""Bound what one unit adds to a sum, as a vector of integers, so that noise can be integers too."""

import math
from dataclasses import dataclass

import numpy as np

from unpooled.net import Array
from unpooled.privacy.noise import LARGEST

_FINEST = 2**28  # so that a sum over 2^32 units, with its noise, fits in 63 bits
_MARGIN = 1 - 2.0**-20  # more than the rounding error in a float64 norm of 2^28 values


@dataclass(frozen=True)
class Grid:
    """A vector of length `clip` is `radius` steps long, and none is left longer.

    Values are rounded towards zero, which never lengthens a vector. So the sensitivity of a sum is
    the radius, with the rounding included.
    """

    clip: float
    radius: float

    @property
    def step(self) -> float:
        return self.clip / self.radius

    def factors(self, norms: Array) -> Array:
        """What takes vectors of these float64 lengths into steps: 0 where one is not finite."""
        bounded = _MARGIN * self.radius / np.maximum(norms, self.clip)
        return np.where(np.isfinite(norms), bounded, 0.0)

    def snap(self, vectors: Array) -> Array:
        """Each float32 vector along the last axis, clipped and in whole steps."""
        norms = lengths(vectors)
        if not np.isfinite(norms).all():
            vectors = np.nan_to_num(vectors)
        steps: Array = (vectors * self.factors(norms)[..., None]).astype(np.int64)
        return steps


def lengths(vectors: Array) -> Array:
    wide = vectors.astype(np.float64, copy=False)
    norms: Array = np.sqrt(np.einsum("...i,...i->...", wide, wide))
    return norms


def radius_for(multiplier: float) -> float:
    """The finest grid on which the sampler can draw noise of that many radii."""
    return min(_FINEST, 2.0 ** math.floor(math.log2(LARGEST / multiplier)))


@dataclass(frozen=True)
class Quantile:
    """A clip that follows a quantile of the norms (Andrew et al., NeurIPS 2021).

    Each unit's vote, on whether the clip was long enough for it, is one more coordinate of its
    vector. So the votes and the updates are one release, with one radius and one noise.
    """

    target: float = 0.5
    rate: float = 0.2
    share: float = 0.05  # of the squared radius, for the vote

    def vote(self, radius: float) -> int:
        return math.floor(radius * math.sqrt(self.share))

    def rest(self, radius: float) -> float:
        return radius * math.sqrt(1 - self.share)

    def moved(self, clip: float, mean_vote: float) -> float:
        """`mean_vote` is noisy, and without noise is from -1 (all clipped) to 1 (none)."""
        unclipped = (min(1.0, max(-1.0, mean_vote)) + 1) / 2
        return min(1e6, max(1e-9, clip * math.exp(self.rate * (self.target - unclipped))))
