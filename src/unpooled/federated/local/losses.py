"""The loss of a batch, worked out on the device that holds it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from unpooled.data.text import PADDING
from unpooled.models.objective import Objective
from unpooled.models.recurrent import NextByte, byte_values


class BatchLoss:
    def __init__(self, objective: Objective, device: torch.device) -> None:
        self._objective, weights = objective, objective.class_weights
        self._class_weights = torch.tensor(weights, device=device) if weights else None

    def __call__(self, module: nn.Module, features: Tensor, labels: Tensor) -> Tensor:
        """The mean over rows, or for text over all the bytes that follow another."""
        if isinstance(module, NextByte):
            values = byte_values(features)
            following = torch.cat([values[:, 1:], labels[:, None]], 1).flatten()
            losses = self._each(module.at_every_step(features).flatten(0, 1), following)
            counted = following != PADDING
            return (losses * counted).sum() / counted.sum().clamp(min=1)
        return self._each(module(features).reshape(len(labels), -1).float(), labels).mean()

    def _each(self, outputs: Tensor, labels: Tensor) -> Tensor:
        match self._objective.loss:
            case "softmax":
                losses = functional.cross_entropy(outputs, labels.long(), reduction="none")
            case "sigmoid":
                losses = functional.binary_cross_entropy_with_logits(
                    outputs[:, 0], labels.float(), reduction="none"
                )
            case "hinge":
                width = outputs.shape[1]
                classes = torch.arange(width, device=labels.device) if width > 1 else 1
                margins = torch.where(labels[:, None] == classes, outputs, -outputs)
                losses = torch.relu(1 - margins).sum(1)
            case "squared":
                losses = (outputs[:, 0] - labels).square()
        return losses if self._class_weights is None else losses * self._class_weights[labels]
