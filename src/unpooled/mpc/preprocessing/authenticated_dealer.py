"""SPDZ2k's preprocessing from a dealer, which knows the MAC key and every mask.

Each party draws its shares from a stream that it has in common with the dealer. The first is sent
what it must add, so that its value and its MAC come out right.
"""

import math
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from unpooled.crypto.keystream import QuickPrg
from unpooled.crypto.prg import KEY_BYTES, Prg, new_key
from unpooled.crypto.ring.wide import Wide
from unpooled.mpc.preprocessing.authenticated import (
    AuthenticatedSource,
    Shared,
    SharedBits,
    product_shape,
)
from unpooled.mpc.preprocessing.dealer import LEAD_BYTES
from unpooled.mpc.protocols.authenticated.shares import Authenticated
from unpooled.mpc.protocols.base import Bilinear, Shape
from unpooled.mpc.protocols.parts.domains import Bits, Domain
from unpooled.net import Array, Expect, Party

_RECEIPT = Expect(np.uint8, (0,))


class _Dealt(NamedTuple):
    share: Authenticated[Any]
    value: Array  # at the dealer, its low word, and elsewhere zeros


class DealtAuthenticated(AuthenticatedSource):
    """One party's end, the dealer's included. `key` is a computing party's share of the MAC key."""

    def __init__(self, party: Party, names: Sequence[str], dealer: str, key: int) -> None:
        self._party, self._dealer, self._first = party, dealer, names[0]
        self.deals, self._lead = party.name == dealer, 0
        if self.deals:
            seeds = [new_key() for _ in names]
            for name, seed in zip(names, seeds):
                party.send(name, "key", np.frombuffer(seed, np.uint8))
            expected = [(name, [Expect(np.uint64, (1,))]) for name in names]
            heard = party.gather(expected, "mac key", skip_gone=False)
            self._key = reduce(add, [Wide.of(share) for _, [share] in heard])
        else:
            party.send(dealer, "mac key", np.array([key], np.uint64))
            seeds = [party.receive(dealer, "key", Expect(np.uint8, (KEY_BYTES,)))[0].tobytes()]
        self._streams = [QuickPrg(seed) for seed in seeds]

    def random(self, shape: Shape) -> Shared:
        return self._deal(shape).share

    def triple(self, op: Bilinear, left: Shape, right: Shape) -> tuple[Shared, Shared, Shared]:
        a, b = self._deal(left), self._deal(right)
        with self._party.meter.phase("offline"):
            c = op(a.value, b.value) if self.deals else nothing(product_shape(op, left, right))
        return a.share, b.share, self._deal(c.shape, c).share

    def bits(self, shape: Shape) -> Shared:
        wanted = QuickPrg(new_key()).words(shape) & np.uint64(1) if self.deals else nothing(shape)
        return self._deal(shape, wanted).share

    def bit_triple(self, shape: Shape) -> tuple[SharedBits, SharedBits, SharedBits]:
        a, b = self._deal(shape, wide=False), self._deal(shape, wide=False)
        c = a.value & b.value if self.deals else a.value
        return a.share, b.share, self._deal(shape, c, wide=False).share

    def truncation(self, shape: Shape, shift: int) -> tuple[Shared, Shared, Shared]:
        r = self._deal(shape)
        high, top = (self._deal(shape, r.value >> np.uint64(by)).share for by in (shift, 63))
        return r.share, high, top

    def sliced(self, shape: Shape, places: range) -> tuple[Shared, SharedBits]:
        r = self._deal(shape)
        bits = bits_of(r.value, places) if self.deals else nothing((len(places), *shape))
        return r.share, self._deal(bits.shape, bits, wide=False).share

    def _deal(self, shape: Shape, wanted: Array | None = None, wide: bool = True) -> _Dealt:
        """A uniform value or, in the bits that count, the dealer's `wanted`."""
        party, counting = self._party, Domain() if wide else Bits()
        with party.meter.phase("offline"):
            if self.deals:
                return self._send(shape, wanted, wide, counting)
            value, stream = _draw(self._streams[0], shape, wide), self._streams[0]
            if party.name != self._first:
                return _Dealt(Authenticated(value, _draw(stream, shape, wide)), nothing(shape))
            layouts = [Expect(np.uint64, shape)] * (1 + wide)
            layouts += [] if wanted is None else [counting.layout(shape)]
            sent = party.receive(self._dealer, "material", *layouts)
            if self._due(shape):
                party.send(self._dealer, "receipt", np.empty(0, np.uint8))
            if wanted is not None:
                correction = counting.from_wire(sent.pop(), shape)
                value = value + (Wide.of(correction) if wide else correction)
            return _Dealt(Authenticated(value, Wide(*sent) if wide else sent[0]), nothing(shape))

    def _send(self, shape: Shape, wanted: Array | None, wide: bool, counting: Domain) -> _Dealt:
        value, corrections = reduce(add, [_draw(each, shape, wide) for each in self._streams]), []
        if wanted is not None:
            correction = wanted - value.low if wide else (wanted ^ value).astype(np.uint8) & 1
            value = value + (Wide.of(correction) if wide else correction)
            corrections = [counting.to_wire(correction)]
        mac = value * (self._key if wide else self._key.low)
        for stream in self._streams[1:]:
            mac -= _draw(stream, shape, wide)
        words = [mac.low, mac.high] if wide else [mac]
        self._party.send(self._first, "material", *words, *corrections)
        self._party.links.flush()
        if self._due(shape):
            self._party.receive(self._first, "receipt", _RECEIPT)
        return _Dealt(shape_only(nothing(shape), wide), value.low if wide else value)

    def _due(self, shape: Shape) -> bool:
        """Whether the dealer now waits for a receipt, so that its material never piles up."""
        self._lead += 16 * math.prod(shape)
        if due := self._lead >= LEAD_BYTES:
            self._lead = 0
        return due


def bits_of(words: Array, places: range) -> Array:
    """Along a new first axis."""
    shifts = np.array(places, np.uint64).reshape(-1, *[1] * words.ndim)
    bits: Array = words >> shifts & np.uint64(1)
    return bits


def nothing(shape: Shape) -> Array:
    """Zeros that take no room."""
    return np.ndarray(shape, np.uint64, bytes(8), strides=(0,) * len(shape))


def shape_only(words: Array, wide: bool) -> Authenticated[Any]:
    """What the dealer has in the place of a share."""
    part: Any = Wide(words, words) if wide else words
    return Authenticated(part, part)


def _draw(stream: Prg, shape: Shape, wide: bool) -> Any:
    return Wide.random(stream, shape) if wide else stream.words(shape)
