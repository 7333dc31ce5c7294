"""A module's changing state as one float32 vector, the form in which federated rounds send it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from unpooled.errors import JobError
from unpooled.net import Array

_START = "_unpooled_start"
_LARGEST_EXACT = 1 << 24  # in float32


class _Start(NamedTuple):
    """What all parties know from the initial module, and so need not send."""

    counts: dict[str, Array]  # integer buffers travel as their distance from these
    constants: frozenset[str]  # buffers with infinities, such as attention masks, have no mean


def mark_start(module: nn.Module) -> None:
    """Note, in the module and so in its copies, that a run starts from its present buffers."""
    buffers = dict(module.named_buffers())
    counts = {name: each.long().numpy().copy() for name, each in buffers.items() if _counts(each)}
    constants = frozenset(name for name, each in buffers.items() if not each.isfinite().all())
    # A plain tuple, so that a pickled module loads without this package.
    vars(module)[_START] = (counts, constants)


def trained_size(module: nn.Module) -> int:
    return sum(each.numel() for each in module.parameters() if each.requires_grad)


def flatten(module: nn.Module) -> Array:
    pieces = []
    for name, tensor in _changing(module):
        values = tensor.detach()
        if _counts(values):
            values = values.long() - _origin(module, name, values)
            if (values.abs() > _LARGEST_EXACT).any():
                raise JobError(
                    f"The integer buffer '{name}' has moved by over {_LARGEST_EXACT:,}, and cannot "
                    "be averaged exactly. Register it with persistent=False to keep it local."
                )
        pieces.append(values.float().flatten())
    return torch.cat(pieces).cpu().numpy()


def load_flat(module: nn.Module, vector: Array) -> None:
    """Every tensor keeps its type. Integers take the nearest value, and booleans the majority's."""
    named = _changing(module)
    whole = torch.from_numpy(np.array(vector)).to(named[0][1].device)
    for (name, tensor), piece in zip(named, whole.split([each.numel() for _, each in named])):
        values = piece.view(tensor.shape)
        if tensor.dtype == torch.bool:
            values = values > 0.5
        elif _counts(tensor):
            values = values.round().long() + _origin(module, name, tensor)
        elif name.endswith("running_var"):
            values = values.clamp(min=0)  # rounding or noise can take a mean below zero
        tensor.detach().copy_(values)


def _changing(module: nn.Module) -> list[tuple[str, Tensor]]:
    """Trained parameters, then buffers. Frozen parameters never travel."""
    named: list[tuple[str, Tensor]] = [p for p in module.named_parameters() if p[1].requires_grad]
    if buffers := list(module.named_buffers()):
        sent = module.state_dict().keys() - _start(module).constants
        named += [(name, buffer) for name, buffer in buffers if name in sent]
    return named


def _start(module: nn.Module) -> _Start:
    return _Start(*vars(module).get(_START, ({}, frozenset())))


def _counts(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)


def _origin(module: nn.Module, name: str, like: Tensor) -> Tensor:
    return torch.tensor(_start(module).counts.get(name, 0), device=like.device)
