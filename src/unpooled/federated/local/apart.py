"""Owners that share a process must not share a module whose code may keep what it has seen."""

import copy

from unpooled.federated.local.base import LocalTraining, Request
from unpooled.models.schedule import Schedule
from unpooled.net import Array


class KeptApart(LocalTraining):
    """Otherwise one owner's rows could move every later owner's update, far beyond one clip."""

    def __init__(self, untouched: LocalTraining) -> None:
        self._untouched = untouched
        self._latest: tuple[int, LocalTraining] | None = None  # an owner's place, and its copy

    def __reduce__(self) -> tuple[type["KeptApart"], tuple[LocalTraining]]:
        return KeptApart, (self._untouched,)

    def batches(self, schedule: Schedule, rows: int, *epoch: int) -> list[Array]:
        return self._untouched.batches(schedule, rows, *epoch)

    def train(self, requests: list[Request]) -> list[tuple[Array, float]]:
        return [self._own(request.order[0]).train([request])[0] for request in requests]

    def _own(self, place: int) -> LocalTraining:
        latest = self._latest  # read once, since owners train on several threads
        if latest is None or latest[0] != place:
            latest = self._latest = place, copy.deepcopy(self._untouched)
        return latest[1]
