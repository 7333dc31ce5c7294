"""Reports reach the coordinator entry by entry, through a shuffler that cannot read them.

In a round the coordinator gives out a new public key. Each owner sends its envelopes to the
shuffler, and an empty note to the coordinator, which then tells the shuffler whose envelopes to
take. The shuffler keeps nothing between rounds, so it needs no checkpoint.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
import numpy as np
from nacl.bindings import crypto_box_keypair, crypto_box_PUBLICKEYBYTES

from unpooled.crypto.secure_sum import require_quorum
from unpooled.errors import BadMessage, PeerGone
from unpooled.federated.aggregation.base import Aggregation, Collector, Sender
from unpooled.federated.aggregation.envelopes import ENVELOPE_BYTES, seal, unseal
from unpooled.federated.aggregation.padded import Padded
from unpooled.federated.aggregation.rota import Rota, RotaCollector, without_loss
from unpooled.federated.aggregation.sampled import Sampled
from unpooled.federated.rounds import PARTING
from unpooled.federated.setting import Gathered, Round, Update
from unpooled.net import Array, Expect, Party, Progress
from unpooled.net.site.links import SiteLinks
from unpooled.privacy.chance import Chance

_KEY = Expect(np.uint8, (crypto_box_PUBLICKEYBYTES,))


class Batch(msgspec.Struct, frozen=True):
    """How the coordinator opens a round with the shuffler."""

    number: int
    includes_coordinator: bool = False  # if so, its own report comes next
    public_key: bytes = b""


@dataclass(frozen=True)
class Shuffled(Aggregation):
    rota: Rota
    form: Sampled
    coordinator: str
    shuffler: str
    rounds: int

    @property
    def labels(self) -> int:
        """How many of a report's coordinates the shuffler sees. It needs them only to pad."""
        return self.form.entries if isinstance(self.form, Padded) else 0

    def sender(self, party: Party, coordinator: str) -> Sender:
        return _Sender(party, coordinator, self)

    def collector(self, party: Party) -> Collector:
        return _Collector(party, self.rota, self)

    def serve(self, party: Party) -> None:
        with party.meter.phase("updating"):
            _Shuffler(party, self).run()


@dataclass
class _Sender(Sender):
    terms: Shuffled
    chance: Chance = field(default_factory=Chance)

    def send(self, round: Round, rows: int, make: Callable[[], Update]) -> None:
        party, terms = self.party, self.terms
        [key] = party.receive(self.coordinator, f"{round.label}/key", _KEY)
        terms.rota.charge(party)
        coordinates, outputs = terms.form.report(make().vector, self.chance)
        envelopes = seal(coordinates, outputs, key.tobytes())
        party.send(self.coordinator, f"{round.label}/update")
        number = np.array([round.number])
        party.send(terms.shuffler, "report", number, key, coordinates[: terms.labels], envelopes)


@dataclass
class _Shuffler:
    party: Party
    terms: Shuffled
    chance: Chance = field(default_factory=Chance)

    def run(self) -> None:
        party, terms = self.party, self.terms
        owners = {owner for cohort in terms.rota.cohorts for owner in cohort} - {terms.coordinator}
        if isinstance(party.links, SiteLinks):
            party.links.carry_on_without(owners)
        while (batch := party.hear(terms.coordinator, "batch", Batch)).number != PARTING:
            self._shuffle(batch)
            party.announce(Progress(batch.number, terms.rounds))

    def _shuffle(self, batch: Batch) -> None:
        terms, form, label = self.terms, self.terms.form, f"round {batch.number}"
        reports = {}
        if batch.includes_coordinator:
            reports[terms.coordinator] = self._report(terms.coordinator, batch)
        ready = set(self.party.hear(terms.coordinator, f"{label}/ready", list[str]))
        if not any(ready.union(reports).issubset(cohort) for cohort in terms.rota.cohorts):
            raise BadMessage(f"The coordinator '{terms.coordinator}' named the wrong owners.")
        if isinstance(self.party.links, SiteLinks):
            self.party.links.admit_newcomers()
        for owner in sorted(ready - set(reports)):
            with suppress(PeerGone):
                reports[owner] = self._report(owner, batch)
        # Owners' epsilon rests on this count, so the shuffler enforces it itself.
        require_quorum(label, sorted(ready), reports, terms.rota.quorum)
        coordinates, envelopes = map(np.concatenate, zip(*reports.values()))
        if isinstance(form, Padded):
            kept, lacking = form.fit(coordinates, self.chance)
            zeros = form.randomiser.randomise(np.zeros(len(lacking)), self.chance)
            envelopes = np.concatenate([envelopes[kept], seal(lacking, zeros, batch.public_key)])
        mixed = envelopes[self.chance.permutation(len(envelopes))]
        self.party.tell(terms.coordinator, f"{label}/owners", list(reports))
        self.party.send(terms.coordinator, f"{label}/shuffled", mixed)

    def _report(self, owner: str, batch: Batch) -> tuple[Array, Array]:
        form = self.terms.form
        layout = (
            Expect(np.int64, (1,)),
            _KEY,
            Expect(np.int64, (self.terms.labels,)),
            Expect(np.uint8, (form.entries, ENVELOPE_BYTES)),
        )
        while True:
            number, key, coordinates, envelopes = self.party.receive(owner, "report", *layout)
            if number[0] >= batch.number:  # an earlier one came too late for its own round
                break
        # A key for one owner alone would pick its envelopes out of the shuffle.
        if number[0] != batch.number or key.tobytes() != batch.public_key:
            raise BadMessage(f"'{owner}' was given another round or key than the shuffler was.")
        if not form.holds(coordinates):
            raise BadMessage(f"Party '{owner}' reported a coordinate that the model lacks.")
        return coordinates, envelopes


@dataclass
class _Collector(RotaCollector):
    terms: Shuffled

    def gather(self, round: Round, rows: Mapping[str, int]) -> Gathered:
        party, shuffler, form = self.party, self.terms.shuffler, self.terms.form
        public_key, key = crypto_box_keypair()
        party.tell(shuffler, "batch", Batch(round.number, party.name in rows, public_key))
        for owner in rows:
            party.send(owner, f"{round.label}/key", np.frombuffer(public_key, np.uint8))
        notes = party.gather(((o, []) for o in rows), f"{round.label}/update", skip_gone=True)
        ready = [owner for owner, _ in notes]
        self.require_quorum(round, rows, ready)
        party.tell(shuffler, f"{round.label}/ready", ready)
        taken = set(party.hear(shuffler, f"{round.label}/owners", list[str]))
        arrived = [owner for owner in ready if owner in taken]
        self.require_quorum(round, rows, arrived)
        padded = isinstance(form, Padded) and form.length * form.padding
        layout = Expect(np.uint8, (padded or form.entries * len(arrived), ENVELOPE_BYTES))
        [envelopes] = party.receive(shuffler, f"{round.label}/shuffled", layout)
        coordinates, outputs = unseal(envelopes, public_key, key)
        mean = form.mean(coordinates, outputs, len(arrived), f"passed on by '{shuffler}'")
        return without_loss(mean, rows, arrived)

    def finish(self) -> None:
        self.party.tell(self.terms.shuffler, "batch", Batch(PARTING))
