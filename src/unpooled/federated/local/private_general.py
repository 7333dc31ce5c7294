"""The sum of rows' clipped gradients for any torch module. Each row passes through it alone."""

import copy
import secrets
import warnings
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from unpooled.data.examples import Examples
from unpooled.errors import JobError
from unpooled.federated.local.general import _TURN
from unpooled.federated.local.losses import BatchLoss
from unpooled.models.objective import Objective
from unpooled.net import Array
from unpooled.privacy.clipping import Grid

_VALUES_AT_ONCE, _ROWS_AT_ONCE = 1 << 21, 256


class _RowLoss(nn.Module):
    def __init__(self, module: nn.Module, objective: Objective) -> None:
        super().__init__()
        self.module, self.loss = module, BatchLoss(objective, torch.device("cpu"))

    def forward(self, row: Tensor, label: Tensor) -> Tensor:
        return self.loss(self.module, row[None], label[None])


class GeneralGradients:
    def __init__(
        self, module: nn.Module, objective: Objective, shape: tuple[int, ...], own_code: bool
    ) -> None:
        self._own_code = own_code  # the job's, which may keep what it sees
        self._model = _RowLoss(copy.deepcopy(module), objective).train()
        self._trained = {
            n: p.detach() for n, p in self._model.named_parameters() if p.requires_grad
        }
        self._sizes = [each.numel() for each in self._trained.values()]
        self._shape, self._labels = (
            shape,
            torch.float32 if objective.loss == "squared" else torch.int64,
        )

    def clipped_sum(self, weights: Array, examples: Examples, rows: Array, grid: Grid) -> Array:
        # A step's rows share one dropout mask. From a stream, one more row would shift the others'.
        total, seed = np.zeros(len(weights), np.int64), secrets.randbits(63)
        at_once = max(1, min(_ROWS_AT_ONCE, _VALUES_AT_ONCE // len(weights)))
        with _TURN, torch.random.fork_rng([]), torch.enable_grad():
            pieces = torch.tensor(weights, dtype=torch.float32).split(self._sizes)
            trained = {
                n: piece.view(p.shape).to(p.dtype)
                for (n, p), piece in zip(self._trained.items(), pieces)
            }
            gradients = self._together if self._vectorises else self._in_turn
            for start in range(0, len(rows), at_once):
                some = rows[start : start + at_once]
                x, y = (
                    torch.from_numpy(examples.features(some)),
                    torch.from_numpy(examples.labels(some)),
                )
                try:
                    each = gradients(trained, x, y.to(self._labels), seed)
                except (RuntimeError, ValueError) as error:
                    reason = str(error).partition("\n")[0]
                    raise JobError(f"The model failed in local training: {reason}") from error
                total += grid.snap(each.numpy()).sum(0)
        return total

    @cached_property
    def _vectorises(self) -> bool:
        """Recurrent layers, and code that branches on values, do not. It is tried on zeros."""
        if any(isinstance(layer, nn.RNNBase) for layer in self._model.modules()):
            return False
        try:
            x, y = torch.zeros(2, *self._shape), torch.zeros(2, dtype=self._labels)
            self._together(self._trained, x, y, 0)
        except (RuntimeError, ValueError):
            return False
        return True

    def _fresh(self) -> nn.Module:
        """So that nothing of one row reaches the next in an attribute or a frozen weight."""
        return copy.deepcopy(self._model) if self._own_code else self._model

    def _loss(
        self, model: nn.Module, trained: dict[str, Tensor], row: Tensor, label: Tensor
    ) -> Tensor:
        # A forward pass may write to buffers, and even to weights, as Embedding's max_norm does.
        tensors = {name: each.clone() for name, each in [*trained.items(), *model.named_buffers()]}
        loss: Tensor = functional_call(model, tensors, (row, label))
        return loss

    def _together(self, trained: dict[str, Tensor], x: Tensor, y: Tensor, seed: int) -> Tensor:
        torch.default_generator.manual_seed(seed)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            loss = partial(self._loss, self._fresh())
            found = vmap(grad(loss), (None, 0, 0), randomness="same")(trained, x, y)
        return torch.cat([found[name].reshape(len(x), -1).float() for name in trained], 1)

    def _in_turn(self, trained: dict[str, Tensor], x: Tensor, y: Tensor, seed: int) -> Tensor:
        leaves = {name: each.detach().requires_grad_() for name, each in trained.items()}
        rows = []
        for row, label in zip(x, y):
            torch.default_generator.manual_seed(seed)
            loss = self._loss(self._fresh(), leaves, row, label)
            found = torch.autograd.grad(loss, [*leaves.values()], materialize_grads=True)
            rows.append(torch.cat([each.flatten().float() for each in found]))
        return torch.stack(rows)
