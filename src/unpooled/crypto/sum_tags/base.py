"""What a scheme of tags offers, and the secret combination of coordinates that each one tags."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from unpooled.crypto.prg import Prg, derive_key
from unpooled.net import Array

_PIECE = 1 << 12  # words at a time: sums of that many products of 16-bit limbs are exact in float64


class Tag(NamedTuple):
    residue: int  # masked and summed together with the words
    note: bytes  # the coordinator sees each owner's, and combines them


class Tags(ABC):
    """A key serves one sum only. Owners go by their numbers in that sum."""

    modulus: ClassVar[int]
    note_bytes: ClassVar[int] = 0

    @abstractmethod
    def tag(self, key: bytes, owner: int, words: Array) -> Tag: ...

    def combine(self, notes: Sequence[bytes]) -> bytes:
        return b""

    @abstractmethod
    def holds(self, key: bytes, owners: Sequence[int], words: Array, tag: Tag) -> bool:
        """Whether the words, as signed integers, are the sum of just these owners' inputs."""

    def scalar(self, key: bytes, name: str) -> int:
        """A pseudorandom function onto the residues."""
        stream = Prg(derive_key(key, f"unpooled tag {name}".encode()))
        return int.from_bytes(stream.bytes(48), "little") % self.modulus


def combination(key: bytes, words: Array) -> int:
    """The exact inner product of the words, as signed integers, with secret 64-bit weights."""
    stream, total = Prg(derive_key(key, b"unpooled tag weights")), 0
    for start in range(0, len(words), _PIECE):
        piece = np.ascontiguousarray(words[start : start + _PIECE])
        limbs = piece.view(np.uint16).reshape(-1, 4).astype(np.float64)
        limbs[:, 3] = piece.view(np.int16)[3::4]  # the top limb carries the sign
        weights = stream.words(piece.shape).view(np.uint16).reshape(-1, 4).astype(np.float64)
        products = np.ndenumerate(weights.T @ limbs)
        total += sum(int(product) << 16 * sum(places) for places, product in products)
    return total
