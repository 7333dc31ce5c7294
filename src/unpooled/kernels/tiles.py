"""The inner loop of a matrix product, written in LLVM's vector instructions.

A tile is a few rows by a few vector registers of the result, and stays in registers throughout.
Every element's terms are added in order, so results do not depend on the tile's size.
"""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, ClassVar

import numba
from llvmlite import ir
from numba.core import cgutils, codegen
from numba.extending import intrinsic

_stated = vars(numba.config)["CPU_FEATURES"]
_features = codegen.get_host_cpu_features() if _stated is None else _stated
HAS_AVX512 = "+avx512dq" in _features
HAS_IFMA = "+avx512ifma" in _features
VECTOR_BYTES = 64 if HAS_AVX512 else 32
# The blocks that one AES instruction takes, or 0 where there is none that kernels can use.
if "+vaes" in _features and "+avx2" in _features:
    AES_BLOCKS = VECTOR_BYTES // 16
else:
    AES_BLOCKS = int("+aes" in _features and "+sse2" in _features)

_INDEX = ir.IntType(64)


class Accumulator(ABC):
    """Emits the code for one register's worth of running sums of products."""

    rows: ClassVar[int]
    registers: ClassVar[int] = 2  # in each row
    vector: ClassVar[Any]

    def __init__(self, builder: Any) -> None:
        self.builder = builder
        self.sums = cgutils.alloca_once_value(builder, ir.Constant(self.vector, None))

    @abstractmethod
    def add_product(self, left: Any, right: Any) -> None: ...

    def total(self) -> Any:
        return self.builder.load(self.sums)


def tile_product(kind: type[Accumulator]) -> Any:
    """For kernels: f(left, right, tile, row, column) sets `tile` to that part of left @ right.

    `left` has any strides. `right`'s rows are contiguous, and reach to the tile's last column.
    """

    def typed(_: Any, left: Any, right: Any, tile: Any, row: Any, column: Any) -> Any:
        return numba.void(left, right, tile, numba.intp, numba.intp), partial(_emit, kind)

    return intrinsic(typed)


def partial_tile_product(kind: type[Accumulator]) -> Any:
    """The same with a last argument: int64 numbers of the only columns of `left` that count."""

    def typed(_: Any, left: Any, right: Any, tile: Any, row: Any, column: Any, terms: Any) -> Any:
        return numba.void(left, right, tile, numba.intp, numba.intp, terms), partial(_emit, kind)

    return intrinsic(typed)


def shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order)
    return builder.shuffle_vector(vector, vector, mask)


def _emit(kind: type[Accumulator], context: Any, builder: Any, types: Any, arguments: Any) -> None:
    left, right, tile = (
        context.make_array(each)(context, builder, value)
        for each, value in zip(types.args[:3], arguments)
    )
    first_row, first_column, *listed = arguments[3:]
    height, depth = cgutils.unpack_tuple(builder, left.shape)
    if listed:
        terms = context.make_array(types.args[-1])(context, builder, *listed)
        depth = terms.nitems
    row_stride, column_stride = cgutils.unpack_tuple(builder, left.strides)
    # Rows beyond the matrix repeat its last one, and their results are not to be used.
    starts = []
    for row in range(kind.rows):
        wanted = builder.add(first_row, _INDEX(row))
        inside = builder.icmp_signed("<", wanted, height)
        index = builder.select(inside, wanted, builder.sub(height, _INDEX(1)))
        starts.append(cgutils.pointer_add(builder, left.data, builder.mul(index, row_stride)))

    def register(array: Any, line: Any, column: Any, part: int) -> Any:
        stride = cgutils.unpack_tuple(builder, array.strides)[0]
        offset = builder.add(builder.mul(line, stride), _INDEX(part * VECTOR_BYTES))
        start = builder.gep(array.data, [column])
        return cgutils.pointer_add(builder, start, offset, kind.vector.as_pointer())

    sums = [[kind(builder) for _ in range(kind.registers)] for _ in range(kind.rows)]
    with cgutils.for_range(builder, depth) as loop:
        term = builder.load(builder.gep(terms.data, [loop.index])) if listed else loop.index
        places = [register(right, term, first_column, part) for part in range(kind.registers)]
        rights = [builder.load(place, align=1) for place in places]
        offset = builder.mul(term, column_stride)
        for start, row_sums in zip(starts, sums):
            value = builder.load(cgutils.pointer_add(builder, start, offset))
            first = builder.insert_element(ir.Constant(kind.vector, None), value, _INDEX(0))
            spread = shuffle(builder, first, [0] * kind.vector.count)
            for accumulator, other in zip(row_sums, rights):
                accumulator.add_product(spread, other)
    for row, row_sums in enumerate(sums):
        for part, accumulator in enumerate(row_sums):
            builder.store(
                accumulator.total(), register(tile, _INDEX(row), _INDEX(0), part), align=1
            )
