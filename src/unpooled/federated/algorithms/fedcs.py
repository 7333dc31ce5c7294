"""FedCS (Nishio and Yonetani, ICC 2019): as many owners as can finish by a deadline.

In a round's first turn owners report how long they would take. In the second, the chosen ones
train. Time is the paper's: one multicast, then uploads one at a time while others still compute.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unpooled.federated.algorithms.fedavg import Call, FedAvg
from unpooled.federated.local import Request
from unpooled.federated.setting import Gathered, Own, Round, State, Update
from unpooled.net import Array

_ROWS_TO_TIME = 512
_LONGEST_REPORT = 1e6


def choose(
    computing: Array, uploading: Array, deadline: float, fewest: int
) -> tuple[list[int], float]:
    """The paper's greedy selection, given each owner's seconds, and how long the round takes."""
    chosen: list[int] = []
    multicast = elapsed = 0.0
    while len(chosen) < len(computing):
        # The multicast goes at the slowest link's pace, and an upload waits for its update.
        finishes = np.maximum(elapsed, computing) + uploading
        totals = np.maximum(multicast, uploading) + finishes
        totals[chosen] = np.inf
        best = int(totals.argmin())
        if totals[best] > deadline and len(chosen) >= fewest:
            break
        chosen.append(best)
        multicast, elapsed = max(multicast, uploading[best]), finishes[best]
    return chosen, float(multicast + elapsed)


@dataclass(frozen=True, eq=False)
class FedCs(FedAvg):
    deadline: float | None
    fewest: int  # these are chosen even if they are late
    megabits: Sequence[float]  # of each owner's link, where there is no simulated clock

    turns = 2
    needs_each = True

    def news_length(self, number: int, turn: int) -> int:
        return len(self.setting.initial) if turn or not number else 0

    def update_length(self, number: int, turn: int) -> int:
        return len(self.setting.initial) if turn else 2

    def update(self, call: Call) -> tuple[Update, State]:
        if call.round.turn:
            return super().update(call)
        return Update(np.minimum(self._resources(call.own), _LONGEST_REPORT, dtype="f4"), 0.0), {}

    def _resources(self, own: Own) -> tuple[float, float]:
        """The seconds to train for a round, and to send the update."""
        setting, rows, size = self.setting, own.examples.rows, 4 * len(self.setting.initial)
        if clock := setting.clock:
            passed = rows * setting.schedule.epochs
            return clock.turnaround(own.place, passed, 0), clock.turnaround(own.place, 0, size)
        sample = own.examples.take(np.arange(min(rows, _ROWS_TO_TIME)))
        began = time.perf_counter()
        setting.training.train([Request(setting.initial, sample, 0.0, (own.place,))])
        seconds = (time.perf_counter() - began) * rows / sample.rows
        return seconds, 8 * size / (1e6 * self.megabits[own.place])

    def select(self, state: State, number: int, turn: int, called: Sequence[str]) -> Sequence[str]:
        return [self.setting.owners[place] for place in state["chosen"]] if turn else called

    def news(self, state: State, number: int, turn: int) -> Array:
        return state["weights"][: self.news_length(number, turn)]

    def apply(self, state: State, round: Round, gathered: Gathered) -> State:
        if round.turn:
            return state | super().apply(state, round, gathered)
        computing, uploading = np.maximum(0, gathered.each, dtype=np.float64).T
        typical = np.median(computing) + (len(uploading) + 1) * np.median(uploading)
        deadline = self.deadline or 2 * float(typical)
        chosen, seconds = choose(computing, uploading, deadline, self.fewest)
        places = [self.setting.places[gathered.arrived[each]] for each in sorted(chosen)]
        return state | {"chosen": np.array(places), "seconds": np.array([seconds, deadline])}

    def figures(self, state: State) -> Mapping[str, Any]:
        return dict(zip(("planned_seconds", "deadline"), state["seconds"].tolist()))

    def seconds(self, state: State, round: Round, gathered: Gathered) -> float:
        return float(state["seconds"][0]) if round.turn else 0.0
