"""What an exported model takes and gives."""

from collections.abc import Container
from typing import Any

from unpooled.data.schema import Feature, Schema

TORCH_EXTRA_FILE = "columns.json"


def interface_record(schema: Schema) -> dict[str, Any]:
    """The columns and classes, as each file carries them in JSON."""
    return {
        "task": schema.label.task,
        "classes": list(schema.label.classes),
        "columns": [_column_record(feature) for feature in schema.features],
        "array_shape": list(schema.array_shape),
    }


def _column_record(feature: Feature) -> dict[str, Any]:
    listed = {"categories": list(feature.categories)} if feature.kind == "category" else {}
    return {"name": feature.name, "kind": feature.kind, **listed}


def onnx_input_names(schema: Schema) -> list[str]:
    names = [feature.name for feature in schema.features]
    return [name or _unused("_", names) for name in names] or ["x"]


def onnx_output_names(schema: Schema) -> list[str]:
    """ONNX has one space of names, in which a column keeps its own."""
    names = ["prediction"] if schema.label.task == "regression" else ["prediction", "probabilities"]
    return [_unused(name, onnx_input_names(schema)) for name in names]


def _unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name
