"""The kind `lstm`, for sequences of numbers and for text."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from unpooled.data.text import PADDING
from unpooled.errors import DataError

_EMBEDDING = 32


class Recurrent(nn.Module):
    """LSTM layers, and a linear layer on the last step's state."""

    def __init__(self, features: int, widths: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.LSTM(inputs, width, batch_first=True)
            for inputs, width in pairwise([features, *widths])
        )
        self.head = nn.Linear(widths[-1], outputs)

    def forward(self, rows: Tensor) -> Tensor:
        outputs: Tensor = self.head(self._states(rows)[:, -1])
        return outputs

    def _states(self, rows: Tensor) -> Tensor:
        steps = self._steps(rows)
        for layer in self.layers:
            steps, _ = layer(steps)
        return steps

    def _steps(self, rows: Tensor) -> Tensor:
        return rows if rows.dim() == 3 else rows.unsqueeze(2)


class NextByte(Recurrent):
    """Its rows are byte values divided by 255, as every array of uint8 is."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__(_EMBEDDING, widths, 256)
        self.embedding = nn.Embedding.from_pretrained(
            torch.empty(256, _EMBEDDING), freeze=False, padding_idx=PADDING
        )

    def at_every_step(self, rows: Tensor) -> Tensor:
        """The outputs after each byte, so that one pass learns from all of a row's bytes."""
        outputs: Tensor = self.head(self._states(rows))
        return outputs

    def _steps(self, rows: Tensor) -> Tensor:
        steps: Tensor = self.embedding(byte_values(rows))
        return steps


def byte_values(rows: Tensor) -> Tensor:
    return (rows * 255).round().long()


def lstm(shape: tuple[int, ...], widths: Sequence[int], outputs: int) -> Recurrent:
    if len(shape) > 2:
        raise DataError(
            "The kind 'lstm' takes plain text, or sequences as (steps, features) or (steps,), and "
            f"these rows have the shape {shape}. Reshape them, or use another model.kind."
        )
    return Recurrent(shape[1] if len(shape) == 2 else 1, widths, outputs)
