"""Federated averaging (McMahan et al., AISTATS 2017), of which other algorithms change parts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from unpooled.federated.local import Request
from unpooled.federated.setting import Gathered, Own, Round, Setting, State, Update
from unpooled.net import Array


class Call(NamedTuple):
    """All that an owner's half is given."""

    round: Round
    own: Own
    state: State


@dataclass(frozen=True, eq=False)
class FedAvg:
    """The object is public and never changes. Each party's state is passed in and returned."""

    setting: Setting

    turns: ClassVar[int] = 1
    needs_each: ClassVar[bool] = False  # every owner's update, and not only their mean
    screens: ClassVar[bool] = False  # takes any values as updates, NaN included
    remembers: ClassVar[bool] = False  # owners keep state from round to round
    personal: ClassVar[bool] = False  # each owner ends with a model of its own
    common_model: ClassVar[bool] = True  # the coordinator's `weights` are a whole model

    def news_length(self, number: int, turn: int) -> int:
        """Round 0 is the parting message."""
        return len(self.setting.initial)

    def update_length(self, number: int, turn: int) -> int:
        return len(self.setting.initial)

    # An owner's half

    def update(self, call: Call) -> tuple[Update, State]:
        """The state starts empty. A new one holds only if the coordinator uses the update."""
        return self.train(call, call.round.news), call.state

    def own_model(self, parting: Array, own: Own, state: State) -> Array:
        return parting

    def updates(self, calls: list[Call]) -> list[tuple[Update, State]]:
        return [self.update(call) for call in calls]

    def rate(self, number: int) -> float:
        return self.setting.schedule.rate_at((number - 1) / self.setting.rounds)

    def train(self, call: Call, weights: Array) -> Update:
        """How far the round's local epochs move these weights, and their mean loss."""
        number, own = call.round.number, call.own
        request = Request(weights, own.examples, self.rate(number), (own.place, number))
        return Update(*self.setting.training.train([request])[0])

    def batches(self, call: Call) -> Iterator[Array]:
        """The row numbers of the batches that `train` would take."""
        schedule, own = self.setting.schedule, call.own
        for epoch in range(schedule.epochs):
            yield from self.setting.training.batches(
                schedule, own.examples.rows, own.place, call.round.number, epoch
            )

    def step(self, weights: Array, own: Own, batch: Array, rate: float) -> Update:
        """One step of plain SGD: minus the rate times the batch's mean gradient."""
        order = own.place, int(batch[0]), len(batch)
        request = Request(weights, own.examples.take(batch), rate, order, one_step=True)
        return Update(*self.setting.training.train([request])[0])

    # The coordinator's half

    def start(self) -> State:
        return {"weights": self.setting.initial}

    def select(self, state: State, number: int, turn: int, called: Sequence[str]) -> Sequence[str]:
        """A turn's owners: among those drawn, or after the first turn among those that replied."""
        return called

    def news(self, state: State, number: int, turn: int) -> Array:
        """A float32 vector for a turn's owners. Round 0 is the parting message."""
        return state["weights"]

    def news_for(self, state: State, news: Array, place: int) -> Array:
        """Only an algorithm that `needs_each` may tell owners different things."""
        return news

    def apply(self, state: State, round: Round, gathered: Gathered) -> State:
        change = gathered.mean[: self.setting.trained_size] * (self.setting.server_rate or 1.0)
        return {"weights": self.moved(state["weights"], change, gathered.mean)}

    def figures(self, state: State) -> Mapping[str, Any]:
        """For the round's line in metrics.jsonl."""
        return {}

    def seconds(self, state: State, round: Round, gathered: Gathered) -> float:
        """A turn's length on the simulated clock, given the state before it."""
        setting, sent_bytes = self.setting, 4 * (len(round.news) + round.length)
        assert setting.clock is not None
        times = [
            setting.clock.turnaround(setting.places[o], rows * setting.schedule.epochs, sent_bytes)
            for o, rows in gathered.rows.items()
        ]
        return max(times, default=0.0)

    def moved(self, weights: Array, change: Array, mean: Array) -> Array:
        """The weights move by `change`. Buffers bypass every optimiser, and take the plain mean."""
        moved: Array = weights + np.concatenate([change, mean[len(change) : len(weights)]])
        return moved.astype(np.float32)
