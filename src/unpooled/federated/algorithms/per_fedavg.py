"""Per-FedAvg (Fallah, Mokhtari and Ozdaglar, NeurIPS 2020), in its first-order form.

Owners learn a model that does well after one step on each one's own rows, and then take that step.
"""

from dataclasses import dataclass

import numpy as np

from unpooled.federated.algorithms.fedavg import Call, FedAvg
from unpooled.federated.setting import Own, State, Update
from unpooled.net import Array

_ROWS_TO_ADAPT_ON = 4096


@dataclass(frozen=True, eq=False)
class PerFedAvg(FedAvg):
    adapt_rate: float | None = None  # the paper's alpha; by default the learning rate

    personal = True

    def update(self, call: Call) -> tuple[Update, State]:
        weights, rate = call.round.news.copy(), self.rate(call.round.number)
        batches, losses = list(self.batches(call)), []
        # The gradient for one batch is taken after adapting to another.
        for adapting, batch in zip([batches[-1], *batches], batches):
            change, loss = self.step(
                self._adapted(weights, call.own, adapting), call.own, batch, rate
            )
            weights += change
            losses.append(loss)
        return Update(weights - call.round.news, sum(losses) / len(losses)), call.state

    def own_model(self, parting: Array, own: Own, state: State) -> Array:
        rows = self.setting.schedule.order(own.examples.rows, own.place)[:_ROWS_TO_ADAPT_ON]
        return self._adapted(parting, own, rows)

    def _adapted(self, weights: Array, own: Own, batch: Array) -> Array:
        rate = self.adapt_rate or self.setting.schedule.rate
        adapted: Array = np.add(weights, self.step(weights, own, batch, rate).vector)
        return adapted
