"""An owner's side of a secure sum."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from nacl.bindings import crypto_scalarmult_base

from unpooled.crypto import shamir
from unpooled.crypto.prg import derive_key
from unpooled.crypto.secure_sum.messages import (
    PUBLIC_KEY_BYTES,
    SEALED_BYTES,
    Masking,
    Sum,
    agree,
    apply_masks,
    as_rows,
    nonce,
    unmasking_shares,
)
from unpooled.crypto.secure_sum.signed_contributor import SignedContribution
from unpooled.errors import BadMessage
from unpooled.net import Array, AtMost, Expect, Party


class _Neighbour(NamedTuple):
    channel: AESGCM
    mask_key: bytes  # public


class Contributor:
    """Mask keys and seeds are fresh in every sum. The channel key, never opened, lasts the run."""

    def __init__(self, party: Party, coordinator: str) -> None:
        self._party, self._coordinator = party, coordinator
        self._channel_key = shamir.new_secret()
        self._channel_public = crypto_scalarmult_base(self._channel_key)
        self._channel_secrets: dict[bytes, bytes] = {}

    def contribute(self, task: Sum, value: Callable[[], Array]) -> None:
        """Add `value()` to the sum. It is called only when the masks are ready to be applied."""
        if task.graph.roster:
            SignedContribution(self._party, self._coordinator, task).run(lambda _: (value(), b""))
            return
        key, seed = shamir.new_secret(), shamir.new_secret()
        number, neighbours = self._swap_keys(task, key)
        held = self._swap_shares(task, number, neighbours, key, seed)
        # Only neighbours that handed over their shares can be unmasked if they vanish.
        partners = {other: neighbours[other].mask_key for other in held if other != number}
        masked = self._party.compute(
            apply_masks, Masking(task, number, key, seed, partners, value())
        )
        self._party.send(self._coordinator, task.step("masked"), masked)
        del masked
        self._unmask(task, number, held)

    def _swap_keys(self, task: Sum, key: bytes) -> tuple[int, dict[int, _Neighbour]]:
        step, most = task.step("keys"), AtMost(task.graph.degree)
        public = crypto_scalarmult_base(key)
        offer = as_rows([self._channel_public, public], PUBLIC_KEY_BYTES)
        self._party.send(self._coordinator, step, offer)
        own, others, offers = self._party.receive(
            self._coordinator,
            step,
            Expect(np.uint32, ()),
            Expect(np.uint32, (most,)),
            Expect(np.uint8, (most, 2, PUBLIC_KEY_BYTES)),
        )
        numbers = [int(own), *others.tolist()]
        if len(others) != len(offers) or len(set(numbers) - {0}) != len(numbers):
            raise self._refusal(step, "numbered the owners wrongly")
        neighbours = {}
        for other, (channel_row, mask_row) in zip(numbers[1:], offers):
            channel_public, mask_public = channel_row.tobytes(), mask_row.tobytes()
            if channel_public not in self._channel_secrets:
                self._channel_secrets[channel_public] = agree(self._channel_key, channel_public)
            # Both fresh mask keys go in, so each pair has a new channel in every sum.
            purpose = b"unpooled shares" + b"".join(sorted([public, mask_public])) + step.encode()
            channel = AESGCM(derive_key(self._channel_secrets[channel_public], purpose))
            neighbours[other] = _Neighbour(channel, mask_public)
        return numbers[0], neighbours

    def _swap_shares(
        self, task: Sum, number: int, neighbours: dict[int, _Neighbour], key: bytes, seed: bytes
    ) -> dict[int, bytes]:
        """For itself and each neighbour still there: its share of that one's key, then seed."""
        step, most = task.step("shares"), AtMost(len(neighbours))
        key_shares = shamir.split(key, task.graph.threshold, [number, *neighbours])
        seed_shares = shamir.split(seed, task.graph.threshold, [number, *neighbours])
        sealed = [
            each.channel.encrypt(nonce(number), key_shares[other] + seed_shares[other], None)
            for other, each in neighbours.items()
        ]
        self._party.send(self._coordinator, step, as_rows(sealed, SEALED_BYTES))
        senders, boxes = self._party.receive(
            self._coordinator,
            step,
            Expect(np.uint32, (most,)),
            Expect(np.uint8, (most, SEALED_BYTES)),
        )
        held = {number: key_shares[number] + seed_shares[number]}
        for other, box in zip(senders.tolist(), boxes):
            try:
                held[other] = neighbours[other].channel.decrypt(nonce(other), box.tobytes(), None)
            except (KeyError, InvalidTag):
                raise self._refusal(step, "relayed shares that do not decrypt") from None
        if len(held) < task.graph.threshold:
            raise self._refusal(step, "left this owner with too few neighbours to hide among")
        return held

    def _unmask(self, task: Sum, number: int, held: dict[int, bytes]) -> None:
        step = task.step("unmask")
        count, listed = self._party.receive(
            self._coordinator, step, Expect(np.uint32, ()), Expect(np.uint32, (AtMost(len(held)),))
        )
        arrived = set(listed.tolist()) & set(held)
        if count < task.graph.quorum or len(arrived) < task.graph.threshold:
            raise self._refusal(step, "asked to open a sum of too few owners")
        if number not in arrived:
            raise self._refusal(step, "asked this owner for its own mask key")
        self._party.send(self._coordinator, step, unmasking_shares(held, arrived))

    def _refusal(self, step: str, what: str) -> BadMessage:
        return BadMessage(f"At step '{step}' the coordinator '{self._coordinator}' {what}.")
