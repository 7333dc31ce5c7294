"""Exported files give `predict`'s answers from raw columns, and need nothing of this package."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
import torch
from torch import nn

import unpooled
from unpooled.cli.exporting import export
from unpooled.data.cells import value_key
from unpooled.data.schema import Feature, Label, Schema
from unpooled.errors import JobError
from unpooled.job import Data, validate
from unpooled.models.architecture import Architecture
from unpooled.models.export import export_model
from unpooled.models.objective import Objective
from unpooled.models.program import capture, rebuild
from unpooled.models.trained import Trained

from support import customers, cut, write_job

TOWNS = ["New York", "Straße", "Zürich", "İzmir", "m²", "a.b (c)|\\", "Na", "東京"]
FEATURES = (
    Feature("town", "category", tuple(map(value_key, TOWNS))),
    Feature("größe / cm", "number", mean=1e9, spread=3.0),
    Feature("seen", "date", mean=19_000.0, spread=9_000.0),
    Feature("x", "number", mean=5.0, spread=2.9, limits=(0.0, 10.0)),
    Feature("prediction", "category", ("0", "1", "-2.5", "1000", "0.05", "na")),
    Feature("_constant0", "number", mean=7.0, spread=0.0),
    Feature("left", "date", mean=19_000.0, spread=900.0),
)
DECLARED = {
    "x": {"range": [0, 10], "missing": ["-999", "none"]},
    "seen": {"missing": ["1900-01-01", "never"]},
    "prediction": {"categories": ["0", "1", "-2.5", "1000", "0.05", "NA"]},
}
CELLS = {
    "town": [
        *TOWNS,
        *(" new   YORK\t", "STRASSE", "ZU\u0308RICH", "\uff2d2", "NA", "", "aXb (c)|\\", "York"),
    ],
    "größe / cm": [1e9 + 1.25, 1e9 - 4.5, np.nan],
    "seen": [
        *("2024-02-29", " 1969-12-31 ", "2000-02-29T23:59:59.5", "2023-03-01 06:30", "", "N/A"),
        *("2021-01-01T01:00:00Z", "2021-06-30T22:15+05:30", "2021-12-31 20:00:01-0330"),
        *("2100-03-01T12:00-08", "1900-01-01", "Never", "1900-02-28"),
    ],
    "x": [3.0, -999.0, 25.0, -1.0, np.nan, 9.5, 0.0],
    "prediction": [
        *("-0.0", "01", "+1.00", "-2.50", "2.5", "1e3", "1.0E+03", "100", ".05", "5e-2", "NA"),
    ],
    "_constant0": [7.0, 8.0],
    "left": ["2022-05-17", "", "2019-11-30"],
}
ROWS = pl.DataFrame({name: (cells * 30)[:48] for name, cells in CELLS.items()})
YES_NO = Label("classification", ("No", "Sí"))
KINDS = {
    "logistic": (YES_NO, (), Objective("sigmoid", 1)),
    "svm": (Label("classification", ("1", "2", "10")), (), Objective("hinge", 3)),
    "mlp": (Label("classification", ("a", "b", "c", "d")), (8, 5), Objective("softmax", 4)),
    "linear": (Label("regression", mean=2e5, spread=50.0), (), Objective("squared", 1)),
}


class Own(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.lstm = nn.BatchNorm1d(width), nn.LSTM(2, 4, batch_first=True)
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)
        self.wide, self.drop = nn.Linear(width, 1), nn.Dropout()

    def forward(self, x):
        states, _ = self.lstm(self.norm(x)[:, :6].reshape(x.size(0), 3, 2))
        mask = torch.full((3, 3), -torch.inf).triu(1)
        mixed, _ = self.attention(states, states, states, attn_mask=mask)
        return self.wide(self.drop(x)).squeeze(1) + mixed.mean((1, 2))


def model_of(kind, features=FEATURES, array_shape=(), build=None):
    """With random weights, which show an error in any feature."""
    label, hidden, objective = KINDS[kind]
    schema = Schema(label, () if array_shape else features, array_shape)
    architecture = Architecture(kind, schema.input_shape, hidden, objective)
    torch.manual_seed(0)
    module = build(*schema.input_shape) if build else architecture.build(0)
    for weights in module.parameters():
        nn.init.normal_(weights, std=0.4)
    settings = validate(Data, {"partition": "horizontal", "columns": DECLARED}, "data")
    return Trained(architecture, module, schema, settings, {})


def session_of(model):
    content = export_model(model, "onnx", ".onnx")
    onnx.checker.check_model(content, full_check=True)
    assert str(Path(unpooled.__file__).parent).encode() not in content
    return onnxruntime.InferenceSession(content)


def feed(session, frame):
    return {each.name: frame[each.name].to_numpy()[:, None] for each in session.get_inputs()}


def numbers_of(predictions):
    shares = predictions.drop("prediction")
    return shares.to_numpy() if shares.width else predictions["prediction"].to_numpy()


def assert_agrees(outputs, predictions):
    np.testing.assert_allclose(outputs[-1], numbers_of(predictions), rtol=0, atol=1e-4)
    if len(outputs) > 1:
        assert list(outputs[0]) == predictions["prediction"].to_list()


@pytest.mark.parametrize("kind", KINDS)
def test_onnx_gives_the_predictions_from_raw_columns(kind):
    model = model_of(kind)
    session, expected = session_of(model), model.predict(ROWS, [])
    assert [each.name for each in session.get_inputs()] == ROWS.columns
    assert session.get_outputs()[0].name == "prediction_"  # a column has the usual name
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    assert classes == list(model.schema.label.classes)
    for count in 0, 1, len(ROWS):
        assert_agrees(session.run(None, feed(session, ROWS[:count])), expected[:count])


@pytest.mark.parametrize("feature", FEATURES[:3], ids=lambda feature: feature.kind)
def test_onnx_takes_a_table_with_one_kind_of_column(feature):
    model = model_of("logistic", (feature,))
    session = session_of(model)
    assert_agrees(session.run(None, feed(session, ROWS)), model.predict(ROWS, []))


def test_onnx_reads_the_whole_calendar_and_refuses_other_text():
    model = model_of("logistic", FEATURES[2:3])
    session = session_of(model)
    moments = (datetime(1896, 1, 1) + n * timedelta(days=13, seconds=4001) for n in range(6000))
    rows = pl.DataFrame({"seen": [moment.isoformat() for moment in moments]})
    assert_agrees(session.run(None, feed(session, rows)), model.predict(rows, []))
    for text in "2023-02-29", "1900-02-29", "2024-04-31", "31/01/2024", "2024-01-31T25:00":
        with pytest.raises(Exception, match="'seen' needs dates like"):
            session.run(None, {"seen": np.array([[text]], object)})


def test_onnx_takes_arrays():
    model = model_of("mlp", array_shape=(3, 4))
    pixels = np.random.default_rng(0).integers(0, 256, (20, 3, 4), np.uint8)
    outputs = session_of(model).run(
        ["prediction", "probabilities"], {"x": pixels / np.float32(255)}
    )
    assert_agrees(outputs, model.predict((pixels, np.zeros(20)), []))


def test_onnx_takes_a_module_of_the_users_own_and_prints_nothing(capfd):
    pytest.importorskip("onnxscript")
    model = model_of("logistic", build=Own)
    session = session_of(model)
    assert capfd.readouterr() == ("", "") and model.module.training
    expected = model.predict(ROWS, [])
    for count in 1, len(ROWS):
        assert_agrees(session.run(None, feed(session, ROWS[:count])), expected[:count])


def test_a_module_that_onnx_cannot_express_is_refused():
    class Unusual(nn.Linear):
        def forward(self, x):
            return super().forward(x).digamma()

    pytest.importorskip("onnxscript")
    with pytest.raises(JobError, match=r"digamma.*--format torch"):
        export_model(model_of("logistic", build=lambda width: Unusual(width, 1)), "onnx", "")


def matrix_of(frame):
    """The raw columns as the torch file takes them."""

    def number(feature, cell):
        if feature.kind == "category":
            key = "" if (feature.name, cell) == ("town", "NA") else value_key(cell)
            return feature.categories.index(key) if key in feature.categories else np.nan
        if feature.kind == "number":
            return cell
        if cell in ("", "N/A", "Never", "1900-01-01"):
            return np.nan
        moment = datetime.fromisoformat(cell.strip())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86_400

    return np.array([list(map(number, FEATURES, row)) for row in frame.iter_rows()], np.float64)


LOAD_WITH_TORCH_ALONE = """
import json, sys
import numpy as np, torch
sys.modules["unpooled"] = None
results = {}
for path in sys.argv[1:]:
    extra = {"columns.json": ""}
    if path.endswith(".pt2"):
        model = torch.export.load(path, extra_files=extra).module()
    else:
        model = torch.jit.load(path, _extra_files=extra)
    x = torch.from_numpy(np.load(path + ".npy"))
    results[path] = [json.loads(extra["columns.json"]), model(x).tolist(), model(x[:1]).tolist()]
print(json.dumps(results))
"""


def test_torch_files_load_with_torch_alone(tmp_path):
    own = model_of("logistic", build=Own)
    rebuilt = rebuild(capture(own.module, own.schema.input_shape))
    rebuilt.load_state_dict(own.module.state_dict())
    own.module = rebuilt
    pixels = np.random.default_rng(0).random((9, 3, 4), np.float32)
    table, arrays = (ROWS, matrix_of(ROWS)), ((pixels, np.zeros(9)), pixels)
    cases = {
        "own.pt": (own, *table),
        "own.pt2": (own, *table),
        "linear.pt": (model_of("linear"), *table),
        "arrays.pt2": (model_of("mlp", array_shape=(3, 4)), *arrays),
    }
    for name, (model, _, x) in cases.items():
        content = export_model(model, "torch", Path(name).suffix)
        assert str(Path(unpooled.__file__).parent).encode() not in content
        (tmp_path / name).write_bytes(content)
        np.save(tmp_path / f"{name}.npy", x)
    command = [sys.executable, "-c", LOAD_WITH_TORCH_ALONE, *cases]
    loaded = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert loaded.returncode == 0, loaded.stderr
    for name, (record, outputs, first) in json.loads(loaded.stdout).items():
        model, source, _ = cases[name]
        assert record["classes"] == list(model.schema.label.classes)
        assert [each["name"] for each in record["columns"]] == [
            feature.name for feature in model.schema.features
        ]
        expected = model.predict(source, [])
        assert_agrees([outputs], expected)
        assert_agrees([first], expected[:1])


def test_the_command_exports_a_run(cli, tmp_path, capsys):
    frame, run = customers(300), tmp_path / "run"
    cli("run", write_job(tmp_path, cut(frame, 3), training={"rounds": 3}), "--out", run)
    cli("predict", run, tmp_path / "o0.csv", "--out", tmp_path / "scores.csv")
    export(run, "onnx", tmp_path / "model.onnx")
    printed = capsys.readouterr().out
    assert "colour" in printed and "onnxruntime.InferenceSession" in printed
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    outputs = session.run(None, feed(session, cut(frame, 3)["o0"]))
    assert_agrees(outputs, pl.read_csv(tmp_path / "scores.csv"))
    export(run, "torch", tmp_path / "model.pt")
    assert "torch.jit.load" in capsys.readouterr().out

    with pytest.raises(JobError, match="for trees"):
        export(run, "xgboost", tmp_path / "refused")
    with pytest.raises(JobError, match="inside"):
        export(run, "onnx", run / "model" / "weights.safetensors")
    (run / "model").rename(run / "piece")
    with pytest.raises(JobError, match="kept it shared"):
        export(run, "onnx", tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
