"""An ONNX graph under construction."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 20  # the first with RegexFullMatch and StringSplit


class Graph:
    """Values are known by name. No name made here is one of the reserved ones."""

    def __init__(self, reserved: Sequence[str]) -> None:
        self.proto = onnx.GraphProto(name="model")
        self.prefix = "_"
        while any(name.startswith(self.prefix) for name in reserved):
            self.prefix += "_"

    def input(self, name: str, element_type: int, row_shape: Sequence[int]) -> str:
        shape: list[str | int] = ["N", *row_shape]
        self.proto.input.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def output(self, name: str, value: str, element_type: int, row_shape: Sequence[int]) -> None:
        shape: list[str | int] = ["N", *row_shape]
        self.proto.node.append(helper.make_node("Identity", [value], [name]))
        self.proto.output.append(helper.make_tensor_value_info(name, element_type, shape))

    def constant(self, values: Any) -> str:
        name = f"{self.prefix}constant{len(self.proto.initializer)}"
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def text(self, texts: str | Sequence[str]) -> str:
        return self.constant(np.array(texts, object))

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """A node's first result. An input is a value's name, or numbers to make a constant of."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        result = f"{self.prefix}{operator}{len(self.proto.node)}"
        results = [result, f"{result}_counts"] if operator == "StringSplit" else [result]
        self.proto.node.append(helper.make_node(operator, names, results, **attributes))
        return result

    def matches(self, text: str, pattern: str) -> str:
        return self.add("RegexFullMatch", text, pattern=pattern)

    def side_by_side(self, blocks: Sequence[str]) -> str:
        return self.add("Concat", *blocks, axis=1)

    def include(self, other: onnx.GraphProto, argument: str) -> str:
        """The output of a graph of one input."""
        other = onnx.compose.add_prefix_graph(other, f"{self.prefix}module/")
        self.proto.node.append(helper.make_node("Identity", [argument], [other.input[0].name]))
        self.proto.node.extend(other.node)
        self.proto.initializer.extend(other.initializer)
        return str(other.output[0].name)
