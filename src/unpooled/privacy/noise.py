"""Exact discrete noise: Canonne, Kamath and Steinke, NeurIPS 2020, Algorithms 1 to 3.

A sample is made from secret random words by integer arithmetic alone. Its parameter is first
rounded up to a rational, so there is never less noise than was asked for. Given uniform words,
the distribution is then exact, unless a loop turns 2^20 times and overflows 63 bits, which has a
probability below e^-1,000,000. The time that a sample takes depends on its value.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numba
import numpy as np

from unpooled.kernels.compiling import kernel, part_of_kernel, reads, writes
from unpooled.net import Array
from unpooled.privacy.chance import Chance

SMALLEST, LARGEST = 2.0**-10, 2.0**40  # of sigma, and of a Laplace scale
_LARGEST_WORD = 2**63 - 1
_WORDS_AT_ONCE = 1 << 15  # they stay in the processor's cache


def discrete_gaussian(sigma: float, count: int) -> Array:
    """int64 values x with probabilities in proportion to exp(-x^2 / (2 sigma^2)).

    sigma^2 is rounded up by less than one part in 2^20. Sigma may be from 2^-10 to 2^40, and a
    smaller positive one is raised to 2^-10.
    """
    variance = _in_range(sigma, "Sigma") ** 2
    # The proposal is Laplace with a whole scale, and sigma^2 = scale * centre / parts.
    scale = math.floor(sigma) + 1
    parts = _parts_of(variance / scale, 20)
    centre = math.ceil(variance / scale * parts)
    return _draw(_gaussians, count, scale, centre, parts)


def discrete_laplace(scale: float, count: int) -> Array:
    """int64 values x with probabilities in proportion to exp(-|x| / scale).

    The scale is rounded up by less than one part in 2^30, and has the same range as sigma.
    """
    exact = _in_range(scale, "The scale")
    parts = _parts_of(exact, 30)
    return _draw(_laplaces, count, math.ceil(exact * parts), parts)


def _in_range(value: float, name: str) -> Fraction:
    if not 0 < value <= LARGEST:
        raise ValueError(f"{name} must be above 0 and at most 2^40, and is {value}.")
    return Fraction(max(float(value), SMALLEST))


def _parts_of(value: Fraction, bits: int) -> int:
    """The least power of two that takes the value to 2^bits or more."""
    return 1 << (math.ceil((1 << bits) / value) - 1).bit_length()


def _draw(fill: Callable[..., tuple[int, int]], count: int, *parameters: int) -> Array:
    chance, samples, done = Chance(), np.empty(count, np.int64), 0
    unused = np.empty(0, np.int64)
    while done < count:
        fresh = chance.words(min(_WORDS_AT_ONCE, 64 * (count - done))).view(np.int64)
        # An attempt that ran out of words is made again from the same ones. To drop it would
        # favour the values that need few.
        words = np.concatenate([unused, fresh])
        made, used = fill(words, samples[done:], *parameters)
        done, unused = done + made, words[used:]
    return samples


# Each part takes the place of the next unused word, and returns the new place last. A place beyond
# the end means that the words ran out, and that the result is to be ignored.


@part_of_kernel
def _coin(words: Array, at: int, heads: int, sides: int) -> tuple[bool, int]:
    """True with probability heads / sides."""
    step = _LARGEST_WORD // sides
    while at < len(words):
        word = words[at] & _LARGEST_WORD
        at += 1
        if word < step * sides:
            return word < step * heads, at
    return False, at + 1


@part_of_kernel
def _below(words: Array, at: int, bound: int) -> tuple[int, int]:
    limit = _LARGEST_WORD // bound * bound
    while at < len(words):
        word = words[at] & _LARGEST_WORD
        at += 1
        if word < limit:
            return word % bound, at
    return 0, at + 1


@part_of_kernel
def _exp_coin(words: Array, at: int, a: int, b: int, c: int, d: int) -> tuple[bool, int]:
    """Algorithm 1: true with probability exp(-(a / b) (c / d)), where both ratios are at most 1.

    A coin for a product is two coins, so no product of large numbers is ever formed.
    """
    turn = 1
    while True:
        heads, at = _coin(words, at, a, b * turn)
        if heads and c < d:
            heads, at = _coin(words, at, c, d)
        if not heads:
            return turn % 2 == 1, at
        turn += 1


@part_of_kernel
def _laplace_attempt(words: Array, at: int, scale: int, parts: int) -> tuple[bool, int, int]:
    """One turn of Algorithm 2, for scale / parts: whether it gave a value, and the value."""
    signed, at = _below(words, at, 2 * scale)
    negative, size = signed % 2 == 1, signed // 2
    heads, at = _exp_coin(words, at, size, scale, 1, 1)
    if not heads:
        return False, 0, at
    while True:
        heads, at = _exp_coin(words, at, 1, 1, 1, 1)
        if not heads or at > len(words):
            break
        size += scale
    size //= parts
    return not (negative and size == 0), -size if negative else size, at


@kernel(reads(numba.int64, 1), writes(numba.int64, 1), numba.int64, numba.int64)
def _laplaces(words: Array, out: Array, scale: int, parts: int) -> tuple[int, int]:
    """Returns the numbers of samples made and of words used."""
    made = used = 0
    while made < len(out):
        kept, value, at = _laplace_attempt(words, used, scale, parts)
        if at > len(words):
            break
        out[made], made, used = value, made + kept, at
    return made, used


@kernel(reads(numba.int64, 1), writes(numba.int64, 1), numba.int64, numba.int64, numba.int64)
def _gaussians(words: Array, out: Array, scale: int, centre: int, parts: int) -> tuple[int, int]:
    """Algorithm 3. Returns the numbers of samples made and of words used."""
    made = used = 0
    while made < len(out):
        kept, value, at = _laplace_attempt(words, used, scale, 1)
        # It stays with probability exp(-(|value| - sigma^2 / scale)^2 / (2 sigma^2)), whose
        # exponent is (gap / first) (gap / second). That is cut into equal pieces of at most 1.
        gap, first, second = abs(abs(value) * parts - centre), 2 * centre, scale * parts
        across, down = gap // first + 1, gap // second + 1
        for _ in range(across):
            for _ in range(down):
                if kept and at <= len(words):
                    kept, at = _exp_coin(words, at, gap, first * across, gap, second * down)
            if not kept:
                break
        if at > len(words):
            break
        out[made], made, used = value, made + kept, at
    return made, used
