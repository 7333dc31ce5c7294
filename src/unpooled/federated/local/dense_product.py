"""A float32 matrix product for kernels, which skips the zeros of a sparse left side."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from unpooled.kernels.compiling import kernel, part_of_kernel, reads, writes
from unpooled.kernels.tiles import (
    HAS_AVX512,
    VECTOR_BYTES,
    Accumulator,
    partial_tile_product,
    tile_product,
)
from unpooled.net import Array


class _Floats(Accumulator):
    rows = 8 if HAS_AVX512 else 6
    vector = ir.VectorType(ir.FloatType(), VECTOR_BYTES // 4)

    def add_product(self, left: Any, right: Any) -> None:
        builder, signature = self.builder, ir.FunctionType(self.vector, [self.vector] * 3)
        name = f"llvm.fmuladd.v{self.vector.count}f32"
        fused = cgutils.get_or_insert_function(builder.module, signature, name)
        builder.store(builder.call(fused, [left, right, builder.load(self.sums)]), self.sums)


class _FewRows(_Floats):
    """The fewer its rows, the more often all of them are zero."""

    rows, registers = 4 if HAS_AVX512 else 2, 4


_ROWS, COLUMNS = _Floats.rows, _Floats.registers * VECTOR_BYTES // 4
_FEW_ROWS, _MANY_COLUMNS = _FewRows.rows, _FewRows.registers * _Floats.vector.count
_multiply_tile, _multiply_low_tile = tile_product(_Floats), partial_tile_product(_FewRows)
_OPERANDS = (
    reads(numba.float32, 2, "A"),
    reads(numba.float32, 2),
    writes(numba.float32, 2),
    numba.float32,
    numba.boolean,
)


@part_of_kernel
def _is_sparse(matrix: Array) -> bool:
    """Judged from a sample. Either answer gives the same product."""
    (height, width), zeros = matrix.shape, 0
    for place in range(64):
        zeros += matrix[place * height // 64, place * 37 % 64 * width // 64] == 0
    return zeros > 42


@part_of_kernel
def _list_nonzero_columns(rows: Array, found: Array) -> int:
    if len(rows) < _FEW_ROWS:
        for column in range(len(found)):
            found[column] = column
        return len(found)
    count = 0
    for column in range(len(found)):
        any_set = np.uint32(0)
        for row in range(_FEW_ROWS):
            any_set |= np.float32(rows[row, column]).view(np.uint32)
        found[np.uint64(count)] = column
        count += any_set != 0
    return count


@part_of_kernel
def _write(
    tile: Array, rows: int, width: int, out: Array, top: int, left: int, factor: float, adds: bool
) -> None:
    for row in range(rows):
        for column in range(width):
            place = np.uint64(top + row), np.uint64(left + column)
            if adds:
                out[place] += factor * tile[row, column]
            else:
                out[place] = factor * tile[row, column]


@kernel(numba.int64, numba.int64)
def aligned(rows: int, columns: int) -> Array:
    """Room that starts on a cache line, so that no vector load straddles two."""
    room = np.empty(rows * columns + 16, np.float32)
    start = (64 - np.int64(room.ctypes.data) % 64) // 4
    return room[start : start + rows * columns].reshape((rows, columns))


@kernel(*_OPERANDS)
def _sparse_product(left: Array, right: Array, out: Array, factor: float, adds: bool) -> None:
    tile, terms = aligned(_FEW_ROWS, _MANY_COLUMNS), np.arange(left.shape[1])
    for top in range(0, len(left), _FEW_ROWS):
        rows = left[top : top + _FEW_ROWS]
        used = terms[: _list_nonzero_columns(rows, terms)]
        if len(used) or not adds:
            for column in range(0, right.shape[1], _MANY_COLUMNS):
                _multiply_low_tile(left, right, tile, top, column, used)
                _write(tile, len(rows), _MANY_COLUMNS, out, top, column, factor, adds)


@kernel(*_OPERANDS)
def product(left: Array, right: Array, out: Array, factor: float, adds: bool) -> None:
    """out = factor * left @ right, or with `adds`, out += that. `right` has whole tiles."""
    # Images and one-hot rows are mostly zeros.
    if right.shape[1] % _MANY_COLUMNS == 0 and _is_sparse(left):
        _sparse_product(left, right, out, factor, adds)
        return
    tile = aligned(_ROWS, COLUMNS)
    for top in range(0, len(left), _ROWS):
        for column in range(0, right.shape[1], COLUMNS):
            _multiply_tile(left, right, tile, top, column)
            _write(tile, min(_ROWS, len(left) - top), COLUMNS, out, top, column, factor, adds)
