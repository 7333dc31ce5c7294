"""Bit slicing, so that one word operation works on 64 values, and dense packing for the wire."""

import math

import numba
import numpy as np

from unpooled.kernels.compiling import kernel, reads, writes
from unpooled.net import Array


def slice_bits(values: Array, width: int) -> Array:
    """Planes [width, words]: plane b holds bit b of every value, value r * words + w at bit r."""
    planes = np.zeros((64, -(-values.size // 64)), np.uint64)
    planes.reshape(-1)[: values.size] = values.reshape(-1)
    _transpose(planes)
    return planes[:width]


def unslice_bit(plane: Array, shape: tuple[int, ...]) -> Array:
    """The 0 or 1 that one plane holds for each value."""
    bits = np.empty((64, len(plane)), np.uint8)
    _spread(plane, bits)
    return bits.reshape(-1)[: math.prod(shape)].reshape(shape)


def packed_size(count: int, width: int) -> int:
    return -(-count * width // 8)


def pack_top(values: Array, width: int) -> Array:
    """The top `width` bits of each value, end to end, as bytes. The width is 1 to 63."""
    words = np.empty(values.size * width // 64 + 1, np.uint64)
    _pack(values.ravel(), width, words)
    return words.view(np.uint8)[: packed_size(values.size, width)]


def unpack_top(packed: Array, width: int, shape: tuple[int, ...]) -> Array:
    """Undo `pack_top`, with zeros for the bits that were left out."""
    values = np.empty(shape, np.uint64)
    if len(packed) != packed_size(values.size, width):
        raise ValueError("the packed bytes do not fit this shape")
    words = np.empty(len(packed) // 8 + 2, np.uint64)
    words.view(np.uint8)[: len(packed)] = packed
    _unpack(words, width, values.reshape(-1))
    return values


@kernel(writes(numba.uint64, 2))
def _transpose(planes: Array) -> None:
    """Transpose the 64 x 64 bits of every column by swapping ever smaller blocks."""
    span, mask = 32, np.uint64(0xFFFFFFFF)
    while span:
        shift = np.uint64(span)
        for row in range(64):
            if not row & span:
                upper, lower = planes[row], planes[row + span]
                for column in range(planes.shape[1]):
                    difference = ((upper[column] >> shift) ^ lower[column]) & mask
                    lower[column] ^= difference
                    upper[column] ^= difference << shift
        span //= 2
        mask ^= mask << np.uint64(span)


@kernel(reads(numba.uint64, 1), writes(numba.uint8, 2))
def _spread(plane: Array, bits: Array) -> None:
    for row in range(64):
        for column in range(len(plane)):
            bits[row, column] = (plane[column] >> np.uint64(row)) & np.uint64(1)


@kernel(reads(numba.uint64, 1), numba.uint64, writes(numba.uint64, 1))
def _pack(values: Array, width: int, words: Array) -> None:
    full, bits = np.uint64(64), np.uint64(width)
    pending, used, written = np.uint64(0), np.uint64(0), np.uint64(0)
    for value in values:
        field = value >> (full - bits)
        pending |= field << used
        used += bits
        if used >= full:
            words[written] = pending
            written += np.uint64(1)
            used -= full
            pending = field >> (bits - used)
    words[written] = pending


@kernel(reads(numba.uint64, 1), numba.uint64, writes(numba.uint64, 1))
def _unpack(words: Array, width: int, values: Array) -> None:
    one, last, bits = np.uint64(1), np.uint64(63), np.uint64(width)
    for index in range(len(values)):
        place = np.uint64(index) * bits
        word, offset = place >> np.uint64(6), place & last
        field = (words[word] >> offset) | (words[word + one] << (last - offset) << one)
        values[index] = field << (last + one - bits)
