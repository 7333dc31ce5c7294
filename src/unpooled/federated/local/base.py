"""What local training takes and gives, and the losses that it minimises."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from unpooled.data.examples import Examples
from unpooled.models.objective import Loss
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


def row_losses(loss: Loss, outputs: Tensor, targets: Tensor) -> Tensor:
    match loss:
        case "softmax":
            terms = -targets * outputs.log_softmax(-1)
        case "sigmoid":
            terms = functional.binary_cross_entropy_with_logits(outputs, targets, reduction="none")
        case "hinge":
            terms = torch.relu(1 - (2 * targets - 1) * outputs)
        case "squared":
            terms = (outputs - targets).square()
    return terms.sum(-1, keepdim=True)
