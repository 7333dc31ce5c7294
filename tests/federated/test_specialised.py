"""The specialised methods in whole runs, each on the difficulty that it is for."""

import json
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.svm import LinearSVC

import unpooled
from unpooled.federated.clock import Clock
from unpooled.net import Party

from support import cut, messages_in, report_of, weights_of, write_data, write_job

METHODS = ["fsvrg", "mocha", "fedcs", "lg-fedavg", "cfl", "ffl"]
pytestmark = pytest.mark.filterwarnings("ignore:lg-fedavg shares every layer")


def rows(count, seed, task="binary", sign=1):
    """Ten columns. Every seed gives rows of the same problem, and `sign` turns its labels over."""
    truth, draw = np.random.default_rng(99).normal(size=(10, 3)), np.random.default_rng(seed)
    x = draw.normal(size=(count, 10)).astype(np.float32)
    scores = sign * x @ truth + draw.logistic(size=(count, 3))
    labels = {"binary": scores[:, 0] > 0, "classes": scores.argmax(1), "amount": scores[:, 0]}
    return x, labels[task] * 1


def run(folder, owners, kind, method, transcript=None, **tables):
    job = write_job(folder, owners, kind, method, **tables)
    return unpooled.run(job, folder / "run", transcript=transcript)


def history(folder):
    return [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]


def simulated(folder, parties, count, **keys):
    return {"data": str(write_data(folder / "all", rows(count, 0))), "parties": parties, **keys}


def chances(cli, folder, x, *party):
    file = write_data(folder / "asked", (x, np.zeros(len(x))))
    cli("predict", folder / "run", file, "--out", folder / "p.csv", *party)
    return pl.read_csv(folder / "p.csv")["p_1"].to_numpy()


@pytest.mark.parametrize("method", METHODS)
def test_defaults_match_pooled_rows_and_resume_to_the_same_model(
    cli, tmp_path, monkeypatch, method
):
    x, y = rows(1500, 0)
    table = pl.DataFrame(x * np.logspace(-2, 4, 10)).with_columns(y=np.where(y, "yes", "no"))
    kind = "mlp" if method in ("lg-fedavg", "ffl") else "logistic"
    keys = {"test": table[500:], "model": {"hidden": [4]}}
    job = write_job(tmp_path, cut(table[:500], 3), kind, method, **keys)
    cli("run", job, "--out", tmp_path / "run")
    cli("predict", tmp_path / "run", tmp_path / "test.csv", "--out", tmp_path / "p.csv")
    auc = roc_auc_score(y[500:], pl.read_csv(tmp_path / "p.csv")["p_yes"])
    pooled = LogisticRegression().fit(x[:500], y[:500]).decision_function(x[500:])
    assert auc > roc_auc_score(y[500:], pooled) - 0.03
    assert auc == pytest.approx(report_of(tmp_path / "run")["metrics"]["auc"], abs=1e-4)

    send = Party.send

    def stopping(party, peer, step, *arrays):
        if step == "round 33/update" and party.name == "o2":
            raise unpooled.Error("stopped")
        send(party, peer, step, *arrays)

    with monkeypatch.context() as patch, pytest.raises(unpooled.Error, match="stopped"):
        patch.setattr(Party, "send", stopping)
        unpooled.run(job, tmp_path / "again")
    resumed = unpooled.run(job, tmp_path / "again", resume=True)
    assert (weights_of(tmp_path / "again") == weights_of(tmp_path / "run")).all()
    whole = report_of(tmp_path / "run")["bytes"]["training"]
    assert resumed.report["bytes"]["training"] < 0.8 * whole


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("task", ["classes", "amount"])
def test_several_classes_and_regression_match_pooled_rows(tmp_path, method, task):
    (x, y), test = rows(510, 0, task), rows(1000, 1, task)
    owners = {f"o{n}": (x[n::3], y[n::3]) for n in range(3)}
    kind, pooled = ("linear", Ridge()) if task == "amount" else ("logistic", LogisticRegression())
    metrics = run(tmp_path, owners, kind, method, test=test, training={"rounds": 12}).report
    score = metrics["metrics"]["r2" if task == "amount" else "accuracy"]
    assert score > pooled.fit(x, y).score(*test) - 0.02


def sparse_owners():
    """Every owner has a vocabulary of its own beside a few common words."""
    draw, owners = np.random.default_rng(0), {}
    truth = draw.normal(0, 2, 85)
    for n in range(8):
        x = np.zeros((60 + 20 * n, 85), np.float32)
        x[:, :5] = draw.random((len(x), 5)) < 0.3
        x[:, 5 + 10 * n : 15 + 10 * n] = draw.random((len(x), 10)) < 0.2
        owners[f"o{n}"] = x, (x @ truth + draw.logistic(size=len(x)) > 0) * 1
    return owners


def test_fsvrg_scaling_helps_on_sparse_rows_and_reaches_the_optimum(tmp_path):
    owners = sparse_owners()
    x, y = (np.concatenate(part) for part in zip(*owners.values()))
    x = np.column_stack([np.ones(len(x)), x])
    best = LogisticRegression(fit_intercept=False, tol=1e-10, max_iter=1000).fit(x, y).coef_[0]

    def distance(name, method, rounds, **options):
        run(tmp_path / name, owners, "logistic", method, training={"rounds": rounds}, **options)
        return np.linalg.norm(weights_of(tmp_path / name / "run") - best) / np.linalg.norm(best)

    scaled = distance("scaled", "fsvrg", 12)
    assert scaled < distance("unscaled", "fsvrg", 12, options={"scaling": False}) / 2
    assert scaled < distance("averaged", "fedavg", 24) / 2
    assert distance("long", "fsvrg", 40) < 0.01


def test_mocha_without_relations_gives_each_owner_its_own_svm(cli, tmp_path):
    owners = {f"o{n}": rows(60 + 20 * n, n, sign=(-1) ** n) for n in range(3)}
    keys = {"options": {"l2": 0.05, "relate_every": 0}, "training": {"rounds": 20, "epochs": 20}}
    run(tmp_path, owners, "svm", "mocha", **keys)
    x, y = owners["o1"]
    alone = LinearSVC(loss="hinge", C=1 / (0.05 * 3 * len(x)), tol=1e-8, max_iter=10**5).fit(x, y)
    found = chances(cli, tmp_path, x, "--party", "o1")
    np.testing.assert_allclose(np.log(found / (1 - found)), alone.decision_function(x), atol=0.02)


def test_mocha_closes_the_gap_with_dropouts_and_slow_owners(tmp_path):
    simulate = simulated(tmp_path, 6, 360, dropout=0.34, compute=[100, 2000])
    keys = {"options": {"deadline": 0.3}, "training": {"rounds": 60}}
    report = run(tmp_path, {}, "logistic", "mocha", simulate=simulate, **keys).report
    lines = history(tmp_path)
    assert all(len(line["dropped"]) == 2 for line in lines)
    assert 0 <= lines[-1]["duality_gap"] < lines[0]["duality_gap"] / 200
    assert report["seconds"]["simulated"] < 60 * 0.301  # a whole round takes the slowest over 1 s


def test_fedcs_fits_more_owners_into_a_deadline_than_a_random_order(tmp_path):
    speeds = {"compute": [30, 3000], "bandwidth": [0.001, 0.05]}
    keys = {"options": {"deadline": 1.0}, "training": {"rounds": 2, "epochs": 1}}
    simulate = simulated(tmp_path, 40, 800, **speeds)
    report = run(tmp_path, {}, "logistic", "fedcs", simulate=simulate, **keys).report
    clock = Clock.draw(40, speeds["compute"], speeds["bandwidth"], 0)
    computing, uploading = 20 / clock.rows_per_second, 44 / clock.bytes_per_second

    def fitted(order):
        """Takes each owner in turn if the round then still ends in time."""
        taken, free = [], 0
        for owner in order:
            done = max(free, computing[owner]) + uploading[owner]
            if done + uploading[[*taken, owner]].max() <= 1:
                taken, free = [*taken, owner], done
        return len(taken)

    at_random = np.mean([fitted(np.random.default_rng(n).permutation(40)) for n in range(50)])
    assert all(1.8 * at_random < line["owners"] < 40 for line in history(tmp_path))
    assert 1.5 < report["seconds"]["simulated"] <= 2
    assert report["dropped"] == []


def test_fedcs_without_a_simulation_leaves_out_the_owner_on_a_slow_link(tmp_path):
    owners = {f"o{n}": rows(40, n) for n in range(4)}
    keys = {"options": {"deadline": 1000, "links": {"o2": 1e-8}}, "training": {"rounds": 2}}
    run(tmp_path, owners, "logistic", "fedcs", tmp_path / "seen", **keys)
    for owner, updates in ("o1", 2), ("o2", 0):
        sent = dict(messages_in(tmp_path / f"seen/o0/from-{owner}.bin"))
        assert sum(step.endswith("turn 2/update") for step in sent) == updates
        assert np.frombuffer(sent["round 1/update"], "<f4")[0] > 0  # its measured training time


def test_lg_fedavg_sends_only_the_last_layer_after_its_warm_up(tmp_path):
    owners = {f"o{n}": rows(60, n) for n in range(3)}
    keys = {"model": {"hidden": [16, 8]}, "training": {"rounds": 5}, "options": {"warm_up": 2}}
    done = run(tmp_path, owners, "mlp", "lg-fedavg", tmp_path / "seen", **keys)

    def sizes(path, ending):
        found = messages_in(tmp_path / "seen" / path)
        return [len(payload) for step, payload in found if step.endswith(ending)]

    whole, last = 4 * (11 * 16 + 17 * 8 + 9), 4 * 9
    assert sizes("o0/from-o1.bin", "/update") == [whole + 4] * 2 + [last + 4] * 3  # and a loss
    assert sizes("o1/from-o0.bin", "model") == [n + 33 for n in [whole] * 3 + [last] * 2 + [whole]]
    assert done.report["bytes"]["training"] > 2 * 5 * whole
    first, second, _ = done.model.members
    assert first[-1].weight.equal(second[-1].weight)
    assert not first[1].weight.equal(second[1].weight)


@pytest.mark.parametrize("scale", [1, 100])
def test_cfl_recovers_groups_with_permuted_labels_at_any_scale(tmp_path, scale):
    owners = {}
    for n in range(9):
        x, y = rows(200, n, "classes")
        owners[f"o{n}"] = x * scale, (y + n) % 3
    training = {"rounds": 16, "learning_rate": 0.1 / scale**2}
    keys = {"data": {"holdout": 0.2}, "training": training}
    report = run(tmp_path, owners, "logistic", "cfl", **keys).report
    clusters = history(tmp_path)[-1]["cluster_of_each"]
    assert sorted(clusters[:3]) == [0, 1, 2] and clusters == clusters[:3] * 3
    assert report["metrics"]["accuracy"] > 0.65  # one model for all can only guess


@pytest.mark.parametrize(
    ("kind", "task", "count", "size"),
    [("logistic", "classes", 8, 50), ("mlp", "amount", 3, 170), ("mlp", "binary", 4, 40)],
)
def test_cfl_never_splits_owners_whose_rows_are_alike(tmp_path, kind, task, count, size):
    run(tmp_path, {f"o{n}": rows(size, n, task) for n in range(count)}, kind, "cfl")
    assert history(tmp_path)[-1]["clusters"] == 1


def test_ffl_takes_fewer_steps_and_sends_more_as_the_loss_falls(tmp_path):
    owners = {f"o{n}": rows(100, n) for n in range(3)}
    keys = {"options": {"keep": 0.1, "local_steps": 20}, "training": {"rounds": 15}}
    run(tmp_path, owners, "mlp", "ffl", tmp_path / "seen", **keys)
    lines, size = history(tmp_path), 11 * 64 + 65 * 64 + 65
    for before, line in pairwise(lines):
        factor = min(1, before["loss"] / lines[0]["loss"]) ** (1 / 3)
        assert line["local_steps"] == round(20 * factor)
        assert line["budget"] == pytest.approx(0.1 * size / factor)
    assert lines[-1]["local_steps"] <= 16 and lines[-1]["budget"] > 0.12 * size
    found = messages_in(tmp_path / "seen/o0/from-o1.bin")
    sent = [len(payload) for step, payload in found if step.endswith("/update")]
    assert sent == pytest.approx([size / 8 + 4 * line["budget"] for line in lines], rel=0.15)
    assert sum(sent) < 15 * 4 * size / 5


@pytest.mark.parametrize(
    ("method", "kind", "options", "reason"),
    [
        ("fsvrg", "mlp", {}, "cannot train the kind 'mlp'"),
        ("fsvrg", "svm", {"fraction": 0.5}, "over all owners"),
        ("fedcs", "svm", {"links": {"o7": 5}}, "'o7', not an owner"),
        ("lg-fedavg", "mlp", {"warm_up": 50}, "must be fewer"),
        ("lg-fedavg", "mlp", {"shared_layers": 4}, "trains only 3"),
    ],
)
def test_a_job_that_cannot_work_is_refused(cli, tmp_path, method, kind, options, reason):
    job = write_job(
        tmp_path, {f"o{n}": rows(9, n) for n in range(4)}, kind, method, options=options
    )
    assert reason in cli("run", job, "--out", tmp_path / "run", status=2)


@pytest.mark.parametrize(
    ("method", "to_owners", "to_coordinator"),
    [
        ("fsvrg", "the gradient over all owners", "each owner's rows in which each feature"),
        ("mocha", "a mix of the other owners' updates", "every owner's model"),
        ("fedcs", "in which rounds it is chosen", "resource report"),
        ("lg-fedavg", "the shared layers after each round", "show an owner's labels"),
        ("cfl", "another owner's own update", "every cluster's model and members"),
        ("ffl", "single owners' values", "every owner's update"),
    ],
)
def test_the_guarantee_names_what_the_method_adds(tmp_path, method, to_owners, to_coordinator):
    owners = {f"o{n}": rows(9, n) for n in range(3)}
    report = run(tmp_path, owners, "svm", method, servers=["hub"], training={"rounds": 1}).report
    owner, hub = (" ".join(report["guarantee"]["reveals"][name]) for name in ("o1", "hub"))
    assert to_owners in owner and to_coordinator in hub and to_coordinator not in owner
    assert any("every layer" in each for each in report["warnings"]) == (method == "lg-fedavg")
