"""Stacks of linear layers and ReLUs, trained for several owners in one batched product.

Each owner has its own slice of every tensor, and its result does not depend on the rest of the
group. The backward pass is written out, so that plain SGD can fuse its step into the gradient's
product.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn

from unpooled.federated.local.base import LocalTraining, Request, row_losses
from unpooled.models.objective import Loss, Objective
from unpooled.models.schedule import Schedule
from unpooled.net import Array
from unpooled.net.memory import usable_cores

# A group's weights should stay in one core's cache from step to step.
_WEIGHTS_IN_CACHE = 1 << 18


def dense_layers(module: nn.Module) -> list[tuple[int, int]]:
    """(outputs, inputs) for each layer, or nothing if the module is not such a stack."""
    layers = list(module) if type(module) is nn.Sequential else []
    if not layers or type(layers[0]) is not nn.Flatten or len(layers) % 2:
        return []
    linear = [layer for layer in layers[1::2] if type(layer) is nn.Linear]
    plain = (
        (layers[0].start_dim, layers[0].end_dim) == (1, -1)
        and all(type(layer) is nn.ReLU for layer in layers[2::2])
        and sum(each.requires_grad for each in module.parameters())
        == 2 * len(linear)
        == len(layers)
    )
    return [(layer.out_features, layer.in_features) for layer in linear] if plain else []


class DenseTraining(LocalTraining):
    def __init__(
        self, layers: list[tuple[int, int]], objective: Objective, schedule: Schedule, owners: int
    ) -> None:
        self.objective, self.schedule = objective, schedule
        self.shapes = [shape for layer in layers for shape in (layer, (1, layer[0]))]
        self.sizes = [height * width for height, width in self.shapes]
        fit = _WEIGHTS_IN_CACHE // sum(self.sizes)
        # Python, not arithmetic, limits small models, so a second thread would gain nothing.
        self.group = 64 if fit >= 16 else max(1, min(fit, owners // usable_cores()))

    def train(self, requests: list[Request]) -> list[tuple[Array, float]]:
        # One thread, so that sums are taken in one order on any number of cores.
        torch.set_num_threads(1)
        ranks = sorted(range(len(requests)), key=lambda place: -requests[place].examples.rows)
        with torch.inference_mode():
            results = _Group(self, [requests[place] for place in ranks]).train()
        return [results[ranks.index(place)] for place in range(len(requests))]


class _Group:
    """Owners are in order of size, so those with equally long batches are neighbours."""

    def __init__(self, training: DenseTraining, requests: Sequence[Request]) -> None:
        self.objective, self.schedule = training.objective, training.schedule
        self.requests, self.rate = requests, requests[0].rate
        count = len(requests)
        starts = [np.split(each.weights, np.cumsum(training.sizes[:-1])) for each in requests]
        # Weights and biases in turn, each [owner, ...].
        self.tensors = [
            torch.from_numpy(np.stack(parts)).view(count, *shape)
            for parts, shape in zip(zip(*starts), training.shapes)
        ]
        self.fused = self.schedule.optimizer == "sgd" and not self.schedule.momentum
        self.moments = [] if self.fused else [torch.zeros(2, *each.shape) for each in self.tensors]
        self.steps = torch.zeros(count, 1, 1, dtype=torch.float64)
        self.losses = np.zeros(count)

    def train(self) -> list[tuple[Array, float]]:
        for epoch in range(self.schedule.epochs):
            for owners, batches in self._steps_of(epoch):
                self._step(owners, batches)
        results = []
        for place, request in enumerate(self.requests):
            change = np.concatenate([tensor[place].numpy().ravel() for tensor in self.tensors])
            change -= request.weights
            seen = request.examples.rows * self.schedule.epochs
            results.append((change, float(self.losses[place]) / seen))
        return results

    def _steps_of(self, epoch: int) -> Iterator[tuple[slice, list[Array]]]:
        passes = [self.schedule.batches(r.examples.rows, *r.order, epoch) for r in self.requests]
        for step in range(len(passes[0])):
            first = 0
            for _, run in groupby((each[step] for each in passes if step < len(each)), len):
                batches = list(run)
                yield slice(first, first + len(batches)), batches
                first += len(batches)

    def _step(self, owners: slice, batches: list[Array]) -> None:
        examples = [request.examples for request in self.requests[owners]]
        rows = len(batches[0])
        features = np.empty((len(batches), rows, *examples[0].x.shape[1:]), np.float32)
        for own, batch, room in zip(examples, batches, features):
            own.features(batch, out=room)
        labels = np.stack([own.labels(batch) for own, batch in zip(examples, batches)])
        whole = len(batches) == len(self.requests)
        tensors = self.tensors if whole else [tensor[owners] for tensor in self.tensors]
        weights, biases = tensors[0::2], tensors[1::2]

        inputs = [torch.from_numpy(features.reshape(len(batches), rows, -1))]
        for weight, bias in zip(weights[:-1], biases):
            inputs.append(torch.baddbmm(bias, inputs[-1], weight.mT).relu_())
        outputs = torch.baddbmm(biases[-1], inputs[-1], weights[-1].mT)
        delta = self._start_backward(owners, outputs, labels)
        if not self.fused:
            self.steps[owners] += 1
        for layer in reversed(range(len(weights))):
            gradient, bias_gradient = delta.mT, delta.sum(1, keepdim=True)
            if layer:
                delta = torch.bmm(delta, weights[layer]).mul_(inputs[layer].sign())
            if self.fused:
                weights[layer].baddbmm_(gradient, inputs[layer], alpha=-self.rate / rows)
                biases[layer].sub_(bias_gradient.mul_(self.rate / rows))
            else:
                self._optimise(owners, 2 * layer, torch.bmm(gradient, inputs[layer]).div_(rows))
                self._optimise(owners, 2 * layer + 1, bias_gradient.div_(rows))

    def _start_backward(self, owners: slice, outputs: Tensor, labels: Array) -> Tensor:
        targets = torch.from_numpy(self.objective.targets(labels))
        losses = row_losses(self.objective.loss, outputs, targets).numpy()[:, :, 0]
        delta = _loss_gradient(self.objective.loss, outputs, targets)
        if (row_weights := self.objective.row_weights(labels)) is not None:
            losses = losses * row_weights
            delta *= torch.from_numpy(row_weights[:, :, None])
        self.losses[owners] += losses.sum(1, dtype=np.float64)
        return delta

    def _optimise(self, owners: slice, place: int, gradient: Tensor) -> None:
        """torch.optim's SGD with momentum, or its Adam, with fresh state in every round."""
        first, second = self.moments[place][:, owners]
        if self.schedule.optimizer == "sgd":
            direction = first.mul_(self.schedule.momentum).add_(gradient)
        else:
            steps = self.steps[owners]
            mean = first.mul_(0.9).add_(gradient * 0.1) / (1 - 0.9**steps).float()
            square = second.mul_(0.999).add_(gradient.square() * 0.001) / (1 - 0.999**steps).float()
            direction = mean / (square.sqrt() + 1e-8)
        self.tensors[place][owners] -= direction * self.rate


def _loss_gradient(loss: Loss, outputs: Tensor, targets: Tensor) -> Tensor:
    match loss:
        case "softmax":
            return outputs.softmax(-1).sub_(targets)
        case "sigmoid":
            # In double precision, since torch's vector and scalar loops round floats differently
            # and which of them an element meets depends on its place in the group.
            return outputs.double().sigmoid_().float().sub_(targets)
        case "hinge":
            signs = 2 * targets - 1
            return -signs * (signs * outputs < 1)
        case "squared":
            return (outputs - targets).mul_(2)
