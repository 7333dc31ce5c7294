"""Matrix products modulo 2^64, on a register tile written in LLVM's vector instructions."""

from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

from unpooled.crypto.ring.compiling import kernel, reads, writes
from unpooled.net import Array

# With AVX-512 one instruction multiplies whole words. Elsewhere they are multiplied in halves.
_features = vars(numba.config)["CPU_FEATURES"]
_WHOLE_WORDS = "+avx512dq" in (
    binding.get_host_cpu_features().flatten() if _features is None else _features
)
_ROWS, _LANES = (8, 8) if _WHOLE_WORDS else (2, 4)
_COLUMNS = 2 * _LANES

_WORD = ir.IntType(64)
_WORDS = ir.VectorType(_WORD, _LANES)
_HALVES = ir.VectorType(ir.IntType(32), 2 * _LANES)


def matmul(left: Array, right: Array) -> Array:
    """`left @ right` for two matrices with any strides."""
    if left.shape[1] != right.shape[0]:
        raise ValueError(f"cannot multiply {left.shape} by {right.shape}")
    out = np.empty((left.shape[0], right.shape[1]), np.uint64)
    _matmul(left, right, out)
    return out


def _splat(value: int) -> Any:
    return ir.Constant(_WORDS, [value] * _LANES)


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order)
    return builder.shuffle_vector(vector, vector, mask)


class _Accumulator:
    """Emits the code for one register's worth of running sums of products."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder
        self.words = cgutils.alloca_once_value(builder, ir.Constant(_WORDS, None))
        self.crossed = cgutils.alloca_once_value(builder, ir.Constant(_HALVES, None))

    def add_product(self, left: Any, right: Any) -> None:
        builder = self.builder
        if not _WHOLE_WORDS:
            # The two cross terms count only modulo 2^32, so one packed 32-bit multiplication by
            # the half-swapped operand makes both. What is left is the product of the low halves.
            order = [half ^ 1 for half in range(2 * _LANES)]
            swapped = _shuffle(builder, builder.bitcast(right, _HALVES), order)
            self._add(self.crossed, builder.mul(builder.bitcast(left, _HALVES), swapped))
            left, right = (builder.and_(each, _splat(2**32 - 1)) for each in (left, right))
        self._add(self.words, builder.mul(left, right))

    def total(self) -> Any:
        builder = self.builder
        crossed = builder.bitcast(builder.load(self.crossed), _WORDS)
        both = builder.add(crossed, builder.lshr(crossed, _splat(32)))
        return builder.add(builder.load(self.words), builder.shl(both, _splat(32)))

    def _add(self, slot: Any, value: Any) -> None:
        self.builder.store(self.builder.add(self.builder.load(slot), value), slot)


def _emit_tile(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    left, panel, tile = (
        context.make_array(kind)(context, builder, value)
        for kind, value in zip(signature.args[:3], arguments)
    )
    height, depth = cgutils.unpack_tuple(builder, left.shape)
    row_stride, column_stride = cgutils.unpack_tuple(builder, left.strides)
    # Rows beyond the matrix repeat its last one, and their results are not used.
    starts = []
    for row in range(_ROWS):
        wanted = builder.add(arguments[3], _WORD(row))
        inside = builder.icmp_signed("<", wanted, height)
        index = builder.select(inside, wanted, builder.sub(height, _WORD(1)))
        starts.append(cgutils.pointer_add(builder, left.data, builder.mul(index, row_stride)))

    def register(array: Any, line: Any, half: int) -> Any:
        offset = builder.add(builder.mul(line, _WORD(_COLUMNS)), _WORD(half * _LANES))
        return builder.bitcast(builder.gep(array.data, [offset]), _WORDS.as_pointer())

    sums = [[_Accumulator(builder) for _ in range(2)] for _ in range(_ROWS)]
    with cgutils.for_range(builder, depth) as loop:
        rights = [builder.load(register(panel, loop.index, half), align=8) for half in range(2)]
        offset = builder.mul(loop.index, column_stride)
        for start, row_sums in zip(starts, sums):
            word = builder.load(cgutils.pointer_add(builder, start, offset))
            first = builder.insert_element(ir.Constant(_WORDS, None), word, _WORD(0))
            spread = _shuffle(builder, first, [0] * _LANES)
            for accumulator, right in zip(row_sums, rights):
                accumulator.add_product(spread, right)
    for row, row_sums in enumerate(sums):
        for half, accumulator in enumerate(row_sums):
            builder.store(accumulator.total(), register(tile, _WORD(row), half), align=8)


def _type_tile(_: Any, left: Any, panel: Any, tile: Any, first_row: Any) -> Any:
    """tile = left[first_row : first_row + _ROWS] @ panel"""
    return numba.void(left, panel, tile, numba.intp), _emit_tile


_multiply_tile: Any = intrinsic(_type_tile)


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
            _multiply_tile(left, panel, tile, first_row)
            for row in range(min(_ROWS, height - first_row)):
                target = out[first_row + row, first_column:]
                for column in range(columns):
                    target[column] = tile[row, column]
