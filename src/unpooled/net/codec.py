"""Messages on the wire: two length bytes, a MessagePack header, then raw little-endian arrays.

The header names the protocol step and gives each array's type and shape. A receiver always says
what it expects, and the header is checked against that before any room is made for the arrays.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np
from numpy.typing import DTypeLike, NDArray

from unpooled.errors import BadMessage

Array: TypeAlias = NDArray[Any]
Bytes: TypeAlias = bytes | memoryview

_TYPES = [np.dtype(name) for name in ("u1", "<u4", "<u8", "<i8", "<f4", "<f8")]
_CODES = {dtype: code for code, dtype in enumerate(_TYPES)}
_encode_header = msgspec.msgpack.Encoder().encode
_decode_header = msgspec.msgpack.Decoder(tuple[str, list[tuple[int, tuple[int, ...]]]]).decode


class AtMost(NamedTuple):
    """The length of an axis that the sender chooses."""

    limit: int


class Expect(NamedTuple):
    dtype: DTypeLike
    shape: tuple[int | AtMost, ...]

    def admits(self, code: int, shape: tuple[int, ...]) -> bool:
        if code != _CODES[np.dtype(self.dtype)] or len(shape) != len(self.shape):
            return False
        return shape == self.shape or all(
            0 <= given <= wanted.limit if isinstance(wanted, AtMost) else given == wanted
            for given, wanted in zip(shape, self.shape)
        )


def like(array: Array) -> Expect:
    return Expect(array.dtype, array.shape)


def encode(step: str, arrays: Sequence[Array]) -> list[Bytes]:
    """A message's pieces. They share memory with the arrays, which must not change afterwards."""
    header = _encode_header((step, [(_CODES[array.dtype], array.shape) for array in arrays]))
    pieces: list[Bytes] = [len(header).to_bytes(2, "little"), header]
    pieces += [array.ravel().data.cast("B") for array in arrays if array.size]
    return pieces


def decode(
    read: Callable[[int], Bytes], peer: str, step: str, expected: Sequence[Expect]
) -> list[Array]:
    """The arrays of the next message in a stream, where `read(n)` gives exactly n bytes."""
    try:
        length = int.from_bytes(read(2), "little")
        sent_step, layouts = _decode_header(read(length) if length else b"")
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise BadMessage(f"Party '{peer}' sent an unreadable message at step '{step}'.") from None
    if sent_step != step:
        raise BadMessage(f"Party '{peer}' sent step {sent_step[:40]!r} when '{step}' was due.")
    if len(layouts) != len(expected) or not all(
        wanted.admits(*layout) for wanted, layout in zip(expected, layouts)
    ):
        raise BadMessage(f"Party '{peer}' sent the wrong type or shape of data at step '{step}'.")
    arrays = []
    for code, shape in layouts:
        size = math.prod(shape) * _TYPES[code].itemsize
        arrays.append(np.frombuffer(read(size) if size else b"", _TYPES[code]).reshape(shape))
    return arrays
