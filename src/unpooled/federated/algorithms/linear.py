"""An owner's rows under a model of one layer, for algorithms that step one row at a time.

A model is a matrix here, with a row for each output and the bias in its last column.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numba import float32, float64, int64

from unpooled.data.examples import Examples
from unpooled.kernels.compiling import kernel, part_of_kernel, reads, writes
from unpooled.models.objective import Objective
from unpooled.net import Array

_LOSSES = "softmax", "sigmoid", "hinge", "squared"
_SOFTMAX, _SIGMOID, _HINGE, _SQUARED = range(4)
# The most that a loss's slope changes with an output. The hinge has no bound, and 1 stands in.
_CURVATURE = 0.5, 0.25, 1.0, 2.0


def as_matrix(vector: Array, outputs: int) -> Array:
    matrix = np.column_stack([vector[:-outputs].reshape(outputs, -1), vector[-outputs:]])
    return matrix.astype(np.float64)


def as_vector(matrix: Array) -> Array:
    return np.concatenate([matrix[:, :-1].ravel(), matrix[:, -1]]).astype(np.float32)


class LinearRows(NamedTuple):
    x: Array  # with a last column of ones
    targets: Array
    importance: Array  # each row's class weight
    loss: int

    @classmethod
    def of(cls, examples: Examples, objective: Objective) -> Self:
        ones, labels = np.ones(examples.rows, np.float32), examples.labels()
        importance = objective.row_weights(labels)
        return cls(
            np.column_stack([examples.flat_features(slice(None)), ones]),
            objective.targets(labels).astype(np.float64),
            (ones if importance is None else importance).astype(np.float64),
            _LOSSES.index(objective.loss),
        )

    def outputs(self, model: Array) -> Array:
        return np.asarray(self.x @ model.T.astype(np.float32), np.float64)

    def mean(self, by_row: Array) -> float:
        return float(self.importance @ by_row) / len(self.x)

    def combined(self, coefficients: Array) -> Array:
        """The mean of the rows, each times its coefficients: of slopes, that is the gradient."""
        weighted = (coefficients.T * self.importance).astype(np.float32)
        return np.asarray(weighted @ self.x, np.float64) / len(self.x)

    def losses(self, outputs: Array) -> Array:
        if self.loss == _SOFTMAX:
            terms = self.targets * (np.logaddexp.reduce(outputs, 1, keepdims=True) - outputs)
        elif self.loss == _SIGMOID:
            terms = np.logaddexp(0, outputs) - self.targets * outputs
        elif self.loss == _HINGE:
            terms = np.maximum(0, 1 - (2 * self.targets - 1) * outputs)
        else:
            terms = (outputs - self.targets) ** 2
        return np.asarray(terms.sum(1))

    def slopes(self, outputs: Array) -> Array:
        slopes = outputs.copy()
        _to_slopes(slopes, self.targets, self.loss)
        return slopes

    def conjugates(self, duals: Array) -> Array:
        """Each loss's convex conjugate, at minus the row's dual variables."""
        if self.loss == _HINGE:
            terms = (1 - 2 * self.targets) * duals
        elif self.loss == _SQUARED:
            terms = duals * (duals / 4 - self.targets)
        else:
            shares = self.targets - duals
            shares = np.hstack([shares, 1 - shares]) if self.loss == _SIGMOID else shares
            terms = shares * np.log(np.maximum(shares, 1e-300))
        return np.asarray(terms.sum(1))

    def curvatures(self, scaling: Array) -> Array:
        """A bound on each row's, when its gradient is scaled by column."""
        lengths = np.einsum("ij,ij,j->i", self.x, self.x, scaling.astype(np.float32))
        return np.asarray(_CURVATURE[self.loss] * self.importance * lengths)


@part_of_kernel
def _to_slope(outputs: Array, targets: Array, loss: int) -> None:
    """Replace one row's outputs by the loss's derivatives with respect to them."""
    total, largest = 0.0, -np.inf
    if loss == _SOFTMAX:
        for value in outputs:
            largest = max(largest, value)
        for value in outputs:
            total += math.exp(value - largest)
    for k in range(len(outputs)):
        if loss == _SOFTMAX:
            outputs[k] = math.exp(outputs[k] - largest) / total - targets[k]
        elif loss == _SIGMOID:
            outputs[k] = 1 / (1 + math.exp(-outputs[k])) - targets[k]
        elif loss == _HINGE:
            sign = 2 * targets[k] - 1
            outputs[k] = -sign if sign * outputs[k] < 1 else 0.0
        else:
            outputs[k] = 2 * (outputs[k] - targets[k])


@part_of_kernel
def _score(model: Array, row: Array, outputs: Array) -> None:
    for k in range(len(model)):
        total = 0.0
        for j in range(len(row)):
            total += model[k, j] * row[j]
        outputs[k] = total


_VECTOR, _MATRIX, _CHANGED = reads(float64, 1), reads(float64, 2), writes(float64, 2)
_ROWS_IN_ORDER = reads(float32, 2), _MATRIX, _VECTOR, int64, reads(int64, 1)


@kernel(_CHANGED, _MATRIX, int64)
def _to_slopes(outputs: Array, targets: Array, loss: int) -> None:
    for i in range(len(outputs)):
        _to_slope(outputs[i], targets[i], loss)


@kernel(*_ROWS_IN_ORDER, _CHANGED, _MATRIX, _MATRIX, _VECTOR, float64, float64)
def variance_reduced_steps(
    x: Array,
    targets: Array,
    importance: Array,
    loss: int,
    order: Array,
    model: Array,
    anchor: Array,
    gradient: Array,
    scaling: Array,
    step: float,
    l2: float,
) -> None:
    """For each row: model -= step (scaling [its gradient - its gradient at anchor] + gradient)."""
    now, before = np.empty(len(model)), np.empty(len(model))
    for i in order:
        _score(model, x[i], now)
        _score(anchor, x[i], before)
        _to_slope(now, targets[i], loss)
        _to_slope(before, targets[i], loss)
        for k in range(len(model)):
            slope = importance[i] * (now[k] - before[k])
            for j in range(x.shape[1]):
                difference = slope * x[i, j] + l2 * (model[k, j] - anchor[k, j])
                model[k, j] -= step * (scaling[j] * difference + gradient[k, j])


@kernel(*_ROWS_IN_ORDER, _CHANGED, _CHANGED, float64)
def dual_steps(
    x: Array,
    targets: Array,
    importance: Array,
    loss: int,
    order: Array,
    model: Array,
    duals: Array,
    reach: float,
) -> None:
    """Dual coordinate ascent, where a row's duals move the model by `reach` times the row.

    A step is exact for the hinge and for squared error. For cross-entropy it goes towards minus the
    slope, as far as the loss's curvature guarantees a gain.
    """
    outputs = np.empty(len(model))
    for i in order:
        pull, stiffness = reach * importance[i], 0.0
        for value in x[i]:
            stiffness += pull * value * value
        _score(model, x[i], outputs)
        if loss != _HINGE:
            _to_slope(outputs, targets[i], loss)
        for k in range(len(model)):
            if loss == _HINGE:
                sign = 2 * targets[i, k] - 1
                wanted = sign * duals[i, k] + (1 - sign * outputs[k]) / stiffness
                change = sign * min(1.0, max(0.0, wanted)) - duals[i, k]
            else:
                change = -(outputs[k] + duals[i, k]) / (1 + stiffness * _CURVATURE[loss])
            duals[i, k] += change
            for j in range(x.shape[1]):
                model[k, j] += pull * change * x[i, j]
