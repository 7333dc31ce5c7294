"""Replicated sharing among three parties, one of whom may be semi-honest.

A secret is the sum of summands 0, 1 and 2. Party i holds summands i and i + 1, and with each a
random stream that the summand's other holder has too.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from unpooled.crypto.keystream import QuickPrg
from unpooled.crypto.prg import Prg, new_key
from unpooled.mpc.protocols.base import Bilinear, Client, Scheme, Shape
from unpooled.mpc.protocols.parts.circle import KEY, Circle
from unpooled.mpc.protocols.parts.domains import Domain
from unpooled.net import Array, Expect, Party


class Replicated(NamedTuple):
    mine: Array
    next: Array


class Trio(Circle):
    """One party's place among the three."""

    def __init__(self, party: Party, computing: Sequence[str]) -> None:
        if len(set(computing)) != 3:
            raise ValueError("replicated sharing needs three parties")
        super().__init__(party, computing)
        self.previous, self.next = self.names[self.index - 1], self.names[(self.index + 1) % 3]

    @property
    def with_previous(self) -> Prg:
        return self.stream(self.previous)

    @property
    def with_next(self) -> Prg:
        return self.stream(self.next)

    @property
    def with_last(self) -> Prg:
        """At party 0 or 1: the stream that it shares with party 2."""
        return self.with_next if self.index else self.with_previous

    @property
    def partner(self) -> str:
        """At party 0 or 1: the other of the two."""
        return self.names[1 - self.index]


class ReplicatedScheme(Scheme[Replicated]):
    def __init__(self, trio: Trio, domain: Domain) -> None:
        self.trio, self.domain = trio, domain

    def input(self, owner: str, shape: Shape, values: Array | None) -> Replicated:
        trio, domain = self.trio, self.domain
        if owner not in trio.names:
            return self._input_from_client(owner, shape)
        # The owner splits the values into its own two summands. The third is zero.
        if owner == trio.party.name:
            assert values is not None
            mine = domain.random(trio.with_previous, shape)
            rest = domain.subtract(values, mine)
            trio.exchange("input", [(trio.next, domain.to_wire(rest))])
            return Replicated(mine, rest)
        zero = np.zeros(shape, domain.dtype)
        if owner == trio.previous:
            [sent] = trio.exchange("input", receive=[(owner, domain.layout(shape))])
            return Replicated(domain.from_wire(sent, shape), zero)
        trio.exchange("input")
        return Replicated(zero, domain.random(trio.with_next, shape))

    def constant(self, values: Array) -> Replicated:
        """The values are summand 1. Party 2 uses only their shape."""
        zero = np.zeros(values.shape, values.dtype)
        index = self.trio.index
        return Replicated(values if index == 1 else zero, values if index == 0 else zero)

    def linear(self, function: Callable[..., Array], *shares: Replicated) -> Replicated:
        return Replicated(
            function(*[share.mine for share in shares]), function(*[share.next for share in shares])
        )

    def multiply(self, op: Bilinear, x: Replicated, y: Replicated) -> Replicated:
        """Araki et al., CCS 2016: one exchange, one element sent per party."""
        return self.reshare(self.cross_terms(op, x, y))

    def cross_terms(self, op: Bilinear, x: Replicated, y: Replicated) -> Array:
        """This party's share of the nine terms of a product. It must be masked before sending.

        Party 2 takes all four terms of summands 2 and 0 in one product, so there are five in all.
        """
        add, index = self.domain.add, self.trio.index
        if index == 2:
            return op(add(x.mine, x.next), add(y.mine, y.next))
        terms = op(x.next, add(y.mine, y.next) if index == 0 else y.mine)
        total: Array = add(terms, op(x.mine, y.next), out=terms)
        return total

    def reshare(self, part: Array) -> Replicated:
        """Replicate a value of which each party holds one additive part."""
        trio = self.trio
        mine = self.domain.add(part, self._zero_share(part.shape))
        return Replicated(mine, self._swap("reshare", mine, trio.previous, trio.next))

    def reshare_from_pair(self, shape: Shape, part: Array | None) -> Replicated:
        """Replicate a value of which only parties 0 and 1 hold parts, with two messages."""
        trio, domain = self.trio, self.domain
        if trio.index == 2:
            streams = trio.with_previous, trio.with_next
            trio.exchange("pair")
            return Replicated(*(domain.random(stream, shape) for stream in streams))
        assert part is not None
        outer = domain.random(trio.with_last, shape)
        rest = domain.subtract(part, outer)
        common = domain.add(rest, self._swap("pair", rest, trio.partner, trio.partner))
        return Replicated(common, outer) if trio.index else Replicated(outer, common)

    def reveal(self, x: Replicated, to: Sequence[str]) -> Array | None:
        trio, domain, shape = self.trio, self.domain, x.mine.shape
        send = [(trio.previous, domain.to_wire(x.next))] if trio.previous in to else []
        if clients := [name for name in to if name not in trio.names]:
            # Fresh summands, so that a client learns their sum and nothing of how it arose.
            part = domain.to_wire(domain.add(x.mine, self._zero_share(shape)))
            send += [(name, part) for name in clients]
        if trio.party.name not in to:
            trio.exchange("open", send)
            return None
        [missing] = trio.exchange("open", send, [(trio.next, domain.layout(shape))])
        opened: Array = domain.add(domain.add(x.mine, x.next), domain.from_wire(missing, shape))
        return opened

    def shape(self, x: Replicated) -> Shape:
        return x.mine.shape

    def _zero_share(self, shape: Shape) -> Array:
        streams = self.trio.with_previous, self.trio.with_next
        share: Array = self.domain.subtract(*[self.domain.random(each, shape) for each in streams])
        return share

    def _swap(self, step: str, values: Array, receiver: str, sender: str) -> Array:
        domain = self.domain
        [sent] = self.trio.exchange(
            step, [(receiver, domain.to_wire(values))], [(sender, domain.layout(values.shape))]
        )
        return domain.from_wire(sent, values.shape)

    def _input_from_client(self, owner: str, shape: Shape) -> Replicated:
        held = self.trio.index, (self.trio.index + 1) % 3
        layouts = [Expect(np.uint64, shape) if number == 2 else KEY for number in held]
        sent = self.trio.exchange("input", receive=[(owner, layout) for layout in layouts])
        summands = (
            each if number == 2 else QuickPrg(each.tobytes()).words(shape)
            for number, each in zip(held, sent)
        )
        return Replicated(*summands)


class ReplicatedClient(Client):
    def __init__(self, party: Party, computing: Sequence[str]) -> None:
        self._party, self._computing = party, computing

    def provide(self, values: Array) -> None:
        # Summands 0 and 1 travel as the keys of their streams.
        keys = [new_key(), new_key()]
        last = (
            values - QuickPrg(keys[0]).words(values.shape) - QuickPrg(keys[1]).words(values.shape)
        )
        summands = [*(np.frombuffer(key, np.uint8) for key in keys), last]
        for index, name in enumerate(self._computing):
            self._party.send(name, "input", summands[index], summands[(index + 1) % 3])
        self._party.links.flush()

    def obtain(self, shape: Shape) -> Array:
        expected = [(name, [Expect(np.uint64, shape)]) for name in self._computing]
        parts = [part for _, [part] in self._party.gather(expected, "open", skip_gone=False)]
        opened: Array = parts[0] + parts[1] + parts[2]
        return opened
