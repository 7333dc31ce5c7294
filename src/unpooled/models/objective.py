"""What a model's outputs mean, and the loss that trains them."""

from typing import Literal, TypeAlias

import msgspec
import numpy as np

from unpooled.net import Array

# Cross-entropy over several outputs or over one; one-against-the-rest hinge; squared error.
Loss: TypeAlias = Literal["softmax", "sigmoid", "hinge", "squared"]


class Objective(msgspec.Struct, frozen=True):
    loss: Loss
    outputs: int  # with two classes, a single output scores the second
    class_weights: tuple[float, ...] = ()

    def targets(self, labels: Array) -> Array:
        """What the outputs should be for these labels, in a new last axis."""
        column = labels[..., None]
        targets: Array = column if self.outputs == 1 else column == np.arange(self.outputs)
        return targets.astype(np.float32)

    def row_weights(self, labels: Array) -> Array | None:
        return np.array(self.class_weights, np.float32)[labels] if self.class_weights else None

    def probabilities(self, outputs: Array) -> Array:
        """One column for each class. For hinge outputs they keep the order but are uncalibrated."""
        scores = outputs.astype(np.float64)
        if self.outputs == 1:
            scores = np.column_stack([np.zeros(len(scores)), scores])
        powers = np.exp(scores - scores.max(axis=1, keepdims=True))
        shares: Array = powers / powers.sum(axis=1, keepdims=True)
        return shares
