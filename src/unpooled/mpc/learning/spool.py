"""A party's share of the rows. A large one waits on disk, and is read a batch at a time."""

import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from unpooled.errors import JobError
from unpooled.mpc.fixed import Fixed
from unpooled.mpc.learning.inputs import Block, Supply, assemble, pieces
from unpooled.mpc.protocols import Protocol
from unpooled.net import Array, Party

MOST_BYTES_IN_MEMORY = 32 << 20
_PROBE = 11, 13


@contextmanager
def shared_rows(
    party: Party,
    protocol: Protocol[Any],
    blocks: Sequence[Block],
    supply: Supply | None,
    fraction: int,
    reused: bool = False,
) -> Iterator["Fixed | Spool"]:
    """As `assemble`, for a matrix that will only be indexed by arrays of row numbers."""
    # Only `store` knows what a share is made of, so it is asked where it puts the rows.
    zeros = protocol.ring.constant(np.zeros(_PROBE, np.uint64))
    probe = protocol.store(protocol.for_reuse(zeros) if reused else zeros)
    values = sum(block.rows * block.columns for block in blocks)
    size = values * probe.nbytes // math.prod(_PROBE)
    if size <= MOST_BYTES_IN_MEMORY or not set(_PROBE) <= set(probe.shape):
        yield assemble(protocol, party.name, blocks, supply, fraction, reused)
        return
    # The run's folder is on a disk, which the temporary one often is not.
    folder = party.checkpoints.folder if party.checkpoints else Path(tempfile.gettempdir())
    with ExitStack() as files:
        with _room_for(size, folder):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            # It has mode 600 and no name, so it goes however this process ends.
            file = files.enter_context(tempfile.TemporaryFile(dir=folder))
        spool = Spool(protocol, file, probe, blocks, fraction)
        for row, column, piece in pieces(protocol, party.name, blocks, supply, fraction, reused):
            with _room_for(size, folder):
                spool.write(row, column, piece)
        yield spool


class Spool:
    """Each owner's columns are one stretch of the file, with a row's share in one piece."""

    def __init__(
        self,
        protocol: Protocol[Any],
        file: IO[bytes],
        probe: Array,
        blocks: Sequence[Block],
        fraction: int,
    ) -> None:
        self._protocol, self._file, self._fraction = protocol, file, fraction
        self._axis, self._dtype = probe.shape.index(_PROBE[0]), probe.dtype
        one_row = np.moveaxis(probe, self._axis, 0).shape[1:]
        rows = max(block.first_row + block.rows for block in blocks)
        self._stretches: dict[int, tuple[int, int, tuple[int, ...]]] = {}  # by first column
        start = 0
        for column, width in sorted({(block.first_column, block.columns) for block in blocks}):
            shape = tuple(width if size == _PROBE[1] else size for size in one_row)
            stride = math.prod(shape) * probe.itemsize
            self._stretches[column] = start, stride, shape
            start += rows * stride

    def write(self, row: int, column: int, piece: Any) -> None:
        start, stride, _ = self._stretches[column]
        by_row = np.moveaxis(self._protocol.store(piece), self._axis, 0)
        self._file.seek(start + row * stride)
        self._file.write(np.ascontiguousarray(by_row).data)
        self._file.flush()

    def __getitem__(self, rows: Array) -> Fixed:
        parts = [self._read(rows.tolist(), *stretch) for stretch in self._stretches.values()]
        return Fixed.join(np.hstack, parts) if len(parts) > 1 else parts[0]

    def _read(self, rows: list[int], start: int, stride: int, shape: tuple[int, ...]) -> Fixed:
        # A row's share is scattered over the axes before the rows', and is read into place.
        before, after = shape[: self._axis], shape[self._axis :]
        stored = np.empty((*before, len(rows), *after), self._dtype)
        room, descriptor = stored.reshape(-1).view(np.uint8).data, self._file.fileno()
        piece = stride // math.prod(before)
        for number, row in enumerate(rows):
            places = range(number * piece, len(room), len(rows) * piece)
            targets = [room[place : place + piece] for place in places]
            if os.preadv(descriptor, targets, start + row * stride) != stride:
                raise JobError("The temporary file of shares has been cut short.")
        return Fixed.encoded(self._protocol, self._protocol.restore(stored), self._fraction)


@contextmanager
def _room_for(size: int, folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise JobError(
            f"Cannot keep {size / 1e6:,.0f} MB of shares in {folder}: {error.strerror}. Make room "
            "there, or use a folder on a larger disk."
        ) from error
