"""dp-fedavg and geyer-dp, end to end. No check fails by chance more than once in 10^8 runs."""

import json
import math
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import opendp.prelude as dp
import pytest
import torch
from scipy import stats
from torch import nn

import unpooled
from unpooled.federated.algorithms.fedavg import FedAvg
from unpooled.federated.setting import Update
from unpooled.job import load_job
from unpooled.methods import arrange
from unpooled.privacy.accounting import Concentrated, Gaussian, epsilon_of
from unpooled.runtime.site.policy import Policy

from consortium import Consortium, until
from support import assert_uniform, messages_in, report_of, weights_of, write_job

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LABEL = {"y": {"categories": [0, 1]}}
MODES = [("party", "central"), ("party", "distributed"), ("row", "central"), ("row", "distributed")]


def rows(count, seed, width=6):
    x = np.random.default_rng(seed).normal(size=(count, width)).astype(np.float32)
    return x, (x[:, 0] - x[:, 1] + x[:, 2] > 0).astype(int)


def owners(count, each=40, width=6):
    return {f"o{n}": rows(each, n, width) for n in range(count)}


def train(data, model="logistic", method="dp-fedavg", **keys):
    return unpooled.train(model, data, method, label="y", columns=LABEL, **{"epsilon": 4} | keys)


def history(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def assert_noise(values, sigma):
    assert stats.kstest(values / sigma, "norm").pvalue > 1e-9
    assert 1e-9 < stats.chi2.cdf(np.sum((values / sigma) ** 2), len(values)) < 1 - 1e-9


@pytest.mark.parametrize(
    ("count", "each", "keys", "unit"),
    [
        (3, 1000, {}, "row"),
        (3, 1000, {"noise": "local", "algorithm": "fedprox"}, "row"),
        (3, 1000, {"noise": "distributed", "algorithm": "fedadam"}, "row"),
        (100, 10, {"fraction": 0.5, "epsilon": 30}, "party"),
        (100, 10, {"method": "geyer-dp", "algorithm": "fedavgm", "epsilon": 30}, "party"),
        (6, 100, {"noise": "distributed", "unit": "party", "epsilon": 3000}, "party"),
    ],
)
def test_it_learns_within_its_budget_and_releases_no_loss(count, each, keys, unit):
    run = train(owners(count, each), test=rows(500, 999), rounds=10, **keys)
    promise, target = run.report["guarantee"], keys.get("epsilon", 4)
    assert run.report["metrics"]["auc"] > 0.9
    assert 0.999 * target < promise["epsilon"] <= target and promise["unit"] == unit
    trusted = any(each.startswith("the coordinator '") for each in promise["trusts"])
    assert trusted == ("noise" not in keys)
    assert not any("loss" in line for line in history(run.path))


def test_l1_owners_are_called_as_accounted_and_empty_rounds_are_noised(tmp_path):
    """With a learning rate of 0 every update is zero (A3), so the model is the noise alone."""
    keys = {"unit": "party", "fraction": 0.2, "rounds": 200, "clip": 0.01, "learning_rate": 0}
    run = train({"hub": None} | owners(5, 2, 3000), transcript=tmp_path, **keys)
    models = [list(messages_in(tmp_path / f"o{n}" / "from-hub.bin")) for n in range(5)]
    headings = [np.frombuffer(body[:32], np.int64) for m in models for s, body in m if s == "model"]
    called = Counter(int(heading[0]) for heading in headings if heading[0])
    assert stats.binomtest(called.total(), 1000, 0.2).pvalue > 1e-9
    assert stats.binomtest(200 - len(called), 200, 0.8**5).pvalue > 1e-9
    settings = run.report["settings"]
    assert (settings["sampling_rate"], settings["noisy_steps"]) == (0.2, 200)
    assert_noise(weights_of(run.path), settings["noise_multiplier"] * 0.01 * 200**0.5 / (0.2 * 5))
    assert not any({"owners", "dropped"} & line.keys() for line in history(run.path))


def test_distributed_noise_is_sized_for_the_fewest_honest_and_travels_masked(tmp_path):
    """Six owners, of whom two may vanish and one may collude: any three add enough."""
    keys = {"unit": "party", "noise": "distributed", "rounds": 2, "clip": 1, "learning_rate": 0}
    run = train({"hub": None} | owners(6, 2, 8000), transcript=tmp_path, **keys)
    settings = run.report["settings"]
    assert settings["quorum"] == 4 and run.report["guarantee"]["corruptions"] == 1
    assert_noise(weights_of(run.path), settings["noise_multiplier"] * (2 * 6 / 3) ** 0.5 / 6)
    assert_uniform(dict(messages_in(tmp_path / "hub" / "from-o0.bin"))["round 1/masked"])


def test_distributed_noise_claims_no_amplification_and_opens_nothing_below_its_count(cli, tmp_path):
    np.savez(tmp_path / "all.npz", **dict(zip("xy", rows(100, 0))))
    tables = {
        "data": {"columns": LABEL},
        "simulate": {"data": "all.npz", "parties": 10},
        "privacy": {"epsilon": 4, "unit": "party"},
        "training": {"rounds": 6},
        "options": {"noise": "distributed", "fraction": 0.4},
    }
    job = write_job(tmp_path, {}, method="dp-fedavg", **tables)
    cli("run", job, "--out", tmp_path / "run", "--transcript", tmp_path / "seen")
    sent = [
        [step for step, _ in messages_in(path) if step.startswith("round") and "masked" in step]
        for path in (tmp_path / "seen").glob("*/from-*.bin")
    ]
    settings = report_of(tmp_path / "run")["settings"]
    assert (settings["sampling_rate"], settings["noisy_steps"]) == (1, max(map(len, sent)))
    said = cli("run", job, "--out", tmp_path / "few", "--set", "simulate.dropout=0.5", status=3)
    assert "nothing was opened" in said


@pytest.mark.parametrize(("unit", "noise"), MODES[::3])
@pytest.mark.parametrize("target", [0.01, 1, 100])
def test_l2_a_restart_is_charged_again_and_stays_in_budget(
    target, unit, noise, tmp_path, monkeypatch
):
    tables = {
        "privacy": {"epsilon": target, "delta": 1e-5, "unit": unit},
        "data": {"columns": LABEL},
    }
    tables |= {"training": {"rounds": 6, "batch_size": 10**9}, "options": {"noise": noise}}
    job, apply = write_job(tmp_path, owners(3), method="dp-fedavg", **tables), FedAvg.apply
    opened = []

    def crash_once(algorithm, state, round, gathered):
        opened.append(round.number)
        if len(opened) == 3:
            raise KeyboardInterrupt
        return apply(algorithm, state, round, gathered)

    monkeypatch.setattr(FedAvg, "apply", crash_once)
    with pytest.raises(KeyboardInterrupt):
        unpooled.run(job, tmp_path / "run")
    report = unpooled.run(job, tmp_path / "run", resume=True).report
    assert opened == [1, 2, 3, 3, 4, 5] and report["steps"] == 5
    assert any("charged again" in each for each in report["warnings"])
    settings = report["settings"]
    rho = settings["preparation_rho"] + len(opened) / (2 * settings["noise_multiplier"] ** 2)
    dp.enable_features("contrib")
    one = dp.m.make_gaussian(dp.atom_domain(T=int), dp.absolute_distance(T=int), (2 * rho) ** -0.5)
    theirs = dp.c.make_zCDP_to_approxDP(one).map(1).epsilon(7.5e-6)  # preparing took the rest
    assert theirs * (1 - 1e-6) <= report["guarantee"]["epsilon"] <= min(target, theirs * 1.005)
    assert np.isfinite(weights_of(tmp_path / "run")).all()


class Assorted(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(6, 2)
        self.scale = nn.Parameter(torch.ones(2, dtype=torch.bfloat16))
        self.register_buffer("calls", torch.tensor(2**40 + 1))
        self.register_buffer("used", torch.tensor(False))
        self.register_buffer("total", torch.full((6,), 0.3))

    def forward(self, x):
        if self.training:
            self.calls += 1
            self.used.fill_(True)
            self.total += x.detach().mean(0)
        return self.layer(x) * self.scale.float()


@pytest.mark.parametrize(("unit", "noise"), MODES)
def test_a1_types_survive_and_buffers_keep_their_first_values(unit, noise):
    module = Assorted()
    trained = train(owners(3, 10), module, unit=unit, noise=noise, rounds=2, epochs=1).model
    before, after = module.state_dict(), trained.state_dict()
    assert [(k, v.shape, v.dtype) for k, v in after.items()] == [
        (k, v.shape, v.dtype) for k, v in before.items()
    ]
    assert all(torch.equal(before[name], after[name]) for name in ("calls", "used", "total"))
    assert not torch.equal(before["layer.weight"], after["layer.weight"])


class Spoilt(nn.Module):
    """Once it has seen a large value, it learns nothing more."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(6, 2)
        self.register_buffer("gate", torch.ones(()), persistent=False)

    def forward(self, x):
        if self.training:
            self.gate = self.gate * (x.max() < 50)
        return self.layer(x) * self.gate


def test_in_a_rehearsal_one_owner_cannot_move_the_others_updates():
    module, data = Spoilt(), owners(6)
    keys = {"unit": "party", "rounds": 2, "clip": 0.01, "epsilon": 1e8, "learning_rate": 0.1}
    usual = train(data, module, **keys).model.layer.weight
    data["o0"][0][0, 0] = 100
    moved = train(data, module, **keys).model.layer.weight - usual
    assert moved.norm() < 1.5 * 0.01 * 2 / 6  # that owner's two updates, and a little drift


def test_the_order_of_accounting_does_not_follow_the_noisy_row_counts():
    reports = [train(owners(3, each), rounds=2, batch_size=100).report for each in (150, 3000)]
    assert len({each["settings"]["renyi_order"] for each in reports}) == 1
    for report in reports:
        used = report["settings"]
        steps = Gaussian(used["noise_multiplier"], used["sampling_rate"], used["noisy_steps"])
        releases = Concentrated(used["preparation_rho"], 1e-6 / 4), steps
        found = epsilon_of(releases, 1e-6, used["renyi_order"])
        assert 3.99 < found == pytest.approx(report["guarantee"]["epsilon"]) and found <= 4


def test_the_simulated_clock_does_not_show_who_was_called(tmp_path):
    np.savez(tmp_path / "all.npz", **dict(zip("xy", rows(100, 0))))
    simulate = {"data": "all.npz", "parties": 5, "compute": [10, 10_000]}
    tables = {"data": {"columns": LABEL}, "simulate": simulate, "training": {"rounds": 20}}
    tables |= {"privacy": {"epsilon": 4}, "options": {"fraction": 0.3}}
    unpooled.run(write_job(tmp_path, {}, method="geyer-dp", **tables), tmp_path / "run")
    lengths = np.diff([0] + [line["simulated_seconds"] for line in history(tmp_path / "run")])
    assert lengths[0] > 0 and np.allclose(lengths, lengths[0])


def test_a_private_job_sums_no_test_scores(tmp_path):
    tables = {"privacy": {"epsilon": 1}, "data": {"holdout": 0.2}}
    method = arrange(load_job(write_job(tmp_path, owners(3), method="dp-fedavg", **tables)))
    assert len(method.testers) == 3 and not method.sums_tests


@pytest.mark.parametrize("noise", ["central", "distributed"])
def test_a3_wild_updates_are_bounded_and_stop_nothing(noise, monkeypatch):
    def wild(algorithm, call):
        value = [np.nan, 1e30, 0][call.own.place]
        return Update(np.full(7, value, np.float32), value), call.state

    monkeypatch.setattr(FedAvg, "update", wild)
    run = train(owners(3), unit="party", noise=noise, rounds=1, clip=3, epsilon=1e8)
    assert np.allclose(weights_of(run.path), 7**-0.5, atol=0.02)
    assert any("'o0' was not finite" in each for each in run.report["warnings"])


def test_the_quantile_clip_finds_the_median_length(monkeypatch):
    def graded(algorithm, call):
        return Update(np.full(7, (call.own.place + 1) / 100 / 7**0.5, np.float32), 0), call.state

    monkeypatch.setattr(FedAvg, "update", graded)
    run = train(owners(19, 2), method="geyer-dp", rounds=60, clip=1, epsilon=1e5)
    clips = [line["clip"] for line in history(run.path)]
    assert clips[0] == 1 and 0.085 < clips[-1] < 0.115


def test_the_votes_on_the_clip_carry_their_share_of_the_noise():
    keys = {"rounds": 150, "clip": 1, "learning_rate": 0, "epsilon": 4000, "quantile": 0.999}
    run = train(owners(3, 2), method="geyer-dp", **keys)
    # Every vote is 1, so a clip moves by 0.2 (0.999 - 1 - noise / 2) where the noise is negative.
    steps = np.diff(np.log([line["clip"] for line in history(run.path)]))
    noise = 2 * (steps / 0.2 + 0.001)
    sigma = run.report["settings"]["noise_multiplier"] / math.sqrt(0.05) / 3
    assert stats.binomtest(int((noise > 1e-6).sum()), len(noise), 0.5).pvalue > 1e-9
    assert stats.kstest(noise[noise > 1e-6] / sigma, "halfnorm").pvalue > 1e-9


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"epsilon": None}, "needs privacy.epsilon"),
        ({"delta": 0}, "no delta of 0"),
        ({"algorithm": "scaffold"}, "control variates"),
        ({"algorithm": "median"}, "sized for their sum"),
        ({"algorithm": "per-fedavg"}, "without noise"),
        ({"algorithm": "fedbuff"}, "speeds"),
        ({"method": "geyer-dp", "unit": "row"}, "cannot protect"),
        ({"unit": "party", "noise": "local"}, "would drown"),
        ({"noise": "distributed", "optimizer": "adam"}, "one step"),
        ({"model": nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 2))}, "Use GroupNorm"),
    ],
)
def test_what_would_be_unsound_is_refused(keys, reason):
    with pytest.raises(unpooled.Error, match=reason):
        train(owners(3), **keys)


def test_a_job_is_arranged_without_slow_imports_and_a_few_owners_are_warned(tmp_path):
    job = write_job(tmp_path, owners(3), method="geyer-dp", privacy={"epsilon": 1})
    script = (
        "import sys, pathlib; from unpooled.job import load_job; from unpooled.methods import *\n"
        f"method = arrange(load_job(pathlib.Path({str(job)!r}))); method.guarantee()\n"
        "print(method.warnings, {'torch', 'dp_accounting', 'numba'} & set(sys.modules))"
    )
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "3 owners are too few" in said and said.endswith("set()\n")


def test_a_relay_may_not_see_the_secret_sample(cli, tmp_path):
    tables = {"privacy": {"epsilon": 1, "unit": "party"}, "options": {"fraction": 0.5}}
    tables["parties"] = {"o1": {"address": "127.0.0.1:7001"}}
    job = write_job(tmp_path, owners(3), method="dp-fedavg", servers=["hub"], **tables)
    assert "who is called" in cli("run", job, "--out", tmp_path / "run", status=2)


@pytest.mark.parametrize(
    ("keys", "method"),
    [
        ({"max_delta": 1e-7}, "dp-fedavg"),
        ({"total_delta": 1e-7}, "dp-fedavg"),
        ({"units": ["party"]}, "dp-fedavg"),
        ({"total_epsilon": 5}, "secagg"),
    ],
)
def test_a_policy_refuses_a_weaker_guarantee(keys, method, tmp_path):
    privacy = {"privacy": {"epsilon": 1}} if method == "dp-fedavg" else {}
    arranged = arrange(load_job(write_job(tmp_path, owners(3), method=method, **privacy)))
    with pytest.raises(unpooled.Error, match=f"under `{next(iter(keys))}`"):
        Policy(**keys).check_job(arranged, "o0", {})


def test_a_sites_ledger_outlasts_a_crash_and_limits_the_next_run(cli, tmp_path, monkeypatch):
    tables = {"privacy": {"epsilon": 2}, "training": {"rounds": 5}, "data": {"columns": LABEL}}
    policy = {"policy.toml": "total_epsilon = 3"}
    sites = Consortium(tmp_path, owners(2, 300), method="dp-fedavg", extra=policy, **tables)

    def charged(name):
        [run] = json.loads((tmp_path / name / f"{name}.ledger.json").read_text())["runs"].values()
        side = "coordinator" if name == "o0" else "owner"
        return run["preparation"][0]["count"], run[side][0]["count"] // 5  # steps in a round

    try:
        sites.start("o0")
        sites.start("o1", "--policy", "policy.toml", fault=("round 3/update", "kill"))
        sites.finish("o0", status=3)
        assert charged("o1") == (1, 3)  # the third update was charged before it could leave
        sites.train("--resume", "--policy", "policy.toml")
    finally:
        sites.stop()
    assert charged("o0") == charged("o1") == (1, 5)
    for name in sites.names:
        report = report_of(sites.run(name))
        assert report["steps"] == 4 and 1.99 < report["guarantee"]["epsilon"] <= 2
    assert np.array_equal(weights_of(sites.run("o0")), weights_of(sites.run("o1")))

    monkeypatch.chdir(tmp_path / "o1")
    command = "party", "job.toml", "--name", "o1", "--key", "o1.key", "--policy", "policy.toml"
    assert "have taken 2" in cli(*command, "--out", "second", status=2)
    shutil.move("o1.ledger.json", "elsewhere.json")
    assert "has no record" in cli(*command, "--out", "run", "--resume", status=2)


def test_sites_hear_nothing_of_who_was_called_and_serve_one_run_on_one_budget(tmp_path):
    tables = {"privacy": {"epsilon": 2}, "training": {"rounds": 40}, "data": {"columns": LABEL}}
    tables["options"] = {"fraction": 0.7, "threshold": 2}
    sites = Consortium(tmp_path, owners(3), method="geyer-dp", **tables)
    try:
        sites.start_all(but=["o2"])
        sites.start("o2", fault=("/update", "raise"))
        said = sites.finish("o0", "o1")
        until(lambda: sites.audit("o2")[-1]["event"] == "ended")
        assert "'o2' failed" in said["o0"] and "'o2' failed" not in said["o1"]
        assert not any(line["event"] == "notice" for line in sites.audit("o1"))

        for name in sites.others("o1"):
            shutil.rmtree(sites.run(name))
        sites.start_all(but=["o1"])
        sites.start("o1", "--resume")
        assert "has begun a new run" in sites.finish("o1", status=2)["o1"]
    finally:
        sites.stop()
