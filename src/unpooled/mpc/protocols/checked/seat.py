"""The three roles that each party plays when replicated products are checked.

Party i, the prover, multiplies its summands i and i + 1 and splits the cross terms in two. The
witness, party i + 1, draws its part from their stream. The checker, party i - 1, is sent the rest.
Whichever party cheats, the two who examine its work are honest.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from unpooled.crypto.keystream import QuickPrg
from unpooled.crypto.prg import Prg, derive_key
from unpooled.errors import BadMessage
from unpooled.mpc.protocols.base import Shape
from unpooled.mpc.protocols.parts.domains import Domain, Planes
from unpooled.mpc.protocols.trio.replicated import Replicated
from unpooled.mpc.protocols.vouched.steps import Route, Via
from unpooled.mpc.protocols.vouched.vouching import Accusation, Joint, Vouching
from unpooled.net import Array

Values = TypeVar("Values")

# A voucher's tag may reach the prover early, and shows 16 bytes' worth of what it covers.
_COIN_BYTES = 32


class Octets(Planes):
    """Bits, eight to a byte."""

    dtype = np.uint8

    def random(self, stream: Prg, shape: Shape) -> Array:
        return stream.fill(np.empty(shape, np.uint8))


OCTETS = Octets()


def each_summand(function: Callable[..., Array], *shares: Replicated) -> Replicated:
    return Replicated(*map(function, *shares))


class Parts(NamedTuple, Generic[Values]):
    """What one party has of the three provers' cross terms."""

    sent: Values  # of its own, and with the next it makes them up
    kept: Values
    witnessed: Values  # what the previous party kept
    received: Values  # what the next party sent


class Seat:
    """Summand i is held by the parties at places i and i - 1 of `vouching.names`."""

    def __init__(self, vouching: Vouching) -> None:
        if len(set(vouching.names)) != 3:
            raise ValueError("replicated sharing needs three parties")
        self.vouching, self.name = vouching, vouching.name
        self.previous, self.next = (vouching.names[(vouching.index + n) % 3] for n in (-1, 1))

    def random(self, domain: Domain, shape: Shape) -> Replicated:
        streams = self.vouching.stream(self.previous), self.vouching.stream(self.next)
        return Replicated(*(domain.random(stream, shape) for stream in streams))

    def to_checker(self, step: str, domain: Domain, values: Array) -> Array:
        """A prover's message, on its word alone. Returns the next party's."""
        send, receive = (self.previous, domain.to_wire(values)), domain.layout(values.shape)
        [sent] = self.vouching.exchange(step, [send], [(self.next, receive)])
        try:
            return domain.from_wire(sent, values.shape)
        except BadMessage:
            raise self.accusation("sent values that are out of range") from None

    def from_witness(self, step: str, domain: Domain, witnessed: Array, proved: Array) -> Array:
        """Each witness sends values to the checker, and the prover vouches for them."""
        own, shape = self.name, witnessed.shape
        joints = [
            Joint(own, self.previous, self.next, shape, witnessed, domain),
            Joint(self.next, own, self.previous, shape, proved, domain),
            Joint(self.previous, self.next, own, shape, None, domain),
        ]
        arrived = self.vouching.convey(step, joints)[2]
        assert arrived is not None
        return arrived

    def lacking(self, step: str, domain: Domain, x: Replicated) -> Array:
        """The third summand, checked on arrival."""
        return self.from_witness(step, domain, x.mine, x.next)

    def opened(self, step: str, domain: Domain, x: Replicated) -> Array:
        values: Array = domain.add(domain.add(*x), self.lacking(step, domain, x))
        return values

    def coin(self) -> Prg:
        """A common stream, which no prover can know until its checker has its last message."""
        seed = self.opened("coin", OCTETS, self.random(OCTETS, (_COIN_BYTES,)))
        return QuickPrg(derive_key(seed.tobytes(), b"challenge"))

    def compare(self, step: str, proved: Array, witnessed: Array, checked: Array) -> None:
        """Each witness vouches that the checker has the same values. The prover answers for it."""
        own, previous, following = self.name, self.previous, self.next
        held = {
            Route(own, following, previous): proved,
            Route(previous, own, following): witnessed,
            Route(following, previous, own): checked,
        }
        self.vouching.exchange(step, [(Via(r.receiver, r), values) for r, values in held.items()])

    def accusation(self, deed: str) -> Accusation:
        """Of the party whose work this one checks."""
        return Accusation(f"Party '{self.next}' has cheated: it {deed}.", [self.next])
