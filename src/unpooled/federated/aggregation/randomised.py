"""Each owner sends a few randomised coordinates straight to the coordinator."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from unpooled.federated.aggregation.base import Aggregation, Collector, Sender
from unpooled.federated.aggregation.rota import Rota, RotaCollector, without_loss
from unpooled.federated.aggregation.sampled import Sampled
from unpooled.federated.setting import Gathered, Round, Update
from unpooled.net import Expect, Party
from unpooled.privacy.chance import Chance


@dataclass(frozen=True)
class Randomised(Aggregation):
    rota: Rota
    form: Sampled

    def sender(self, party: Party, coordinator: str) -> Sender:
        return _Sender(party, coordinator, self.rota, self.form)

    def collector(self, party: Party) -> Collector:
        return _Collector(party, self.rota, self.form)


@dataclass
class _Sender(Sender):
    rota: Rota
    form: Sampled
    chance: Chance = field(default_factory=Chance)

    def send(self, round: Round, rows: int, make: Callable[[], Update]) -> None:
        self.rota.charge(self.party)
        report = self.form.report(make().vector, self.chance)
        self.party.send(self.coordinator, f"{round.label}/update", *report)


@dataclass
class _Collector(RotaCollector):
    form: Sampled

    def gather(self, round: Round, rows: Mapping[str, int]) -> Gathered:
        total, arrived = np.zeros(self.form.length), []
        expected = ((owner, [Expect(np.int64, (self.form.entries,))] * 2) for owner in rows)
        for owner, [coordinates, outputs] in self.party.gather(
            expected, f"{round.label}/update", skip_gone=True
        ):
            total += self.form.mean(coordinates, outputs, 1, f"from '{owner}'")
            arrived.append(owner)
        self.require_quorum(round, rows, arrived)
        return without_loss(total / len(arrived), rows, arrived)
