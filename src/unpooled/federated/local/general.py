"""Any torch module, trained by autograd for one owner at a time, on the CPU or a GPU."""

import copy
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from unpooled.errors import JobError
from unpooled.federated.local.base import LocalTraining, Request, schedule_of
from unpooled.federated.local.batches import Feeder
from unpooled.federated.local.losses import BatchLoss
from unpooled.models.devices import check_device
from unpooled.models.objective import Objective
from unpooled.models.schedule import Schedule
from unpooled.models.state import flatten, load_flat
from unpooled.net import Array

# Owners take turns: they share one module, and dropout uses torch's one generator.
_TURN = threading.Lock()


class GeneralTraining(LocalTraining):
    def __init__(
        self, module: nn.Module, objective: Objective, schedule: Schedule, device: str = "cpu"
    ) -> None:
        self._module, self._objective, self._schedule = copy.deepcopy(module), objective, schedule
        self._device = device

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_bench"}

    @cached_property
    def _bench(self) -> "_Bench":
        """Made at first use, so that a coordinator needs no GPU."""
        check_device(self._device)
        return _Bench(copy.deepcopy(self._module), self._objective, torch.device(self._device))

    def batches(self, schedule: Schedule, rows: int, *epoch: int) -> list[Array]:
        batches = schedule.batches(rows, *epoch)
        if len(batches) > 1 and len(batches[-1]) == 1 and self._normalises_batches():
            batches[-2:] = [np.concatenate(batches[-2:])]
        return batches

    def train(self, requests: list[Request]) -> list[tuple[Array, float]]:
        with _TURN, torch.enable_grad():
            try:
                with torch.random.fork_rng(self._bench.gpus):
                    return [self._train(request) for request in requests]
            except (RuntimeError, ValueError) as error:
                reason = str(error).partition("\n")[0]
                if isinstance(error, torch.OutOfMemoryError):
                    reason = "it ran out of memory. Lower training.batch_size."
                raise JobError(f"The model failed in local training: {reason}") from error

    def _train(self, request: Request) -> tuple[Array, float]:
        try:
            return self._descend(request)
        except RuntimeError:
            if not self._bench.channels_last:
                raise
        self._bench.lay_out(channels_last=False)  # a module's own `view` may need the usual order
        return self._descend(request)

    def _descend(self, request: Request) -> tuple[Array, float]:
        bench, examples = self._bench, request.examples
        schedule = schedule_of(request, self._schedule)
        load_flat(bench.module, request.weights)
        bench.seed(np.random.SeedSequence([schedule.seed, *request.order]))
        step = _stepper(bench.trained, schedule, request.rate)
        losses: list[Tensor] = []
        sizes: list[int] = []
        for epoch in range(schedule.epochs):
            batches = self.batches(schedule, examples.rows, *request.order, epoch)
            sizes += map(len, batches)
            for features, labels in bench.feeder.feed(examples, batches):
                for each in bench.trained:
                    each.grad = None
                loss = bench.loss(bench.module, features, labels)
                loss.backward()
                step()
                losses.append(loss.detach())  # reading it now would wait for the GPU
        mean = np.average(torch.stack(losses).cpu().numpy(), weights=sizes)
        return flatten(bench.module) - request.weights, float(mean)

    def _normalises_batches(self) -> bool:
        """Such a module cannot train on a batch of one row."""
        return any(isinstance(m, nn.modules.batchnorm._BatchNorm) for m in self._module.modules())


class _Bench:
    """All that lives on the device."""

    def __init__(self, module: nn.Module, objective: Objective, device: torch.device) -> None:
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        self.gpus = [device.index] if device.type == "cuda" else []
        self.module = module.to(device).train()
        self.trained: list[Tensor] = [each for each in module.parameters() if each.requires_grad]
        self.feeder, self.loss = Feeder(device), BatchLoss(objective, device)
        self.lay_out(channels_last=True)

    def lay_out(self, channels_last: bool) -> None:
        """Convolutions, and the pooling after them, are faster with channels as the last axis."""
        weights = [each.weight for each in self.module.modules() if type(each) is nn.Conv2d]
        self.channels_last = channels_last and bool(weights)
        order = torch.channels_last if channels_last else torch.contiguous_format
        for weight in weights:
            weight.data = torch.empty_like(weight, memory_format=order).copy_(weight.detach())

    def seed(self, seeds: np.random.SeedSequence) -> None:
        """For dropout."""
        on_gpus = [torch.cuda.default_generators[index] for index in self.gpus]
        for generator in torch.default_generator, *on_gpus:
            generator.manual_seed(int(seeds.generate_state(1)[0]))


def _stepper(trained: list[Tensor], schedule: Schedule, rate: float) -> Callable[[], object]:
    """The optimiser's state starts afresh in every round."""
    if schedule.optimizer == "adam":
        return torch.optim.Adam(trained, rate, foreach=True).step
    if schedule.momentum:
        return torch.optim.SGD(trained, rate, schedule.momentum, foreach=True).step

    # torch.optim takes seconds to import, and longer for a step than a small model does.
    def plain_step() -> None:
        moved = [(each, each.grad) for each in trained if each.grad is not None]
        with torch.no_grad():
            torch._foreach_add_([w for w, _ in moved], [g for _, g in moved], alpha=-rate)

    return plain_step
