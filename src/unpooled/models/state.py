"""A module's changing state as one float32 vector, the form in which federated rounds send it."""

import numpy as np
import torch
from torch import Tensor, nn

from unpooled.net import Array


def _changing(module: nn.Module) -> list[Tensor]:
    """Trained parameters, then buffers. Frozen parameters never travel."""
    saved = module.state_dict().keys()
    buffers = [buffer for name, buffer in module.named_buffers() if name in saved]
    return [each for each in module.parameters() if each.requires_grad] + buffers


def trained_size(module: nn.Module) -> int:
    return sum(each.numel() for each in module.parameters() if each.requires_grad)


def flatten(module: nn.Module) -> Array:
    return torch.cat([tensor.detach().float().flatten() for tensor in _changing(module)]).numpy()


def load_flat(module: nn.Module, vector: Array) -> None:
    """Integer and boolean buffers take the nearest whole number."""
    tensors = _changing(module)
    pieces = torch.from_numpy(np.array(vector)).split([tensor.numel() for tensor in tensors])
    for tensor, piece in zip(tensors, pieces):
        values = piece if tensor.is_floating_point() else piece.round()
        tensor.detach().copy_(values.view(tensor.shape))
