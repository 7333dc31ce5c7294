"""The command that writes a run's model for use without this package."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from unpooled.cli.console import say, say_table
from unpooled.cli.options import RunFolder
from unpooled.errors import JobError, listing

if TYPE_CHECKING:
    from unpooled.data.schema import Schema

_MOST_COLUMNS_SHOWN = 40
_ONNX_CELLS = {
    "number": "double, NaN if missing",
    "category": "string, empty if missing",
    "date": "string like 2024-01-31 or 2024-01-31T09:30:00, empty if missing",
}


def export(
    run: RunFolder,
    format: Annotated[
        Literal["onnx", "torch", "xgboost"],
        typer.Option(help="torch writes TorchScript, or an exported program to a .pt2 file."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the model.")],
    party: Annotated[str | None, typer.Option(metavar="NAME", help="Whose model to write.")] = None,
) -> None:
    """Write a run's model, with its preprocessing, as a file that loads without unpooled."""
    if (run / "piece").is_dir() and not (run / "model").is_dir():
        raise JobError(
            f"{run} holds only shares of the model, because the job kept it shared or gave it to "
            "other parties. To export it, train with this party in privacy.recipients."
        )
    if out.resolve().is_relative_to((run / "model").resolve()):
        raise JobError(f"--out is inside {run / 'model'}, the run's own copy. Name another file.")

    from unpooled.models.export import export_model
    from unpooled.runtime.model_files import for_party, load_model
    from unpooled.storage.files import write_atomically

    model = for_party(load_model(run), party, whole_is_usable=False)
    if format == "xgboost":
        raise JobError(
            f"--format xgboost is for trees, and this model's kind is {model.architecture.kind}. "
            "Use --format onnx or --format torch."
        )
    write_atomically(out, export_model(model, format, out.suffix))
    say(f"Wrote {out}")
    (_explain_onnx if format == "onnx" else _explain_torch)(model.schema, out)


def _explain_onnx(schema: "Schema", out: Path) -> None:
    from unpooled.models.export.interface import onnx_input_names, onnx_output_names

    if schema.array_shape:
        _explain_array(schema)
    else:
        say("Inputs, each of shape [N, 1]:")
        cells = (_ONNX_CELLS[feature.kind] for feature in schema.features)
        _say_columns(list(zip(onnx_input_names(schema), cells)))
    prediction, *probabilities = onnx_output_names(schema)
    outputs = [f"{prediction} [N]", *(_by_class(name, schema) for name in probabilities)]
    say(f"Outputs: {'; '.join(outputs)}")
    say(f"Load it with: onnxruntime.InferenceSession({str(out)!r})")


def _explain_torch(schema: "Schema", out: Path) -> None:
    from unpooled.models.export.interface import TORCH_EXTRA_FILE

    if schema.array_shape:
        _explain_array(schema)
    else:
        say(f"Input: float64 [N, {len(schema.features)}], NaN if missing, with these columns:")
        cells = {"number": "the number", "date": "days since 1970-01-01"}
        rows = []
        for feature in schema.features:
            category = f"the place, from 0, in: {listing(feature.categories)}"
            rows.append((feature.name, cells.get(feature.kind, category)))
        _say_columns(rows)
    is_regression = schema.label.task == "regression"
    say(f"Output: {'the prediction [N]' if is_regression else _by_class('probabilities', schema)}")
    say(f"Its extra file {TORCH_EXTRA_FILE} lists the columns, categories and classes.")
    loading = "torch.export.load({!r}).module()" if out.suffix == ".pt2" else "torch.jit.load({!r})"
    say(f"Load it with: {loading.format(str(out))}")


def _explain_array(schema: "Schema") -> None:
    shape = ", ".join(map(str, schema.array_shape))
    say(f"Input: x, float32 [N, {shape}]. Divide uint8 values by 255 first.")


def _say_columns(rows: list[tuple[str, str]]) -> None:
    say_table([(f"  {name}", cells) for name, cells in rows[:_MOST_COLUMNS_SHOWN]])
    if len(rows) > _MOST_COLUMNS_SHOWN:
        say(f"  and {len(rows) - _MOST_COLUMNS_SHOWN:,} more, which the file lists")


def _by_class(name: str, schema: "Schema") -> str:
    classes = schema.label.classes
    return f"{name} [N, {len(classes)}], for the classes {listing(classes)}"
