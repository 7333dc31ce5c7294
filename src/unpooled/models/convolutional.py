"""The kinds `cnn` and `lenet`."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from unpooled.errors import DataError

_SMALLEST_SIDE = 4
_KERNEL = 5


class ChannelsFirst(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.permute(0, 3, 1, 2)


def cnn(shape: tuple[int, ...], channels: Sequence[int], outputs: int) -> nn.Sequential:
    return _network("cnn", shape, channels, (128, outputs))


def lenet(shape: tuple[int, ...], outputs: int) -> nn.Sequential:
    """The sizes of LeNet-5 (LeCun et al., 1998), with ReLU and max-pooling."""
    return _network("lenet", shape, (6, 16), (120, 84, outputs))


def _network(
    kind: str, shape: tuple[int, ...], channels: Sequence[int], widths: Sequence[int]
) -> nn.Sequential:
    layers, (depth, height, width) = _as_images(kind, shape)
    for place, count in enumerate(channels):
        # LeNet's second convolution has no padding, if the image is large enough for that.
        trimmed = _KERNEL - 1 if kind == "lenet" and place and min(height, width) >= 12 else 0
        layers.append(nn.Conv2d(depth, count, _KERNEL, padding=0 if trimmed else _KERNEL // 2))
        depth, height, width = count, height - trimmed, width - trimmed
        if min(height, width) >= _SMALLEST_SIDE:
            layers.append(nn.MaxPool2d(2))
            height, width = height // 2, width // 2
        layers.append(nn.ReLU())  # the same as before the pooling, on a quarter of the values
    layers.append(nn.Flatten())
    for inputs, outputs in pairwise([depth * height * width, *widths]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def _as_images(kind: str, shape: tuple[int, ...]) -> tuple[list[nn.Module], tuple[int, ...]]:
    """The layers that make rows (channels, height, width), and those sizes."""
    layers: list[nn.Module] = []
    image: tuple[int, ...] = ()
    match shape:
        case (size,) if (side := math.isqrt(size)) ** 2 == size:
            layers, image = [nn.Unflatten(1, (1, side, side))], (1, side, side)
        case (height, width):
            layers, image = [nn.Unflatten(1, (1, height))], (1, height, width)
        case (first, middle, last) if last < first:
            layers, image = [ChannelsFirst()], (last, first, middle)
        case (_, _, _):
            image = shape
    if not image or min(image[1:]) < _SMALLEST_SIDE:
        raise DataError(
            f"The kind '{kind}' takes images of {_SMALLEST_SIDE} x {_SMALLEST_SIDE} or more, as "
            f"(H, W), (C, H, W), (H, W, C) or a flat square, and these rows have the shape {shape}."
            ' Reshape them, or use model.kind = "mlp".'
        )
    return layers, image
