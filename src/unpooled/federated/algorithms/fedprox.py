"""FedProx (Li, Sahu, Zaheer, Sanjabi, Talwalkar and Smith, MLSys 2020)."""

from dataclasses import dataclass

from unpooled.federated.algorithms.fedavg import Call, FedAvg
from unpooled.federated.setting import State, Update


@dataclass(frozen=True, eq=False)
class FedProx(FedAvg):
    """Each owner's loss gains mu / 2 times the squared distance from the round's model."""

    mu: float = 0.01

    def update(self, call: Call) -> tuple[Update, State]:
        start, size = call.round.news, self.setting.trained_size
        weights, rate, losses = start.copy(), self.rate(call.round.number), []
        for batch in self.batches(call):
            change, loss = self.step(weights, call.own, batch, rate)
            change[:size] -= rate * self.mu * (weights[:size] - start[:size])
            weights += change
            losses.append(loss)
        return Update(weights - start, sum(losses) / len(losses)), call.state
