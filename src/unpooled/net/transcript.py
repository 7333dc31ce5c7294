"""A copy of every byte that one party received, and at a site of what it sent."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import msgspec

from unpooled.net.codec import Bytes


class Transcript(msgspec.Struct, frozen=True):
    folder: Path
    keeps_sent: bool = False

    def received(self, peer: str, pieces: Iterable[Bytes]) -> None:
        self._append(f"from-{peer}.bin", pieces)

    def sent(self, peer: str, pieces: Iterable[Bytes]) -> None:
        if self.keeps_sent:
            self._append(f"to-{peer}.bin", pieces)

    def _append(self, name: str, pieces: Iterable[Bytes]) -> None:
        # Two parties' transcripts together can rebuild the inputs, so only their holder reads them.
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(self.folder / name, "ab", opener=partial(os.open, mode=0o600)) as file:
            file.writelines(pieces)
