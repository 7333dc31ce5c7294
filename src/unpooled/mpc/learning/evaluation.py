"""Evaluate a Graph on shares, sending independent operations in the same exchanges."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from unpooled.crypto.ring import matmul
from unpooled.mpc.fixed import Fixed, functions
from unpooled.mpc.learning.graph import Graph, Node
from unpooled.net import Array

_WITH_MESSAGES = {
    *("scale", "multiply", "matmul", "is_positive", "keep"),
    *("sigmoid", "tanh", "loss_gradient", "step"),
}


@dataclass
class Sources:
    features: Fixed
    weights: Mapping[str, Fixed]
    loss_gradient: Callable[[Fixed], Fixed] | None = None
    # Steps are halved this many times as they are truncated: the learning rate's power of two.
    halvings: int = 0


class Evaluator:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._waves = _schedule(graph)

    def __call__(self, sources: Sources) -> tuple[Fixed, dict[str, Fixed]]:
        """The model's outputs, and the step for each trained weight."""
        values: dict[int, Any] = {}

        def evaluate(place: int) -> Any:
            node = self.graph.nodes[place]
            return _apply(node, [values[each] for each in node.inputs], sources)

        for free, paid in self._waves:
            for place in free:
                values[place] = evaluate(place)
            tasks = [partial(evaluate, place) for place in paid]
            values.update(zip(paid, sources.features.protocol.together(tasks)))
        steps = {name: values[place] for name, place in self.graph.steps.items()}
        return values[self.graph.output], steps


def _schedule(graph: Graph) -> list[tuple[list[int], list[int]]]:
    """Waves of nodes: first those that need no messages, then those that share exchanges."""
    waves: list[tuple[list[int], list[int]]] = []
    ready: list[int] = []  # by node, the first wave that can use its result
    for place, node in enumerate(graph.nodes):
        wave = max((ready[each] for each in node.inputs), default=0)
        if wave == len(waves):
            waves.append(([], []))
        paid = node.op in _WITH_MESSAGES
        waves[wave][paid].append(place)
        ready.append(wave + paid)
    return waves


def _apply(node: Node, inputs: list[Any], sources: Sources) -> Any:
    fraction = sources.features.fraction
    match node.op, inputs:
        case "features", []:
            return sources.features
        case "weights", []:
            return sources.weights[node.name]
        case "constant", []:
            values = np.reshape(node.reals, node.shape)
            return Fixed.constant(sources.features.protocol, values, fraction)
        case "matmul", [x, y, *bias]:
            x = x.halved(sources.halvings) if node.is_step else x
            return x.times(y, fraction, matmul, *bias)
        case "step", [x]:
            return x.halved(sources.halvings).at(fraction)
        case "loss_gradient", [x] if sources.loss_gradient:
            return sources.loss_gradient(x)
        case "is_positive", [x]:
            return (-x).is_negative()
        case "keep", [bit, x]:
            return bit.keep(x)
        case "sigmoid", [x]:
            return functions.sigmoid(x)
        case "tanh", [x]:
            return functions.tanh(x)
        case "scale", [x]:
            return x.scaled(node.reals[0], fraction)
        case "multiply", [x, y]:
            return x.times(y)
        case "add", [x, y]:
            return x + y
        case "negate", [x]:
            return -x
        case "concatenate", _:
            return Fixed.join(partial(np.concatenate, axis=node.integers[0]), inputs)
        case "sum", [x]:
            return x.sum(node.integers).rearrange(lambda values: values.reshape(node.shape))
        case _, [x]:
            return x.rearrange(partial(_rearrange, node))
    raise ValueError(f"malformed node: {node}")


def _rearrange(node: Node, values: Array) -> Array:
    match node.op:
        case "reshape":
            return values.reshape(node.shape)
        case "permute":
            return values.transpose(node.integers)
        case "broadcast":
            return np.broadcast_to(values, node.shape)
        case "slice":
            return values[_index(node)]
        case "pad":
            padded = np.zeros(node.shape, np.uint64)
            padded[_index(node)] = values
            return padded
    raise ValueError(f"malformed node: {node}")


def _index(node: Node) -> tuple[slice, ...]:
    axis, *span = node.integers
    return *[slice(None)] * axis, slice(*span)
