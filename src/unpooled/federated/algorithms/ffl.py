"""Fast federated learning (Nori, Yun and Kim, IEEE Transactions on Communications 2021).

Updates are sparsified without bias. As the loss falls, owners take fewer steps and send more.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from unpooled.federated.aggregation.sparse import sparse_bytes
from unpooled.federated.algorithms.fedavg import Call, FedAvg
from unpooled.federated.local import Request
from unpooled.federated.setting import Gathered, Round, State, Update
from unpooled.net import Array


def sparsified(vector: Array, budget: float, draw: np.random.Generator) -> Array:
    """ATOMO over coordinates: `budget` values are kept on average, and the mean is `vector`."""
    sizes = np.abs(vector, dtype=np.float64)
    if budget >= np.count_nonzero(sizes) or not np.isfinite(sizes).all():
        return vector
    # A value's chance is its size over a level. Those above the level are certain, and the level is
    # where the chances of the rest add up to what remains of the budget.
    rising, certain = np.sort(sizes), np.arange(np.ceil(budget), dtype=int)
    level = np.min(np.cumsum(rising)[-1 - certain] / (budget - certain))
    kept = draw.random(len(sizes)) * level < sizes
    return np.where(kept, np.copysign(np.maximum(sizes, level), vector), 0).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Ffl(FedAvg):
    """The model is followed by the round's steps and budget. The schedule must have one epoch."""

    first_steps: int  # the paper's τ0
    first_share: float  # s0, as a share of the weights

    def news_length(self, number: int, turn: int) -> int:
        return len(self.setting.initial) + (2 if number else 0)

    def update(self, call: Call) -> tuple[Update, State]:
        schedule, size, own = self.setting.schedule, self.setting.trained_size, call.own
        weights, [steps, budget] = np.split(call.round.news, [-2])
        order, rows = (own.place, call.round.number), own.examples.rows
        wanted = int(np.clip(steps, 1, self.first_steps)) * schedule.batch_size
        passes = [schedule.order(rows, *order, epoch) for epoch in range(-(-wanted // rows))]
        examples = own.examples.take(np.concatenate(passes)[:wanted])
        request = Request(weights, examples, self.rate(call.round.number), order)
        [(change, loss)] = self.setting.training.train([request])
        # The draw saves traffic and hides nothing, so it is public.
        draw = np.random.default_rng([schedule.seed, *order, 0, 7])
        sent = sparsified(change[:size], max(1.0, float(budget)), draw)
        return Update(np.concatenate([sent, change[size:]]), loss), call.state

    def start(self) -> State:
        first = np.array([self.first_steps, max(1, self.first_share * self.setting.trained_size)])
        return super().start() | {"first": first, "next": first}

    def news(self, state: State, number: int, turn: int) -> Array:
        news = np.concatenate([state["weights"], state["next"]], dtype=np.float32)
        return news[: self.news_length(number, turn)]

    def apply(self, state: State, round: Round, gathered: Gathered) -> State:
        loss = max(gathered.loss or 0.0, 1e-30)
        first_loss = state.get("first_loss", np.array(loss))
        factor, (steps, budget) = np.cbrt(min(1.0, loss / float(first_loss))), state["first"]
        following = max(1, np.rint(steps * factor)), min(self.setting.trained_size, budget / factor)
        schedule = {"first_loss": first_loss, "used": state["next"], "next": np.array(following)}
        return state | super().apply(state, round, gathered) | schedule

    def figures(self, state: State) -> Mapping[str, Any]:
        return {"local_steps": int(state["used"][0]), "budget": float(state["used"][1])}

    def seconds(self, state: State, round: Round, gathered: Gathered) -> float:
        setting, (steps, budget) = self.setting, state["next"]
        assert setting.clock is not None
        values = budget + round.length - setting.trained_size
        sent_bytes = 4 * len(round.news) + sparse_bytes(round.length, values)
        passed = steps * setting.schedule.batch_size
        return max(
            setting.clock.turnaround(setting.places[owner], passed, sent_bytes)
            for owner in gathered.arrived
        )
