"""A user's own torch module: from `model.source` or from Python, checked against the data."""

import copy
import inspect
import math
import sys
import types

import torch
from torch import Tensor, nn

from unpooled.data.schema import Label
from unpooled.errors import JobError, suggestion
from unpooled.models.state import mark_start


def build_from(
    source: str, code: bytes, shape: tuple[int, ...], label: Label, seed: int
) -> nn.Module:
    """Run the file's code, and call `build()` or `build(inputs, outputs)`."""
    path, _, name = source.rpartition(":")
    namespace = types.ModuleType("unpooled_model_source")
    namespace.__file__ = str(path)
    sys.modules[namespace.__name__] = namespace  # where dataclasses and tracing look it up
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        try:
            exec(compile(code, path, "exec"), vars(namespace))
            build = getattr(namespace, name, None)
            if build is None:
                known = [key for key, value in vars(namespace).items() if callable(value)]
                raise JobError(f"{path} does not define '{name}'. {suggestion(name, known)}")
            parameters = inspect.signature(build).parameters.values()
            needed = sum(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters)
            module = build(*(math.prod(shape), max(1, len(label.classes)))[:needed])
        except JobError:
            raise
        except Exception as error:  # the user's own code can raise anything
            raise JobError(f"model.source {source} failed: {error!r}") from error
    if not isinstance(module, nn.Module):
        raise JobError(f"model.source {source} must return a torch.nn.Module.")
    return module


def fitted_copy(
    module: nn.Module, shape: tuple[int, ...], label: Label, keeps_types: bool = True
) -> tuple[nn.Module, int]:
    """A copy on the CPU that has run on float32 rows of this shape, and its number of outputs."""
    with torch.random.fork_rng([]), torch.no_grad():
        try:
            own = copy.deepcopy(module).to("cpu", None if keeps_types else torch.float32).eval()
            _accept_float32(own)
            outputs = own(torch.zeros(2, *shape))
        except Exception as error:  # as above
            reason = str(error).partition("\n")[0]
            raise JobError(
                f"The module cannot take the encoded rows, whose shape is {shape} (each category "
                f"has an input of its own): {reason}"
            ) from error
    wanted = {len(label.classes), 1} if len(label.classes) == 2 else {len(label.classes) or 1}
    found = tuple(outputs.shape) if isinstance(outputs, torch.Tensor) else type(outputs).__name__
    if found not in [(2,)] * (1 in wanted) + [(2, width) for width in wanted]:
        raise JobError(
            f"The module must give {' or '.join(map(str, sorted(wanted)))} output(s) for each row, "
            f"but for 2 rows it gave {found}."
        )
    if not any(each.requires_grad for each in own.parameters()):
        raise JobError("The module has no weights to train.")
    last = own[-1] if isinstance(own, nn.Sequential) else None
    if label.classes and isinstance(last, nn.Softmax | nn.Sigmoid):
        raise JobError(f"The module must give logits. Remove its final {type(last).__name__}.")
    mark_start(own)
    return own, outputs[0].numel()


def _accept_float32(module: nn.Module) -> None:
    """A module whose weights all have another type is given its rows in that type."""
    kinds = {each.dtype for each in module.parameters() if each.is_floating_point()}
    if len(kinds) == 1 and torch.float32 not in kinds:
        module.register_forward_pre_hook(_cast_rows)


def _cast_rows(module: nn.Module, rows: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    dtype = next(each.dtype for each in module.parameters() if each.is_floating_point())
    return tuple(each.to(dtype) if each.is_floating_point() else each for each in rows)
