"""`Prg`'s streams, byte for byte, from a kernel that uses x86's AES instructions.

OpenSSL's counter mode encrypts one block an instruction and takes long to start. The kernel
takes up to four, starts at once, and can add a stream to a vector without storing it. Where there
are no such instructions, everything here is done by `Prg`.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from unpooled.crypto.prg import KEY_BYTES, Mask, Prg, with_each_stream
from unpooled.kernels.aes import Blocks
from unpooled.kernels.compiling import kernel, reads, writes
from unpooled.kernels.tiles import AES_BLOCKS
from unpooled.net import Array

_WORD = ir.IntType(64)
_RUN_BLOCKS = 16  # encrypted side by side, so that no instruction waits for another
_RUN_WORDS, _RUN_BYTES = 2 * _RUN_BLOCKS, 16 * _RUN_BLOCKS
_RUNS_AT_ONCE = 96  # of a vector that stays in the nearest cache while every stream is added


class _CompiledPrg(Prg):
    def __init__(self, key: bytes) -> None:
        self._key, self._used = _as_words([key])[0], 0

    def fill(self, out: Array) -> Array:
        # The kernel runs without Python's lock, so its part of the stream is claimed first.
        start, self._used = self._used, self._used + out.nbytes
        _write_stream(self._key, start, out.reshape(-1, copy=False).view(np.uint8))
        return out


QuickPrg: type[Prg] = _CompiledPrg if AES_BLOCKS else Prg


def with_streams(words: Array, masks: Sequence[Mask]) -> Array:
    """As `with_each_stream`."""
    if not AES_BLOCKS:
        return with_each_stream(words, masks)
    total = np.zeros(-(-len(words) // _RUN_WORDS) * _RUN_WORDS, np.uint64)
    total[: len(words)] = words
    signs = np.array([sign for _, sign in masks], np.int64)
    _add_streams(_as_words([key for key, _ in masks]), signs, total)
    return total[: len(words)]


def _as_words(keys: Sequence[bytes]) -> Array:
    if not set(map(len, keys)) <= {KEY_BYTES}:
        raise ValueError(f"a key has {KEY_BYTES} bytes")
    return np.frombuffer(b"".join(keys), np.uint64).reshape(-1, 2)


def _emit(aes_blocks: int, how: str, context: Any, builder: Any, types: Any, values: Any) -> None:
    key, out = (context.make_array(types.args[n])(context, builder, values[n]) for n in (0, 1))
    blocks, (first, runs), lanes = Blocks(builder, aes_blocks), values[2:], max(aes_blocks, 1)
    words = builder.bitcast(out.data, _WORD.as_pointer())
    schedule = blocks.schedule(blocks.load(key.data, _WORD(0)))
    keys = [blocks.pick([0] * lanes, each) for each in schedule]
    with cgutils.for_range(builder, runs) as loop:
        for within in range(0, _RUN_BLOCKS, lanes):
            block = builder.add(builder.mul(loop.index, _WORD(_RUN_BLOCKS)), _WORD(within))
            drawn = blocks.encrypt(blocks.counters(builder.add(first, block), lanes), keys)
            if how != "store":
                drawn = getattr(builder, how)(blocks.load(words, block, lanes), drawn)
            builder.store(drawn, blocks.at(words, block, lanes), align=1)


def run_loop(how: str, aes_blocks: int = AES_BLOCKS) -> Any:
    """f(key, out, first block, runs) does "store", "add" or "sub" with that much of a stream."""

    def typed(_: Any, key: Any, out: Any, first: Any, runs: Any) -> Any:
        return numba.void(key, out, numba.int64, numba.int64), partial(_emit, aes_blocks, how)

    return intrinsic(typed)


_storing, _adding, _subtracting = map(run_loop, ("store", "add", "sub"))


@kernel(reads(numba.uint64, 1), numba.int64, writes(numba.uint8, 1))
def _write_stream(key: Array, start: int, out: Array) -> None:
    """The stream from byte `start` on. Ends that are no whole run pass through `spare`."""
    spare = np.empty(_RUN_BYTES, np.uint8)
    while len(out):
        skipped = start % 16
        runs = 0 if skipped else len(out) // _RUN_BYTES
        _storing(key, out if runs else spare, start // 16, max(runs, 1))
        count = runs * _RUN_BYTES if runs else min(len(out), _RUN_BYTES - skipped)
        if not runs:
            for place in range(count):
                out[place] = spare[skipped + place]
        start, out = start + count, out[count:]


@kernel(reads(numba.uint64, 2), reads(numba.int64, 1), writes(numba.uint64, 1))
def _add_streams(keys: Array, signs: Array, total: Array) -> None:
    all_runs = len(total) // _RUN_WORDS
    for first in range(0, all_runs, _RUNS_AT_ONCE):
        piece, runs = total[first * _RUN_WORDS :], min(_RUNS_AT_ONCE, all_runs - first)
        for each in range(len(keys)):
            if signs[each] > 0:
                _adding(keys[each], piece, first * _RUN_BLOCKS, runs)
            else:
                _subtracting(keys[each], piece, first * _RUN_BLOCKS, runs)
