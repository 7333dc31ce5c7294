"""The coordinator's side of a signed sum. It passes signatures on, and the owners check them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import msgspec
import numpy as np

from unpooled.crypto.secure_sum.collector import Collection
from unpooled.crypto.secure_sum.messages import Sum
from unpooled.crypto.secure_sum.statements import SIGNED_SEALED_BYTES, Offer
from unpooled.errors import BadMessage, PartyError, listing
from unpooled.net import Array, AtMost, Expect, Party
from unpooled.net.signing import LONGEST_SIGNATURE

Record = TypeVar("Record")

_SIGNATURE = Expect(np.uint8, (AtMost(LONGEST_SIGNATURE),))
_SMALL_RECORD = Expect(np.uint8, (AtMost(4 * LONGEST_SIGNATURE),))


class SignedCollection(Collection):
    sealed_bytes = SIGNED_SEALED_BYTES

    def __init__(self, party: Party, task: Sum, owners: Sequence[str], note_bytes: int = 0) -> None:
        """`owners` are those of the roster that may still answer."""
        super().__init__(party, task, task.graph.roster)
        self.notes: list[bytes] = []  # of the owners in the sum
        self._note = Expect(np.uint8, (note_bytes,))
        self._receipts: dict[int, bytes] = {}
        self._go_on_with({self.numbers[name] for name in owners})

    def _relay_keys(self) -> dict[int, bytes]:
        offers = self._records("keys", Offer)
        self._tell_all("keys", offers)
        return {owner: offer.mask_key for owner, offer in offers.items()}

    def _masked_inputs(self) -> Iterator[tuple[int, Array]]:
        layout = [self.task.group.layout, _SIGNATURE, self._note]
        expected = ((self.names[owner], layout) for owner in self.neighbours)
        messages = self.party.gather(expected, self.task.step("masked"), skip_gone=True)
        for name, (masked, receipt, note) in messages:
            self._receipts[self.numbers[name]] = receipt.tobytes()
            self.notes.append(note.tobytes())
            yield self.numbers[name], masked

    def _ask_for_shares(self) -> None:
        self._tell_all("confirm", self._receipts)
        self._tell_all("unmask", self._records("confirm", bytes))

    def _go_on_with(self, left: set[int]) -> None:
        graph = self.task.graph
        if len(left) < graph.quorum == graph.owners and not self.task.binding:
            gone = listing(f"'{name}'" for owner, name in self.names.items() if owner not in left)
            raise PartyError(
                f"Against a malicious coordinator the sum of {self.task.label} needs every owner, "
                f"so nothing was opened. Gone: {gone}."
            )
        super()._go_on_with(left)

    def _records(self, phase: str, kind: type[Record]) -> dict[int, Record]:
        names = [self.names[owner] for owner in self.neighbours]
        found = gather_records(self.party, names, self.task.step(phase), kind)
        self._go_on_with({self.numbers[name] for name in found})
        return {self.numbers[name]: record for name, record in found.items()}

    def _tell_all(self, phase: str, records: Mapping[int, object]) -> None:
        packed = np.frombuffer(msgspec.msgpack.encode(records), np.uint8)
        for owner in self.neighbours:
            self._send(owner, phase, packed)


def gather_records(
    party: Party, owners: Sequence[str], step: str, kind: type[Record]
) -> dict[str, Record]:
    """A small record from each owner that is still there."""
    records, expected = {}, ((owner, [_SMALL_RECORD]) for owner in owners)
    for owner, [packed] in party.gather(expected, step, skip_gone=True):
        try:
            records[owner] = msgspec.msgpack.decode(packed.data, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise BadMessage(f"Party '{owner}' sent a malformed record at step '{step}'.") from None
    return records
