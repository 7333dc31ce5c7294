"""What three or four parties need to withstand one that cheats: no value rests on one's word.

A protocol takes a `Vouching` in its constructor and sends through it alone. A failed check raises
`Accusation`, which is `Cheating` and names the suspects. That ends an abort protocol. For
guaranteed output, fallback.py passes a subclass under which the same error starts a dispute.

Every party makes every call, in the same order, and passes None for values that it lacks. Arrays
must not be changed once they have been passed.
"""

import hmac
from collections.abc import Collection, Sequence
from itertools import combinations, permutations
from typing import NamedTuple, TypeAlias

import numpy as np
from greenlet import getcurrent

from unpooled.crypto.keystream import QuickPrg
from unpooled.crypto.prg import KEY_BYTES, Prg, new_key
from unpooled.errors import Cheating
from unpooled.mpc.protocols.base import Client, Shape
from unpooled.mpc.protocols.parts.circle import KEY, Circle
from unpooled.mpc.protocols.parts.domains import Domain
from unpooled.mpc.protocols.vouched.steps import TAG, Accusation, Route, Via, VouchedSteps, tag_of
from unpooled.net import Array, Expect, Party

__all__ = ["Accusation", "Holders", "Joint", "Summands", "Told", "VouchedClient", "Vouching"]

# A secret is a sum. For each summand: the two or more parties that hold it, and at one party, its
# value or None.
Holders: TypeAlias = Sequence[Sequence[str]]
Summands: TypeAlias = Sequence[Array | None]

RING = Domain()
_NONCE = bytes(12)  # for keys that are used once


class Joint(NamedTuple):
    """Values that `sender` and `voucher` both have, for `receiver`."""

    sender: str
    voucher: str
    receiver: str
    shape: Shape
    values: Array | None
    domain: Domain = RING


class Told(NamedTuple):
    """Values that `owner` alone has, and of which all `receivers` must get the same."""

    owner: str
    receivers: Sequence[str]
    shape: Shape
    values: Array | None
    domain: Domain = RING


class _Bytes(Domain):
    dtype = np.uint8


BYTES = _Bytes()


class Vouching(Circle):
    lockstep: VouchedSteps

    def __init__(
        self, party: Party, names: Sequence[str], lockstep: VouchedSteps | None = None
    ) -> None:
        self.name = party.name
        sizes = range(3, len(names) + 1)
        groups = [group for size in sizes for group in combinations(names, size)]
        self._groups = {frozenset(group): "\0".join(group) for group in groups}
        super().__init__(party, names, lockstep or VouchedSteps(party, names))

    def common(self, group: Collection[str]) -> Prg:
        """The stream of these parties, of whom this is one. Each task of `together` has its own.

        Every member knows all of it in advance, and one chose its key: it is no coin toss.
        """
        if len(group) > 2:
            return self.stream(self._groups[frozenset(group)])
        return self.stream(next((name for name in group if name != self.name), self.name))

    def draw(self, group: Collection[str], shape: Shape, domain: Domain = RING) -> Array | None:
        """Random values that this group alone has."""
        return domain.random(self.common(group), shape) if self.name in group else None

    def convey(
        self,
        step: str,
        joints: Sequence[Joint],
        send: Sequence[tuple[str, Array]] = (),
        receive: Sequence[tuple[str, Expect]] = (),
    ) -> list[Array | None]:
        """One exchange. For each joint: what arrived, at its receiver, and elsewhere `values`.

        `send` and `receive` travel unchecked in the same exchange, and those arrivals come last.
        """
        outgoing: list[tuple[str, Array]] = []
        incoming: list[tuple[str, Expect]] = []
        for sender, voucher, receiver, shape, values, domain in joints:
            route = Route(sender, voucher, receiver)
            assert len(set(route)) == 3
            if self.name == receiver:
                incoming.append((Via(sender, route), domain.layout(shape)))
            elif self.name in route:
                assert values is not None
                outgoing.append((Via(receiver, route, conveyed=True), domain.to_wire(values)))
        arrived = iter(self.exchange(step, [*outgoing, *send], [*incoming, *receive]))
        results = [
            each.domain.from_wire(next(arrived), each.shape)
            if each.receiver == self.name
            else each.values
            for each in joints
        ]
        return [*results, *arrived]

    def announce(self, step: str, told: Sequence[Told]) -> list[Array | None]:
        """Two exchanges: owners send, and their receivers compare. Results are as in `convey`."""
        send, receive = [], []
        for owner, receivers, shape, values, domain in told:
            if self.name == owner:
                assert values is not None
                wire = domain.to_wire(values)
                send += [(name, wire) for name in receivers if name != owner]
            elif self.name in receivers:
                receive.append((owner, domain.layout(shape)))
        arrived = iter(self.exchange(step, send, receive))
        results: list[Array | None] = []
        checks: list[tuple[str, Array]] = []
        for owner, receivers, shape, values, domain in told:
            hearers = [name for name in receivers if name != owner]
            if self.name == owner:
                assert values is not None
                checks += self._checks(owner, hearers, domain.to_wire(values))
            elif self.name in hearers:
                checks += self._checks(owner, hearers, wire := next(arrived))
                values = domain.from_wire(wire, shape)
            results.append(values)
        self.exchange("compare", checks)
        return results

    def confirm(self, step: str, holders: Holders, summands: Summands) -> None:
        """One exchange: all holders of each array have the same, as restored shares must.

        A tag shows a linear function of the array, so pass only what the other holders may know.
        """
        checks = []
        for group, values in zip(holders, summands, strict=True):
            if self.name in group:
                assert values is not None
                checks += self._checks(None, group, values)
        self.exchange(step, checks)

    def from_client(self, owner: str, holders: Holders, shape: Shape) -> list[Array | None]:
        """The summands of `VouchedClient.provide`, which their holders have compared.

        Only the last summand travels in full.
        """
        layouts = [*(KEY for _ in holders[1:]), RING.layout(shape)]
        mine = [number for number, group in enumerate(holders) if self.name in group]
        sent = dict(zip(mine, self.exchange("input", receive=[(owner, layouts[n]) for n in mine])))
        checks = [each for n in mine for each in self._checks(owner, holders[n], sent[n])]
        self.exchange("compare", checks)
        return expand([sent.get(number) for number in range(len(holders))], shape)

    def open(
        self, holders: Holders, summands: Summands, to: Sequence[str], domain: Domain = RING
    ) -> Array | None:
        """The sum, at the named parties and clients. A cheater may take it and stop the others."""
        shape = next(each.shape for each in summands if each is not None)
        wanted = [
            (number, Joint(group[0], group[1], name, shape, summands[number], domain))
            for number, group in enumerate(holders)
            for name in to
            if name in self.names and name not in group
        ]
        send = []
        if clients := [name for name in to if name not in self.names]:
            for group, values in zip(holders, self.refreshed(summands, domain)):
                if values is not None and self.name == group[0]:
                    send += [(name, domain.to_wire(values)) for name in clients]
                elif values is not None and self.name == group[1]:
                    for name in clients:  # each has a key of its own, which the sender never sees
                        tag = tag_of(key := new_key(), _NONCE, [domain.to_wire(values)])
                        send += [(name, np.frombuffer(each, np.uint8)) for each in (key, tag)]
        arrived = self.convey("open", [joint for _, joint in wanted], send)
        if self.name not in to:
            return None
        got = {n: each for (n, joint), each in zip(wanted, arrived) if joint.receiver == self.name}
        return total([got.get(number, each) for number, each in enumerate(summands)], domain)

    def refreshed(self, summands: Summands, domain: Domain = RING) -> list[Array | None]:
        """Fresh summands, so that a client learns their sum and nothing of how it arose."""
        shape = next(each.shape for each in summands if each is not None)
        masks = [domain.random(self.common(self.names), shape) for _ in summands]
        return [
            None if each is None else domain.subtract(domain.add(each, masks[n]), masks[n - 1])
            for n, each in enumerate(summands)
        ]

    def _checks(
        self, source: str | None, hearers: Sequence[str], values: Array
    ) -> list[tuple[str, Array]]:
        """Each hearer vouches to each other one. With no source, it answers for the values."""
        routes = [Route(source or one, one, other) for one, other in permutations(hearers, 2)]
        return [(Via(route.receiver, route), values) for route in routes if self.name in route]

    @property
    def _stream_names(self) -> list[str]:
        return [*self.names, *(key for group, key in self._groups.items() if self.name in group)]

    def _take_keys(self) -> None:
        super()._take_keys()
        self.lockstep.keys = {name: self.stream(name).bytes(KEY_BYTES) for name in self.names}
        told = []
        for owner, *others in (name.split("\0") for name in self._groups.values()):
            key = np.frombuffer(new_key(), np.uint8) if owner == self.name else None
            told.append(Told(owner, others, (KEY_BYTES,), key, BYTES))
        for name, key in zip(self._groups.values(), self.announce("group key", told)):
            if key is not None:
                self._streams[getcurrent()][name] = QuickPrg(key.tobytes())


class VouchedClient(Client):
    """The other side of `Vouching.from_client` and `Vouching.open`, with the same holders."""

    def __init__(self, party: Party, holders: Holders) -> None:
        self._party, self._holders = party, holders
        self._names = list(dict.fromkeys(name for group in holders for name in group))

    def provide(self, values: Array) -> None:
        pieces = split(values, len(self._holders))
        for name in self._names:
            held = [piece for piece, group in zip(pieces, self._holders) if name in group]
            self._party.send(name, "input", *held)
        self._party.links.flush()

    def obtain(self, shape: Shape) -> Array:
        layouts: dict[str, list[Expect]] = {}
        for sender, voucher, *_ in self._holders:
            layouts.setdefault(sender, []).append(RING.layout(shape))
            layouts.setdefault(voucher, []).extend([KEY, TAG])
        messages = self._party.gather(layouts.items(), "open", skip_gone=False)
        sent = {name: iter(arrays) for name, arrays in messages}
        summands = []
        for sender, voucher, *_ in self._holders:
            summands.append(next(sent[sender]))
            key, tag = next(sent[voucher]).tobytes(), next(sent[voucher]).tobytes()
            if not hmac.compare_digest(tag_of(key, _NONCE, summands[-1:]), tag):
                raise Cheating(
                    f"Parties '{sender}' and '{voucher}' opened different results: "
                    "one of them has cheated."
                )
        return total(summands, RING)


def split(values: Array, count: int) -> list[Array]:
    """Summands, of which all but the last are given as the keys of their streams."""
    keys = [new_key() for _ in range(count - 1)]
    for key in keys:
        values = values - QuickPrg(key).words(values.shape)
    return [*(np.frombuffer(key, np.uint8) for key in keys), values]


def expand(pieces: Summands, shape: Shape) -> list[Array | None]:
    """The summands behind those pieces of `split` that a party has."""
    drawn = [None if key is None else QuickPrg(key.tobytes()).words(shape) for key in pieces[:-1]]
    return [*drawn, pieces[-1]]


def total(summands: Summands, domain: Domain) -> Array:
    result, *others = summands
    assert result is not None
    for each in others:
        result = domain.add(result, each)
    return np.asarray(result)
