"""Boolean circuits on bit-sliced shares, for any scheme. Axis 0 is the bit, lowest first."""

from functools import cache
from operator import methodcaller

import numpy as np

from unpooled.mpc.protocols.base import Scheme, Share
from unpooled.net import Array


def carry_out(planes: Scheme[Share], generate: Share, propagate: Share) -> Share:
    """The last carry of a parallel prefix adder, as one plane, in log2(bits) exchanges.

    `propagate` starts at the second bit: no carry enters the first, so its signal is never used.
    """
    signals = planes.linear(lambda g, p: np.concatenate([g, p]), generate, propagate)
    for level in _levels(planes.shape(generate)[0]):
        high, low = (planes.linear(take, signals) for take in (level.high, level.low))
        products = planes.multiply(np.bitwise_and, high, low)
        signals = planes.linear(level.merged, signals, products)
    return signals


def carry_cost(bits: int) -> tuple[int, int]:
    """The AND gates and the exchanges of `carry_out`."""
    depth = (bits - 1).bit_length()
    return 2 * (bits - 1) - depth, depth


class _Level:
    """(g, p) = (g_high ^ p_high & g_low, p_high & p_low). An odd block at the top passes on.

    The signals are every block's g, and then every p but the first.
    """

    def __init__(self, blocks: int) -> None:
        self._pairs = blocks // 2
        lows, top = np.arange(0, blocks - 1, 2), np.arange(2 * self._pairs, blocks)
        highs, to_p = lows + 1, blocks - 1
        self.high = methodcaller("take", np.concatenate([highs, highs[1:]]) + to_p, 0)
        self.low = methodcaller("take", np.concatenate([lows, lows[1:] + to_p]), 0)
        self._kept = np.concatenate([highs, top, highs[1:] + to_p, top + to_p])
        self._first_p = self._pairs + len(top)

    def merged(self, signals: Array, products: Array) -> Array:
        pairs, merged = self._pairs, signals.take(self._kept, 0)
        merged[:pairs] ^= products[:pairs]
        merged[self._first_p : self._first_p + pairs - 1] = products[pairs:]
        return merged


@cache
def _levels(blocks: int) -> list[_Level]:
    return [_Level(blocks), *_levels(blocks - blocks // 2)] if blocks > 1 else []
