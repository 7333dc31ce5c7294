"""One compiled epoch of gradient descent on a stack of linear layers and ReLUs.

A layer is a matrix [inputs + 1, outputs], whose last row is the bias, with zero columns that fill
it up to whole tiles. All layers lie end to end in one vector.
"""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from unpooled.kernels.compiling import kernel, part_of_kernel, reads, writes
from unpooled.kernels.tiles import HAS_AVX512, VECTOR_BYTES, Accumulator, partial_tile_product
from unpooled.net import Array

LOSSES = ("softmax", "sigmoid", "hinge", "squared")
_SOFTMAX, _SIGMOID, _HINGE = 0, 1, 2


class _Floats(Accumulator):
    rows = 8 if HAS_AVX512 else 6
    vector = ir.VectorType(ir.FloatType(), VECTOR_BYTES // 4)

    def add_product(self, left: Any, right: Any) -> None:
        builder, signature = self.builder, ir.FunctionType(self.vector, [self.vector] * 3)
        name = f"llvm.fmuladd.v{self.vector.count}f32"
        fused = cgutils.get_or_insert_function(builder.module, signature, name)
        builder.store(builder.call(fused, [left, right, builder.load(self.sums)]), self.sums)


_ROWS, _COLUMNS = _Floats.rows, 2 * VECTOR_BYTES // 4
_multiply_tile = partial_tile_product(_Floats)


@part_of_kernel
def _padded(width: int) -> int:
    return -(-width // _COLUMNS) * _COLUMNS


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
def _is_sparse(matrix: Array) -> bool:
    """Judged from a sample. Either answer gives the same product."""
    (height, width), zeros = matrix.shape, 0
    for place in range(64):
        zeros += matrix[place * height // 64, place * 37 % 64 * width // 64] == 0
    return zeros > 42


@part_of_kernel
def _list_nonzero_columns(rows: Array, found: Array) -> int:
    if len(rows) < _ROWS:
        for column in range(len(found)):
            found[column] = column
        return len(found)
    count = 0
    for column in range(len(found)):
        size = np.float32(0)
        for row in range(_ROWS):
            size += abs(rows[row, column])
        found[np.uint64(count)] = column
        count += size != 0
    return count


@kernel(
    reads(numba.float32, 2, "A"),
    reads(numba.float32, 2),
    writes(numba.float32, 2),
    numba.float32,
    numba.boolean,
)
def _product(left: Array, right: Array, out: Array, factor: float, adds: bool) -> None:
    """out = factor * left @ right, or with `adds`, out += that."""
    tile = np.empty((_ROWS, _COLUMNS), np.float32)
    terms, count = np.arange(left.shape[1]), left.shape[1]
    # Images and one-hot rows are mostly zeros. Finding them pays if several tiles then skip them.
    skips = right.shape[1] >= 3 * _COLUMNS and _is_sparse(left)
    for first_row in range(0, len(left), _ROWS):
        if skips:
            count = _list_nonzero_columns(left[first_row : first_row + _ROWS], terms)
        if adds and not count:
            continue
        used = terms[:count]
        for first_column in range(0, right.shape[1], _COLUMNS):
            _multiply_tile(left, right, tile, first_row, first_column, used)
            for row in range(min(_ROWS, len(left) - first_row)):
                target = out[first_row + row, first_column:]
                if adds:
                    for column in range(_COLUMNS):
                        target[column] += factor * tile[row, column]
                else:
                    for column in range(_COLUMNS):
                        target[column] = factor * tile[row, column]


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
    transposed = np.zeros((outputs, _padded(inputs)), np.float32)
    for row in range(outputs):
        for column in range(inputs):
            transposed[row, column] = matrix[column, row]
    below = np.empty((len(gradient), _padded(inputs)), np.float32)
    _product(gradient[:, :outputs], transposed, below, 1, False)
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
        result = np.empty((len(features), _padded(outputs) + _COLUMNS // 2), np.float32)
        _product(values[-1][:, : inputs + 1], _layer(layers, widths, layer), result, 1, False)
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
                    own[column] = np.float32(bright[column]) / np.float32(255)
            else:
                given = reals[batch[row]]
                for column in range(len(given)):
                    own[column] = given[column]
            own[-1] = 1
        values = _forward(layers, widths, features)

        gradient = np.zeros((len(batch), _padded(widths[-1])), np.float32)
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
                _product(inputs, above, _layer(gradients, widths, layer), 1 / len(batch), False)
            else:  # plain SGD takes its step inside the gradient's product
                _product(inputs, above, matrix, -rate / len(batch), True)
        steps += 1
        if len(moments):
            _optimise(layers, gradients, moments, rate, momentum, steps)
    return total
