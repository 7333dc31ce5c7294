"""DP-SGD at an owner (Abadi et al., CCS 2016), on integers.

The sampling rate, the number of steps and the divisor are public, and the owner's true number of
rows changes none of them. No generator is kept: each call keys its own, wherever it runs.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from torch import nn

from unpooled.data.examples import Examples
from unpooled.federated.local.base import LocalTraining, Request
from unpooled.federated.local.dense import dense_widths
from unpooled.federated.local.private_dense import DenseGradients
from unpooled.federated.local.private_general import GeneralGradients
from unpooled.models.architecture import Architecture
from unpooled.models.schedule import Schedule
from unpooled.net import Array
from unpooled.privacy.chance import Chance
from unpooled.privacy.clipping import Grid
from unpooled.privacy.noise import discrete_gaussian


class Gradients(Protocol):
    def clipped_sum(self, weights: Array, examples: Examples, rows: Array, grid: Grid) -> Array:
        """In int64 steps. Each row adds at most the radius, or nothing if it is not finite."""


def gradients_for(module: nn.Module, architecture: Architecture) -> Gradients:
    if widths := dense_widths(module):
        return DenseGradients(widths, architecture.objective)
    own_code = architecture.kind == "torch"
    return GeneralGradients(module, architecture.objective, architecture.input_shape, own_code)


@dataclass(frozen=True)
class ClippedGradients(LocalTraining):
    """It gives a secret sample's clipped sum in place of a change. The sender adds the noise."""

    gradients: Gradients
    size: int  # the trained weights
    grid: Grid
    rate: float  # each row's chance of being in a step

    def train(self, requests: list[Request]) -> list[tuple[Array, float]]:
        return [(self.sampled(each.weights[: self.size], each.examples), 0.0) for each in requests]

    def sampled(self, weights: Array, examples: Examples) -> Array:
        rows = np.flatnonzero(Chance().coins(self.rate, examples.rows))
        return self.gradients.clipped_sum(weights, examples, rows, self.grid)


@dataclass(frozen=True)
class PrivateTraining(LocalTraining):
    """Whole steps, each with all its noise. The optimiser sees only noisy sums."""

    clipped: ClippedGradients
    multiplier: float
    steps: int  # in a round
    schedule: Schedule
    rows: Mapping[int, int]  # the public counts, by an owner's place
    pull: float = 0.0  # FedProx's mu

    def train(self, requests: list[Request]) -> list[tuple[Array, float]]:
        return [(self._descend(request), 0.0) for request in requests]

    def _descend(self, request: Request) -> Array:
        clipped, grid = self.clipped, self.clipped.grid
        start = request.weights[: clipped.size].astype(np.float64)
        batch = clipped.rate * max(1, self.rows[request.order[0]])
        change, first, second = np.zeros((3, clipped.size))
        for step in range(1, self.steps + 1):
            total = clipped.sampled(start + change, request.examples)
            total += discrete_gaussian(self.multiplier * grid.radius, clipped.size)
            gradient = total * (grid.step / batch) + self.pull * change
            if self.schedule.optimizer == "adam":
                first += 0.1 * (gradient - first)
                second += 0.001 * (gradient**2 - second)
                spread = np.sqrt(second / (1 - 0.999**step)) + 1e-8
                change -= request.rate * first / (1 - 0.9**step) / spread
            else:
                first = self.schedule.momentum * first + gradient
                change -= request.rate * first
        return change.astype(np.float32)
