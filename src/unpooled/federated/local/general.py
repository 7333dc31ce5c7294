"""Any torch module, trained by autograd for one owner at a time."""

import copy
import threading

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from unpooled.errors import JobError
from unpooled.federated.local.base import LocalTraining, Request, schedule_of
from unpooled.models.objective import Loss, Objective
from unpooled.models.schedule import Schedule
from unpooled.models.state import flatten, load_flat
from unpooled.net import Array

# Owners take turns: they share one module, and dropout uses torch's one generator.
_TURN = threading.Lock()


class GeneralTraining(LocalTraining):
    def __init__(self, module: nn.Module, objective: Objective, schedule: Schedule) -> None:
        self._module, self._objective, self._schedule = copy.deepcopy(module), objective, schedule

    def batches(self, schedule: Schedule, rows: int, *epoch: int) -> list[Array]:
        batches = schedule.batches(rows, *epoch)
        if len(batches) > 1 and len(batches[-1]) == 1 and self._normalises_batches():
            batches[-2:] = [np.concatenate(batches[-2:])]
        return batches

    def train(self, requests: list[Request]) -> list[tuple[Array, float]]:
        with _TURN, torch.random.fork_rng([]), torch.enable_grad():
            try:
                return [self._train(request) for request in requests]
            except (RuntimeError, ValueError) as error:
                reason = str(error).partition("\n")[0]
                raise JobError(f"The model failed in local training: {reason}") from error

    def _train(self, request: Request) -> tuple[Array, float]:
        module, examples = self._module.train(), request.examples
        schedule = schedule_of(request, self._schedule)
        load_flat(module, request.weights)
        seeds = np.random.SeedSequence([schedule.seed, *request.order])
        torch.default_generator.manual_seed(int(seeds.generate_state(1)[0]))
        trained = [each for each in module.parameters() if each.requires_grad]
        optimizer = (
            torch.optim.Adam(trained, request.rate)
            if schedule.optimizer == "adam"
            else torch.optim.SGD(trained, request.rate, schedule.momentum)
        )
        total = 0.0
        for epoch in range(schedule.epochs):
            for batch in self.batches(schedule, examples.rows, *request.order, epoch):
                labels = examples.labels(batch)
                outputs = module(torch.from_numpy(examples.features(batch))).reshape(len(batch), -1)
                targets = torch.from_numpy(self._objective.targets(labels))
                losses = _row_losses(self._objective.loss, outputs, targets)
                if (row_weights := self._objective.row_weights(labels)) is not None:
                    losses = losses * torch.from_numpy(row_weights)
                optimizer.zero_grad()
                losses.mean().backward()
                optimizer.step()
                total += float(losses.detach().sum())
        return flatten(module) - request.weights, total / (examples.rows * schedule.epochs)

    def _normalises_batches(self) -> bool:
        """Such a module cannot train on a batch of one row."""
        return any(isinstance(m, nn.modules.batchnorm._BatchNorm) for m in self._module.modules())


def _row_losses(loss: Loss, outputs: Tensor, targets: Tensor) -> Tensor:
    match loss:
        case "softmax":
            terms = -targets * outputs.log_softmax(-1)
        case "sigmoid":
            terms = functional.binary_cross_entropy_with_logits(outputs, targets, reduction="none")
        case "hinge":
            terms = torch.relu(1 - (2 * targets - 1) * outputs)
        case "squared":
            terms = (outputs - targets).square()
    return terms.sum(-1)
