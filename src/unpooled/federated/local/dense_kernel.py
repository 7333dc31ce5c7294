"""One compiled epoch of gradient descent on a stack of linear layers and ReLUs.

A layer is a matrix [inputs + 1, outputs], whose last row is the bias, with zero columns that fill
it up to whole tiles. All layers lie end to end in one vector.
"""

import math

import numba
import numpy as np

from unpooled.federated.local.dense_product import COLUMNS, aligned, product
from unpooled.kernels.compiling import kernel, part_of_kernel, reads, writes
from unpooled.net import Array

LOSSES = ("softmax", "sigmoid", "hinge", "squared")
_SOFTMAX, _SIGMOID, _HINGE = 0, 1, 2


@part_of_kernel
def _padded(width: int) -> int:
    return -(-width // COLUMNS) * COLUMNS


@kernel(reads(numba.int64, 1))
def layers_size(widths: Array) -> int:
    size = 0
    for layer in range(len(widths) - 1):
        size += (widths[layer] + 1) * _padded(widths[layer + 1])
    return size


@part_of_kernel
def _layer(vector: Array, widths: Array, layer: int) -> Array:
    start, end = layers_size(widths[: layer + 1]), layers_size(widths[: layer + 2])
    return vector[start:end].reshape((widths[layer] + 1, -1))


@kernel(reads(numba.float32, 1), reads(numba.int64, 1), writes(numba.float32, 1))
def load_layers(weights: Array, widths: Array, layers: Array) -> None:
    """From torch's order: each layer's [outputs, inputs] matrix, then its bias."""
    for layer in range(len(widths) - 1):
        matrix, inputs, outputs = _layer(layers, widths, layer), widths[layer], widths[layer + 1]
        theirs = weights[: inputs * outputs].reshape((outputs, inputs))
        for row in range(inputs):
            for column in range(outputs):
                matrix[row, column] = theirs[column, row]
        for column in range(outputs):
            matrix[inputs, column] = weights[inputs * outputs + column]
        weights = weights[(inputs + 1) * outputs :]


@kernel(writes(numba.float32, 1), reads(numba.int64, 1), writes(numba.float32, 1))
def store_layers(layers: Array, widths: Array, weights: Array) -> None:
    for layer in range(len(widths) - 1):
        matrix, inputs, outputs = _layer(layers, widths, layer), widths[layer], widths[layer + 1]
        theirs = weights[: inputs * outputs].reshape((outputs, inputs))
        for first in range(0, inputs, 16):
            for column in range(outputs):
                for row in range(first, min(first + 16, inputs)):
                    theirs[column, row] = matrix[row, column]
        for column in range(outputs):
            weights[inputs * outputs + column] = matrix[inputs, column]
        weights = weights[(inputs + 1) * outputs :]


@part_of_kernel
def _loss_and_gradient(loss: int, scores: Array, label: float, gradient: Array) -> float:
    """For one row. With several scores the label is a class's number, with one it is the target."""
    if loss == _SOFTMAX:
        top, total = scores.max(), 0.0
        for each in range(len(scores)):
            gradient[each] = math.exp(scores[each] - top)
            total += gradient[each]
        for each in range(len(scores)):
            share = gradient[each] / total
            # Tiny shares would go on as denormal numbers, which are slow.
            gradient[each] = (share if share > 1e-20 else 0) - (each == label)
        return math.log(total) + float(top - scores[int(label)])
    total = 0.0
    for each in range(len(scores)):
        score = float(scores[each])
        target = label if len(scores) == 1 else 1.0 * (each == label)
        if loss == _SIGMOID:
            gradient[each] = 1 / (1 + math.exp(-max(score, -46.0))) - target
            total += max(score, 0.0) - score * target + math.log1p(math.exp(-abs(score)))
        elif loss == _HINGE:
            sign = 2 * target - 1
            gradient[each] = -sign if sign * score < 1 else 0
            total += max(0.0, 1 - sign * score)
        else:
            gradient[each] = 2 * (score - target)
            total += (score - target) ** 2
    return total


@part_of_kernel
def _optimise(
    layers: Array, gradient: Array, moments: Array, rate: float, momentum: float, step: int
) -> None:
    """torch.optim's SGD with momentum for one row of moments, and its Adam for two."""
    first, second = moments[0], moments[-1]
    if len(moments) == 1:
        for each in range(len(layers)):
            first[each] = momentum * first[each] + gradient[each]
            layers[each] -= rate * first[each]
        return
    rate, correction = rate / (1 - 0.9**step), 1 / (1 - 0.999**step)
    for each in range(len(layers)):
        first[each] = 0.9 * first[each] + 0.1 * gradient[each]
        second[each] = 0.999 * second[each] + 0.001 * gradient[each] ** 2
        layers[each] -= rate * first[each] / (math.sqrt(second[each] * correction) + 1e-8)


@part_of_kernel
def _backward(values: Array, matrix: Array, gradient: Array, inputs: int, outputs: int) -> Array:
    """The gradient at a layer's inputs, before their ReLU, from that at its outputs."""
    transposed = aligned(outputs, _padded(inputs))
    transposed[:, inputs:] = 0
    for row in range(outputs):
        for column in range(inputs):
            transposed[row, column] = matrix[column, row]
    below = aligned(len(gradient), _padded(inputs))
    product(gradient[:, :outputs], transposed, below, 1, False)
    for row in range(len(below)):
        for column in range(inputs):
            below[row, column] = below[row, column] if values[row, column] > 0 else 0
    return below


@part_of_kernel
def _forward(layers: Array, widths: Array, features: Array) -> list[Array]:
    """Each layer's inputs, followed by a 1 for the bias; then the last layer's outputs."""
    values = [features]
    for layer in range(len(widths) - 1):
        inputs, outputs = widths[layer], widths[layer + 1]
        result = aligned(len(features), _padded(outputs) + COLUMNS // 2)
        product(values[-1][:, : inputs + 1], _layer(layers, widths, layer), result, 1, False)
        if layer < len(widths) - 2:
            for row in result:
                for column in range(outputs):
                    row[column] = 0 if row[column] < 0 else row[column]
                row[outputs] = 1
        values.append(result)
    return values


@kernel(
    reads(numba.uint8, 2),
    reads(numba.float32, 2),
    reads(numba.float32, 2),
    reads(numba.int64, 1),
    reads(numba.int64, 1),
    writes(numba.float32, 1),
    writes(numba.float32, 2),
    numba.types.Tuple((numba.int64, numba.int64, numba.int64, numba.float64, numba.float64)),
)
def train_epoch(
    pixels: Array,
    reals: Array,
    labels: Array,
    order: Array,
    widths: Array,
    layers: Array,
    moments: Array,
    settings: tuple[int, int, int, float, float],
) -> float:
    """The summed loss. Either `pixels` or `reals` is empty. `labels` has rows (label, weight)."""
    loss, batch_size, steps, rate, momentum = settings
    gradients = np.empty(len(layers) if len(moments) else 0, np.float32)
    total = 0.0
    for start in range(0, len(order), batch_size):
        batch = order[start : start + batch_size]
        features = np.empty((len(batch), widths[0] + 1), np.float32)
        for row in range(len(batch)):
            own = features[row]
            if len(pixels):
                bright = pixels[batch[row]]
                for column in range(len(bright)):
                    own[column] = np.float32(bright[column]) * np.float32(1 / 255)
            else:
                given = reals[batch[row]]
                for column in range(len(given)):
                    own[column] = given[column]
            own[-1] = 1
        values = _forward(layers, widths, features)

        gradient = aligned(len(batch), _padded(widths[-1]))
        gradient[:] = 0
        for row in range(len(batch)):
            label, weight = labels[batch[row], 0], labels[batch[row], 1]
            scores = values[-1][row, : widths[-1]]
            total += weight * _loss_and_gradient(loss, scores, label, gradient[row])
            for column in range(widths[-1]):
                gradient[row, column] *= weight
        for layer in range(len(widths) - 2, -1, -1):
            matrix, above = _layer(layers, widths, layer), gradient
            if layer:
                gradient = _backward(values[layer], matrix, above, widths[layer], widths[layer + 1])
            inputs = values[layer][:, : widths[layer] + 1].T
            if len(moments):
                product(inputs, above, _layer(gradients, widths, layer), 1 / len(batch), False)
            else:  # plain SGD takes its step inside the gradient's product
                product(inputs, above, matrix, -rate / len(batch), True)
        steps += 1
        if len(moments):
            _optimise(layers, gradients, moments, rate, momentum, steps)
    return total
