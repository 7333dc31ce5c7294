"""Functions that are built from comparisons alone, and so are exact."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from unpooled.mpc.fixed.values import Bit, Fixed
from unpooled.net import Array

# Comparing all pairs takes more bits than a tournament, but far fewer exchanges.
_ALL_PAIRS_UP_TO = 12


def below(x: Fixed, thresholds: Sequence[float], roughly: bool = False) -> Bit:
    """The bits x < t, for each threshold t along a new first axis."""
    return (x[None] - np.reshape(thresholds, (-1,) + (1,) * len(x.shape))).is_negative(roughly)


def clamp(x: Fixed, lowest: float, highest: float) -> Fixed:
    outside = below(x, [lowest, highest]).flipped(np.reshape([0, 1], (2,) + (1,) * len(x.shape)))
    return x + outside.keep(Fixed.join(np.stack, [lowest - x, highest - x])).sum((0,))


def maximum(x: Fixed) -> Fixed:
    """The largest value along the last axis, which stays with length one."""
    shape = x.shape
    entries = x.rearrange(lambda values: values.reshape(-1, shape[-1]).T)
    while entries.shape[0] > 1:
        entries = _winners(entries)
    return entries.rearrange(lambda values: values.reshape(*shape[:-1], 1))


def _winners(entries: Fixed) -> Fixed:
    """The largest of each group along axis 0. The last group is filled up with repeats."""
    count = entries.shape[0]
    size = count if count <= _ALL_PAIRS_UP_TO else 4
    groups = entries[np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(size, -1)]
    first, second, matches, came_first = _fixtures(size)
    # On a tie the first of a pair wins, so exactly one entry wins all of its matches.
    second_wins = (groups[first] - groups[second]).is_negative()
    best = second_wins.rearrange(lambda bits: bits[matches]).flipped(came_first).all()
    kept = best.rearrange(lambda bits: bits[0]).keep(groups).sum((0,))
    return Fixed(kept.protocol, kept.share, kept.fraction, entries.bound)


@cache
def _fixtures(size: int) -> tuple[Array, Array, Array, Array]:
    """All pairs; then by [match, entry], the pair's number and whether the entry is its first."""
    first, second = np.triu_indices(size, 1)
    matches = np.array([np.flatnonzero((first == i) | (second == i)) for i in range(size)]).T
    return first, second, matches, (first[matches] == np.arange(size))[:, :, None, None]


def all_within(x: Fixed, limit: float) -> Bit:
    """One bit: whether every value is smaller than `limit`, give or take 1."""
    flat = x.rearrange(np.ravel)
    inside = below(flat, [-limit, limit], roughly=True).flipped([[1], [0]])
    return inside.rearrange(np.ravel).all()
