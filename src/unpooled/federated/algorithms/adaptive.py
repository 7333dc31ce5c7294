"""Optimisers at the coordinator, which take the mean update as minus a gradient."""

from dataclasses import dataclass

import numpy as np

from unpooled.federated.algorithms.fedavg import FedAvg
from unpooled.federated.setting import Gathered, Round, State


@dataclass(frozen=True, eq=False)
class FedAvgM(FedAvg):
    """Hsu, Qi and Brown, 2019."""

    server_momentum: float = 0.9

    def start(self) -> State:
        return super().start() | {"velocity": np.zeros(self.setting.trained_size)}

    def apply(self, state: State, round: Round, gathered: Gathered) -> State:
        mean = gathered.mean[: self.setting.trained_size]
        velocity = self.server_momentum * state["velocity"] + mean
        change = (self.setting.server_rate or 1.0) * velocity
        return {
            "weights": self.moved(state["weights"], change, gathered.mean),
            "velocity": velocity,
        }


@dataclass(frozen=True, eq=False)
class FedAdam(FedAvg):
    """Reddi et al., ICLR 2021, Algorithm 2, which has no bias correction."""

    server_momentum: float = 0.9
    tau: float = 1e-5
    second_momentum: float = 0.99

    def start(self) -> State:
        zeros = np.zeros(self.setting.trained_size)
        return super().start() | {"first": zeros, "second": zeros + self.tau**2}

    def apply(self, state: State, round: Round, gathered: Gathered) -> State:
        mean = gathered.mean[: self.setting.trained_size]
        first = mean + self.server_momentum * (state["first"] - mean)
        second = mean**2 + self.second_momentum * (state["second"] - mean**2)
        change = self._server_rate() * first / (np.sqrt(second) + self.tau)
        weights = self.moved(state["weights"], change, gathered.mean)
        return {"weights": weights, "first": first, "second": second}

    def _server_rate(self) -> float:
        # A step moves each weight by about the rate, and a small model's have further to go.
        return self.setting.server_rate or (0.01 if self.setting.trained_size > 1000 else 0.05)
