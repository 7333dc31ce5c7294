"""The sum of rows' clipped gradients for stacks of linear layers, without forming any one of them.

A row's gradient in a layer is the outer product of its error and its input there, so its length is
the product of theirs (Goodfellow, 2015). Both are rounded towards zero to integers. Each row then
adds a vector of integers no longer than the radius, and the matrix product that sums them is exact.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import expit, softmax

from unpooled.data.examples import Examples
from unpooled.models.objective import Objective
from unpooled.net import Array
from unpooled.privacy.clipping import Grid, lengths

_ROWS_AT_ONCE = 512  # far fewer than 2^53 / radius, beyond which float64 would round
_LONGEST_INPUT = 1e60  # a longer one could magnify an error whose square has underflowed


@dataclass(frozen=True)
class DenseGradients:
    widths: list[int]
    objective: Objective

    def clipped_sum(self, weights: Array, examples: Examples, rows: Array, grid: Grid) -> Array:
        total, layers = np.zeros(len(weights), np.int64), self._layers(weights.astype(np.float64))
        with np.errstate(all="ignore"):
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                some = rows[start : start + _ROWS_AT_ONCE]
                factors = self._backward(
                    layers, examples.flat_features(some), examples.labels(some)
                )
                self._add(self._layers(total), *factors, grid)
        return total

    def _layers(self, vector: Array) -> list[tuple[Array, Array]]:
        """Views of each layer's matrix and bias."""
        layers, start = [], 0
        for inputs, outputs in pairwise(self.widths):
            end = start + inputs * outputs
            layers.append((vector[start:end].reshape(outputs, inputs), vector[end : end + outputs]))
            start = end + outputs
        return layers

    def _backward(
        self, layers: list[tuple[Array, Array]], features: Array, labels: Array
    ) -> tuple[list[Array], list[Array]]:
        """Each layer's inputs, and the gradient of each row's loss at its outputs."""
        inputs = [features.astype(np.float64)]
        for matrix, bias in layers[:-1]:
            inputs.append(np.maximum(inputs[-1] @ matrix.T + bias, 0))
        errors = [self._errors(inputs[-1] @ layers[-1][0].T + layers[-1][1], labels)]
        for (matrix, _), active in zip(layers[:0:-1], inputs[:0:-1]):
            errors.insert(0, errors[0] @ matrix * (active > 0))
        return inputs, errors

    def _errors(self, outputs: Array, labels: Array) -> Array:
        targets, errors = self.objective.targets(labels), outputs
        match self.objective.loss:
            case "softmax":
                errors = softmax(outputs, axis=1) - targets
            case "sigmoid":
                errors = expit(outputs) - targets
            case "hinge":
                signs = 2.0 * targets.astype(np.float64) - 1
                errors = -signs * (signs * outputs < 1)
            case "squared":
                errors = 2 * (outputs - targets)
        row_weights = self.objective.row_weights(labels)
        return errors if row_weights is None else errors * row_weights[:, None]

    def _add(
        self, total: list[tuple[Array, Array]], inputs: list[Array], errors: list[Array], grid: Grid
    ) -> None:
        reaches = [np.hypot(lengths(each), 1) for each in inputs]  # a bias has the input 1
        reaches = [np.where(each < _LONGEST_INPUT, each, np.nan) for each in reaches]
        norms = lengths(np.column_stack([lengths(e) * r for e, r in zip(errors, reaches)]))
        factors = grid.factors(norms)
        kept = slice(None) if factors.all() else factors > 0
        for (matrix, bias), taken, error, reach in zip(total, inputs, errors, reaches):
            scale = (math.sqrt(grid.radius) / reach[kept])[:, None]
            whole_errors = np.trunc(error[kept] * (factors[kept, None] / scale))
            matrix += (whole_errors.T @ np.trunc(taken[kept] * scale)).astype(np.int64)
            bias += (whole_errors.T @ np.trunc(scale[:, 0])).astype(np.int64)
