"""Preprocessing from a dealer, which follows the program on shapes and keeps nothing.

Every part of a sharing is drawn from a stream that the dealer has in common with the part's
holders, so a mask costs no traffic. For a value that it computes from masks, it sends the first
part instead, which the other parts hide.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from unpooled.crypto.keystream import QuickPrg
from unpooled.crypto.prg import Prg, derive_key, new_key
from unpooled.crypto.ring import slice_bits
from unpooled.mpc.preprocessing.base import AdditiveSource, Convertible, Crossed, Mask, Source
from unpooled.mpc.protocols.base import Bilinear, Shape, Share
from unpooled.mpc.protocols.parts.circle import KEY, Circle
from unpooled.mpc.protocols.parts.domains import Bits, Domain, top_bits
from unpooled.net import Array, Expect

# After this many bytes the dealer waits for an empty receipt, so its material never piles up.
LEAD_BYTES = 32 << 20
_RECEIPT = Expect(np.uint8, (0,))


class Dealt(Source[Share]):
    """One party's end, the dealer's included. The circle has the dealer in it.

    `groups` names the holders of each part. `attempt` must change, to a number not used before,
    whenever the parties go back to repeat work: they then draw from new streams.
    """

    _lead: int  # bytes dealt since the last receipt

    def __init__(
        self,
        circle: Circle,
        dealer: str,
        groups: Sequence[Sequence[str]],
        attempt: Callable[[], int] = lambda: 0,
    ) -> None:
        self._circle, self._dealer, self._groups, self._attempt = circle, dealer, groups, attempt
        self._meter, self.deals = circle.party.meter, circle.party.name == dealer
        self._keys = self._hand_out_keys()
        self._restart()

    def mask(
        self, scheme: Convertible[Share], shape: Shape, owner: str | None = None
    ) -> Mask[Share]:
        with self._meter.phase("offline"):
            parts = self._draw(scheme.domain, shape, 0, owner)
            if not self.deals:
                return Mask(scheme.from_parts(shape, parts), None, owner)
            first, *others = map(_known, parts)
            value = scheme.domain.add(first, scheme.beyond_first(others))
            return Mask(self._shape_only(scheme, shape), value, owner)

    def product(
        self, scheme: Convertible[Share], op: Bilinear, a: Mask[Share], b: Mask[Share], shape: Shape
    ) -> Share:
        return self._deal(scheme, [shape], lambda x, y: [op(x, y)], a, b)[0]

    def truncation(self, ring: Convertible[Share], shape: Shape, shift: int) -> list[Share]:
        def split(r: Array) -> list[Array]:
            return [r >> np.uint64(shift), r >> np.uint64(63)]

        r = self.mask(ring, shape)
        return [r.share, *self._deal(ring, [shape] * 2, split, r)]

    def sliced(
        self, ring: Convertible[Share], planes: Convertible[Share], shape: Shape, bits: range
    ) -> list[Share]:
        def cut(r: Array) -> list[Array]:
            return [slice_bits(r, bits.stop)[bits.start :]]

        r = self.mask(ring, shape)
        return [r.share, *self._deal(planes, [(len(bits), -(-math.prod(shape) // 64))], cut, r)]

    def injection(self, ring: Convertible[Share], bit: Mask[Share], r: Mask[Share]) -> list[Share]:
        shapes = [ring.shape(r.share)] * 2
        return self._deal(ring, shapes, lambda b, x: [b.astype(np.uint64), b * x], bit, r)

    def _deal(
        self,
        scheme: Convertible[Share],
        shapes: Sequence[Shape],
        function: Callable[..., list[Array]],
        *masks: Mask[Share],
        within: Domain | None = None,
    ) -> list[Share]:
        """Shares of a function of masks, in one message to each holder of the first part."""
        domain = within or scheme.domain
        if self.deals:
            with self._meter.phase("offline"):
                values = function(*[_known(mask.value) for mask in masks])
            return self._send(scheme, domain, values)
        with self._meter.phase("offline"):
            drawn = [self._draw(domain, shape, 1) for shape in shapes]
        firsts: list[Array | None] = [None] * len(shapes)
        if self._circle.party.name in self._groups[0]:
            receipt = [(self._dealer, np.empty(0, np.uint8))] if self._due(scheme, shapes) else []
            expected = [(self._dealer, domain.layout(shape)) for shape in shapes]
            sent = self._circle.exchange("material", receipt, expected)
            firsts = [domain.from_wire(*each) for each in zip(sent, shapes)]
        else:
            self._circle.exchange("material")
        return [
            scheme.from_parts(shape, [first, *others])
            for shape, first, others in zip(shapes, firsts, drawn)
        ]

    def _send(
        self, scheme: Convertible[Share], domain: Domain, values: Sequence[Array]
    ) -> list[Share]:
        shapes, firsts = [value.shape for value in values], []
        with self._meter.phase("offline"):
            for value in values:
                others = [_known(part) for part in self._draw(domain, value.shape, 1)]
                firsts.append(domain.to_wire(domain.subtract(value, scheme.beyond_first(others))))
        holders = [name for name in self._groups[0] if name in self._circle.present]
        receipts = [(name, _RECEIPT) for name in holders] if self._due(scheme, shapes) else []
        send = [(name, first) for name in holders for first in firsts]
        self._circle.exchange("material", send, receipts)
        return [self._shape_only(scheme, shape) for shape in shapes]

    def _draw(
        self, domain: Domain, shape: Shape, start: int, owner: str | None = None
    ) -> list[Array | None]:
        """Tasks that run together can share these streams, since all parties run the tasks in one
        order and draw between the same two exchanges."""
        if self._drawn_for != self._attempt():
            self._restart()

        def part(stream: Prg, group: Sequence[str]) -> Array:
            if owner is None or owner in group:
                return domain.random(stream, shape)
            return np.zeros(shape, domain.dtype)

        streams = zip(self._streams[start:], self._groups[start:])
        return [part(stream, group) if stream else None for stream, group in streams]

    def _due(self, scheme: Convertible[Share], shapes: Sequence[Shape]) -> bool:
        self._lead += sum(map(math.prod, shapes)) * np.dtype(scheme.domain.dtype).itemsize
        if due := self._lead >= LEAD_BYTES:
            self._lead = 0
        return due

    def _shape_only(self, scheme: Convertible[Share], shape: Shape) -> Share:
        return scheme.from_parts(shape, [None] * len(self._groups))

    def _restart(self) -> None:
        self._drawn_for, self._lead = self._attempt(), 0
        purpose = b"dealt parts %d" % self._drawn_for
        self._streams = [QuickPrg(derive_key(key, purpose)) if key else None for key in self._keys]

    def _hand_out_keys(self) -> list[bytes | None]:
        circle = self._circle
        if self.deals:
            keys = [new_key() for _ in self._groups]
            send = [
                (name, np.frombuffer(key, np.uint8))
                for key, group in zip(keys, self._groups)
                for name in group
                if name in circle.present
            ]
            circle.exchange("key", send)
            return [*keys]
        held = [circle.party.name in group for group in self._groups]
        told = iter(circle.exchange("key", receive=[(self._dealer, KEY)] * sum(held)))
        return [next(told).tobytes() if holds else None for holds in held]


class DealtSummands(Dealt[Array], AdditiveSource):
    """For additive shares, whose groups are the single parties."""

    def private_and(self, planes: Convertible[Array], shape: Shape) -> Crossed:
        return self._crossed(planes, shape, planes.domain, planes.domain, np.bitwise_and)

    def private_product(self, ring: Convertible[Array], shape: Shape, width: int) -> Crossed:
        def raised(a: Array, b: Array) -> Array:
            return (a & b).astype(np.uint64) << np.uint64(64 - width)

        return self._crossed(ring, shape, Bits(), top_bits(width), raised)

    def _crossed(
        self, scheme: Convertible[Array], shape: Shape, bits: Domain, within: Domain, op: Bilinear
    ) -> Crossed:
        with self._meter.phase("offline"):
            first, second = self._draw(bits, shape, 0)
        [product] = self._deal(
            scheme, [shape], lambda: [op(_known(first), _known(second))], within=within
        )
        if self.deals:
            return Crossed(np.zeros(shape, bits.dtype), product)
        return Crossed(_known(second if first is None else first), product)


def _known(value: Array | None) -> Array:
    assert value is not None, "a dealer knows every mask and every part"
    return value
