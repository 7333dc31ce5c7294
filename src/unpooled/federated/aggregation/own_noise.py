"""Updates that DP-SGD has already made private, so the coordinator may see each one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from unpooled.crypto.secure_sum import require_quorum
from unpooled.federated.aggregation.base import Aggregation, Collector, Sender, checked
from unpooled.federated.aggregation.rationed import Ration, RationedCollector, released
from unpooled.federated.setting import Gathered, Round, Update
from unpooled.net import Expect, Party


@dataclass(frozen=True)
class OwnNoise(Aggregation):
    ration: Ration
    size: int  # the trained weights
    quorum: int

    def sender(self, party: Party, coordinator: str) -> Sender:
        return _Sender(party, coordinator, self)

    def collector(self, party: Party) -> Collector:
        return _Collector(party, self.ration, self)


@dataclass
class _Sender(Sender):
    plan: OwnNoise

    def send(self, round: Round, rows: int, make: Callable[[], Update]) -> None:
        vector, ration = make().vector[: self.plan.size], self.plan.ration
        ration.account(self.party.name, "owner").charge(ration.release)
        self.party.send(self.coordinator, f"{round.label}/update", vector)


@dataclass
class _Collector(RationedCollector):
    plan: OwnNoise

    def gather(self, round: Round, rows: Mapping[str, int]) -> Gathered:
        total, arrived = np.zeros(self.plan.size), []
        expected = ((owner, [Expect(np.float32, total.shape)]) for owner in rows)
        for owner, [vector] in self.party.gather(expected, f"{round.label}/update", skip_gone=True):
            total += checked(vector, owner, round.label) * np.float64(rows[owner])
            arrived.append(owner)
        require_quorum(round.label, rows, set(arrived), self.plan.quorum)
        return released(total / max(1, sum(rows[owner] for owner in arrived)), round, arrived, rows)
