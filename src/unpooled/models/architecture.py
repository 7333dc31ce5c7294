"""The built-in models, and the objective that goes with a kind and a label."""

import math
from itertools import pairwise
from typing import Any

import msgspec
import torch
from torch import nn

from unpooled.data.labels import class_key
from unpooled.data.schema import Label
from unpooled.errors import JobError, suggestion
from unpooled.job import Job
from unpooled.models.objective import Loss, Objective

_DEFAULT_HIDDEN = (64, 64)
_MOST_WEIGHTS = 1 << 28


class Architecture(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: str
    input_shape: tuple[int, ...]
    hidden: tuple[int, ...]
    objective: Objective
    program: dict[str, Any] | None = None  # the forward pass of a user's own module

    def build(self, seed: int) -> nn.Module:
        """Layers are He-uniform with zero biases, and a model of one layer starts from zero."""
        if self.program:
            from unpooled.models.program import rebuild

            return rebuild(self.program)
        widths = [math.prod(self.input_shape), *self.hidden, self.objective.outputs]
        if sum(a * b for a, b in pairwise(widths)) > _MOST_WEIGHTS:
            raise JobError(f"The model has over {_MOST_WEIGHTS:,} weights. Reduce model.hidden.")
        generator = torch.Generator().manual_seed(seed)
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise(widths):
            with torch.random.fork_rng([]):  # the caller's generator stays as it was
                layer = nn.Linear(inputs, outputs)
            bound = math.sqrt(6 / inputs) if self.hidden else 0
            if self.objective.loss == "squared" and len(layers) == 2 * len(self.hidden):
                bound /= 10  # squared error has no cap on its gradient, so start near the mean
            nn.init.uniform_(layer.weight, -bound, bound, generator)
            nn.init.zeros_(layer.bias)
            layers += [nn.ReLU() if layers else nn.Flatten(), layer]
        return nn.Sequential(*layers)


def built_in(job: Job, label: Label, input_shape: tuple[int, ...]) -> Architecture:
    kind, classes = job.model.kind, len(label.classes)
    hidden = _DEFAULT_HIDDEN if job.model.hidden is None else tuple(job.model.hidden)
    objective = objective_for(job, label, classes if classes > 2 else 1)
    return Architecture(kind, input_shape, hidden if kind == "mlp" else (), objective)


def objective_for(job: Job, label: Label, outputs: int) -> Objective:
    if label.task == "regression":
        if job.training.class_weights:
            raise JobError("training.class_weights is for classification, and this is regression.")
        return Objective("squared", 1)
    loss: Loss = "hinge" if job.model.kind == "svm" else "sigmoid" if outputs == 1 else "softmax"
    return Objective(loss, outputs, _class_weights(job, label))


def _class_weights(job: Job, label: Label) -> tuple[float, ...]:
    asked = job.training.class_weights
    if not asked:
        return ()
    if isinstance(asked, str):
        even = sum(label.class_counts) / len(label.classes)
        return tuple(even / max(1, count) for count in label.class_counts)
    weights = dict.fromkeys(map(class_key, label.classes), 1.0)
    for name, weight in asked.items():
        if class_key(name) not in weights:
            raise JobError(
                f"training.class_weights names '{name}', which is not a class. "
                + suggestion(name, label.classes)
            )
        weights[class_key(name)] = weight
    return tuple(weights.values())
