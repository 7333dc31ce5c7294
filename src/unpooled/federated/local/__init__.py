"""Local training for a group of owners. A real site is a group of one."""

from torch import nn

from unpooled.federated.local.base import LocalTraining, Request
from unpooled.federated.local.dense import DenseTraining, dense_widths
from unpooled.federated.local.general import GeneralTraining
from unpooled.models.objective import Objective
from unpooled.models.schedule import Schedule


def local_training(
    module: nn.Module, objective: Objective, schedule: Schedule, owners: int, device: str = "cpu"
) -> LocalTraining:
    if device == "cpu" and (widths := dense_widths(module)):
        return DenseTraining(widths, objective, schedule, owners)
    return GeneralTraining(module, objective, schedule, device)


__all__ = ["LocalTraining", "Request", "local_training"]
