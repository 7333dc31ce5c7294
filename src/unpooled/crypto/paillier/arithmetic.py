"""The loops that workers share. Each takes its key or modulus, then a run of items."""

import heapq
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import TypeAlias

from gmpy2 import invert, mpz, powmod

Ciphertext: TypeAlias = mpz
Ciphertexts: TypeAlias = list[mpz]
Row: TypeAlias = list[tuple[int, mpz]]

_LANES = "unpooled.crypto.paillier.lanes"
_FEWEST_LANES, _SHORTEST_IN_LANES = 4, 48  # powers, and their exponents' mean bits
_WORTH_LOADING = 200_000 * 4096**2  # bits of exponents, times the square of the modulus's


def product(modulus: mpz, factors: Iterable[mpz]) -> mpz:
    result = mpz(1)
    for factor in factors:
        result = result * factor % modulus
    return result


def powers(modulus: mpz, pairs: Sequence[tuple[mpz, int]]) -> Ciphertexts:
    """The modulus is odd."""
    bits = sum(exponent.bit_length() for _, exponent in pairs)
    if len(pairs) >= _FEWEST_LANES and bits >= _SHORTEST_IN_LANES * len(pairs):
        pays = _LANES in sys.modules or bits * modulus.bit_length() ** 2 > _WORTH_LOADING
        if pays and (lanes := vector_kernels()):
            raised: Ciphertexts = lanes.Montgomery(modulus).raised(pairs)
            return raised
    return [powmod(base, exponent, modulus) for base, exponent in pairs]


def vector_kernels() -> ModuleType | None:
    """`lanes.py`, if this processor can run it. Loading it takes about half a second."""
    from unpooled.kernels.tiles import HAS_IFMA

    return import_module(_LANES) if HAS_IFMA else None


def shifted_products(shared: tuple[mpz, int], groups: Sequence[Ciphertexts]) -> Ciphertexts:
    """Horner's rule in the exponent: a group's first plaintext ends in the lowest slot."""
    modulus, slot_bits = shared
    results = [group[-1] for group in groups]
    for slot in reversed(range(max(map(len, groups), default=0) - 1)):
        longer = [place for place, group in enumerate(groups) if len(group) > slot + 1]
        shifted = powers(modulus, [(results[place], 1 << slot_bits) for place in longer])
        for place, each in zip(longer, shifted):
            results[place] = each * groups[place][slot] % modulus
    return results


def products_of_powers(modulus: mpz, rows: Sequence[Row]) -> Ciphertexts:
    """Bos and Coster's method: a^x b^y = a^(x mod y) (a^(x div y) b)^y, largest exponents first."""
    inverse = cache(lambda base: invert(base, modulus))
    results = []
    for row in rows:
        # Exponents are negated, because heapq keeps the smallest on top.
        heap = [(-power, base) if power > 0 else (power, inverse(base)) for power, base in row]
        heapq.heapify(heap)
        while len(heap) > 1:
            largest, base = heapq.heappop(heap)
            second, other = heap[0]
            times, rest = divmod(largest, second)
            raised = base if times == 1 else powmod(base, times, modulus)
            heap[0] = (second, other * raised % modulus)
            if rest:
                heapq.heappush(heap, (rest, base))
        results.append(powmod(heap[0][1], -heap[0][0], modulus) if heap else mpz(1))
    return results
