"""Secret random choices: AES in counter mode, under a key from the operating system."""

import numpy as np

from unpooled.crypto.prg import Prg, new_key
from unpooled.net import Array

_STEPS = 2**53  # of the unit interval, which a float64 holds exactly


class Chance:
    """One party's own. It cannot be seeded, copied or pickled, so no draw is ever repeated."""

    def __init__(self) -> None:
        self._stream = Prg(new_key())

    def words(self, count: int) -> Array:
        """Uniform uint64 values."""
        return self._stream.fill(np.empty(count, np.uint64))

    def below(self, bound: int, count: int) -> Array:
        """Exactly uniform int64 values from 0 to `bound` - 1."""
        if not 1 <= bound <= 2**63:
            raise ValueError(f"The bound must be from 1 to 2^63, and is {bound}.")
        mask, largest = np.uint64((1 << (int(bound) - 1).bit_length()) - 1), np.uint64(bound - 1)
        values = self.words(count) & mask
        again = np.flatnonzero(values > largest)
        while len(again):
            values[again] = self.words(len(again)) & mask
            again = again[values[again] > largest]
        return values.view(np.int64)

    def coins(self, probability: float | Array, count: int) -> Array:
        """Independent booleans. Each probability is rounded down to a multiple of 2^-53."""
        chances = np.asarray(probability, np.float64)
        if not ((chances >= 0) & (chances <= 1)).all():
            raise ValueError("A probability must be from 0 to 1.")
        heads: Array = self.words(count) >> np.uint64(11) < (chances * _STEPS).astype(np.uint64)
        return heads

    def uniform(self, count: int) -> Array:
        """Multiples of 2^-53 in [0, 1). They are for choices: noise made from them would leak."""
        return (self.words(count) >> np.uint64(11)) / _STEPS

    def permutation(self, n: int) -> Array:
        """An exactly uniform order of 0 to n - 1: that of random keys, drawn until none tie."""
        while True:
            keys = self.words(n)
            order = np.argsort(keys)
            if np.diff(keys[order]).all():
                return order
