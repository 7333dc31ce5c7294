"""The two kinds of file that torch loads alone: an exported program, and TorchScript."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import fx

from unpooled.errors import Error, JobError
from unpooled.models.export.interface import TORCH_EXTRA_FILE, interface_record
from unpooled.models.export.torch_pipeline import Pipeline
from unpooled.models.program import cause_of, export_for_any_batch, quietly
from unpooled.models.trained import Trained


def exported_program_file(model: Trained) -> bytes:
    file = io.BytesIO()
    with _writing("an exported program", "Name a .pt file for TorchScript."):
        torch.export.save(_exported(model), file, extra_files=_extra_files(model))
    return file.getvalue()


def torchscript_file(model: Trained) -> bytes:
    file = io.BytesIO()
    with _writing("TorchScript", "Name a .pt2 file for an exported program."):
        # Tracing would fix the batch size wherever the module reads it.
        script = torch.jit.script(_scriptable(_exported(model)))
        torch.jit.save(script, file, _extra_files(model))
    return file.getvalue()


@contextmanager
def _writing(kind: str, advice: str) -> Iterator[None]:
    try:
        with torch.random.fork_rng([]), quietly():
            yield
    except Error:
        raise
    except Exception as error:  # the exporters' errors have no common base
        raise JobError(
            f"Torch cannot write this model as {kind}: {cause_of(error)} {advice}"
        ) from error


def _extra_files(model: Trained) -> dict[str, str]:
    return {TORCH_EXTRA_FILE: json.dumps(interface_record(model.schema))}


def _exported(model: Trained) -> torch.export.ExportedProgram:
    schema = model.schema
    dtype = torch.float32 if schema.array_shape else torch.float64
    example = torch.zeros(3, *(schema.array_shape or [len(schema.features)]), dtype=dtype)
    exported = export_for_any_batch(Pipeline(model).eval(), example)
    for node in exported.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds the paths of the machine that it ran on
    return exported


def _scriptable(exported: torch.export.ExportedProgram) -> fx.GraphModule:
    """The program's graph without the checks and calling convention that need Python."""
    module = exported.module(check_guards=False)
    graph = fx.Graph()
    (output,) = graph.graph_copy(module.graph, {})  # type: ignore[misc]
    graph.output(output)
    for node in list(graph.nodes):
        if str(node.target).startswith("aten._assert_"):
            graph.erase_node(node)
        elif isinstance(node.target, torch._ops.OpOverload):
            node.target = node.target.overloadpacket
            node.args, node.kwargs = fx.node.map_aggregate(
                (node.args, node.kwargs),
                lambda each: str(each) if isinstance(each, torch.device) else each,
            )
    return fx.GraphModule(module, graph, "Model")
