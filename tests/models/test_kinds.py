import numpy as np
import onnxruntime
import polars as pl
import pytest
import torch
from sklearn.datasets import load_digits

import unpooled
from unpooled.errors import DataError, JobError
from unpooled.models import state
from unpooled.models.architecture import Architecture
from unpooled.models.objective import Objective

from support import customers, cut

TEN = Objective("softmax", 10)


def build(kind, shape, hidden=(4, 5), seed=0):
    return Architecture(kind, shape, hidden, TEN).build(seed)


def dealt(x, y):
    return {f"o{n}": (x[n::3], y[n::3]) for n in range(3)}


def test_lenet_has_the_published_number_of_weights():
    assert state.trained_size(build("lenet", (28, 28))) == 61_706


@pytest.mark.parametrize("kind", ["cnn", "lenet", "lstm"])
def test_initial_weights_depend_on_the_seed_alone(kind):
    before = torch.get_rng_state()
    first = state.flatten(build(kind, (12, 12)))
    assert torch.equal(before, torch.get_rng_state())
    torch.rand(3)
    assert (first == state.flatten(build(kind, (12, 12)))).all()
    assert (first != state.flatten(build(kind, (12, 12), seed=1))).mean() > 0.5


@pytest.mark.parametrize("kind", ["cnn", "lenet"])
def test_every_layout_of_an_image_gives_the_same_outputs(kind):
    draw = torch.Generator().manual_seed(0)
    grey, colour = torch.rand(2, 1, 9, 9, generator=draw), torch.rand(2, 3, 25, 14, generator=draw)
    for images, others in (
        (grey, [grey[:, 0], grey.flatten(1), grey.permute(0, 2, 3, 1)]),
        (colour, [colour.permute(0, 2, 3, 1)]),
    ):
        expected = build(kind, images.shape[1:])(images)
        for other in others:
            torch.testing.assert_close(build(kind, other.shape[1:])(other), expected)


@pytest.mark.parametrize(
    ("kind", "shape"), [("cnn", (10,)), ("cnn", (9,)), ("lenet", (2, 8, 8, 3)), ("lstm", (2, 3, 4))]
)
def test_rows_that_do_not_fit_are_refused(kind, shape):
    with pytest.raises(DataError, match=f"'{kind}' takes .* shape"):
        build(kind, shape)


def test_bad_tables_and_sizes_are_refused():
    with pytest.raises(DataError, match=r"must be numbers.*'colour'"):
        unpooled.train("lstm", cut(customers(90), 3), label="y")
    with pytest.raises(JobError, match="hidden is empty"):
        unpooled.train("cnn", dealt(np.zeros((9, 8, 8)), np.arange(9) % 2), hidden=[])
    with pytest.raises(JobError, match="Reduce model"):
        build("lstm", (5, 3), (65536,))


def learn_digits(kind, shape, **keys):
    digits = load_digits()
    x, y = (digits.data.reshape(-1, *shape) / 16).astype(np.float32), digits.target
    test, rows = (x[::6], y[::6]), np.arange(len(y)) % 6 > 0
    owners = dealt(x[rows], y[rows])
    return unpooled.train(kind, owners, test=test, hidden=[16], epochs=2, **keys).report, test


def test_an_lstm_learns_digits_line_by_line():
    assert learn_digits("lstm", (8, 8), rounds=10)[0]["metrics"]["accuracy"] > 0.8


def test_a_cnn_learns_digits_and_its_exports_agree(tmp_path):
    report, test = learn_digits("cnn", (8, 8, 1), rounds=4, out=tmp_path)
    assert report["metrics"]["accuracy"] > 0.8

    run = unpooled.load(tmp_path)
    found = run.predict(test[0])
    assert (found["prediction"] == test[1]).mean() == report["metrics"]["accuracy"]
    expected = found.drop("prediction").to_numpy()
    run.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(session.run(None, {"x": test[0]})[1], expected, atol=1e-5)
    run.export(tmp_path / "model.pt2", "torch")
    shares = torch.export.load(tmp_path / "model.pt2").module()(torch.tensor(test[0]))
    np.testing.assert_allclose(shares, expected, atol=1e-5)


def test_a_table_of_numbers_is_a_series():
    steps = np.random.default_rng(0).normal(size=(450, 4))
    table = pl.DataFrame(steps).with_columns(y=steps[:, 3] - steps[:, 2])
    keys = {"label": "y", "hidden": [16], "rounds": 16, "holdout": 0.2}
    assert unpooled.train("lstm", cut(table, 3), **keys).report["metrics"]["r2"] > 0.7
