"""Real numbers as ring elements: round(x * 2^fraction) in two's complement."""

import numpy as np
from numpy.typing import ArrayLike

from unpooled.errors import DataError
from unpooled.mpc.protocols.base import TRUNCATION_BITS
from unpooled.net import Array


def magnitude_limit(fraction: int) -> float:
    """The size below which products, and sums of products, are truncated correctly."""
    return 2.0 ** (TRUNCATION_BITS - 2 * fraction)


def encode(values: ArrayLike, fraction: int, limit: float | None = None) -> Array:
    reals = np.atleast_1d(np.asarray(values, np.float64))
    limit = magnitude_limit(fraction) if limit is None else limit
    if reals.size and not (-limit < reals.min() and reals.max() < limit):  # NaN fails too
        raise DataError(
            f"Fixed point with {fraction} fraction bits holds finite numbers of size below "
            f"{limit:,.0f}, and was given another. Scale the values down."
        )
    return np.rint(reals * 2.0**fraction).astype(np.int64).view(np.uint64)


def decode(elements: Array, fraction: int) -> Array:
    reals: Array = elements.view(np.int64) / 2.0**fraction
    return reals
