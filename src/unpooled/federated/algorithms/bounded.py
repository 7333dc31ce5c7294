"""Algorithms for local privacy. An update is in units of its bound, to which it is then clipped.

Only trained weights are reported. Buffers keep their initial values.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unpooled.federated.algorithms.fedavg import Call, FedAvg
from unpooled.federated.setting import Gathered, Own, Round, State, Update
from unpooled.net import Array


@dataclass(frozen=True)
class Pace:
    """How far a mean of 1 moves a weight. It depends on public figures alone."""

    rate: float  # times the bound
    tolerated: float  # the most noise that one round may add to a weight
    deviation: Callable[[int], float]  # of a coordinate of the mean over that many owners

    def step(self, bound: float, owners: int) -> float:
        return min(self.rate * bound, self.tolerated / self.deviation(owners))


@dataclass(frozen=True, eq=False)
class Bounded(FedAvg):
    """Each coordinate of the change from local training, within `clip` of zero."""

    clip: float
    pace: Pace

    def update_length(self, number: int, turn: int) -> int:
        return self.setting.trained_size

    def update(self, call: Call) -> tuple[Update, State]:
        with np.errstate(all="ignore"):
            return Update(self.scaled(call), 0.0), call.state

    def scaled(self, call: Call) -> Array:
        return self.change(call, call.round.news) / self.clip

    def change(self, call: Call, weights: Array) -> Array:
        return self.train(call, weights).vector[: self.setting.trained_size].astype(np.float64)

    def apply(self, state: State, round: Round, gathered: Gathered) -> State:
        step = self.pace.step(self.clip, len(gathered.arrived))
        return {"weights": self.shifted(state["weights"], step * gathered.mean)}

    def shifted(self, weights: Array, change: Array) -> Array:
        return self.moved(weights, change, np.zeros(len(weights)))


class FedSgd(Bounded):
    """Minus the gradient over all of an owner's rows, in place of local training."""

    def change(self, call: Call, weights: Array) -> Array:
        descent = self.step(weights, call.own, np.arange(call.own.examples.rows), 1.0)
        return descent.vector[: self.setting.trained_size].astype(np.float64)

    def apply(self, state: State, round: Round, gathered: Gathered) -> State:
        """There is no local rate to decay, so the default step falls over the last half itself."""
        left = 1 - (round.number - 1) / self.setting.rounds
        share = min(1.0, 2 * left) if math.isfinite(self.pace.tolerated) else 1.0
        step = self.pace.step(share * self.clip, len(gathered.arrived))
        return {"weights": self.shifted(state["weights"], step * gathered.mean)}


@dataclass(frozen=True, eq=False)
class LayerRanges(Bounded):
    """LDP-FL's adaptive ranges: the weights themselves, each within its layer's public range."""

    layers: Sequence[int]  # their sizes

    def ranges(self, weights: Array) -> tuple[Array, Array]:
        """Each weight's centre and radius. No radius is below `clip`."""
        layers = np.split(weights[: sum(self.layers)], np.cumsum(self.layers)[:-1])
        low, high = np.repeat([[each.min(), each.max()] for each in layers], self.layers, axis=0).T
        return (low + high) / 2, np.maximum((high - low) / 2, self.clip)

    def scaled(self, call: Call) -> Array:
        weights = call.round.news
        centre, radius = self.ranges(weights)
        scaled: Array = (weights[: len(centre)] + self.change(call, weights) - centre) / radius
        return scaled

    def apply(self, state: State, round: Round, gathered: Gathered) -> State:
        weights = state["weights"]
        centre, radius = self.ranges(weights)
        change = centre + radius * gathered.mean - weights[: len(centre)]
        widest = float(radius.max())
        share = self.pace.step(widest, len(gathered.arrived)) / widest
        return {"weights": self.shifted(weights, share * change)}


class AdaptiveBall(Bounded):
    """The change within a length that follows the owners' median (as in Andrew et al. 2021).

    The bound travels after the model. An owner's vote on it is the update's last coordinate, so
    that it is under the same noise. The whole has length at most 1, whatever the bound.
    """

    VOTE = 0.25
    REST = math.sqrt(1 - VOTE**2)

    def news_length(self, number: int, turn: int) -> int:
        return len(self.setting.initial) + 1

    def update_length(self, number: int, turn: int) -> int:
        return self.setting.trained_size + 1

    def scaled(self, call: Call) -> Array:
        change, bound = self.change(call, call.round.news[:-1]), float(call.round.news[-1])
        length = float(np.linalg.norm(change))
        vote = self.VOTE if length > bound else -self.VOTE
        return np.append(self.REST * change / max(length, bound), vote)

    def own_model(self, parting: Array, own: Own, state: State) -> Array:
        return parting[:-1]

    def start(self) -> State:
        return super().start() | {"bound": np.array([self.clip], np.float32)}

    def news(self, state: State, number: int, turn: int) -> Array:
        return np.append(state["weights"], state["bound"])

    def apply(self, state: State, round: Round, gathered: Gathered) -> State:
        owners, bound = len(gathered.arrived), state["bound"]
        change = self.pace.step(float(bound[0]), owners) * gathered.mean[:-1] / self.REST
        # The noisier the vote, the less it is heeded.
        heeded = 0.5 / (1 + (self.pace.deviation(owners) / self.VOTE) ** 2)
        factor = math.exp(heeded * np.clip(gathered.mean[-1] / self.VOTE, -1, 1))
        bound = (bound * factor).clip(1e-12, 1e12)
        return {"weights": self.shifted(state["weights"], change), "bound": bound}

    def figures(self, state: State) -> Mapping[str, Any]:
        return {"clip": float(state["bound"][0])}
