"""FedBuff (Nguyen et al., AISTATS 2022): the model moves as soon as a few updates are in.

Owners train on whichever model was newest when they became free. An update that is s rounds old is
scaled by 1 / sqrt(1 + s). Updates are in the clear: the paper hides them in trusted hardware.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from unpooled.crypto.secure_sum import require_quorum
from unpooled.errors import PeerGone
from unpooled.federated.aggregation.base import (
    Aggregation,
    Collector,
    Sender,
    checked,
    gathered_from,
)
from unpooled.federated.aggregation.plain import PlainSender
from unpooled.federated.setting import Gathered, Round, Setting
from unpooled.net import Array, Expect, Party


@dataclass(frozen=True)
class Buffered(Aggregation):
    setting: Setting
    size: int

    def sender(self, party: Party, coordinator: str) -> Sender:
        return PlainSender(party, coordinator)

    def collector(self, party: Party) -> Collector:
        return _Collector(party, self.setting, self.size)


class _Busy(NamedTuple):
    round: Round  # the one in which the owner was called
    rows: int
    due: float  # on the simulated clock


@dataclass
class _Collector(Collector):
    setting: Setting
    size: int
    busy: dict[str, _Busy] = field(default_factory=dict)
    now: float = 0.0

    def call(self, number: int, drawn: Sequence[str]) -> Sequence[str]:
        """As many owners train at once as the job has in a round."""
        free = [owner for owner in drawn if owner not in self.busy]
        order = self.setting.schedule.order(len(free), number, 6)
        return [free[place] for place in order[: self.setting.per_round - len(self.busy)]]

    def gather(self, round: Round, rows: Mapping[str, int]) -> Gathered:
        for owner, count in rows.items():
            self.busy[owner] = _Busy(round, count, self.now + self._duration(owner, count, round))
        total, began = np.zeros(round.length + 1), self.now
        heard, arrived, ages = dict[str, int](), list[str](), list[int]()
        while self.busy and len(arrived) < self.size:
            owner = self._next_to_finish()
            busy = self.busy.pop(owner)
            heard[owner] = busy.rows
            if (vector := self._receive(owner, busy.round)) is not None:
                ages.append(round.number - busy.round.number)
                weighted = checked(vector, owner, round.label) * (busy.rows / round.all_rows)
                weighted[:-1] /= (1 + ages[-1]) ** 0.5
                total += weighted
                arrived.append(owner)
                self.now = max(self.now, busy.due)
        require_quorum(round.label, heard, arrived, self.size)
        gathered = gathered_from(total, arrived, round, heard)
        return replace(
            gathered, seconds=self.now - began, figures={"staleness": float(np.mean(ages))}
        )

    def forget(self, owners: Iterable[str]) -> None:
        for owner in owners:
            self.busy.pop(owner, None)

    def finish(self) -> None:
        for owner, busy in self.busy.items():
            self._receive(owner, busy.round)

    def _duration(self, owner: str, rows: int, round: Round) -> float:
        """Without a clock or real links, owners finish in the order in which they were called."""
        setting = self.setting
        if not setting.clock:
            return 1.0
        passed, sent_bytes = rows * setting.schedule.epochs, 4 * (len(round.news) + round.length)
        return setting.clock.turnaround(setting.places[owner], passed, sent_bytes)

    def _next_to_finish(self) -> str:
        return self.party.links.first_to_speak(sorted(self.busy, key=lambda o: self.busy[o].due))

    def _receive(self, owner: str, round: Round) -> Array | None:
        layout = Expect(np.float32, (round.length + 1,))
        try:
            return self.party.receive(owner, f"{round.label}/update", layout)[0]
        except PeerGone as error:
            if error.peer != owner:
                raise
            return None
