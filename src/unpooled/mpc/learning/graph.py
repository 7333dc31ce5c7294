"""A model's forward and backward passes as a small graph that holds no code."""

from typing import Literal, TypeAlias

import msgspec

Operation: TypeAlias = Literal[
    # Sources
    "features",
    "weights",
    "constant",
    # Free of messages
    "reshape",
    "permute",
    "broadcast",
    "slice",
    "pad",
    "concatenate",
    "sum",
    "add",
    "negate",
    # With messages
    "scale",
    "multiply",
    "matmul",
    "is_positive",
    "keep",
    "sigmoid",
    "tanh",
    "loss_gradient",
    "step",
]


class Node(msgspec.Struct, frozen=True, omit_defaults=True):
    op: Operation
    inputs: tuple[int, ...]  # the places of earlier nodes
    shape: tuple[int, ...]
    integers: tuple[int, ...] = ()  # axes and positions
    reals: tuple[float, ...] = ()
    name: str = ""
    # The result is the step for a weight: its truncation also applies the learning rate.
    is_step: bool = False


class Graph(msgspec.Struct, frozen=True):
    nodes: list[Node]
    output: int
    steps: dict[str, int]  # by weight, the node to subtract from it; empty for prediction
