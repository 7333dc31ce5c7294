"""LG-FedAvg (Liang, Liu et al., 2020): each owner keeps its early layers; the last are averaged.

The first rounds are FedAvg's. The round after them hands the whole model to every owner, and from
then on only the last layers travel.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unpooled.federated.algorithms.fedavg import Call, FedAvg
from unpooled.federated.setting import Gathered, Own, Round, State, Update
from unpooled.net import Array


@dataclass(frozen=True, eq=False)
class LgFedAvg(FedAvg):
    shared_size: int  # the weights of the last layers
    warm_up: int  # rounds

    remembers = personal = True
    common_model = False

    @property
    def shared(self) -> slice:
        return slice(self.setting.trained_size - self.shared_size, self.setting.trained_size)

    def news_length(self, number: int, turn: int) -> int:
        return len(self.setting.initial) if number <= self.warm_up + 1 else self.shared_size

    def update_length(self, number: int, turn: int) -> int:
        return len(self.setting.initial) if number <= self.warm_up else self.shared_size

    def update(self, call: Call) -> tuple[Update, State]:
        number, start = call.round.number, call.round.news
        if number > self.warm_up + 1:
            # An owner that missed the handover goes on from the last whole model that it trained.
            start = self._joined(call.state.get("model", self.setting.initial), start)
        change, loss = self.train(call, start)
        sent = change if number <= self.warm_up else change[self.shared]
        return Update(sent, loss), {"model": start + change}

    def own_model(self, parting: Array, own: Own, state: State) -> Array:
        return self._joined(state.get("model", parting), parting[self.shared])

    def _joined(self, model: Array, last_layers: Array) -> Array:
        joined = model.copy()
        joined[self.shared] = last_layers
        return joined

    def select(self, state: State, number: int, turn: int, called: Sequence[str]) -> Sequence[str]:
        return self.setting.owners if number == self.warm_up + 1 else called

    def news(self, state: State, number: int, turn: int) -> Array:
        return state["weights"] if number <= self.warm_up + 1 else state["weights"][self.shared]

    def apply(self, state: State, round: Round, gathered: Gathered) -> State:
        sent = {"sent": np.array(round.length)}
        if round.number <= self.warm_up:
            return super().apply(state, round, gathered) | sent
        weights = state["weights"]
        moved = weights[self.shared] + gathered.mean * (self.setting.server_rate or 1.0)
        return {"weights": self._joined(weights, moved)} | sent

    def figures(self, state: State) -> Mapping[str, Any]:
        return {"weights_sent": int(state["sent"])}
