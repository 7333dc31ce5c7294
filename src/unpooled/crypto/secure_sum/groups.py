"""The groups in which inputs are masked and summed. Elements travel as arrays."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unpooled.crypto.prg import Mask, Prg, derive_key, with_each_stream
from unpooled.net import Array, Expect

_LONG = 1 << 12  # words, from which a kernel adds masks more quickly


class Group(ABC):
    @property
    @abstractmethod
    def layout(self) -> Expect: ...

    @abstractmethod
    def add_into(self, total: Array, element: Array) -> None: ...

    @abstractmethod
    def masked(self, element: Array, masks: Sequence[Mask]) -> Array: ...


@dataclass(frozen=True)
class Words(Group):
    """Vectors modulo 2^64."""

    length: int

    @property
    def layout(self) -> Expect:
        return Expect(np.uint64, (self.length,))

    def add_into(self, total: Array, element: Array) -> None:
        total += element

    def masked(self, element: Array, masks: Sequence[Mask]) -> Array:
        if self.length >= _LONG:
            # Imported here, so that checking a job and summing its statistics load no compiler.
            from unpooled.crypto.keystream import with_streams

            return with_streams(element, masks)
        return with_each_stream(element, masks)


@dataclass(frozen=True)
class WordsAndResidue(Group):
    """A vector modulo 2^64, followed by four words that hold one integer modulo `modulus`."""

    length: int
    modulus: int

    @property
    def layout(self) -> Expect:
        return Expect(np.uint64, (self.length + 4,))

    def join(self, words: Array, residue: int) -> Array:
        tail = (residue % self.modulus).to_bytes(32, "little")
        return np.concatenate([words, np.frombuffer(tail, np.uint64)])

    def split(self, element: Array) -> tuple[Array, int]:
        return element[: self.length], _integer(element[self.length :])

    def add_into(self, total: Array, element: Array) -> None:
        (words, residue), (more_words, more) = self.split(total), self.split(element)
        words += more_words
        total[self.length :] = self.join(words[:0], residue + more)

    def masked(self, element: Array, masks: Sequence[Mask]) -> Array:
        words, residue = self.split(element)
        for key, sign in masks:
            # 128 spare bits make the mask uniform under any modulus.
            residue += sign * int.from_bytes(Prg(derive_key(key, b"residue")).bytes(48), "little")
        return self.join(Words(self.length).masked(words, masks), residue)


@dataclass(frozen=True)
class WideIntegers(Group):
    """Signed integers too wide for a word, laid side by side in one integer modulo a power of two.

    Summing such integers word by word instead would show how often each word carried.
    """

    length: int
    slot_bytes: int

    @property
    def layout(self) -> Expect:
        return Expect(np.uint8, (self._size,))

    def encode(self, values: Sequence[int]) -> Array:
        slots = b"".join(
            (value + self._half).to_bytes(self.slot_bytes, "little") for value in values
        )
        return self._element(int.from_bytes(slots, "little") - self._halves)

    def decode(self, element: Array) -> list[int]:
        slots = self._element(_integer(element) + self._halves).reshape(-1, self.slot_bytes)
        return [_integer(slot) - self._half for slot in slots]

    def add_into(self, total: Array, element: Array) -> None:
        total[:] = self._element(_integer(total) + _integer(element))

    def masked(self, element: Array, masks: Sequence[Mask]) -> Array:
        noise = (sign * int.from_bytes(Prg(key).bytes(self._size), "little") for key, sign in masks)
        return self._element(_integer(element) + sum(noise))

    @property
    def _size(self) -> int:
        return self.length * self.slot_bytes

    @property
    def _half(self) -> int:
        return 1 << (8 * self.slot_bytes - 1)

    @property
    def _halves(self) -> int:
        """Half a slot's range in every slot: adding it makes all slots non-negative."""
        slots = self._half.to_bytes(self.slot_bytes, "little") * self.length
        return int.from_bytes(slots, "little")

    def _element(self, value: int) -> Array:
        reduced = value & ((1 << 8 * self._size) - 1)
        return np.frombuffer(reduced.to_bytes(self._size, "little"), np.uint8)


def _integer(element: Array) -> int:
    return int.from_bytes(element.tobytes(), "little")
