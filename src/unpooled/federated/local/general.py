"""Any torch module, trained by autograd for one owner at a time."""

import copy
import threading

import numpy as np
import torch
from torch import nn

from unpooled.errors import JobError
from unpooled.federated.local.base import LocalTraining, Request, row_losses
from unpooled.models.objective import Objective
from unpooled.models.schedule import Schedule
from unpooled.models.state import flatten, load_flat
from unpooled.net import Array


class GeneralTraining(LocalTraining):
    def __init__(self, module: nn.Module, objective: Objective, schedule: Schedule) -> None:
        self._module, self._objective, self._schedule = copy.deepcopy(module), objective, schedule
        # Owners take turns: they share this module, and dropout uses torch's one generator.
        self._turn = threading.Lock()

    def train(self, requests: list[Request]) -> list[tuple[Array, float]]:
        with self._turn, torch.random.fork_rng([]), torch.enable_grad():
            try:
                return [self._train(request) for request in requests]
            except (RuntimeError, ValueError) as error:
                reason = str(error).partition("\n")[0]
                raise JobError(f"The model failed in local training: {reason}") from error

    def _train(self, request: Request) -> tuple[Array, float]:
        module, schedule, examples = self._module.train(), self._schedule, request.examples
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
            batches = schedule.batches(examples.rows, *request.order, epoch)
            if len(batches) > 1 and len(batches[-1]) == 1 and self._normalises_batches():
                batches[-2:] = [np.concatenate(batches[-2:])]
            for batch in batches:
                labels = examples.labels(batch)
                outputs = module(torch.from_numpy(examples.features(batch))).reshape(len(batch), -1)
                targets = torch.from_numpy(self._objective.targets(labels))
                losses = row_losses(self._objective.loss, outputs, targets)[:, 0]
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
