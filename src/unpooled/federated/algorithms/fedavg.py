"""Federated averaging (McMahan et al., AISTATS 2017). The server needs only the sum."""

from dataclasses import dataclass

import numpy as np

from unpooled.data.examples import Examples
from unpooled.federated.local import LocalTraining, Request
from unpooled.net import Array, Party


@dataclass
class Client:
    party: Party
    training: LocalTraining
    examples: Examples
    number: int  # the owner's place in the job, which seeds its batch order

    def update(self, weights: Array, round_number: int, rate: float) -> tuple[Array, float]:
        """How far local epochs move the weights, and their mean loss."""
        request = Request(weights, self.examples, rate, (self.number, round_number))
        return self.party.compute(self.training.train, request, self.training.group)


@dataclass
class Server:
    weights: Array
    rate: float

    def apply(self, mean_update: Array) -> None:
        """The mean is weighted by rows, over the owners whose updates arrived."""
        self.weights = (self.weights + self.rate * mean_update).astype(np.float32)
