"""From torch's recorded operations to a Graph, with the rewrites that save messages.

ReLU's bit is computed once and reused on the way back, a bias is added before its product's
truncation, and the learning rate is folded into the last truncation of each gradient.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
import torch
from torch import fx

from unpooled.mpc.learning.graph import Graph, Node, Operation

_UNCHANGED = {"alias", "clone", "contiguous", "detach", "lift_fresh_copy"}
_RESHAPES = {"_unsafe_view", "reshape", "squeeze", "unsqueeze", "view"}


class Unsupported(Exception):
    """The name of an operation that has no translation."""


class _Value(int):
    """A node's place in the graph, as distinct from a number in the model's code."""


class Translation:
    """The recording takes the weights, the features and, in training, the loss's gradient."""

    def __init__(self, recorded: fx.GraphModule, weights: list[str], trained: list[str]) -> None:
        self._recorded, self._trained = recorded, trained
        self._nodes: list[Node] = []
        self._values: dict[fx.Node, _Value] = {}
        self._relu_bits: dict[_Value, _Value] = {}
        inputs = [node for node in recorded.graph.nodes if node.op == "placeholder"]
        for name, node in zip(weights, inputs):
            self._values[node] = self._emit("weights", shape=_shape(node), name=name)
        features = inputs[len(weights)]
        self._values[features] = self._emit("features", shape=_shape(features))
        self._loss_gradient = inputs[-1] if trained else None
        self._results: list[fx.Node] = recorded.graph.output_node().all_input_nodes
        self._gradients: Sequence[fx.Node] = []
        if trained:
            self._gradients = recorded.graph.output_node().args[0][1:]  # type: ignore[assignment, index]

    def graph(self) -> Graph:
        for node in self._recorded.graph.nodes:
            if node.op in ("call_function", "get_attr"):
                self._values[node] = self._translate(node)
        gradients = [self._value(node) for node in self._gradients]
        output = self._value(self._results[0])
        uses = Counter([output, *gradients, *(each for n in self._nodes for each in n.inputs)])
        steps = {name: self._step(value, uses) for name, value in zip(self._trained, gradients)}
        return Graph(self._nodes, int(output), steps)

    def _step(self, gradient: _Value, uses: Counter[int]) -> int:
        source = int(gradient)
        while uses[source] == 1 and self._nodes[source].op in ("permute", "reshape"):
            source = self._nodes[source].inputs[0]
        if uses[source] == 1 and self._nodes[source].op == "matmul":
            self._nodes[source] = msgspec.structs.replace(self._nodes[source], is_step=True)
            return int(gradient)
        return int(self._emit("step", gradient))

    def _value(self, node: fx.Node) -> _Value:
        if node is self._loss_gradient and node not in self._values:
            self._values[node] = self._emit("loss_gradient", self._value(self._results[0]))
        return self._values[node]

    def _emit(
        self, op: Operation, *inputs: _Value, shape: Sequence[int] | None = None, **keys: Any
    ) -> _Value:
        if shape is None:
            shape = torch.broadcast_shapes(*(self._nodes[each].shape for each in inputs))
        self._nodes.append(Node(op, tuple(map(int, inputs)), tuple(shape) or (1,), **keys))
        return _Value(len(self._nodes) - 1)

    def _constant(self, values: Any) -> _Value:
        tensor = torch.as_tensor(values).double()
        return self._emit("constant", shape=tensor.shape, reals=tuple(tensor.flatten().tolist()))

    def _translate(self, node: fx.Node) -> _Value:
        if node.op == "get_attr":
            return self._constant(getattr(self._recorded, str(node.target)))
        if not isinstance(node.target, torch._ops.OpOverload):
            raise Unsupported(getattr(node.target, "__name__", node.target))
        name = node.target.overloadpacket.__name__
        if not isinstance(node.meta.get("val"), torch.Tensor):
            raise Unsupported(name)
        given: list[Any] = list(fx.node.map_arg(node.args, self._value))
        shape = _shape(node)
        found = self._rearrangement(name, given, shape)
        if found is None:
            found = self._arithmetic(name, given, dict(node.kwargs), shape)
        if found is None:
            found = self._activation(name, given)
        if found is None or not node.meta["val"].is_floating_point():
            raise Unsupported(name)
        return found

    def _rearrangement(self, name: str, given: list[Any], shape: tuple[int, ...]) -> _Value | None:
        match name, given:
            case _, [x, *_] if name in _UNCHANGED or name == "_to_copy":
                return _Value(x)
            case _, [x, *_] if name in _RESHAPES:
                return self._emit("reshape", x, shape=shape)
            case "t", [x]:
                return self._emit("permute", x, shape=shape, integers=(1, 0)[-len(shape) :])
            case "permute", [x, axes]:
                return self._emit("permute", x, shape=shape, integers=tuple(axes))
            case "transpose", [x, first, second]:
                axes = list(range(len(shape)))
                axes[first], axes[second] = axes[second], axes[first]
                return self._emit("permute", x, shape=shape, integers=tuple(axes))
            case "expand", [x, *_]:
                return self._emit("broadcast", x, shape=shape)
            case "cat", [parts, *axis]:
                return self._emit("concatenate", *parts, shape=shape, integers=tuple(axis or [0]))
            case "slice", [x, *place]:
                place += [0, None, None, 1][len(place) :]
                return self._emit("slice", x, shape=shape, integers=_span(self._shape(x), *place))
            case "slice_backward", [x, whole, *place]:
                return self._emit("pad", x, shape=shape, integers=_span(whole, *place))
            case "sum" | "mean", [x, *how]:
                axes = how[0] if how and how[0] else range(len(self._shape(x)))
                total = self._emit("sum", x, shape=shape, integers=tuple(axes))
                terms = math.prod(self._shape(x)[axis] for axis in axes)
                return total if name == "sum" else self._times(total, 1 / terms)
            case "zeros" | "zeros_like" | "new_zeros", _:
                return self._emit("broadcast", self._constant(0), shape=shape)
        return None

    def _arithmetic(
        self, name: str, given: list[Any], keys: dict[str, Any], shape: tuple[int, ...]
    ) -> _Value | None:
        match name, given:
            case "mm", [x, y]:
                return self._emit("matmul", x, y, shape=shape)
            case "addmm", [bias, x, y] if not keys:
                return self._emit("matmul", x, y, bias, shape=shape)
            case "add" | "sub", [x, y]:
                return self._plus(x, y, keys.get("alpha", 1) * (1 if name == "add" else -1))
            case "rsub", [x, y] if not keys:
                return self._plus(y, x, -1)
            case "neg", [x]:
                return self._times(x, -1)
            case "mul", [x, y]:
                return self._times(x, y)
            case "div", [x, y] if not isinstance(y, _Value) and not keys:
                return self._times(x, 1 / y)
        return None

    def _activation(self, name: str, given: list[Any]) -> _Value | None:
        match name, given:
            case "relu", [x]:
                bit = self._emit("is_positive", x)
                result = self._emit("keep", bit, x)
                self._relu_bits[result] = bit
                return result
            case "threshold_backward", [gradient, result, 0] if result in self._relu_bits:
                return self._emit("keep", self._relu_bits[result], gradient)
            case "sigmoid", [x]:
                return self._emit("sigmoid", x)
            case "sigmoid_backward", [gradient, result]:
                return self._times(gradient, self._times(result, self._plus(1, result, -1)))
            case "tanh", [x]:
                return self._emit("tanh", x)
            case "tanh_backward", [gradient, result]:
                return self._times(gradient, self._plus(1, self._times(result, result), -1))
        return None

    def _plus(self, x: _Value | float, y: _Value | float, factor: float) -> _Value:
        """x + y * factor"""
        first, second = (
            each if isinstance(each, _Value) else self._constant(each) for each in (x, y)
        )
        return self._emit("add", first, self._times(second, factor))

    def _times(self, x: _Value, y: _Value | float) -> _Value:
        if isinstance(y, _Value):
            return self._emit("multiply", x, y)
        if y in (1, -1):
            return x if y == 1 else self._emit("negate", x)
        return self._emit("scale", x, reals=(float(y),))

    def _shape(self, x: _Value) -> tuple[int, ...]:
        return self._nodes[x].shape


def _shape(node: fx.Node) -> tuple[int, ...]:
    return tuple(node.meta["val"].shape) or (1,)


def _span(
    shape: Sequence[int], axis: int, start: int | None, stop: int | None, stride: int
) -> tuple[int, ...]:
    return axis % len(shape), *slice(start, stop, stride).indices(shape[axis])
