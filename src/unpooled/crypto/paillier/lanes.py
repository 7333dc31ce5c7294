"""Eight modular powers at once, on processors with AVX-512 IFMA.

Numbers are in Montgomery's form, in limbs of 52 bits. Each lane of a vector is another number.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gmpy2 import mpz, powmod
from llvmlite import ir
from numba import types, uint8, uint16, uint64
from numba.core import cgutils
from numba.extending import intrinsic

from unpooled.kernels.compiling import kernel, part_of_kernel, reads, writes
from unpooled.kernels.tiles import HAS_IFMA
from unpooled.net import Array

if not HAS_IFMA:  # LLVM would end the whole process when it came to the kernels below
    raise ImportError("These kernels need a processor with AVX-512 IFMA.")

_LIMB_BITS, _LANES = 52, 8
_AT_ONCE = 2048


class Montgomery:
    """An odd modulus."""

    def __init__(self, modulus: mpz) -> None:
        # With two spare bits, products stay below twice the modulus without any subtraction.
        self._modulus, self._size = modulus, max(2, -(-(modulus.bit_length() + 2) // _LIMB_BITS))
        # A limb's sum takes four halves of products for each limb, and must stay within 64 bits.
        if 4 * self._size >= 1 << (64 - _LIMB_BITS):
            raise OverflowError("The modulus is too long for the vector kernel.")
        self._shift = self._size * _LIMB_BITS
        inverse = pow(-modulus, -1, 1 << _LIMB_BITS)
        self._constants = np.append(self._limbs([modulus]), np.uint64(inverse))

    def raised(self, pairs: Sequence[tuple[mpz, int]]) -> list[mpz]:
        """Each base to its exponent. A negative one needs a base that has an inverse."""
        modulus, results = self._modulus, []
        radix = mpz(1) << self._shift
        units = self._limbs([radix % modulus, radix * radix % modulus])
        for start in range(0, len(pairs), _AT_ONCE):
            some = pairs[start : start + _AT_ONCE]
            bases = [powmod(base, -1, modulus) if n < 0 else base % modulus for base, n in some]
            width = max(exponent.bit_length() for _, exponent in some) // 8 + 1
            data = b"".join([abs(exponent).to_bytes(width, "big") for _, exponent in some])
            limbs = self._limbs(bases)
            _raise(units, self._constants, np.frombuffer(data, np.uint8).reshape(-1, width), limbs)
            results += self._numbers(limbs)
        return results

    def _numbers(self, limbs: Array) -> list[mpz]:
        bits = np.unpackbits(limbs[..., None].view(np.uint8), -1, _LIMB_BITS, "little")
        rows = np.packbits(bits.reshape(len(limbs), -1), -1, "little")
        return [mpz.from_bytes(row.tobytes(), "little") % self._modulus for row in rows]

    def _limbs(self, numbers: list[mpz]) -> Array:
        starts = np.arange(self._size, dtype=np.uint64) * _LIMB_BITS
        width = int(starts[-1]) // 8 + 8
        data = b"".join([each.to_bytes(width, "little") for each in numbers])
        words = np.ndarray((len(numbers), width - 7), "<u8", data, strides=(width, 1))
        limbs: Array = words[:, starts // 8] >> starts % 8 & (1 << _LIMB_BITS) - 1
        return np.ascontiguousarray(limbs)


class Comb(Montgomery):
    """The comb of `powers.py`."""

    def __init__(self, tables: list[list[mpz]], modulus: mpz) -> None:
        super().__init__(modulus)
        self._tables = np.array(
            [self._limbs([(entry << self._shift) % modulus for entry in table]) for table in tables]
        )

    def powers(self, digits: Array) -> list[mpz]:
        results = []
        for start in range(0, len(digits), _AT_ONCE):
            some = np.ascontiguousarray(digits[start : start + _AT_ONCE])
            limbs = np.empty((len(some), self._size), np.uint64)
            _comb(self._tables, self._constants, some, limbs)
            results += self._numbers(limbs)
        return results


def _accumulating(_: Any, sums: Any, left: Any, right: Any, constants: Any) -> Any:
    """Montgomery's product, into zeroed `sums`, with the carries left in each limb's top bits."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word = ir.IntType(64)
        vector = ir.VectorType(word, _LANES)
        zero, one = ir.Constant(vector, None), word(1)
        t, a, b, n = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments)
        )
        size = builder.extract_value(t.shape, 0)
        last = builder.sub(size, one)

        def place(array: Any, limb: Any) -> Any:
            return builder.gep(builder.bitcast(array.data, vector.as_pointer()), [limb])

        def load(array: Any, limb: Any) -> Any:
            return builder.load(place(array, limb), align=8)

        def store(value: Any, limb: Any) -> None:
            builder.store(value, place(t, limb), align=8)

        def add(half: str, total: Any, x: Any, y: Any) -> Any:
            name = f"llvm.x86.avx512.vpmadd52{half}.uq.512"
            kind = ir.FunctionType(vector, [vector] * 3)
            function = cgutils.get_or_insert_function(builder.module, kind, name)
            return builder.call(function, [total, x, y])

        with cgutils.for_range(builder, size) as outer:
            factor = load(b, outer.index)
            lowest = add("l", load(t, word(0)), load(a, word(0)), factor)
            multiple = add("l", zero, lowest, load(n, size))

            def add_both(half: str, total: Any, limb: Any) -> Any:
                return add(half, add(half, total, load(a, limb), factor), load(n, limb), multiple)

            lowest = add("l", lowest, load(n, word(0)), multiple)
            carry = builder.lshr(lowest, ir.Constant(vector, [_LIMB_BITS] * _LANES))
            store(builder.add(load(t, one), carry), one)
            with cgutils.for_range(builder, last) as inner:
                above = builder.add(inner.index, one)
                total = add_both("h", load(t, above), inner.index)
                store(add_both("l", total, above), inner.index)
            store(add_both("h", zero, last), last)

    return types.void(sums, left, right, constants), generate


_accumulate: Any = intrinsic(_accumulating)


@part_of_kernel
def _multiply(result: Array, factor: Array, constants: Array, sums: Array) -> None:
    sums[:] = 0
    _accumulate(sums, result, factor, constants)
    for limb in range(len(sums)):
        for lane in range(_LANES):
            result[limb, lane] = sums[limb, lane] & np.uint64((1 << _LIMB_BITS) - 1)
            if limb + 1 < len(sums):
                sums[limb + 1, lane] += sums[limb, lane] >> np.uint64(_LIMB_BITS)


@part_of_kernel
def _working_room(constants: Array) -> tuple[Array, Array, Array, Array]:
    """Room for three numbers; then the modulus and minus its inverse modulo 2^52, in every lane."""
    size = len(constants) - 1
    room = np.empty((4 * size + 2) * _LANES, np.uint64)
    skipped = (64 - np.int64(room.ctypes.data) % 64) // 8  # to the start of a cache line
    rows = room[skipped : skipped + (4 * size + 1) * _LANES].reshape(-1, _LANES)
    for limb in range(size + 1):
        rows[3 * size + limb, :] = constants[limb]
    return rows[:size], rows[size : 2 * size], rows[2 * size : 3 * size], rows[3 * size :]


@part_of_kernel
def _deliver(result: Array, factor: Array, constants: Array, sums: Array, out: Array) -> None:
    """Out of Montgomery's form, and into as many rows as `out` has."""
    factor[:] = 0
    factor[0, :] = 1
    _multiply(result, factor, constants, sums)
    for lane in range(len(out)):
        for limb in range(len(result)):
            out[lane, limb] = result[limb, lane]


@kernel(reads(uint64, 3), reads(uint64, 1), reads(uint16, 2), writes(uint64, 2))
def _comb(tables: Array, constants: Array, digits: Array, out: Array) -> None:
    (combs, _, size), (count, length) = tables.shape, digits.shape
    result, factor, sums, wide = _working_room(constants)
    for first in range(0, count, _LANES):
        for limb in range(size):
            result[limb, :] = tables[0, 0, limb]
        start, end = 0, length % combs or combs
        while start < length:
            _multiply(result, result, wide, sums)
            for place in range(start, end):
                for lane in range(_LANES):
                    digit = digits[min(first + lane, count - 1), place]
                    for limb in range(size):
                        factor[limb, lane] = tables[place - start, digit, limb]
                _multiply(result, factor, wide, sums)
            start, end = end, end + combs
        _deliver(result, factor, wide, sums, out[first : first + _LANES])


@kernel(reads(uint64, 2), reads(uint64, 1), reads(uint8, 2), writes(uint64, 2))
def _raise(units: Array, constants: Array, exponents: Array, numbers: Array) -> None:
    """In place, four bits of the exponents at a time. `units` has Montgomery's R and its square."""
    count, size = numbers.shape
    result, factor, sums, wide = _working_room(constants)
    table, digits = np.empty((16, size, _LANES), np.uint64), np.empty(_LANES, np.uint8)
    for first in range(0, count, _LANES):
        for limb in range(size):
            table[0, limb, :] = result[limb, :] = units[0, limb]
            factor[limb, :] = units[1, limb]
            for lane in range(_LANES):
                table[1, limb, lane] = numbers[min(first + lane, count - 1), limb]
        _multiply(table[1], factor, wide, sums)
        known, begun = 2, False  # the table grows only as far as the digits need
        for place in range(2 * exponents.shape[1]):
            for _ in range(4 * begun):
                _multiply(result, result, wide, sums)
            for lane in range(_LANES):
                byte = exponents[min(first + lane, count - 1), place // 2]
                digits[lane] = byte & 15 if place % 2 else byte >> 4
            if not digits.any():
                continue
            while known <= digits.max():
                table[known] = table[known - 1]
                _multiply(table[known], table[1], wide, sums)
                known += 1
            for limb in range(size):
                for lane in range(_LANES):
                    factor[limb, lane] = table[digits[lane], limb, lane]
            _multiply(result, factor, wide, sums)
            begun = True
        _deliver(result, factor, wide, sums, numbers[first : first + _LANES])
