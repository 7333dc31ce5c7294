"""Each owner adds a part of the noise under its masks, so only a noisy sum is ever opened.

Kairouz, Liu and Steinke, ICML 2021, without compression: the 64-bit sum never wraps. The parts are
sized for the fewest honest owners in a sum that can open. A sum of discrete Gaussians is not quite
one, but they bound the gap in each coordinate by about
n exp(-pi^2 sigma^2), which for sigma of 16 steps or more is below n e^-2,500.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from unpooled.crypto.secure_sum import Contributor, Graph, Sum, Words, collect
from unpooled.federated.aggregation.base import Aggregation, Collector, Sender
from unpooled.federated.aggregation.rationed import (
    Ration,
    RationedCollector,
    finite_weights,
    released,
)
from unpooled.federated.setting import Gathered, Round, Setting, Update
from unpooled.net import Array, Party
from unpooled.privacy.clipping import Grid, radius_for
from unpooled.privacy.noise import discrete_gaussian

_SMALLEST_PART = 16.0


@dataclass(frozen=True)
class DistributedNoise(Aggregation):
    """The unit is an owner, and the result is the mean of the clipped updates."""

    setting: Setting
    ration: Ration
    multiplier: float
    clip_at: Callable[[int], float]  # by round
    graph: Graph

    def sender(self, party: Party, coordinator: str) -> Sender:
        return _Sender(party, coordinator, self, Contributor(party, coordinator))

    def collector(self, party: Party) -> Collector:
        return _Collector(party, self.ration, self)

    @property
    def own_sigma(self) -> float:
        honest = self.graph.quorum - self.graph.colluding
        whole = self.multiplier * radius_for(self.multiplier)
        return max(_SMALLEST_PART, whole / math.sqrt(honest))

    def grid(self, round: Round) -> Grid:
        return Grid(self.clip_at(round.number), radius_for(self.multiplier))

    def task(self, round: Round) -> Sum:
        return Sum(round.label, self.graph, Words(self.setting.trained_size), round.binding)

    def bounded(self, round: Round, owner: str, update: Update) -> Array:
        """An owner's integers, which one unit moves by at most the radius."""
        vector = finite_weights(update, self.setting.trained_size, owner, self.ration)
        return self.grid(round).snap(vector)

    def scale(self, round: Round, rows: Mapping[str, int]) -> float:
        """From the sum over these owners to the change in the model."""
        return self.grid(round).step / len(rows)


@dataclass(frozen=True)
class DistributedSteps(DistributedNoise):
    """The unit is a row, and a round is one step of DP-SGD over all owners' samples.

    A second step at an owner would start from weights that only its part of the noise protects.
    """

    rate: float  # each row's chance of being in a step

    def bounded(self, round: Round, owner: str, update: Update) -> Array:
        return update.vector  # ClippedGradients has clipped each row

    def scale(self, round: Round, rows: Mapping[str, int]) -> float:
        learning_rate = self.setting.schedule.rate_at((round.number - 1) / self.setting.rounds)
        return -learning_rate * self.grid(round).step / (self.rate * max(1, sum(rows.values())))


@dataclass
class _Sender(Sender):
    plan: DistributedNoise
    contributor: Contributor

    def send(self, round: Round, rows: int, make: Callable[[], Update]) -> None:
        plan, name = self.plan, self.party.name

        def noisy() -> Array:
            steps = plan.bounded(round, name, make())
            steps = steps + discrete_gaussian(plan.own_sigma, len(steps))
            plan.ration.account(name, "owner").charge(plan.ration.release)
            return steps.view(np.uint64)

        self.contributor.contribute(plan.task(round), noisy)


@dataclass
class _Collector(RationedCollector):
    plan: DistributedNoise

    def gather(self, round: Round, rows: Mapping[str, int]) -> Gathered:
        total, arrived = collect(self.party, self.plan.task(round), list(rows))
        scale = self.plan.scale(round, {owner: rows[owner] for owner in arrived})
        return released(total.view(np.int64) * scale, round, arrived, rows)
