"""Whole runs, against pooled answers."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score

from unpooled.net import memory

from support import customers, cut, report_of, weights_of, write_data, write_job

METHODS = ["fedavg", "secagg", "aby3"]


@pytest.mark.parametrize("method", METHODS)
def test_f1_full_batches_give_pooled_gradient_descent_on_any_scale(cli, tmp_path, method):
    draw = np.random.default_rng(0)
    table = customers(300).drop("colour")
    table = table.with_columns(tiny=draw.normal(1e-3, 1e-4, 300), huge=draw.normal(1e9, 3, 300))
    training = {"batch_size": 300, "learning_rate": 0.5, "rounds": 25}
    training["epochs"] = 25 if method == "aby3" else 1
    job = write_job(tmp_path, {"a": table[:70], "b": table[70:]}, method=method, training=training)
    cli("run", job, "--out", tmp_path / "run")

    x = table.drop("y").to_numpy()
    x, y = torch.tensor((x - x.mean(0)) / x.std(0)), torch.tensor(table["y"] == "yes").double()
    bias, weight = (torch.zeros(n, dtype=torch.float64, requires_grad=True) for n in (1, 5))
    optimizer = torch.optim.SGD([bias, weight], 0.5)
    for _ in range(25):
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(x @ weight + bias, y).backward()
        optimizer.step()
    expected = torch.cat([bias, weight]).detach()
    np.testing.assert_allclose(weights_of(tmp_path / "run"), expected, atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_m1_a_new_process_gives_the_reported_metrics(cli, tmp_path, method):
    table, test = customers(900), customers(400, 1).with_row_index("key", 7)
    keys = {
        "data": {"id": "key"},
        "model": {"hidden": [8]},
        "training": {"epochs": 5, "rounds": 5, "batch_size": 32},
    }
    job = write_job(tmp_path, cut(table, 3), "mlp", method, test=test, **keys)
    cli("run", job, "--out", tmp_path / "run")
    command = [sys.executable, "-m", "unpooled", "predict", "run", "test.csv", "--out", "p.csv"]
    subprocess.run(command, cwd=tmp_path, check=True)
    predicted, report = pl.read_csv(tmp_path / "p.csv"), report_of(tmp_path / "run")
    assert predicted.columns == ["key", "prediction", "p_no", "p_yes"]
    assert predicted["key"].to_list() == test["key"].to_list()
    assert report["metrics"] == pytest.approx(
        {
            "accuracy": (predicted["prediction"] == test["y"]).mean(),
            "auc": roc_auc_score(test["y"], predicted["p_yes"]),
        }
    )
    assert report["metrics"]["auc"] > 0.8
    lines = (tmp_path / "run" / "metrics.jsonl").read_text().splitlines()
    assert len(lines) == 5 and json.loads(lines[-1])["step"] == report["steps"]
    assert 0 < report["bytes"]["training"] < report["bytes"]["total"]
    assert 0 < report["seconds"]["training"] < report["seconds"]["total"]


@pytest.mark.parametrize("method", ["secagg", "aby3"])
@pytest.mark.parametrize("kind", ["linear", "logistic", "svm"])
def test_defaults_reach_the_pooled_model(cli, tmp_path, method, kind):
    table = customers(1500)
    if kind == "linear":
        noise = np.random.default_rng(1).normal(0, 3e4, 1500)
        table = table.with_columns(y=3e6 + table["income"] * 2 - table["age"] * 1500 + noise)
    train, test = table[:900], table[900:]
    cli(
        "run",
        write_job(tmp_path, cut(train, 3), kind, method, test=test),
        "--out",
        tmp_path / "run",
    )
    x = table.drop("y").to_dummies("colour").to_numpy()
    x, metrics = (x - x.mean(0)) / x.std(0), report_of(tmp_path / "run")["metrics"]
    if kind == "linear":
        pooled = LinearRegression().fit(x[:900], train["y"]).predict(x[900:])
        assert metrics["r2"] == pytest.approx(r2_score(test["y"], pooled), abs=0.005)
        assert metrics["rmse"] == pytest.approx(((pooled - test["y"]) ** 2).mean() ** 0.5, rel=0.01)
    else:
        pooled = LogisticRegression().fit(x[:900], train["y"]).decision_function(x[900:])
        assert metrics["auc"] == pytest.approx(roc_auc_score(test["y"], pooled), abs=0.005)


def simulated(folder, parties, **simulate):
    draw = np.random.default_rng(0)
    y = draw.integers(0, 4, 2000)
    x = (draw.integers(0, 200, (2000, 4, 4)) + 55 * (np.arange(4) == y[:, None])[:, None]).astype(
        "u1"
    )
    simulate = {"data": write_data(folder / "all", (x, y)).name, "parties": parties, **simulate}
    keys = {"model": {"hidden": [12]}, "training": {"rounds": 4}, "simulate": simulate}
    return write_job(folder, {}, "mlp", "fedavg", **keys)


@pytest.mark.parametrize(("parties", "skew"), [(10, "shards:2"), (50, "dirichlet:0.5")])
def test_secagg_equals_fedavg_with_30_percent_dropping_out(cli, tmp_path, parties, skew):
    job = simulated(tmp_path, parties, dropout=0.3, skew=skew)
    for method in "fedavg", "secagg":
        cli("run", job, "--out", tmp_path / method, "--set", f"method.name={method}")
    plain, masked = report_of(tmp_path / "fedavg"), report_of(tmp_path / "secagg")
    assert plain["dropped"] == masked["dropped"] and len(plain["dropped"]) >= 0.3 * parties
    assert masked["rows"] == 2000
    np.testing.assert_allclose(
        weights_of(tmp_path / "secagg"), weights_of(tmp_path / "fedavg"), atol=1e-6
    )


def test_too_many_dropouts_end_the_run_with_status_3(cli, tmp_path):
    job = simulated(tmp_path, 10, dropout=0.5)
    said = cli("run", job, "--out", tmp_path / "run", "--set", "method.name=secagg", status=3)
    assert "7 are needed" in said and "'owner-" in said
    assert report_of(tmp_path / "run")["status"] == "failed"
    assert not (tmp_path / "run" / "model").exists()


def test_a6_one_worker_or_four_give_the_same_model(cli, tmp_path, monkeypatch):
    job = simulated(tmp_path, 12, skew="dirichlet:1")
    for workers in 1, 4:
        monkeypatch.setattr(memory, "usable_cores", lambda count=workers: count)
        cli("run", job, "--out", tmp_path / str(workers), "--set", "method.fraction=0.5")
    assert (weights_of(tmp_path / "1") == weights_of(tmp_path / "4")).all()
    assert json.loads((tmp_path / "1" / "metrics.jsonl").read_text().splitlines()[0])["owners"] == 6


def test_many_owners_share_their_rows_with_three_servers(cli, tmp_path):
    training = {"epochs": 3, "batch_size": 64, "max_steps": 25}
    keys = {"test": customers(300, 1), "training": training, "servers": ["s1", "s2", "s3"]}
    job = write_job(tmp_path, cut(customers(640), 8), method="aby3", **keys)
    cli("run", job, "--out", tmp_path / "run")
    report = report_of(tmp_path / "run")
    assert (report["steps"], report["roles"]) == (25, {"compute": ["s1", "s2", "s3"]})
    assert report["metrics"]["auc"] > 0.85
    assert "the model" not in report["guarantee"]["reveals"]["s1"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", ["linear", "logistic", "mlp"])
def test_f4_a_rate_of_1000_is_reported_as_divergence(cli, tmp_path, method, kind):
    table = customers(600).with_columns(y=pl.col("y").eq("yes").cast(int))
    job = write_job(tmp_path, cut(table, 3), kind, method, training={"learning_rate": 1000})
    assert "diverged" in cli("run", job, "--out", tmp_path / "run", status=2)
    assert report_of(tmp_path / "run")["status"] == "diverged"
    assert not (tmp_path / "run" / "model").exists()


def test_the_demo_shows_the_gain_and_leaves_its_files(cli, tmp_path):
    lines = cli("demo", "--out", tmp_path).splitlines()
    shown = {line[:15].strip(): float(line.split("%")[0][-5:]) for line in lines if "%" in line}
    best_alone = max(score for who, score in shown.items() if "alone" in who)
    for method in "secagg", "aby3":
        assert best_alone + 3 < shown[method] > shown["all rows pooled"] - 1.5
        accuracy = report_of(tmp_path / "runs" / method)["metrics"]["accuracy"]
        assert shown[method] == round(100 * accuracy, 1)
    assert len(list(tmp_path.glob("*.csv"))) == 4
