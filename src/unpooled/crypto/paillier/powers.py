"""Random powers of a fixed base, from Lim and Lee's comb."""

import secrets
import threading
from collections.abc import Callable

import numpy as np
from gmpy2 import mpz, powmod

from unpooled.crypto.paillier.arithmetic import vector_kernels
from unpooled.net import Array

# An exponent is this much longer than the base's order, so 2^40 powers are within 2^-40 of uniform.
_SPARE_BITS = 80
_COMBS = 8
# Powers times the modulus's bits, beyond which loading the vector kernel pays.
_WORTH_VECTORS = 4_000_000


class RandomPowers:
    """Uniform elements of the group that `base` generates, whose order is below 2^order_bits.

    A comb's digits are the exponent's bits in another order, so uniform digits are a uniform
    exponent, and the exponent itself is never formed.
    """

    def __init__(self, base: mpz, modulus: mpz, order_bits: int) -> None:
        self.base, self.modulus = base, modulus
        self.exponent_bits = order_bits + _SPARE_BITS
        self._teeth = 0
        self._tables: list[list[mpz]] = []
        self._drawn = 0
        self._lock = threading.Lock()
        self._in_lanes: Callable[[Array], list[mpz]] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return RandomPowers, (self.base, self.modulus, self.exponent_bits - _SPARE_BITS)

    def draw(self, count: int) -> list[mpz]:
        # Digits that met another thread's new tables would give a short exponent, or none.
        with self._lock:
            return self._draw(count)

    def _draw(self, count: int) -> list[mpz]:
        self._drawn += count
        # Tables grow as they earn their cost: a few ciphertexts should not wait for a large one.
        teeth = 12 if self._drawn > 400 else 8 if self._drawn > 20 else 4
        if teeth > self._teeth:
            self._build(teeth)
        length = -(-self.exponent_bits // teeth)
        random = np.frombuffer(secrets.token_bytes(2 * count * length), np.uint16)
        digits = random.reshape(count, length) % (1 << teeth)
        if teeth == 12 and self._drawn * self.modulus.bit_length() > _WORTH_VECTORS:
            self._use_lanes()
        if self._in_lanes:
            return self._in_lanes(digits)
        return [self.power(row.tolist()) for row in digits]

    def power(self, digits: list[int]) -> mpz:
        """The base to the exponent whose bits the digits hold."""
        modulus, tables, result = self.modulus, self._tables, mpz(1)
        # The first pass is the short one, so that the exponent's bits have no gaps.
        start, end = 0, len(digits) % _COMBS or _COMBS
        while start < len(digits):
            result = result * result % modulus
            for table, digit in zip(tables, digits[start:end], strict=False):
                result = result * table[digit] % modulus
            start, end = end, end + _COMBS
        return result

    def _use_lanes(self) -> None:
        if not self._in_lanes and (lanes := vector_kernels()):
            self._in_lanes, self._tables = lanes.Comb(self._tables, self.modulus).powers, []

    def _build(self, teeth: int) -> None:
        length = -(-self.exponent_bits // teeth)
        modulus, tooth, tables = self.modulus, self.base, []
        for comb in range(_COMBS):
            passes = len(range(comb, length, _COMBS))
            table = [mpz(1)]
            for _ in range(teeth):
                table += [entry * tooth % modulus for entry in table]
                tooth = powmod(tooth, 1 << passes, modulus)
            tables.append(table)
        self._teeth, self._tables = teeth, tables
