"""Matrix products modulo 2^64."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from unpooled.kernels.compiling import kernel, reads, writes
from unpooled.kernels.tiles import HAS_AVX512, VECTOR_BYTES, Accumulator, shuffle, tile_product
from unpooled.net import Array

_LANES = VECTOR_BYTES // 8
_HALVES = ir.VectorType(ir.IntType(32), 2 * _LANES)


def matmul(left: Array, right: Array) -> Array:
    """`left @ right` for two matrices with any strides."""
    if left.shape[1] != right.shape[0]:
        raise ValueError(f"cannot multiply {left.shape} by {right.shape}")
    out = np.empty((left.shape[0], right.shape[1]), np.uint64)
    _matmul(left, right, out)
    return out


class _WholeWords(Accumulator):
    """AVX-512 multiplies whole words in one instruction."""

    rows = 8
    vector = ir.VectorType(ir.IntType(64), _LANES)

    def add_product(self, left: Any, right: Any) -> None:
        self._add(self.sums, self.builder.mul(left, right))

    def _add(self, slot: Any, value: Any) -> None:
        self.builder.store(self.builder.add(self.builder.load(slot), value), slot)


class _HalfWords(_WholeWords):
    """Other processors multiply halves. The two cross terms count only modulo 2^32, so one packed
    32-bit multiplication by the half-swapped operand makes both."""

    rows = 2

    def __init__(self, builder: Any) -> None:
        super().__init__(builder)
        self.crossed = cgutils.alloca_once_value(builder, ir.Constant(_HALVES, None))

    def add_product(self, left: Any, right: Any) -> None:
        builder, order = self.builder, [half ^ 1 for half in range(2 * _LANES)]
        swapped = shuffle(builder, builder.bitcast(right, _HALVES), order)
        self._add(self.crossed, builder.mul(builder.bitcast(left, _HALVES), swapped))
        super().add_product(*(builder.and_(each, self._all(2**32 - 1)) for each in (left, right)))

    def total(self) -> Any:
        builder = self.builder
        crossed = builder.bitcast(builder.load(self.crossed), self.vector)
        both = builder.add(crossed, builder.lshr(crossed, self._all(32)))
        return builder.add(super().total(), builder.shl(both, self._all(32)))

    def _all(self, value: int) -> Any:
        return ir.Constant(self.vector, [value] * _LANES)


_KIND = _WholeWords if HAS_AVX512 else _HalfWords
_ROWS, _COLUMNS = _KIND.rows, 2 * _LANES
_multiply_tile = tile_product(_KIND)


@kernel(reads(numba.uint64, 2, "A"), reads(numba.uint64, 2, "A"), writes(numba.uint64, 2))
def _matmul(left: Array, right: Array, out: Array) -> None:
    height, depth = left.shape
    panel = np.zeros((depth, _COLUMNS), np.uint64)
    tile = np.empty((_ROWS, _COLUMNS), np.uint64)
    for first_column in range(0, right.shape[1], _COLUMNS):
        columns = min(_COLUMNS, right.shape[1] - first_column)
        strip = right[:, first_column : first_column + columns]
        for line in range(depth):
            for column in range(columns):
                panel[line, column] = strip[line, column]
        for first_row in range(0, height, _ROWS):
            _multiply_tile(left, panel, tile, first_row, 0)
            for row in range(min(_ROWS, height - first_row)):
                target = out[first_row + row, first_column:]
                for column in range(columns):
                    target[column] = tile[row, column]
