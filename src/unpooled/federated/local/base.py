"""What local training takes and gives."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from unpooled.data.examples import Examples
from unpooled.net import Array


class Request(NamedTuple):
    weights: Array
    examples: Examples
    rate: float
    order: tuple[int, ...]  # with the job's seed, this fixes the batches


class LocalTraining(ABC):
    group = 1

    @abstractmethod
    def train(self, requests: list[Request]) -> list[tuple[Array, float]]:
        """For each request alone: the change in the weights, and the mean loss on the way."""
