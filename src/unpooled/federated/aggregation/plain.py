"""The coordinator sees every owner's vector."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from unpooled.crypto.secure_sum import require_quorum
from unpooled.federated.aggregation.base import (
    Aggregation,
    Collector,
    Sender,
    checked,
    gathered_from,
    with_loss,
)
from unpooled.federated.setting import Gathered, Round, Update
from unpooled.net import Expect, Party


@dataclass(frozen=True)
class Plain(Aggregation):
    quorum: int
    keeps_each: bool = False
    screened: bool = False  # the algorithm deals with wild values, so they are not an error

    def sender(self, party: Party, coordinator: str) -> Sender:
        return PlainSender(party, coordinator)

    def collector(self, party: Party) -> Collector:
        return _Collector(party, self)


class PlainSender(Sender):
    def send(self, round: Round, rows: int, make: Callable[[], Update]) -> None:
        self.party.send(self.coordinator, f"{round.label}/update", with_loss(make()))


@dataclass
class _Collector(Collector):
    plain: Plain

    def gather(self, round: Round, rows: Mapping[str, int]) -> Gathered:
        total, arrived, each = np.zeros(round.length + 1), [], []
        expected = ((owner, [Expect(np.float32, total.shape)]) for owner in rows)
        for owner, [vector] in self.party.gather(expected, f"{round.label}/update", skip_gone=True):
            if not self.plain.screened:
                share = np.float32(rows[owner] / round.all_rows)
                total += checked(vector, owner, round.label) * share
            if self.plain.keeps_each:
                each.append(vector)
            arrived.append(owner)
        require_quorum(round.label, rows, set(arrived), self.plain.quorum)
        gathered = gathered_from(total, arrived, round, rows)
        if self.plain.screened:  # a loss may be false too
            losses = np.nan_to_num([float(vector[-1]) for vector in each], nan=1e30).clip(0, 1e30)
            gathered = replace(gathered, loss=float(np.median(losses)))
        return replace(gathered, each=[vector[:-1] for vector in each])
