"""Local training for a group of owners. A real site is a group of one."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from unpooled.federated.local.base import LocalTraining, Request
from unpooled.federated.local.dense import DenseTraining, dense_layers
from unpooled.federated.local.general import GeneralTraining
from unpooled.models.objective import Objective
from unpooled.models.schedule import Schedule


def local_training(
    module: nn.Module, objective: Objective, schedule: Schedule, owners: int
) -> LocalTraining:
    if layers := dense_layers(module):
        return DenseTraining(layers, objective, schedule, owners)
    return GeneralTraining(module, objective, schedule)


@contextmanager
def torch_threads_kept() -> Iterator[None]:
    """Batched training sets torch's thread count, which belongs to the calling program."""
    threads = torch.get_num_threads()
    try:
        yield
    finally:
        torch.set_num_threads(threads)


__all__ = ["LocalTraining", "Request", "local_training", "torch_threads_kept"]
