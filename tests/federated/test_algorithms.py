"""`method.algorithm`: each against plain torch or NumPy, and at what it is for."""

import copy
import json

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from torch import nn
from torch.nn.functional import mse_loss
from torch.nn.utils import parameters_to_vector

import unpooled
from unpooled.errors import Diverged
from unpooled.federated.algorithms.fedavg import FedAvg
from unpooled.methods.federated.options import ALGORITHMS

from support import customers, cut, report_of, weights_of, write_job

pytestmark = pytest.mark.filterwarnings("ignore:A sum")
ON_SUMS = [name for name, choice in ALGORITHMS.items() if not choice.unmasked]


def lines_of(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def blobs(rows, seed=0):
    """Five overlapping classes."""
    centres, draw = np.random.default_rng(0).normal(size=(5, 8)), np.random.default_rng(seed + 1)
    y = draw.integers(5, size=rows)
    return (centres[y] + draw.normal(size=(rows, 8))).astype(np.float32), y


def gradient(weights, x, y):
    """Of the mean squared error of a linear model whose bias comes last."""
    weights = torch.tensor(weights, requires_grad=True)
    mse_loss(
        torch.tensor(x).double() @ weights[:-1] + weights[-1], torch.tensor(y).double()
    ).backward()
    return weights.grad.numpy()


def by_the_paper(name, weights, owners, rounds=4, steps=3, rate=0.05):
    shares = [len(y) / sum(len(y) for _, y in owners) for _, y in owners]
    variates, first, second = np.zeros((len(owners), len(weights))), 0, 1e-10
    for _ in range(rounds):
        common, moves = shares @ variates, []
        for place, rows in enumerate(owners):
            own = weights
            for _ in range(steps):
                at = own - rate * gradient(own, *rows) if name == "per-fedavg" else own
                pull = 0.7 * (own - weights) * (name == "fedprox")
                own = own - rate * (gradient(at, *rows) + pull + common - variates[place])
            moves.append(own - weights)
            if name == "scaffold":
                variates[place] += (weights - own) / (steps * rate) - common
        change = shares @ np.array(moves)
        if name == "fedavgm":
            change = first = 0.9 * first + change
        elif name == "fedadam":
            first, second = 0.9 * first + 0.1 * change, 0.99 * second + 0.01 * change**2
            change = first / (np.sqrt(second) + 1e-5)
        elif name == "median":
            change = np.median(moves, 0)
        elif name == "trimmed-mean":
            change = np.sort(moves, 0)[1:-1].mean(0)
        elif name == "krum":
            scores = [sum(sorted(np.sum((a - b) ** 2) for b in moves)[1:3]) for a in moves]
            change = moves[np.argmin(scores)]
        weights = weights + 0.5 * change
    if name == "per-fedavg":
        return np.concatenate([weights - rate * gradient(weights, *rows) for rows in owners])
    return weights


@pytest.mark.parametrize(
    ("method", "name"),
    [("fedavg", name) for name in ALGORITHMS if name != "fedbuff"]
    + [("secagg", name) for name in ON_SUMS],
)
def test_an_algorithm_follows_its_paper(method, name):
    draw = np.random.default_rng(0)
    xs = [draw.normal(n / 4, size=(10 + 7 * n, 3)).astype(np.float32) for n in range(5)]
    owners = [(x, (x @ draw.normal(size=3) + 1).astype(np.float32)) for x in xs]
    torch.manual_seed(0)
    module = nn.Sequential(nn.Flatten(), nn.Linear(3, 1))
    run = unpooled.train(
        copy.deepcopy(module),
        {f"o{n}": rows for n, rows in enumerate(owners)},
        method,
        algorithm=name,
        **({"mu": 0.7} if name == "fedprox" else {}),
        training={"rounds": 4, "epochs": 3, "batch_size": 99, "learning_rate": 0.05},
        server_rate=0.5,
    )
    start = parameters_to_vector(module.parameters()).detach().double().numpy()
    found = parameters_to_vector(run.model.parameters()).detach()
    np.testing.assert_allclose(found, by_the_paper(name, start, owners), atol=2e-5)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_defaults_train_a_useful_model(name):
    owners, test = cut(customers(1000), 5), customers(1000, seed=1)
    run = unpooled.train("logistic", owners, "fedavg", algorithm=name, label="y", test=test)
    assert run.report["metrics"]["auc"] > 0.9


@pytest.mark.parametrize("name", sorted(set(ALGORITHMS) - set(ON_SUMS)))
def test_what_needs_single_updates_is_refused_under_masks(cli, tmp_path, name):
    job = write_job(tmp_path, cut(customers(100), 5), options={"algorithm": name})
    message = cli("run", job, "--out", tmp_path / "run", status=2)
    assert ALGORITHMS[name].unmasked in message


def test_scaffold_beats_fedavg_on_skewed_labels():
    x, y = blobs(1000)
    owners = {f"o{n}": (x[y == n], y[y == n]) for n in range(5)}

    def pooled_loss(name):
        keys = {"rounds": 30, "epochs": 10, "batch_size": 50, "learning_rate": 0.1}
        model = unpooled.train("logistic", owners, "secagg", algorithm=name, **keys).model
        return nn.functional.cross_entropy(model(torch.tensor(x)), torch.tensor(y)).item()

    least = log_loss(y, LogisticRegression(C=1e9).fit(x, y).predict_proba(x))
    assert pooled_loss("scaffold") - least < (pooled_loss("fedavg") - least) / 3


def test_owners_state_survives_dropouts_and_a_resume(cli, tmp_path):
    np.savez(tmp_path / "all.npz", **dict(zip("xy", blobs(600))))
    simulate = {"data": "all.npz", "parties": 8, "dropout": 0.25, "skew": "shards:2"}
    keys = {"options": {"algorithm": "scaffold"}, "training": {"rounds": 8, "learning_rate": 0.1}}
    job = write_job(tmp_path, {}, method="fedavg", simulate=simulate, **keys)
    cli("run", job, "--out", tmp_path / "whole")
    cli("run", job, "--out", tmp_path / "parts", "--set", "training.rounds=5")
    saved = tmp_path / "parts/checkpoints/owner-1"
    (saved / "step-5.safetensors").unlink()  # owners are now a round ahead of the coordinator
    cli("run", job, "--out", tmp_path / "parts", "--resume")
    assert report_of(tmp_path / "parts")["dropped"]
    np.testing.assert_array_equal(weights_of(tmp_path / "parts"), weights_of(tmp_path / "whole"))


@pytest.mark.parametrize("garbage", [1e3, 3e38, np.nan, "opposite"])
@pytest.mark.parametrize("name", ["median", "trimmed-mean", "krum", "fedavg"])
def test_robust_rules_survive_a_fifth_of_owners_sending_garbage(monkeypatch, name, garbage):
    honest = FedAvg.train

    def train(algorithm, call, weights):
        update = honest(algorithm, call, weights)
        if call.own.place not in (3, 7):
            return update
        noise = np.random.default_rng(call.round.number).uniform(-1, 1, len(weights))
        false = -9 * update.vector if garbage == "opposite" else garbage * noise
        return update._replace(vector=false.astype(np.float32), loss=float(false[0]))

    def accuracy(algorithm):
        owners = {f"o{n}": blobs(100, n) for n in range(10)}
        keys = {"algorithm": algorithm, "test": blobs(1000, 99), "rounds": 15}
        try:
            return unpooled.train("logistic", owners, "fedavg", **keys).report["metrics"][
                "accuracy"
            ]
        except Diverged:
            return 0

    undisturbed = accuracy("fedavg")
    monkeypatch.setattr(FedAvg, "train", train)
    lost = undisturbed - accuracy(name)
    assert lost > 0.3 if name == "fedavg" else lost < 0.05


def test_fedbuff_does_not_wait_for_slow_owners(cli, tmp_path):
    np.savez(tmp_path / "all.npz", **dict(zip("xy", blobs(2000))))
    simulate = {"data": "all.npz", "parties": 20, "compute": [10, 10_000], "bandwidth": [1, 100]}
    job = write_job(tmp_path, {}, method="fedavg", simulate=simulate, test=blobs(1000, 9))
    reports = {}
    for name in "fedavg", "fedbuff":
        cli("run", job, "--out", tmp_path / name, "--set", f"method.algorithm={name}")
        reports[name] = report_of(tmp_path / name)
    assert (
        reports["fedbuff"]["seconds"]["simulated"] < reports["fedavg"]["seconds"]["simulated"] / 10
    )
    assert (
        reports["fedbuff"]["metrics"]["accuracy"] > reports["fedavg"]["metrics"]["accuracy"] - 0.02
    )
    lines = lines_of(tmp_path / "fedbuff")
    assert {line["owners"] for line in lines} == {10}
    assert max(line["staleness"] for line in lines) > 1


def test_personal_models_predict_alone_or_averaged(cli, tmp_path):
    keys = {"options": {"algorithm": "per-fedavg", "adapt_rate": 2.0}, "data": {"holdout": 0.2}}
    owners = cut(customers(600), 3)
    owners["o2"] = owners["o2"].with_columns(pl.col("y").replace({"yes": "no", "no": "yes"}))
    job, run = write_job(tmp_path, owners, **keys), tmp_path / "run"
    cli("run", job, "--out", run, "--set", "training.rounds=10")
    assert report_of(run)["metrics"]["accuracy"] > 0.7  # one model could not suit o2 as well

    def chances(*party):
        cli("predict", run, tmp_path / "o0.csv", "--out", tmp_path / "out.csv", *party)
        return pl.read_csv(tmp_path / "out.csv")["p_yes"].to_numpy()

    each = [chances("--party", name) for name in owners]
    assert np.corrcoef(each[0], each[2])[0, 1] < 0
    np.testing.assert_allclose(chances(), np.mean(each, 0), atol=1e-6)
    exporting = "export", run, "--format", "torch", "--out", tmp_path / "own.pt"
    assert "o0, o1, o2" in cli(*exporting, status=2)
    cli(*exporting, "--party", "o1")
