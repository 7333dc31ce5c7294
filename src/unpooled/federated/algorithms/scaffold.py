"""SCAFFOLD (Karimireddy, Kale, Mohri, Reddi, Stich and Suresh, ICML 2020), with its option II.

Owners are weighted by rows. The coordinator's variate stays the weighted mean of all owners'.
"""

import numpy as np

from unpooled.federated.algorithms.fedavg import Call, FedAvg
from unpooled.federated.setting import Gathered, Own, Round, State, Update
from unpooled.net import Array


class Scaffold(FedAvg):
    """Each message is a model's vector, followed by a control variate for its trained weights."""

    remembers = True

    def update_length(self, number: int, turn: int) -> int:
        return len(self.setting.initial) + self.setting.trained_size

    news_length = update_length

    def update(self, call: Call) -> tuple[Update, State]:
        start, common = np.split(call.round.news, [len(self.setting.initial)])
        own = call.state.get("variate", np.zeros_like(common))
        rate, size = self.rate(call.round.number), len(common)
        weights, correction, losses = start.copy(), rate * (common - own), []
        for batch in self.batches(call):
            change, loss = self.step(weights, call.own, batch, rate)
            change[:size] -= correction
            weights += change
            losses.append(loss)
        moved = weights - start
        shift = -moved[:size] / (len(losses) * rate) - common if rate else np.zeros_like(common)
        update = Update(np.concatenate([moved, shift]), sum(losses) / len(losses))
        return update, {"variate": own + shift}

    def own_model(self, parting: Array, own: Own, state: State) -> Array:
        return parting[: len(self.setting.initial)]

    def start(self) -> State:
        return super().start() | {"variate": np.zeros(self.setting.trained_size, np.float32)}

    def news(self, state: State, number: int, turn: int) -> Array:
        return np.concatenate([state["weights"], state["variate"]])

    def apply(self, state: State, round: Round, gathered: Gathered) -> State:
        present = sum(gathered.rows.values()) / round.all_rows
        variate = state["variate"] + present * gathered.mean[len(self.setting.initial) :]
        return super().apply(state, round, gathered) | {"variate": variate.astype(np.float32)}
