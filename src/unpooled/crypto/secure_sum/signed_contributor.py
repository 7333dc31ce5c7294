"""An owner's side of a signed sum, in which the coordinator may say anything.

This is the active variant of Bonawitz et al. (CCS 2017). Every signature after the first covers
the session: a hash of all the keys on offer, among them the verifier's own fresh ones. So none
can come from another sum, round or run. An old offer can be replayed, but nobody can then seal
shares in its name, and an owner masks only with those whose shares it has opened.
"""

import hashlib
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from nacl.bindings import crypto_scalarmult_base

from unpooled.crypto import shamir
from unpooled.crypto.prg import KEY_BYTES, derive_key, new_key
from unpooled.crypto.secure_sum.journal import LAST_MODEL, Journal
from unpooled.crypto.secure_sum.messages import (
    Masking,
    Sum,
    agree,
    apply_masks,
    as_rows,
    nonce,
    pair,
    unmasking_shares,
)
from unpooled.crypto.secure_sum.statements import (
    SIGNED_SEALED_BYTES,
    Offer,
    Signature,
    credentials_of,
    statement,
)
from unpooled.errors import Cheating, PartyError, listing
from unpooled.net import Array, AtMost, Expect, Party


class Seat(NamedTuple):
    """An owner's place in one sum."""

    number: int
    session: bytes  # public, and never the same twice
    secret: bytes  # made by the owners together; the coordinator lacks it unless one tells it


class SignedContribution:
    def __init__(self, party: Party, coordinator: str, task: Sum) -> None:
        self._party, self._coordinator, self._task = party, coordinator, task
        self._credentials, self._journal = credentials_of(party), Journal(party)
        self._names = dict(enumerate(task.graph.roster, 1))
        if party.name not in task.graph.roster:
            raise self._cheating("keys", "called this owner, which was not drawn")
        self._number = task.graph.roster.index(party.name) + 1
        self._channel_key, self._mask_key, self._seed = (shamir.new_secret() for _ in range(3))

    def run(self, value: Callable[[Seat], tuple[Array, bytes]]) -> tuple[Seat, list[int]]:
        """`value` gives the input, and a note for the coordinator. Returns who is in the sum."""
        offers = self._swap_keys()
        keys = [(number, each.channel_key, each.mask_key) for number, each in offers.items()]
        session = statement("session", self._terms(), keys)
        held, secret = self._swap_shares(session, offers)
        seat, receipt = Seat(self._number, session, secret), statement("masked", session, [*held])
        partners = {other: offers[other].mask_key for other in held if other != self._number}
        own, note = value(seat)
        pin = hashlib.sha256(own.tobytes()).digest() if self._task.pinned else b""
        self._send_masked(partners, receipt, own, note)
        del own
        survivors = self._hear_survivors(held, receipt)
        self._commit_to(survivors, pin)
        self._confirm(session, survivors)
        shares = unmasking_shares(held, set(survivors))
        self._party.send(self._coordinator, self._task.step("unmask"), shares)
        return seat, survivors

    def _terms(self) -> bytes:
        """A sum that is bound to nothing, such as that of test scores, is about the last model."""
        task = self._task
        about = task.binding or self._journal.get(LAST_MODEL)
        return statement("terms", task.label, task.graph, task.group.layout.shape, about)

    def _swap_keys(self) -> dict[int, Offer]:
        step, terms = self._task.step("keys"), self._terms()
        channel, mask = map(crypto_scalarmult_base, (self._channel_key, self._mask_key))
        own = Offer(channel, mask, self._credentials.sign(statement("keys", terms, channel, mask)))
        self._party.tell(self._coordinator, step, own)
        offers = self._party.hear(self._coordinator, step, dict[int, Offer])
        self._require_quorum("keys", offers, self._names)
        if offers.get(self._number) != own:
            raise self._cheating("keys", "changed or left out this owner's keys")
        for other, each in offers.items():
            said = statement("keys", terms, each.channel_key, each.mask_key)
            self._require_signed("keys", {other: each.signature}, said, "these keys and this model")
        return dict(sorted(offers.items()))

    def _swap_shares(
        self, session: bytes, offers: Mapping[int, Offer]
    ) -> tuple[dict[int, bytes], bytes]:
        """Its share of the mask key and seed of each owner still there, and their common secret."""
        step, number, most = self._task.step("shares"), self._number, AtMost(len(offers))
        keys, seeds = (
            shamir.split(secret, self._task.graph.threshold, offers)
            for secret in (self._mask_key, self._seed)
        )
        channels = {
            other: AESGCM(
                derive_key(
                    agree(self._channel_key, each.channel_key), session + pair(number, other)
                )
            )
            for other, each in offers.items()
            if other != number
        }
        part = new_key()
        sealed = [
            channel.encrypt(nonce(number), keys[other] + seeds[other] + part, None)
            for other, channel in channels.items()
        ]
        self._party.send(self._coordinator, step, as_rows(sealed, SIGNED_SEALED_BYTES))
        senders, boxes = self._party.receive(
            self._coordinator,
            step,
            Expect(np.uint32, (most,)),
            Expect(np.uint8, (most, SIGNED_SEALED_BYTES)),
        )
        opened = {number: keys[number] + seeds[number] + part}
        for other, box in zip(senders.tolist(), boxes):
            try:
                opened[other] = channels[other].decrypt(nonce(other), box.tobytes(), None)
            except (KeyError, InvalidTag):
                what = "relayed shares that were not sealed for the keys that this owner was shown"
                raise self._cheating("shares", what) from None
        self._require_quorum("shares", opened, offers)
        ordered = sorted(opened.items())
        secret = statement("secret", session, [each[-KEY_BYTES:] for _, each in ordered])
        return {other: each[:-KEY_BYTES] for other, each in ordered}, secret

    def _send_masked(
        self, partners: dict[int, bytes], receipt: bytes, value: Array, note: bytes
    ) -> None:
        request = Masking(self._task, self._number, self._mask_key, self._seed, partners, value)
        masked = self._party.compute(apply_masks, request)
        extras = (np.frombuffer(each, np.uint8) for each in (self._credentials.sign(receipt), note))
        self._party.send(self._coordinator, self._task.step("masked"), masked, *extras)

    def _hear_survivors(self, partners: Collection[int], receipt: bytes) -> list[int]:
        """Each must have masked with the same partners as this owner.

        Otherwise the coordinator could give one owner few partners, report those as gone, and have
        the rest open their mask keys together with that owner's seed.
        """
        step = self._task.step("confirm")
        receipts = self._party.hear(self._coordinator, step, dict[int, Signature])
        self._require_quorum("confirm", receipts, partners)
        if self._number not in receipts:
            raise self._cheating("confirm", "asked this owner for its own mask key")
        self._require_signed("confirm", receipts, receipt, "the same list of partners")
        return sorted(receipts)

    def _confirm(self, session: bytes, survivors: list[int]) -> None:
        """Sign one list, and go on only if a quorum has signed it. No other list can have one."""
        task, said = self._task, statement("survivors", session, survivors)
        self._party.tell(self._coordinator, task.step("confirm"), self._credentials.sign(said))
        signed = self._party.hear(self._coordinator, task.step("unmask"), dict[int, Signature])
        self._require_quorum("unmask", signed, survivors)
        self._require_signed("unmask", signed, said, "the same list of survivors")

    def _commit_to(self, survivors: list[int], pin: bytes) -> None:
        """A sum may be repeated after a restart, but two lists would show their difference."""
        task, names = self._task, [self._names[each] for each in survivors]
        label, basis = task.label, statement("list", task.graph.context, task.binding, pin, names)
        entry = basis.hex() + listing(names, 20)
        if (earlier := self._journal.get(label)) and earlier != entry:
            raise PartyError(
                f"The coordinator '{self._coordinator}' repeats {label} with other owners or "
                "other inputs, and the difference of the two sums could show one owner's part. "
                f"Resume with just the owners of the first attempt: {earlier[64:]}."
            )
        self._journal.put(label, entry)

    def _require_quorum(self, phase: str, listed: Collection[int], among: Collection[int]) -> None:
        if not set(listed) <= set(among):
            raise self._cheating(phase, "listed an owner that has no part in this step")
        if len(listed) < self._task.graph.quorum:
            raise self._cheating(phase, "went on with too few owners")

    def _require_signed(
        self, phase: str, signatures: Mapping[int, bytes], said: bytes, what: str
    ) -> None:
        for number, signature in signatures.items():
            if not self._credentials.signed_by(name := self._names[number], said, signature):
                raise self._cheating(phase, f"could not show that '{name}' signed {what}")

    def _cheating(self, phase: str, what: str) -> Cheating:
        return Cheating(
            f"At step '{self._task.step(phase)}' the coordinator '{self._coordinator}' {what}. "
            f"'{self._party.name}' stopped before it helped to unmask anything."
        )
