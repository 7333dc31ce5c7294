"""Trace a torch module's forward and backward passes once, and translate them into a Graph."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.fx.experimental.proxy_tensor import make_fx

from unpooled.errors import Error, JobError
from unpooled.mpc.learning.graph import Graph
from unpooled.mpc.learning.translation import Translation, Unsupported


def trace(module: nn.Module, shape: tuple[int, ...], *, training: bool) -> Graph:
    """The graph for one batch of this shape. Call it before any party's thread starts."""
    weights = {name: value.detach() for name, value in module.named_parameters()}
    trained = [name for name, value in module.named_parameters() if value.requires_grad]
    module.train(training)

    def forward(weights: Mapping[str, Tensor], features: Tensor) -> Tensor:
        outputs: Tensor = torch.func.functional_call(module, dict(weights), (features,))
        return outputs.reshape(len(features), -1)

    def forward_and_back(
        weights: dict[str, Tensor], features: Tensor, loss_gradient: Tensor
    ) -> list[Tensor]:
        outputs, pull_back, *_ = torch.func.vjp(
            lambda *values: forward(weights | dict(zip(trained, values)), features),
            *[weights[name] for name in trained],
        )
        return [outputs, *pull_back(loss_gradient)]

    features = torch.zeros(shape)
    try:
        # The forward pass alone comes first, since its operations can be traced to their layers.
        graph = Translation(_record(forward, weights, features), list(weights), []).graph()
        if not training:
            return graph
        outputs = forward(weights, features)
        traced = _record(forward_and_back, weights, features, torch.zeros_like(outputs))
        return Translation(traced, list(weights), trained).graph()
    except Unsupported as error:
        raise JobError(
            f"The model uses '{error}'{_layer_using(str(error), module, features)}, which secret "
            "sharing does not support. Change the layer, or use a federated method."
        ) from None
    except Error:
        raise
    except Exception as error:  # the user's own forward can raise anything
        reason = str(error).partition("\n")[0]
        raise JobError(f"The model cannot be traced for secret sharing: {reason}") from error


def _record(function: Callable[..., Any], *arguments: Any) -> fx.GraphModule:
    # Functionalising turns in-place operations, such as ReLU(inplace=True), into ordinary ones.
    recorded = make_fx(function)(*arguments)
    if any(_changes_input(node) for node in recorded.graph.nodes):
        recorded = make_fx(torch.func.functionalize(recorded))(*arguments)
    recorded.graph.eliminate_dead_code(lambda node: node.op in ("placeholder", "output"))
    return recorded


def _changes_input(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _layer_using(operation: str, module: nn.Module, features: Tensor) -> str:
    """Words that name the innermost layer whose forward pass runs an operation."""
    found: list[str] = []
    layers = {layer: name for name, layer in module.named_modules() if name}

    def inspect(layer: nn.Module, arguments: tuple[Any, ...], _: Any) -> None:
        nodes = _record(lambda *given: layer.forward(*given), *arguments).graph.nodes
        if any(str(node.target).startswith(f"aten.{operation}.") for node in nodes):
            found.append(f" in layer '{layers[layer]}' ({type(layer).__name__})")

    hooks = [each.register_forward_hook(inspect) for each in layers if not list(each.children())]
    try:
        module(features)
    except Exception:  # the name is a courtesy, and the error stands without it
        return ""
    finally:
        for hook in hooks:
            hook.remove()
    return found[0] if found else ""
