"""Verified sums whose key comes from an authority, as in VerifyNet.

The authority talks to the coordinator alone, so owners may come and go. An owner signs a fresh
X25519 key, and the authority seals the run's key to it and signs the box.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import msgspec
from nacl.public import PrivateKey, PublicKey, SealedBox

from unpooled.crypto.prg import new_key
from unpooled.crypto.secure_sum import statements
from unpooled.crypto.secure_sum.signed_collector import gather_records
from unpooled.crypto.secure_sum.signed_contributor import Seat
from unpooled.crypto.secure_sum.statements import Signature, credentials_of, statement
from unpooled.federated.aggregation.base import Collector, Sender
from unpooled.federated.aggregation.verified import Verified, VerifiedCollector, VerifiedSender
from unpooled.federated.rounds import PARTING
from unpooled.federated.setting import Round
from unpooled.net import Array, Party

_STEP = "verification key"


class _Request(msgspec.Struct, frozen=True):
    public_key: statements.PublicKey
    signature: Signature


class _Grant(msgspec.Struct, frozen=True):
    box: bytes
    signature: Signature


_Requests: TypeAlias = dict[str, _Request]  # by owner; none at all ends the authority's work


@dataclass(frozen=True)
class WithAuthority(Verified):
    authority: str

    def sender(self, party: Party, coordinator: str) -> Sender:
        return _Sender(party, coordinator, self, self, self.authority)

    def collector(self, party: Party) -> Collector:
        return _Collector(party, self, self.authority)

    def serve(self, party: Party) -> None:
        """The key is never saved. A resumed run has a new one."""
        key, credentials, context = new_key(), credentials_of(party), self.graph.context
        while requests := party.hear(self.setting.coordinator, _STEP, _Requests):
            grants = {}
            for owner, request in requests.items():
                asked = statement("key request", context, request.public_key)
                if owner not in self.setting.places or not credentials.signed_by(
                    owner, asked, request.signature
                ):
                    raise self.cheating(party, "asked for the key without an owner's signature")
                box = SealedBox(PublicKey(request.public_key)).encrypt(key)
                grants[owner] = _Grant(box, credentials.sign(statement("key grant", asked, box)))
            party.tell(self.setting.coordinator, _STEP, grants)


@dataclass
class _Sender(VerifiedSender):
    authority: str
    key: bytes = b""

    def accept(self, number: int, news: Array) -> None:
        super().accept(number, news)
        if number == PARTING:
            return
        if self.key:
            self.party.tell(self.coordinator, _STEP, None)
        else:
            self.key = self._fetch_key()

    def secret(self, seat: Seat) -> bytes:
        return self.key

    def _fetch_key(self) -> bytes:
        private, credentials = PrivateKey.generate(), credentials_of(self.party)
        public = bytes(private.public_key)
        asked = statement("key request", self.verified.graph.context, public)
        self.party.tell(self.coordinator, _STEP, _Request(public, credentials.sign(asked)))
        grant = self.party.hear(self.coordinator, _STEP, _Grant)
        granted = statement("key grant", asked, grant.box)
        if not credentials.signed_by(self.authority, granted, grant.signature):
            raise self._cheating(f"sent a key that the authority '{self.authority}' did not sign")
        return SealedBox(private).decrypt(grant.box)


@dataclass
class _Collector(VerifiedCollector):
    authority: str

    def prepare(self, round: Round, called: Sequence[str]) -> list[str]:
        party = self.party
        either: type[_Request | None] = _Request | None  # type: ignore[assignment]
        heard = gather_records(party, super().prepare(round, called), _STEP, either)
        if requests := {owner: request for owner, request in heard.items() if request}:
            party.tell(self.authority, _STEP, requests)
            for owner, grant in party.hear(self.authority, _STEP, dict[str, _Grant]).items():
                party.tell(owner, _STEP, grant)
        return list(heard)

    def finish(self) -> None:
        super().finish()
        self.party.tell(self.authority, _STEP, {})
