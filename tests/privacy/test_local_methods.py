"""The methods in which owners randomise their own reports, as rehearsals."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import unpooled
from unpooled.errors import BadMessage, JobError, PartyError, Refusal
from unpooled.federated.aggregation import shuffled
from unpooled.federated.aggregation.deniable import RADIUS, in_ball
from unpooled.federated.aggregation.padded import Largest, Padded
from unpooled.federated.aggregation.rota import Rota, RotaCollector
from unpooled.federated.aggregation.sampled import Sampled
from unpooled.federated.algorithms.bounded import Bounded, FedSgd
from unpooled.job import load_job
from unpooled.methods import arrange
from unpooled.privacy.accounting import Concentrated, Gaussian, Pure, epsilon_of
from unpooled.privacy.chance import Chance
from unpooled.privacy.randomisers import ClippedLaplace, hybrid, two_point

from support import assert_uniform, customers, cut, messages_in, play, report_of, write_job

pytestmark = pytest.mark.filterwarnings("ignore:.*(too few|top-k|charged in full)")

METHODS = ["ldp-fedsgd", "flame", "rr-ladp", "ldp-fl"]
COLUMNS = {
    "age": {"range": [10, 70]},
    "income": {"range": [0, 100_000]},
    "balance": {"range": [-2000, 2000]},
    "colour": {"categories": ["red", "green", "blue"]},
    "y": {"categories": ["no", "yes"]},
}


def job_for(folder, method, owners=3, epsilon=8, **tables):
    return write_job(
        folder,
        cut(customers(20 * owners), owners),
        method=method,
        data={"columns": COLUMNS},
        privacy={"epsilon": epsilon},
        test=customers(400, seed=1),
        **tables,
    )


def crowd_job(folder, method):
    """200 simulated owners of arrays, which are quicker to read than tables."""
    x = np.random.default_rng(0).normal(size=(4400, 4)).astype(np.float32)
    y = (x @ [1, -1, 0.5, 1] > 0).astype(np.int64)
    np.savez(folder / "all.npz", x=x[400:], y=y[400:])
    return write_job(
        folder,
        {},
        method=method,
        test=(x[:400], y[:400]),
        data={"columns": {"y": {"categories": ["0", "1"]}}},
        privacy={"epsilon": 40},
        training={"rounds": 3},
        simulate={"data": "all.npz", "parties": 200, "dropout": 0.1},
    )


def rehearse(cli, job, *options):
    cli("run", job, "--out", job.parent / "run", "--transcript", job.parent / "seen", *options)
    return report_of(job.parent / "run")


def received(job, party, peer):
    return list(messages_in(job.parent / "seen" / party / f"from-{peer}.bin"))


@pytest.mark.parametrize("method", METHODS)
def test_a_crowd_learns_and_the_total_epsilon_is_reported(cli, tmp_path, method):
    cli("run", crowd_job(tmp_path, method), "--out", tmp_path / "run")
    report = report_of(tmp_path / "run")
    guarantee, settings = report["guarantee"], report["settings"]
    assert report["metrics"]["auc"] > 0.85 and report["dropped"]
    assert 39.5 < guarantee["epsilon"] <= 40 and guarantee["unit"] == "party"
    assert "loss" not in (tmp_path / "run" / "metrics.jsonl").read_text()
    if method == "rr-ladp":
        training = Gaussian(settings["noise_multiplier"], count=3)
    elif method == "ldp-fedsgd":
        training = Pure(settings["epsilon_per_value"] * settings["coordinates"])
    else:
        values = settings["coordinates"] * settings["reports_per_owner"]
        training = Pure(settings["epsilon_per_value"], values)
    preparing = Concentrated(settings["preparation_rho"], guarantee["delta"] / 4)
    unshuffled = epsilon_of([preparing, training], guarantee["delta"])
    if "shuffler" in report["roles"]:
        assert unshuffled > 60 and f"epsilon is {unshuffled:.4g}" in guarantee["trusts"][0]
    else:
        assert unshuffled == pytest.approx(guarantee["epsilon"])


@pytest.mark.parametrize("method", METHODS)
def test_three_owners_run_with_a_warning_and_a_wild_update_changes_no_message(
    cli, tmp_path, monkeypatch, method
):
    def sizes(folder):
        job = job_for(tmp_path / folder, method, epsilon=1)
        report = rehearse(cli, job)
        assert "too few" in report["warnings"][0] and report["guarantee"]["epsilon"] <= 1
        files = sorted((job.parent / "seen").glob("*/*"))
        steps = [each for path in files for each in messages_in(path)]
        return [(step, len(data)) for step, data in steps if step.startswith(("round", "report"))]

    usual = sizes("usual")
    wild = np.array([np.nan, np.inf, -np.inf, 1e300])
    for kind in Bounded, *Bounded.__subclasses__():
        monkeypatch.setattr(
            kind, "change", lambda self, call, weights: np.resize(wild, len(weights))
        )
    assert sizes("wild") == usual != []


def test_ldp_fedsgd_hears_one_value_from_each_owner_once(cli, tmp_path):
    options = {"mechanism": "three-outputs"}
    job = job_for(tmp_path, "ldp-fedsgd", 12, 3, options=options, training={"rounds": 4})
    assert rehearse(cli, job)["steps"] == 4
    rounds = []
    for owner in range(1, 12):
        [(step, data)] = [m for m in received(job, "o0", f"o{owner}") if "round" in m[0]]
        coordinate, output = np.frombuffer(data, np.int64)
        assert 0 <= coordinate < 7 and output in (0, 1, 2)
        rounds.append(step)
    assert len(set(rounds)) == 4


def test_rr_ladp_uploads_look_alike_whether_chosen_or_not(cli, tmp_path):
    tables = {"kind": "mlp", "model": {"hidden": [250]}, "training": {"rounds": 4}}
    job = job_for(tmp_path, "rr-ladp", 6, 1, options={"fraction": 0.5}, **tables)
    sigma = 2 * RADIUS * rehearse(cli, job)["settings"]["noise_multiplier"]
    uploads = {0: [], 1: []}
    for owner in "o1", "o2", "o3", "o4", "o5":
        told, sent = dict(received(job, owner, "o0")), dict(received(job, "o0", owner))
        for number in range(1, 5):
            upload = np.frombuffer(sent[f"round {number}/update"], np.int64)
            uploads[told[f"round {number}/chosen"][0]].append(upload)
    for group in uploads.values():
        assert len(group) >= 8 and {len(each) for each in group} == {2002}
        assert stats.kstest(np.concatenate(group) / sigma, "norm").pvalue > 1e-9


def test_rr_ladp_bounds_any_update_and_its_clip_finds_the_median(cli, tmp_path):
    for vector in np.full(999, 7.0), np.array([np.nan, np.inf, -np.inf]), np.array([0.6, 0.8]):
        assert 0.99 * RADIUS**2 < in_ball(vector) @ in_ball(vector) <= RADIUS**2
    job = job_for(tmp_path, "rr-ladp", 12, 1e5, options={"clip": 50}, training={"rounds": 8})
    rehearse(cli, job)
    last = json.loads((tmp_path / "run" / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["clip"] < 5


@pytest.fixture
def opened(monkeypatch):
    """The coordinates and outputs that the coordinator finds in each round."""
    rounds, unseal = [], shuffled.unseal
    monkeypatch.setattr(shuffled, "unseal", lambda *a: rounds.append(unseal(*a)) or rounds[-1])
    return rounds


def test_ldp_fl_values_reach_the_coordinator_split_sealed_and_shuffled(cli, tmp_path, opened):
    tables = {"kind": "mlp", "model": {"hidden": [16]}, "training": {"rounds": 2}}
    job = job_for(tmp_path, "ldp-fl", 10, servers=["hub"], options={"ranges": "layer"}, **tables)
    assert rehearse(cli, job)["roles"] == {"coordinator": ["hub"], "shuffler": ["helper-1"]}
    assert not any(data for step, data in received(job, "hub", "o1") if "round" in step)
    assert "model" not in dict(received(job, "helper-1", "hub"))
    reports = [received(job, "helper-1", f"o{n}")[0][1][40:] for n in range(10)]
    sent = np.frombuffer(b"".join(reports), np.uint8).reshape(500, 60)
    mixed = np.frombuffer(dict(received(job, "hub", "helper-1"))["round 1/shuffled"], np.uint8)
    places = {row.tobytes(): place for place, row in enumerate(sent)}
    order = np.array([places.pop(row.tobytes()) for row in mixed.reshape(500, 60)])
    assert not places and np.mean(np.diff(order // 50) == 0) < 0.25  # neighbours from one owner
    assert abs(np.corrcoef(order, np.arange(500))[0, 1]) < 0.3
    assert len({row[:32].tobytes() for row in sent}) == 500
    assert_uniform(np.delete(sent, [0, 31], axis=1).tobytes())  # a key's ends are not uniform
    assert set(opened[0][1]) == {0, 1}


@pytest.mark.parametrize(
    ("options", "padding"),
    [
        ({"coordinates": 2, "padding": 2}, 2),
        ({"protocol": "simple"}, 6),
        ({"protocol": "top-k", "coordinates": 1, "decoys": 2}, 6),
    ],
)
def test_flame_pads_every_coordinate_to_one_count(cli, tmp_path, opened, options, padding):
    report = rehearse(cli, job_for(tmp_path, "flame", 6, options=options, training={"rounds": 2}))
    assert [np.bincount(each).tolist() for each, _ in opened] == [[padding] * 7] * 2
    top_k, trusts = "decoys" in options, str(report["guarantee"]["trusts"])
    assert ("top-k" in trusts) == ("no epsilon holds" in trusts) == top_k
    assert ("epsilon_without_shuffler" in report["settings"]) == ("own noise" in trusts) != top_k


def test_the_mean_does_not_show_the_order_of_a_shuffle():
    form, draw = Sampled(2, 2, two_point(1.3)), np.random.default_rng(0)
    coordinates, outputs = np.divmod(np.arange(400) % 4, 2)
    orders = [draw.permutation(400) for _ in range(50)]
    assert len({form.mean(coordinates[o], outputs[o], 200, "").tobytes() for o in orders}) == 1


@pytest.mark.parametrize(
    ("together", "options", "colluding", "crowd"),
    [
        (1, {}, 2, 18),
        (19, {}, 19, 1),
        (1, {"colluding": 0}, 1, 19),  # an owner knows its own report
        (1, {"fraction": 0.7}, 2, 18),  # that is one group, so all twenty report
    ],
)
def test_the_crowd_leaves_out_owners_that_know_each_others_reports(
    tmp_path, together, options, colluding, crowd
):
    tables = {
        "parties": {f"o{n}": {"organisation": "chain"} for n in range(together)},
        "options": {"vanishing": 0, **options},
    }
    method = arrange(load_job(job_for(tmp_path, "ldp-fl", 20, servers=["hub"], **tables)))
    assert (method.guarantee().corruptions, method.crowd) == (colluding, crowd)


@pytest.mark.parametrize(
    ("method", "options"), [("ldp-fedsgd", {}), ("ldp-fedsgd", {"coordinates": 12}), ("ldp-fl", {})]
)
def test_the_accounting_does_not_follow_the_models_size(
    cli, tmp_path, monkeypatch, method, options
):
    """The size comes from noisy answers, so either the charge or the Rényi order must be fixed."""
    rotas, found = [], []
    monkeypatch.setattr(Rota, "charge", lambda self, owner: rotas.append(self))
    for colours in 2, 20:
        columns = COLUMNS | {"colour": {"categories": ["red", *map(str, range(colours))]}}
        job = write_job(
            tmp_path / str(colours),
            cut(customers(60), 3),
            method=method,
            options=options,
            data={"columns": columns},
            privacy={"epsilon": 40},
            training={"rounds": 1},
        )
        settings, rota = rehearse(cli, job)["settings"], rotas[-1]
        charged = rota.report.epsilon * rota.report.count
        assert settings["epsilon_per_value"] * settings["coordinates"] <= charged * (1 + 1e-12)
        found.append((settings["coordinates"], rota.account("o0", "owner").budget.order or charged))
    (few, first), (many, second) = found
    assert few < many and first == second


@pytest.mark.parametrize(
    "form", [Sampled(7, 2, hybrid(3)), Padded(7, 3, ClippedLaplace(4), padding=2)]
)
def test_the_mean_of_sampled_reports_is_unbiased(form):
    vector, chance, means = np.linspace(-1, 1, 7), Chance(), []
    for _ in range(800):
        reports = [form.report(vector, chance) for _ in range(5)]
        coordinates, outputs = map(np.concatenate, zip(*reports))
        if isinstance(form, Padded):
            kept, lacking = form.fit(coordinates, chance)
            dummies = form.randomiser.randomise(np.zeros(len(lacking)), chance)
            coordinates = np.append(coordinates[kept], lacking)
            outputs = np.append(outputs[kept], dummies)
        means.append(form.mean(coordinates, outputs, 5, ""))
    assert (abs(np.mean(means, axis=0) - vector) < 7 * stats.sem(means)).all()
    assert 0.6 < np.std(means, axis=0).mean() / form.deviation(5) < 1.1
    with pytest.raises(BadMessage):
        form.mean(np.array([7]), np.array([0]), 1, "")


def test_top_k_reports_the_largest_among_decoys_that_hold_nothing():
    form = Largest(8, 2, ClippedLaplace(1e4), padding=3, decoys=3)
    coordinates, outputs = form.report(np.array([1, 2, -8, 1, 2, 6, 2, 1]) / 8, Chance())
    assert len(coordinates) == 5 and (np.diff(coordinates) > 0).all()
    expected = np.array([0, 0, -1, 0, 0, 0.75, 0, 0])
    assert form.mean(coordinates, outputs, 1, "") == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_an_owner_keeps_to_its_budget_whatever_the_coordinator_asks(tmp_path, monkeypatch, method):
    """This coordinator calls every owner in every round, and charges nothing."""
    monkeypatch.setattr(RotaCollector, "call", lambda self, *_: ["o0", "o1", "o2"])
    job = arrange(load_job(job_for(tmp_path, method, training={"rounds": 2})))
    kind, plan = type(job), type(job)._plan

    def longer(self, engine, task):
        made = plan(self, engine, task)
        return replace(made, setting=replace(made.setting, rounds=3))

    monkeypatch.setattr(kind, "_plan", longer)
    with pytest.raises(Refusal, match="budget is spent"):
        unpooled.run(tmp_path / "job.toml", out=tmp_path / "run")
    assert report_of(tmp_path / "run")["steps"] == 2


@pytest.mark.parametrize(("method", "owners"), [("ldp-fl", 3), ("ldp-fedsgd", 12)])
def test_a_round_that_is_played_again_is_charged_again(cli, tmp_path, monkeypatch, method, owners):
    job = job_for(tmp_path, method, owners, training={"rounds": 4})
    kind = FedSgd if method == "ldp-fedsgd" else Bounded
    apply = kind.apply

    def crash(self, state, round, gathered):
        if round.number == 3:
            raise PartyError("The power failed.")
        return apply(self, state, round, gathered)

    with monkeypatch.context() as patch:
        patch.setattr(kind, "apply", crash)
        cli("run", job, "--out", tmp_path / "run", status=3)
    cli("run", job, "--out", tmp_path / "run", "--resume")
    report = report_of(tmp_path / "run")
    assert report["steps"] == 3 and "charged again" in report["warnings"][-1]
    assert 7.9 < report["guarantee"]["epsilon"] <= 8


@pytest.mark.parametrize(
    ("ready", "key", "refusal"),
    [
        ("ab", b"k", "Too few owners"),
        ("aab", b"k", "Too few"),
        ("abc", b"x", "another round or key"),
    ],
)
def test_the_shuffler_refuses_a_small_crowd_and_a_key_of_one_owners_own(ready, key, refusal):
    rota = Rota([["a", "b", "c"]], 3, Pure(1), None)
    terms = shuffled.Shuffled(rota, Sampled(4, 1, two_point(1)), "hub", "mixer", 1)

    def program(party):
        if party.name == "mixer":
            terms.serve(party)
        elif party.name == "hub":
            party.tell("mixer", "batch", shuffled.Batch(1, False, b"k" * 32))
            party.tell("mixer", "round 1/ready", list(ready))
        else:
            own = np.frombuffer((key if party.name == "c" else b"k") * 32, np.uint8)
            one, none = np.ones(1, np.int64), np.ones(0, np.int64)
            party.send("mixer", "report", one, own, none, np.zeros((1, 60), np.uint8))

    with pytest.raises(PartyError, match=refusal):
        play(["hub", "mixer", "a", "b", "c"], program)


@pytest.mark.parametrize(
    ("method", "tables", "refusal"),
    [
        ("ldp-fl", {"roles": {"shuffler": "o1"}}, "without data"),
        ("ldp-fl", {"roles": {"shuffler": "hub", "coordinator": "hub"}}, "one organisation"),
        ("ldp-fl", {"parties": {"mixer": {"organisation": "Hub"}}}, "one organisation with 'hub'"),
        ("flame", {"parties": {"mixer": {"organisation": "o2"}}}, "one organisation with 'o2'"),
        ("flame", {"options": {"protocol": "top-k", "padding": 2}}, "does not apply"),
        ("rr-ladp", {"options": {"algorithm": "scaffold"}}, "algorithm"),
    ],
)
def test_unsound_jobs_are_refused(tmp_path, method, tables, refusal):
    job = job_for(tmp_path, method, servers=["hub", "mixer"], **tables)
    with pytest.raises(JobError, match=refusal):
        arrange(load_job(job))
