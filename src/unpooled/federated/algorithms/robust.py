"""Rules that a minority of owners cannot drag far, whatever they send.

Every owner counts once, since a row count is its own claim. An update that is not finite is left
out. Buffers go through the rule too, which keeps them among the values that owners sent.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from unpooled.errors import Diverged
from unpooled.federated.algorithms.fedavg import FedAvg
from unpooled.federated.setting import Gathered, Round, State
from unpooled.net import Array


@dataclass(frozen=True, eq=False)
class _Robust(FedAvg, ABC):
    byzantine: float = 0.2  # the share of a round's owners that may send anything

    needs_each = screens = True

    @abstractmethod
    def combine(self, updates: Array, bad: int) -> Array:
        """One update from a row for each owner, of which `bad` may be false."""

    def apply(self, state: State, round: Round, gathered: Gathered) -> State:
        finite = [update for update in gathered.each if np.isfinite(update).all()]
        if 2 * len(finite) <= len(gathered.each):
            raise Diverged(
                f"Training diverged in {round.label}: half or more of the updates are not finite, "
                "so no model was saved. Lower training.learning_rate."
            )
        # Counted from those who were called, since false owners need not be the ones who drop out.
        bad = math.ceil(self.byzantine * (len(gathered.arrived) + len(gathered.missing)) - 1e-9)
        bad = min(max(0, bad - (len(gathered.each) - len(finite))), (len(finite) - 1) // 2)
        combined = self.combine(np.stack(finite), bad)
        return super().apply(state, round, replace(gathered, mean=combined))


class TrimmedMean(_Robust):
    """Yin, Chen, Ramchandran and Bartlett, ICML 2018: each coordinate without its extremes."""

    def combine(self, updates: Array, bad: int) -> Array:
        mean: Array = np.sort(updates, 0)[bad : len(updates) - bad].mean(0, np.float64)
        return mean


class Median(TrimmedMean):
    """The same paper's coordinate-wise median."""

    def combine(self, updates: Array, bad: int) -> Array:
        return super().combine(updates, (len(updates) - 1) // 2)


class Krum(_Robust):
    """Blanchard, El Mhamdi, Guerraoui and Stainer, NeurIPS 2017."""

    def combine(self, updates: Array, bad: int) -> Array:
        """The update with the least squared distance to its n - f - 2 nearest others."""
        wide = updates.astype(np.float64)
        products = wide @ wide.T
        distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
        np.fill_diagonal(distances, np.inf)
        nearest = np.sort(distances, 1)[:, : max(1, len(updates) - bad - 2)]
        chosen: Array = wide[nearest.sum(1).argmin()]
        return chosen
