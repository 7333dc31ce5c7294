"""Preprocessing that the holders of additive shares make themselves, safe against all but one.

Each draws its part of a mask alone. Any function of masks is a sum of one party's terms and of
products of two parties' private values, which those two share by `Pair`. They message each other
directly, and all go through the pairs in one order.
"""

import math
from collections.abc import Sequence

import numpy as np

from unpooled.crypto.keystream import QuickPrg
from unpooled.crypto.prg import new_key
from unpooled.crypto.ring import slice_bits
from unpooled.crypto.rlwe import Term
from unpooled.mpc.preprocessing.base import AdditiveSource, Convertible, Crossed, Mask
from unpooled.mpc.preprocessing.pairs import GROUP, Pair
from unpooled.mpc.protocols.base import Bilinear, Shape
from unpooled.mpc.protocols.parts.domains import Bits
from unpooled.net import Array, Party


class Joint(AdditiveSource):
    """One holder's end. Making it runs the base transfers and exchanges public keys."""

    def __init__(self, party: Party, holders: Sequence[str]) -> None:
        self._party, self._holders = party, list(holders)
        self._place, self._stream = self._holders.index(party.name), QuickPrg(new_key())
        with party.meter.phase("offline"):
            self._pairs = {
                place: Pair(party, name) for place, name in enumerate(holders) if name != party.name
            }

    def mask(
        self, scheme: Convertible[Array], shape: Shape, owner: str | None = None
    ) -> Mask[Array]:
        if owner not in (None, self._party.name):
            return Mask(np.zeros(shape, scheme.domain.dtype), None, owner)
        with self._party.meter.phase("offline"):
            return Mask(scheme.domain.random(self._stream, shape), None, owner)

    def product(
        self, scheme: Convertible[Array], op: Bilinear, a: Mask[Array], b: Mask[Array], shape: Shape
    ) -> Array:
        def factor(mask: Mask[Array], place: int) -> Array | Shape:
            return np.asarray(mask.share) if place == self._place else mask.share.shape

        def holds(mask: Mask[Array], place: int) -> bool:
            return mask.owner in (None, self._holders[place])

        if sums_products(op):
            whole = np.broadcast_shapes(a.share.shape, b.share.shape)
            return op(self.product(scheme, np.multiply, a, b, whole), np.ones(1, np.uint64))
        with self._party.meter.phase("offline"):
            if holds(a, self._place) and holds(b, self._place):
                share = op(a.share, b.share)
            else:
                share = np.zeros(shape, scheme.domain.dtype)
            for peer, pair in self._pairs.items():
                both = sorted([self._place, peer])
                terms = [
                    Term(op, factor(a, left), factor(b, right))
                    for left, right in (both, both[::-1])
                    if holds(a, left) and holds(b, right)
                ]
                for each in pair.products(terms) if terms and share.size else []:
                    share = scheme.domain.add(share, each)
            return share

    def triple(self, planes: Convertible[Array], shape: Shape) -> list[Array]:
        if len(self._holders) > 2:
            return super().triple(planes, shape)
        own, products = self.private_and(planes, (2, *shape))
        with self._party.meter.phase("offline"):
            a, b = own[::-1] if self._place else own
            return [a, b, (a & b) ^ products[0] ^ products[1]]

    def private_and(self, planes: Convertible[Array], shape: Shape) -> Crossed:
        [pair], chooses = self._pairs.values(), self._place == 1
        domain, count = planes.domain, math.prod(shape)
        with self._party.meter.phase("offline"):
            if isinstance(domain, Bits):
                both = pair.random_ands(chooses, -(-count // 8))
                return Crossed(*(domain.from_wire(each, shape) for each in both))
            return Crossed(*pair.random_ands(chooses, 8 * count).view(np.uint64).reshape(2, *shape))

    def private_product(self, ring: Convertible[Array], shape: Shape, width: int) -> Crossed:
        [pair], chooses = self._pairs.values(), self._place == 1
        with self._party.meter.phase("offline"):
            own = Bits().random(self._stream, shape)
            given = own.ravel() if chooses else own.ravel().astype(np.uint64)
            product = pair.times_bits(chooses, given, given.shape, width)
            return Crossed(own, product.reshape(shape) << np.uint64(64 - width))

    def truncation(self, ring: Convertible[Array], shape: Shape, shift: int) -> list[Array]:
        """The mask's high and low parts each have a few shared bits above a sum of private numbers.

        One party's bits and numbers alone make it uniform. The others' numbers overflow into
        the shared bits above them, which `shared_bits` leaves room for.
        """
        spare, count = len(self._holders) - 1, math.prod(shape)
        upper, lower = shared_bits(len(self._holders), shift)
        with self._party.meter.phase("offline"):
            leading = Bits().random(self._stream, (upper, count))
            top = self._in_ring(leading, shift + upper)
            high = self._number(top, 64 - shift - upper)
            rounding = self._in_ring(
                Bits().random(self._stream, (lower, count)), 64 - shift + lower
            )
            low = self._number(rounding, shift - lower)
            if self._place == 0:
                low -= np.uint64(spare * (2 ** (shift - lower) - 1) // 2)
            both = self._times(leading[-1], top[-2], shift)
            shares = (high << np.uint64(shift)) + low, high, top[-1] + top[-2] - both, top[-1], both
            return [share.reshape(shape) for share in shares]

    def sliced(
        self, ring: Convertible[Array], planes: Convertible[Array], shape: Shape, bits: range
    ) -> list[Array]:
        """The mask is built from shared bits, up to the last that is asked for."""
        with self._party.meter.phase("offline"):
            own = self._stream.words((math.prod(shape),))
            r = own & np.uint64(2**64 - 2**bits.stop)
            for lowest in range(0, bits.stop, GROUP):
                places = np.arange(lowest, min(lowest + GROUP, bits.stop), dtype=np.uint64)[:, None]
                shared = self._in_ring((own >> places & 1).astype(np.uint8), bits.stop - lowest)
                r += (shared << places).sum(0)
            return [r.reshape(shape), slice_bits(own, bits.stop)[bits.start :]]

    def injection(self, ring: Convertible[Array], bit: Mask[Array], r: Mask[Array]) -> list[Array]:
        with self._party.meter.phase("offline"):
            one = np.full(r.share.size, self._place == 0, np.uint64)
            both = self._times(bit.share.ravel(), np.stack([one, r.share.ravel()], 1), 64)
            return [each.reshape(r.share.shape) for each in both.T]

    def _number(self, bits: Array, below: int) -> Array:
        """Shared bits, the lowest first, above each party's private number of `below` bits."""
        private = self._stream.words(bits.shape[1:]) & np.uint64(2**below - 1)
        places = np.arange(below, below + len(bits), dtype=np.uint64)[:, None]
        number: Array = private + (bits << places).sum(0)
        return number

    def _in_ring(self, bits: Array, width: int) -> Array:
        """The XOR of all parties' bits, shared modulo 2^width, for one transfer a pair.

        Each party in turn takes the XOR y of those before it to y + bit * (1 - 2 y).
        """
        own = bits.ravel()
        share = own.astype(np.uint64)
        for peer, pair in self._pairs.items():
            chooses = peer < self._place
            product = pair.times_bits(chooses, own if chooses else share, own.shape, width)
            share = share - product - product
        return share.reshape(bits.shape)

    def _times(self, bits: Array, values: Array, width: int) -> Array:
        """The XOR of all parties' bits [count] times shared values [count, ...], modulo 2^width.

        Each party in turn takes the product y so far to y + bit * (values - 2 y).
        """
        share = np.zeros(values.shape, np.uint64)
        for turn in range(len(self._holders)):
            step = values - share - share
            if turn != self._place:
                share += self._pairs[turn].times_bits(False, step, values.shape, width)
                continue
            share += step * bits.reshape(-1, *[1] * (values.ndim - 1))
            for pair in self._pairs.values():
                share += pair.times_bits(True, bits, values.shape, width)
        return share


def sums_products(op: Bilinear) -> bool:
    """Whether it is the graph's `dot`, which is a linear function of the elementwise product."""
    return getattr(op, "__name__", None) == "partial_sums"


def shared_bits(parties: int, shift: int) -> tuple[int, int]:
    """Of a truncation's mask, in its high part and in its low one.

    The others' numbers then add at most a quarter to the first, and less than one to the second.
    """
    upper, lower = 2 + (parties - 2).bit_length(), (parties - 1).bit_length()
    return min(upper, 64 - shift), min(lower, shift)
