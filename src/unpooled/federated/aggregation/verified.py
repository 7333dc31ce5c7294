"""Owners check each sum by its tag, and work out the next model from it for themselves.

A round is a signed sum with a step on either side:

1. standing: an owner that did not check the last round asks for its endorsed result;
2. the signed sum of each owner's update, loss, rows and tag;
3. result: owners get that sum, check it, apply it, and endorse the model that it gives.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from unpooled.crypto.prg import derive_key
from unpooled.crypto.secure_sum import Sum
from unpooled.crypto.secure_sum.groups import WordsAndResidue
from unpooled.crypto.secure_sum.journal import LAST_MODEL, Journal
from unpooled.crypto.secure_sum.signed_collector import SignedCollection, gather_records
from unpooled.crypto.secure_sum.signed_contributor import Seat, SignedContribution
from unpooled.crypto.sum_tags import Tag, Tags
from unpooled.errors import Cheating, JobError, PartyError
from unpooled.federated.aggregation.base import Collector, Sender
from unpooled.federated.aggregation.endorsements import Endorsement, Result, state_hash
from unpooled.federated.aggregation.masked import SCALE, quantised
from unpooled.federated.aggregation.signed import Signed, SignedSender, model_hash
from unpooled.federated.algorithms.fedavg import FedAvg
from unpooled.federated.rounds import PARTING
from unpooled.federated.setting import Gathered, Round, State, Update
from unpooled.net import Array, Expect, Party
from unpooled.net.codec import like

_RESULTS_KEPT = 3  # a resumed run goes back two rounds at most
_ORIGIN, _ENDORSEMENT, _ALGORITHM = "origin", "endorsement", "algorithm "


@dataclass(frozen=True)
class Verified(Signed):
    """For an algorithm of one turn, whose `apply` needs only the mean and is reproducible."""

    algorithm: FedAvg
    tags: Tags

    def sender(self, party: Party, coordinator: str) -> Sender:
        return VerifiedSender(party, coordinator, self, self)

    def collector(self, party: Party) -> Collector:
        return VerifiedCollector(party, self)

    def renew_endorsements(self, party: Party) -> None:
        """A resumed rehearsal has new signing keys, so owners sign their last results again."""
        setting, journal, step = self.setting, Journal(party), "renewed endorsements"
        if party.name == setting.coordinator:
            heard = gather_records(party, setting.owners, step, list[Endorsement])
            by_round = {each.result.number: each for own in heard.values() for each in own}
            for number in sorted(by_round)[-_RESULTS_KEPT:]:
                journal.put(_kept(number), msgspec.json.encode(by_round[number]).decode())
        elif party.name in setting.places:
            texts = filter(None, (journal.get(_kept(n)) for n in range(_RESULTS_KEPT)))
            results = [msgspec.json.decode(text, type=Result) for text in texts]
            endorsements = [each.endorse(party, self.graph.context) for each in results]
            party.tell(setting.coordinator, step, endorsements)

    def endorse_parting(self, party: Party) -> None:
        """After training: owners that missed the last round check the final model too."""
        setting, journal, step = self.setting, Journal(party), "final endorsement"
        if party.name == setting.coordinator:
            last = msgspec.json.decode(journal.get(_ENDORSEMENT), type=Endorsement)
            for owner in setting.owners:
                party.tell(owner, step, last)
        elif party.name in setting.places:
            result = self.endorsed(party, step, setting.rounds)
            if result.model != journal.get(LAST_MODEL):
                raise self.cheating(party, "sent a final model that no owner has verified")

    def endorsed(self, party: Party, step: str, number: int) -> Result:
        """Hear the result of that round, as signed by an owner who was drawn for it."""
        heard = party.hear(self.setting.coordinator, step, Endorsement)
        result, signer = heard.result, heard.signer
        if not (
            result.number == number
            and Journal(party).get(_ORIGIN) in ("", result.origin)
            and signer in self.graph_in(number).roster
            and heard.is_signed(party, self.graph.context)
        ):
            raise self.cheating(party, f"has no owner's endorsement of this run's round {number}")
        return result

    def sum_in(self, round: Round) -> tuple[Sum, WordsAndResidue]:
        group = WordsAndResidue(round.length + 2, self.tags.modulus)  # with the loss and the rows
        return Sum(round.label, self.graph_in(round.number), group, round.binding), group

    def cheating(self, party: Party, what: str) -> Cheating:
        return Cheating(
            f"'{party.name}' found that the coordinator '{self.setting.coordinator}' {what}."
        )


@dataclass
class VerifiedSender(SignedSender):
    verified: Verified
    state: State = field(init=False)
    result: Result = field(init=False)

    def __post_init__(self) -> None:
        self.state = self.verified.algorithm.start()
        self.result = Result.of(self.verified.algorithm, 0, self.state, "")

    def accept(self, number: int, news: Array) -> None:
        last = self.verified.setting.rounds if number == PARTING else number - 1
        if number != PARTING:
            if not self.result.number <= last < self.verified.setting.rounds:
                raise self._cheating("called a round out of turn")
            self._catch_up(number)
        if self.result.number == last and model_hash(news) != self.result.model:
            source = f"the verified sum of round {last}" if last else "the job"
            raise self._cheating(f"sent a model that does not follow from {source}")
        super().accept(number, news)

    def send(self, round: Round, rows: int, make: Callable[[], Update]) -> None:
        self.require_fine_rounding(round, rows)
        party, tags, (task, group) = self.party, self.verified.tags, self.verified.sum_in(round)

        def tagged(seat: Seat) -> tuple[Array, bytes]:
            words = np.append(quantised(make(), party.name, round, rows), np.uint64(rows))
            tag = tags.tag(self._key(seat), seat.number, words)
            return group.join(words, tag.residue), tag.note

        seat, survivors = SignedContribution(party, self.coordinator, task).run(tagged)
        total, note = party.receive(
            self.coordinator,
            task.step("result"),
            group.layout,
            Expect(np.uint8, (tags.note_bytes,)),
        )
        words, residue = group.split(total)
        if not tags.holds(self._key(seat), survivors, words, Tag(residue, note.tobytes())):
            raise self._cheating(f"sent a sum for {round.label} that is not that of its owners")
        everyone = len(survivors) == len(self.verified.setting.owners)
        if (beyond := round.all_rows - int(words[-1])) < 0 or (everyone and beyond):
            raise self._cheating(f"gave a false total of rows in {round.label}")
        names = [task.graph.roster[each - 1] for each in survivors]
        algorithm = self.verified.algorithm
        state = algorithm.apply(self.state, round, _gathered(words, round, names))
        self._stand_at(Result.of(algorithm, round.number, state, self.result.origin), state)
        Journal(party).put(_kept(round.number), msgspec.json.encode(self.result).decode())
        signature = self.result.endorse(party, task.graph.context).signature
        party.tell(self.coordinator, task.step("result"), signature)

    def secret(self, seat: Seat) -> bytes:
        """What the owners share, and the coordinator lacks."""
        return seat.secret

    def _key(self, seat: Seat) -> bytes:
        return derive_key(self.secret(seat), b"unpooled tags" + seat.session)

    def _catch_up(self, number: int) -> None:
        step, behind = _standing(number), self.result.number < number - 1
        self.party.tell(self.coordinator, step, behind)
        if behind:
            result, names = self.verified.endorsed(self.party, step, number - 1), sorted(self.state)
            arrays = self.party.receive(
                self.coordinator, step, *(like(self.state[n]) for n in names)
            )
            if state_hash(state := dict(zip(names, arrays))) != result.state:
                raise self._cheating(f"sent a state that round {number - 1} did not end with")
            self._stand_at(result, state)

    def _stand_at(self, result: Result, state: State) -> None:
        if result.origin != self.result.origin:
            Journal(self.party).put(_ORIGIN, result.origin)
        self.result, self.state = result, state

    def _cheating(self, what: str) -> Cheating:
        return self.verified.cheating(self.party, what)


@dataclass
class VerifiedCollector(Collector):
    """Its state is the last round's endorsement, and the algorithm's state that it covers."""

    verified: Verified

    def gather(self, round: Round, rows: Mapping[str, int]) -> Gathered:
        tags, (task, group) = self.verified.tags, self.verified.sum_in(round)
        present = self.prepare(round, list(rows))
        collection = SignedCollection(self.party, task, present, tags.note_bytes)
        total, arrived = collection.run()
        note = np.frombuffer(tags.combine(collection.notes), np.uint8)
        for owner in collection.stayed:
            self.party.send(owner, task.step("result"), total, note)
        gathered = replace(
            _gathered(group.split(total)[0], round, arrived),
            missing=[owner for owner in rows if owner not in arrived],
            rows={owner: rows[owner] for owner in arrived},
        )
        signatures = gather_records(self.party, collection.stayed, task.step("result"), bytes)
        self._keep_endorsed(round, gathered, signatures)
        return gathered

    def finish(self) -> None:
        Journal(self.party).put(_ENDORSEMENT, msgspec.json.encode(self._endorsement()).decode())

    def prepare(self, round: Round, called: Sequence[str]) -> list[str]:
        """Give owners what they need before the sum. Returns those that are there."""
        step, state = _standing(round.number), self._algorithm_state()
        behind = gather_records(self.party, called, step, bool)
        last = self._endorsement()
        for owner in behind:
            if behind[owner] and last:
                self.party.tell(owner, step, last)
                self.party.send(owner, step, *(state[name] for name in sorted(state)))
        return list(behind)

    def _endorsement(self) -> Endorsement | None:
        """Of the last round, under the signing keys of today."""
        if not self.state:
            return None
        last = msgspec.msgpack.decode(self.state[_ENDORSEMENT].data, type=Endorsement)
        if last.is_signed(self.party, self.verified.graph.context):
            return last
        if renewed := Journal(self.party).get(_kept(last.result.number)):
            return msgspec.json.decode(renewed, type=Endorsement)
        raise JobError(
            f"Round {last.result.number} was endorsed by '{last.signer}' under another key. Resume "
            "with the certificate that it had then, or start a new run."
        )

    def _algorithm_state(self) -> State:
        start = self.verified.algorithm.start()
        return {name: self.state.get(_ALGORITHM + name, first) for name, first in start.items()}

    def _keep_endorsed(
        self, round: Round, gathered: Gathered, signatures: Mapping[str, bytes]
    ) -> None:
        algorithm, last = self.verified.algorithm, self._endorsement()
        state = algorithm.apply(self._algorithm_state(), round, gathered)
        result = Result.of(algorithm, round.number, state, last.result.origin if last else "")
        for owner, signature in signatures.items():
            endorsement = Endorsement(result, owner, signature)
            if endorsement.is_signed(self.party, self.verified.graph.context):
                packed = msgspec.msgpack.encode(endorsement)
                self.state = {_ALGORITHM + name: value for name, value in state.items()}
                self.state[_ENDORSEMENT] = np.frombuffer(packed, np.uint8)
                return
        raise PartyError(f"No owner endorsed the result of {round.label}, so the run cannot go on.")


def _kept(number: int) -> str:
    return f"result {number % _RESULTS_KEPT}"


def _standing(number: int) -> str:
    return f"round {number}/standing"


def _gathered(words: Array, round: Round, arrived: Sequence[str]) -> Gathered:
    """The mean, to the same bit at every party. Owners do not know each other's rows."""
    mean = words[:-1].view(np.int64) / SCALE / (int(words[-1]) / round.all_rows)
    return Gathered(mean[:-1], float(mean[-1]), arrived, [], {})
