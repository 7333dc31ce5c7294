"""Noisy histograms, and noisy lists of common values, each within a given rho of zCDP.

Counts are integers in units of 1/ONE, and the noise is a discrete Gaussian. One protected unit
adds to a histogram a vector with no negative entry and a length of at most ONE: a row adds ONE to
a single cell, and a party's whole histogram is scaled to that length.
"""

import math
from collections.abc import Mapping
from statistics import NormalDist

import numpy as np

from unpooled.net import Array
from unpooled.privacy.preparation import Preparation

ONE = 1 << 12
MOST_VALUES_OF_A_PARTY = 32
# From here up, a sum of discrete Gaussians costs what a single one does, to within 1e-270 for
# each term and cell (Kairouz, Liu and Steinke, ICML 2021).
_LEAST_SIGMA = 8.0
_ROUNDED_UP = 1 + 2**-20  # the sampler's sigma is less than this many times the one asked for


def sigma_for(rho: float, budget: Preparation, shared_by: int = 1) -> float:
    """The noise that each of `shared_by` parties adds, so that a histogram costs `rho`."""
    # Two vectors with no negative entry are at most sqrt(2) lengths apart.
    squared_sensitivity = ONE**2 * (2 if budget.neighbours == "replace" else 1)
    return max(_LEAST_SIGMA, math.sqrt(squared_sensitivity / (2 * rho * shared_by)))


def bounded(counts: Array, budget: Preparation) -> Array:
    """One owner's counts of rows, as it may add them to a histogram."""
    if budget.unit == "row":
        return counts.astype(np.int64) * ONE
    # In whole numbers, with the length rounded up and the entries down, the bound is exact.
    length = math.isqrt(sum(count**2 for count in counts.tolist()) * ONE**2) + 1
    return counts.astype(np.int64) * ONE**2 // length


def with_noise(counts: Array, sigma: float) -> Array:
    from unpooled.privacy.noise import discrete_gaussian  # its kernels take a second to load

    noisy: Array = counts + discrete_gaussian(sigma, len(counts))
    return noisy


def weights_of(counts: Mapping[str, int], budget: Preparation) -> dict[str, int]:
    """`bounded`, for values that no public list names. A party offers its commonest alone."""
    values = sorted(counts, key=lambda value: (-counts[value], value))
    values = values[:MOST_VALUES_OF_A_PARTY] if budget.unit == "party" else values
    weights = bounded(np.array([counts[value] for value in values], np.int64), budget)
    return dict(zip(values, weights.tolist()))


def threshold_for(rho: float, delta: float, budget: Preparation) -> float:
    """A value that only one unit has gets past this with a chance of at most `delta` in all."""
    chance = delta / (MOST_VALUES_OF_A_PARTY if budget.unit == "party" else 1)
    # A discrete Gaussian's tail from m + 1 is within the continuous one's from m.
    return ONE + 1 - _ROUNDED_UP * sigma_for(rho, budget) * NormalDist().inv_cdf(chance)


def common_values(
    weights: Mapping[str, int], rho: float, delta: float, budget: Preparation, fewest: int = 0
) -> list[str]:
    """The values whose noisy weight passes the threshold: delta-approximate rho-zCDP."""
    if not weights:
        return []
    noisy = with_noise(np.array([*weights.values()], np.int64), sigma_for(rho, budget))
    threshold = max(threshold_for(rho, delta, budget), fewest * ONE)
    return sorted(value for value, weight in zip(weights, noisy.tolist()) if weight >= threshold)
