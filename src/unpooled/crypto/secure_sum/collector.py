"""The coordinator's side of a secure sum."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from unpooled.crypto import shamir
from unpooled.crypto.prg import Mask
from unpooled.crypto.secure_sum.messages import (
    PUBLIC_KEY_BYTES,
    SEALED_BYTES,
    Sum,
    as_rows,
    require_quorum,
)
from unpooled.errors import PartyError, listing
from unpooled.net import Array, Expect, Party


class Collection:
    """Owners go by their numbers, from 1, which are also their points in Shamir's scheme."""

    sealed_bytes = SEALED_BYTES

    def __init__(self, party: Party, task: Sum, owners: Sequence[str]) -> None:
        self.party, self.task = party, task
        self.names = dict(enumerate(owners, 1))
        self.numbers = {name: number for number, name in self.names.items()}
        # The graph among the owners that are still there.
        self.neighbours = task.graph.draw()
        self.stayed: list[str] = []  # to the very end

    def run(self) -> tuple[Array, list[str]]:
        mask_keys = self._relay_keys()
        self._relay_shares()
        partners = self.neighbours  # those with whom each owner has masked
        total = self._add_inputs()
        contributors = self.neighbours
        secrets = self._recover_secrets(partners)
        masks: list[Mask] = []
        for owner, secret in secrets.items():
            if owner in contributors:
                masks.append((self.task.self_mask(secret)[0], -1))
            else:
                # Adding the masks that a vanished owner would have added cancels its partners'.
                left = {each: mask_keys[each] for each in partners[owner] if each in contributors}
                masks += self.task.pair_masks(owner, secret, left)
        return self.task.group.masked(total, masks), [self.names[each] for each in contributors]

    def _relay_keys(self) -> dict[int, bytes]:
        offers = dict(self._gather("keys", lambda _: Expect(np.uint8, (2, PUBLIC_KEY_BYTES))))
        self._go_on_with(set(offers))
        for owner, others in self.neighbours.items():
            keys = np.array([offers[other] for other in others], np.uint8)
            keys = keys.reshape(-1, 2, PUBLIC_KEY_BYTES)
            self._send(owner, "keys", _numbers(owner), _numbers(others), keys)
        return {owner: offer[1].tobytes() for owner, offer in offers.items()}

    def _relay_shares(self) -> None:
        def layout(owner: int) -> Expect:
            return Expect(np.uint8, (len(self.neighbours[owner]), self.sealed_bytes))

        boxes = {
            owner: dict(zip(self.neighbours[owner], map(bytes, sealed)))
            for owner, sealed in self._gather("shares", layout)
        }
        self._go_on_with(set(boxes))
        for owner, others in self.neighbours.items():
            sealed = as_rows((boxes[other][owner] for other in others), self.sealed_bytes)
            self._send(owner, "shares", _numbers(others), sealed)

    def _add_inputs(self) -> Array:
        total, arrived = np.empty(0), set[int]()
        for owner, masked in self._masked_inputs():
            if arrived:
                self.task.group.add_into(total, masked)
            else:
                total = masked.copy()
            arrived.add(owner)
        self._go_on_with(arrived)
        return total

    def _masked_inputs(self) -> Iterator[tuple[int, Array]]:
        return self._gather("masked", lambda _: self.task.group.layout)

    def _ask_for_shares(self) -> None:
        for owner, others in self.neighbours.items():
            self._send(owner, "unmask", _numbers(len(self.neighbours)), _numbers([owner, *others]))

    def _recover_secrets(self, partners: dict[int, list[int]]) -> dict[int, bytes]:
        """Each contributor's self-mask seed, and each vanished owner's mask key."""
        self._ask_for_shares()

        def layout(owner: int) -> Expect:
            return Expect(np.uint8, (len(partners[owner]) + 1, shamir.SECRET_BYTES))

        shares: dict[int, dict[int, bytes]] = {owner: {} for owner in partners}
        for holder, answers in self._gather("unmask", layout):
            self.stayed.append(self.names[holder])
            for owner, share in zip(sorted([holder, *partners[holder]]), answers):
                shares[owner][holder] = share.tobytes()
        threshold = self.task.graph.threshold
        if any(len(found) < threshold for found in shares.values()):
            gone = listing(f"'{name}'" for name in self.numbers if name not in self.stayed)
            raise PartyError(
                f"Too few owners are left to unmask {self.task.label}, so nothing was opened. "
                f"To go on with fewer, set method.threshold. Gone: {gone}."
            )
        return {
            owner: shamir.combine(dict(islice(found.items(), threshold)))
            for owner, found in shares.items()
        }

    def _gather(self, phase: str, layout: Callable[[int], Expect]) -> Iterator[tuple[int, Array]]:
        expected = ((self.names[owner], [layout(owner)]) for owner in sorted(self.neighbours))
        for name, [array] in self.party.gather(expected, self.task.step(phase), skip_gone=True):
            yield self.numbers[name], array

    def _send(self, owner: int, phase: str, *arrays: Array) -> None:
        self.party.send(self.names[owner], self.task.step(phase), *arrays)

    def _go_on_with(self, left: set[int]) -> None:
        names = {self.names[owner] for owner in left}
        require_quorum(self.task.label, self.numbers, names, self.task.graph.quorum)
        self.neighbours = {
            owner: [other for other in self.neighbours[owner] if other in left]
            for owner in sorted(left)
        }


def _numbers(values: int | list[int]) -> Array:
    return np.array(values, np.uint32)
