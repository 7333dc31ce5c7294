"""SPDZ2k's shares, and the check of their MACs (Cramer et al., eprint 2018/482 as corrected).

Each party has a key share below 2^64, and the key is their sum as integers. A value counts modulo
2^64, and its shares and those of key * value are held modulo 2^128. A bit counts modulo 2, and is
held modulo 2^64, so the low words of a value's share are a share of its lowest bit.
"""

import hashlib
import hmac
import math
import secrets
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, Generic, TypeVar

import numpy as np

from unpooled.crypto.keystream import QuickPrg
from unpooled.crypto.prg import KEY_BYTES, Prg
from unpooled.crypto.ring.wide import Wide
from unpooled.errors import Cheating, Error
from unpooled.mpc.protocols.base import Shape
from unpooled.net import Array, Expect, Party

Part = TypeVar("Part", Wide, Array)

_NONCE_BYTES = 32


@dataclass(frozen=True, slots=True)
class Authenticated(Generic[Part]):
    """One party's share: of `Wide` for ring elements, and of uint64 arrays for bits."""

    value: Part
    mac: Part

    @property
    def shape(self) -> Shape:
        return self.value.shape

    def each(self, function: Callable[[Any], Any]) -> "Authenticated[Any]":
        """Apply a function that is linear in all the bits of a part."""
        return Authenticated(function(self.value), function(self.mac))

    def __getitem__(self, index: Any) -> "Authenticated[Part]":
        return Authenticated(self.value[index], self.mac[index])

    def __add__(self, other: "Authenticated[Part]") -> "Authenticated[Part]":
        return Authenticated(self.value + other.value, self.mac + other.mac)

    def __sub__(self, other: "Authenticated[Part]") -> "Authenticated[Part]":
        return Authenticated(self.value - other.value, self.mac - other.mac)

    def __mul__(self, public: Array) -> "Authenticated[Part]":
        return Authenticated(self.value * public, self.mac * public)

    def __lshift__(self, count: int) -> "Authenticated[Part]":
        return Authenticated(self.value << count, self.mac << count)


def lowest_bit(x: Authenticated[Wide]) -> Authenticated[Array]:
    return Authenticated(x.value.low, x.mac.low)


class Openings:
    """One computing party's key share, and all that has been opened under the key unchecked.

    There is one for a run, whatever its tasks. Its methods message the others at once, and let no
    other task in, so no task can pass a check while an earlier opening is still unchecked.
    `guard` surrounds the part of a check that depends on the key, and burns the key if it raises.
    """

    def __init__(
        self,
        party: Party,
        names: Sequence[str],
        key: int,
        guard: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        self.party, self.names, self.key, self._guard = party, list(names), key, guard
        self.peers = [name for name in names if name != party.name]
        self.unchecked_bytes = 0
        self._key = np.array([key], np.uint64)
        self._residues: list[Wide | Array] = []  # shares of mac - key * opened, which must be zero
        self._heard = hashlib.sha256()
        self._commitments, self._failed = 0, False

    def constant(self, values: Part) -> Authenticated[Part]:
        first = self.party.name == self.names[0]
        return Authenticated(values if first else values - values, values * self._key)

    def swap(self, step: str, *arrays: Array) -> list[list[Array]]:
        """Send arrays to all, and return every party's, in the order of `names`."""
        for peer in self.peers:
            self.party.send(peer, step, *arrays)
        layouts = [Expect(array.dtype.type, array.shape) for array in arrays]
        expected = [(peer, layouts) for peer in self.peers]
        heard = dict(self.party.gather(expected, step, skip_gone=False))
        self.party.links.flush()
        return [heard.get(name, list(arrays)) for name in self.names]

    def open(self, x: Authenticated[Wide], step: str = "masked") -> Wide:
        """Unchecked until `check`. All 128 bits open, so the caller must have masked the top."""
        opened = reduce(add, [Wide(*sent) for sent in self.swap(step, x.value.low, x.value.high)])
        self.note(x, opened)
        return opened

    def note(self, x: Authenticated[Part], opened: Part) -> None:
        """Have the next check cover the claim that x is `opened`, in all its bits."""
        self._residues.append(x.mac - opened * self._key)
        self.unchecked_bytes += 16 * math.prod(x.shape)

    def agree(self, *arrays: Array) -> None:
        """Have the next commitment confirm that all parties hold these same public arrays."""
        for array in arrays:
            self._heard.update(np.ascontiguousarray(array).data)

    def coins(self) -> Prg:
        """A public stream that no party could foresee or steer, but by aborting."""
        seeds = self.commit_and_open("coins", secrets.token_bytes(KEY_BYTES))
        return QuickPrg(hashlib.sha256(b"".join(seeds)).digest()[:KEY_BYTES])

    def commit_and_open(self, step: str, secret: bytes) -> list[bytes]:
        """Every party's secret, each fixed before any was seen. They are equally long."""
        self._commitments += 1

        def commitment(name: str, opening: bytes) -> bytes:
            # With the name in it, no party can pass off a copy of another's.
            label = f"spdz2k {self._commitments} {self.names.index(name)} ".encode()
            return hashlib.sha256(label + opening).digest()

        own, heard = secrets.token_bytes(_NONCE_BYTES) + secret, self._heard.digest()
        promises = self._swap_bytes(f"{step} commitment", commitment(self.party.name, own) + heard)
        if not all(hmac.compare_digest(promise[len(heard) :], heard) for promise in promises):
            raise self.failure("A party has sent different values to different parties.")
        openings = self._swap_bytes(step, own)
        for name, promise, opening in zip(self.names, promises, openings):
            if not hmac.compare_digest(promise[: len(heard)], commitment(name, opening)):
                raise self.failure(f"Party '{name}' did not open what it had committed to.")
        self._heard.update(b"".join(promises))
        return [opening[_NONCE_BYTES:] for opening in openings]

    def check(self) -> None:
        """Raise `Cheating` unless all that was opened is right, but with chance below 2^-56."""
        if self._failed:
            raise Cheating("An earlier MAC check failed or was left unfinished.")
        if not self._residues:
            return
        self._failed = True
        coins, total = self.coins(), Wide.zeros((1,))
        for residue in self._residues:
            weights = coins.words(residue.shape)
            if isinstance(residue, Wide):
                total += residue.dot(weights)
            else:  # times 2^64, a share of a bit is a share modulo 2^128
                total += Wide.of(np.dot(residue.ravel(), weights.ravel())[None]) << 64
        with self._guard():
            opened = self.commit_and_open("check", total.to_wire().tobytes())
            parts = [Wide(*np.frombuffer(each, np.uint64).reshape(2, 1)) for each in opened]
            if not reduce(add, parts).is_zero():
                raise Cheating(
                    "A MAC check failed: a party has altered a share, a message or its stored "
                    "state."
                )
        self._residues, self.unchecked_bytes, self._failed = [], 0, False

    def failure(self, message: str) -> Cheating:
        """The error to raise when any other check fails. The key is then burnt too."""
        self._failed, error = True, Cheating(message)
        with suppress(Error), self._guard():
            raise error
        return error

    def _swap_bytes(self, step: str, own: bytes) -> list[bytes]:
        return [each.tobytes() for [each] in self.swap(step, np.frombuffer(own, np.uint8))]
