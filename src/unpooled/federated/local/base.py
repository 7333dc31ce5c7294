"""What local training takes and gives."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from msgspec.structs import replace

from unpooled.data.examples import Examples
from unpooled.models.schedule import Schedule
from unpooled.net import Array


class Request(NamedTuple):
    weights: Array
    examples: Examples
    rate: float
    order: tuple[int, ...]  # with the job's seed, this fixes the batches
    one_step: bool = False  # of plain SGD, with all the rows as its batch


def schedule_of(request: Request, usual: Schedule) -> Schedule:
    if not request.one_step:
        return usual
    whole = {"batch_size": request.examples.rows, "typical_rows": None}
    return replace(usual, epochs=1, optimizer="sgd", momentum=0.0, **whole)


class LocalTraining(ABC):
    group = 1

    def batches(self, schedule: Schedule, rows: int, *epoch: int) -> list[Array]:
        return schedule.batches(rows, *epoch)

    @abstractmethod
    def train(self, requests: list[Request]) -> list[tuple[Array, float]]:
        """For each request alone: the change in the weights, and the mean loss on the way."""
