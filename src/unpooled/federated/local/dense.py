"""Stacks of linear layers and ReLUs, trained for a group of owners in compiled code.

An owner's weights stay in one core's cache for all its steps, and its result is the same to the
last bit in any group and on any number of cores.
"""

import numpy as np
import torch
from torch import nn

from unpooled.federated.local import dense_kernel
from unpooled.federated.local.base import LocalTraining, Request, schedule_of
from unpooled.federated.local.dense_product import aligned
from unpooled.models.objective import Objective
from unpooled.models.schedule import Schedule
from unpooled.net import Array
from unpooled.net.memory import usable_cores

_WEIGHTS_IN_A_GROUP = 1 << 19


def dense_widths(module: nn.Module) -> list[int]:
    """The inputs and each layer's outputs, or nothing if the module is not such a stack."""
    layers = list(module) if type(module) is nn.Sequential else []
    if not layers or type(layers[0]) is not nn.Flatten or len(layers) % 2:
        return []
    linear = [layer for layer in layers[1::2] if type(layer) is nn.Linear]
    plain = (
        (layers[0].start_dim, layers[0].end_dim) == (1, -1)
        and all(each.dtype == torch.float32 for each in module.parameters())
        and not list(module.buffers())
        and all(type(layer) is nn.ReLU for layer in layers[2::2])
        and sum(each.requires_grad for each in module.parameters())
        == 2 * len(linear)
        == len(layers)
    )
    return [linear[0].in_features, *(layer.out_features for layer in linear)] if plain else []


class DenseTraining(LocalTraining):
    def __init__(
        self, widths: list[int], objective: Objective, schedule: Schedule, owners: int
    ) -> None:
        self._widths, self._objective, self._schedule = np.array(widths), objective, schedule
        self._size = dense_kernel.layers_size(self._widths)
        self.group = max(1, min(_WEIGHTS_IN_A_GROUP // self._size, owners // usable_cores()))

    def train(self, requests: list[Request]) -> list[tuple[Array, float]]:
        [layers] = aligned(1, self._size)
        layers[:] = 0
        return [self._train(request, layers) for request in requests]

    def _train(self, request: Request, layers: Array) -> tuple[Array, float]:
        schedule, examples = schedule_of(request, self._schedule), request.examples
        x = np.ascontiguousarray(examples.x).reshape(examples.rows, -1)
        if x.shape[1] != self._widths[0] or len(request.weights) != self._count_weights():
            raise ValueError("the rows or the weights do not fit the layers")
        forms = [
            x if x.dtype == each else np.empty((0, 0), each) for each in (np.uint8, np.float32)
        ]
        labels = np.ones((examples.rows, 2), np.float32)
        labels[:, 0] = examples.labels()
        if (row_weights := self._objective.row_weights(examples.labels())) is not None:
            labels[:, 1] = row_weights
        # The optimiser's state starts afresh in every round.
        kept = 2 if schedule.optimizer == "adam" else int(schedule.momentum > 0)
        moments = np.zeros((kept, self._size), np.float32)
        loss, total = dense_kernel.LOSSES.index(self._objective.loss), 0.0
        batch_size = schedule.batch_for(examples.rows)
        dense_kernel.load_layers(request.weights, self._widths, layers)
        for epoch in range(schedule.epochs):
            order = schedule.order(examples.rows, *request.order, epoch)
            steps = epoch * -(-examples.rows // batch_size)
            settings = loss, batch_size, steps, request.rate, schedule.momentum
            total += dense_kernel.train_epoch(
                forms[0], forms[1], labels, order, self._widths, layers, moments, settings
            )
        change = np.empty_like(request.weights)
        dense_kernel.store_layers(layers, self._widths, change)
        change -= request.weights
        return change, total / (examples.rows * schedule.epochs)

    def _count_weights(self) -> int:
        return int((self._widths[:-1] + 1) @ self._widths[1:])
