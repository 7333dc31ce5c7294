"""In a private job, whatever is learnt of the data before training is declared or paid for."""

import math
import struct
from dataclasses import replace

import msgspec
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unpooled.data import readers
from unpooled.data.agreement import Agreed
from unpooled.data.dealing import hold_out_stably
from unpooled.data.holding import Holding
from unpooled.data.merging import Draft
from unpooled.data.private import tallies
from unpooled.data.private.answering import answer
from unpooled.data.private.asking import Poll
from unpooled.data.private.questions import Question, Reply
from unpooled.data.schema import Feature, Label, Schema
from unpooled.errors import BadMessage, DataError, Disagreement
from unpooled.job import Data, load_job
from unpooled.methods import arrange
from unpooled.methods.disclosures import whole_guarantee
from unpooled.privacy import statistics
from unpooled.privacy.preparation import Preparation
from unpooled.privacy.statistics import ONE
from unpooled.runtime.owners import Inputs, read_holdings
from unpooled.runtime.preparing import prepare, terms_of
from unpooled.runtime.rehearsal import Rehearsal

from support import customers, cut, messages_in, play, report_of, write_job

ROWS = Preparation(0.1, 1e-9, "row", "add or remove", "local")
PARTIES = Preparation(0.1, 1e-9, "party", "add or remove", "central")
AMPLE = replace(ROWS, rho=50)
SETTINGS = Data(partition="horizontal", label="y")
DECLARED = {
    "age": {"range": [0, 100]},
    "income": {"range": [0, 1e5]},
    "balance": {"range": [-3000, 3000]},
    "colour": {"categories": ["red", "green", "blue"]},
    "y": {"categories": ["no", "yes"]},
}


def arranged(job, budget):
    method = arrange(load_job(job))
    method.preparation = budget
    return method, read_holdings(method.job, method.parties, Inputs())


def agree_on(job, budget, seen=None, earlier=None):
    method, holdings = arranged(job, budget)
    return prepare(method, Rehearsal(method.parties, seen), holdings, earlier)


def sent_by(owner, seen):
    return list(messages_in(seen / "hub" / f"from-{owner}.bin"))


def everything_in(seen):
    return b"".join(path.read_bytes() for path in sorted(seen.rglob("*.bin")))


def holding_of(folder, text):
    (folder / "rows.csv").write_text(text)
    return Holding("a", readers.read(folder / "rows.csv", SETTINGS), SETTINGS)


def digits(folder, parties, **tables):
    x = np.random.default_rng(0).integers(0, 256, (40 * parties, 4), np.uint8)
    np.savez(folder / "all.npz", x=x, y=np.arange(len(x)) % 10)
    return write_job(folder, {}, simulate={"data": "all.npz", "parties": parties}, **tables)


def test_exact_counts_means_and_rare_values_stay_with_their_owners(tmp_path):
    frame = customers(30_000).with_columns(
        colour=pl.when(pl.int_range(pl.len()) < 18).then(pl.lit("zanzibar")).otherwise("colour"),
        y=pl.when(pl.int_range(pl.len()) == 0).then(pl.lit("leprosy")).otherwise("y"),
    )
    job = write_job(tmp_path, cut(frame, 3), servers=["hub"])
    exact = agree_on(job, None, tmp_path / "exact")
    secrets = [b"zanzibar", b"leprosy", struct.pack(">d", exact.schema.features[1].mean)]
    assert all(secret in everything_in(tmp_path / "exact") for secret in secrets)

    runs = [agree_on(job, replace(ROWS, rho=0.002), tmp_path / name) for name in "ab"]
    for name, run in zip("ab", runs):
        assert not any(secret in everything_in(tmp_path / name) for secret in secrets)
        assert run.schema.label.classes == ("no", "yes")
        assert run.schema.features[3].categories == ("blue", "green", "red")
        assert run.examples["o0"].rows == 9_999
        assert run.total_rows == sum(run.rows.values())
        survey = msgspec.msgpack.decode(sent_by("o0", tmp_path / name)[0][1])
        assert survey["rows"] == 0
        assert set(survey["columns"].values()) == {"number"}
        assert run.rows != exact.rows
    assert runs[0].rows != runs[1].rows
    assert runs[0].schema != runs[1].schema

    heard = messages_in(tmp_path / "a" / "o0" / "from-hub.bin")
    lists = (payload for step, payload in heard if step.startswith("questions"))
    asked = [q for each in lists for q in msgspec.msgpack.decode(each, type=list[Question])]
    assert 0.001 < sum(each.rho for each in asked) <= 0.002
    assert 0 < sum(each.delta for each in asked) <= ROWS.delta


@pytest.mark.parametrize(
    ("unit", "neighbours", "noise", "variance"),
    [
        # In units of 1 / (2 rho). Of three owners, one may know its own noise.
        ("row", "add or remove", "local", 3),
        ("row", "add or remove", "distributed", 3 / 2),
        ("row", "add or remove", "central", 3 / 2),
        ("party", "add or remove", "central", 1),
        ("party", "add or remove", "distributed", 3 / 2),
        ("party", "replace", "local", 2 * 3),
    ],
)
def test_histograms_carry_the_noise_that_rho_requires(tmp_path, unit, neighbours, noise, variance):
    budget = Preparation(0.02, 0, unit, neighbours, noise)
    method, holdings = arranged(write_job(tmp_path, cut(customers(9), 3), servers=["hub"]), budget)
    terms, question = terms_of(method), Question("numbers", "age", (1000.0, 2000.0, 5000))

    def program(party):
        if party.name != "hub":
            return answer(party, terms, budget, holdings[party.name], lambda: None)
        poll = Poll(party, terms, budget)
        answers = poll.ask({question: 1})
        poll.close()
        return answers.histograms[question]

    histogram, expected = play(method.parties, program)["hub"], math.sqrt(variance / 0.04)
    assert histogram.sigma == pytest.approx(expected)
    assert histogram.counts[1:].std() == pytest.approx(expected, rel=0.06)


def test_row_counts_carry_the_noise_that_rho_requires(tmp_path):
    job = digits(tmp_path, 400, data={"columns": {"y": {"categories": list("0123456789")}}})
    counts = np.array([*agree_on(job, replace(ROWS, rho=0.02)).rows.values()])
    assert np.sqrt(np.mean((counts - 40) ** 2)) == pytest.approx(math.sqrt(1 / 0.04), rel=0.22)


@pytest.mark.parametrize(
    ("cells", "added"),
    [
        (["1", "2.5", "0"], "-1e300"),
        (["7"], "seven"),
        (["unknown", "unknown", "none"], "red"),
        (["2020-01-01"], "never"),
        (["", "", ""], "3"),
    ],
)
def test_one_row_moves_one_cell_even_where_it_tips_the_column_type(tmp_path, cells, added):
    def counted(cells):
        holding = holding_of(tmp_path, "v,y\n" + "".join(f"{cell},1\n" for cell in cells))
        return tallies.histogram(holding, Question("magnitudes", "v"))

    assert np.abs(counted([*cells, added]) - counted(cells)).sum() == 1


@given(st.lists(st.integers(0, 10**9), min_size=1, max_size=30))
def test_a_party_adds_no_more_than_one_whatever_its_rows(counts):
    weights = statistics.bounded(np.array(counts), PARTIES)
    assert weights.min() >= 0
    assert (0.99 * ONE) ** 2 * any(counts) <= np.sum(weights**2) <= ONE**2


@pytest.mark.parametrize(("budget", "values"), [(ROWS, 1), (PARTIES, 32)])
def test_a_value_of_one_unit_passes_the_threshold_within_delta(budget, values):
    assert len(statistics.weights_of(dict.fromkeys(map(str, range(99)), 1), PARTIES)) == 32
    noise = np.arange(-40 * ONE, 40 * ONE)
    masses = np.exp(-0.05 * (noise / ONE) ** 2)
    passing = masses[ONE + noise >= statistics.threshold_for(0.05, 1e-6, budget)].sum()
    assert 0.9e-6 < values * passing / masses.sum() <= 1e-6


def test_a_list_of_values_carries_the_noise_that_rho_requires():
    one_sigma_below = round(statistics.threshold_for(0.02, 1e-6, ROWS) - 5 * ONE)
    weights = dict.fromkeys(map(str, range(20_000)), one_sigma_below)
    passed = statistics.common_values(weights, 0.02, 1e-6, ROWS)
    assert len(passed) / len(weights) == pytest.approx(0.1587, abs=0.015)


@pytest.mark.parametrize("budget", [PARTIES, ROWS])
def test_a_fully_declared_job_sends_a_header_and_at_most_a_noisy_count(tmp_path, budget):
    sent = []
    for rows in 60, 900:
        owners, folder = cut(customers(rows, seed=rows), 3), tmp_path / str(rows)
        job = write_job(folder, owners, "mlp", servers=["hub"], data={"columns": DECLARED})
        run = agree_on(job, budget, folder / "seen")
        sent.append(sent_by("o1", folder / "seen"))
    assert sent[0][0] == sent[1][0]
    replies = [msgspec.msgpack.decode(payload, type=Reply) for _, payload in sent[1][1:]]
    assert replies == ([Reply(run.rows["o1"], [])] if budget.unit == "row" else [])
    revealed = " ".join(whole_guarantee(arranged(job, budget)[0], run.agreed).reveals["hub"])
    assert "histogram" not in revealed
    assert ("row counts, each with" in revealed) == (budget.unit == "row")


def test_a_resumed_run_and_a_late_owner_send_nothing(tmp_path):
    job = write_job(tmp_path, cut(customers(800), 4), servers=["hub"])
    first = agree_on(job, AMPLE)
    counted = {"o0": 190, "o1": 230, "o2": 210}
    earlier = Agreed(first.schema, first.agreed, 630, counted)
    saved = msgspec.convert(msgspec.to_builtins(earlier), Agreed)
    again = agree_on(job, AMPLE, tmp_path / "seen", saved)
    assert again.schema == first.schema
    assert again.rows == counted | {"o3": 210}
    assert not everything_in(tmp_path / "seen" / "hub")


@pytest.mark.parametrize(
    ("budget", "rounds"),
    [
        (ROWS, [[Question("rows", rho=0.06)], [Question("rows", rho=0.06)]]),
        (ROWS, [[Question("rows", rho=9.0), Question("rows", rho=-9.0)]]),
        (ROWS, [[Question("values", "colour", rho=0.01, delta=0.5)]]),
        (ROWS, [[Question("ballots", rho=0.01)]]),
        (PARTIES, [[Question("rows", rho=0.01)]]),
        (replace(PARTIES, noise="local"), [[Question("values", "colour", rho=0.01, delta=1e-9)]]),
    ],
)
def test_an_owner_answers_nothing_beyond_its_budget(tmp_path, budget, rounds):
    method, holdings = arranged(write_job(tmp_path, cut(customers(9), 3), servers=["hub"]), budget)

    def program(party):
        if party.name == "hub":
            for number, questions in enumerate(rounds, 1):
                party.tell("o0", f"questions {number}", questions)
                party.hear("o0", f"reply {number}", Reply)
        else:
            answer(party, terms_of(method), budget, holdings["o0"], lambda: None)

    with pytest.raises(BadMessage, match="Party 'hub' asked"):
        play(["hub", "o0"], program)


def test_scales_are_found_for_columns_of_every_usual_shape(tmp_path):
    draw, rows = np.random.default_rng(0), 3000
    frame = pl.DataFrame(
        {
            "tiny": 1e-6 * draw.normal(size=rows),
            "year": draw.integers(1990, 2021, rows),
            "fever": draw.normal(37, 0.5, rows),
            "debt": -draw.lognormal(12, 0.7, rows),
            "flag": draw.integers(0, 2, rows),
            "day": draw.integers(19_000, 19_700, rows).astype("datetime64[D]"),
            "y": draw.normal(250_000, 40_000, rows),
        }
    )
    owners = cut(frame.with_columns(blank=None, name=pl.lit("Ann")), 3)
    schema = agree_on(write_job(tmp_path, owners, "mlp"), AMPLE).schema
    assert [each.name for each in schema.features] == frame.columns[:-1]
    assert (schema.features[-1].kind, schema.label.task) == ("date", "regression")
    for found, column in zip([*schema.features, schema.label], frame):
        values = column.to_physical()
        assert found.mean == pytest.approx(values.mean(), abs=0.2 * values.std())
        assert found.spread == pytest.approx(values.std(), rel=0.25)


def test_balanced_classes_use_noisy_counts(tmp_path):
    frame = customers(3000)
    tables = {"data": {"columns": DECLARED}, "training": {"class_weights": "balanced"}}
    job = write_job(tmp_path, cut(frame, 3), **tables)
    runs = [agree_on(job, replace(ROWS, rho=0.002)).schema.label.class_counts for _ in range(4)]
    assert len(set(runs)) > 1
    assert runs[0] == pytest.approx(frame["y"].value_counts().sort("y")["count"].to_list(), abs=250)


@pytest.mark.parametrize(
    ("parties", "budget"),
    [
        (30, replace(PARTIES, rho=1.0, noise="distributed")),
        (200, replace(PARTIES, rho=1.0)),
        (200, replace(PARTIES, rho=1.0, noise="local", neighbours="replace")),
    ],
)
def test_a_crowd_finds_its_digits_and_counts_no_rows(tmp_path, parties, budget):
    run = agree_on(digits(tmp_path, parties), budget)
    assert run.schema.label.classes == tuple("0123456789")
    assert set(run.rows.values()) == {100}


def test_a_trusted_leader_names_no_category_of_a_single_party(tmp_path):
    owners = cut(customers(1200).select("colour", "y"), 60)
    owners["o7"] = pl.DataFrame({"colour": ["zanzibar"] * 5000, "y": ["leprosy"] * 5000})
    run = agree_on(write_job(tmp_path, owners, servers=["hub"]), replace(PARTIES, rho=2.0))
    assert run.schema.features[0].categories == ("blue", "green", "red")
    assert run.schema.label.classes == ("no", "yes")
    assert run.examples["o7"].x.tolist() == [[0, 0, 0]]


def test_plain_text_needs_no_search_for_its_classes(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.txt").write_text(f"{name} says little.\n" * 20)
    parties = {name: {"data": f"{name}.txt"} for name in "abc"}
    job = write_job(tmp_path, {}, "lstm", parties=parties)
    job.write_text(job.read_text().replace('label = "y"\n', ""))
    run = agree_on(job, PARTIES)
    assert (len(run.schema.label.classes), run.agreed.noisy) == (256, [])


def test_too_little_data_is_refused_with_what_to_declare(tmp_path):
    job = write_job(tmp_path, cut(customers(30), 3), servers=["hub"])
    with pytest.raises(Disagreement, match=r"'y'.*spent part.*`range`.*unpooled init"):
        agree_on(job, replace(ROWS, rho=0.001))
    with pytest.raises(Disagreement, match=r"'age', 'income', 'balance', 'colour', 'y'\. Declare"):
        agree_on(job, PARTIES, tmp_path / "seen")
    assert [step for step, _ in sent_by("o0", tmp_path / "seen")] == ["survey"]


def test_a_bad_cell_is_found_before_anything_is_sent(tmp_path):
    owners = {"a": "v,y\n1,0\n2,1\n3,0\nfour,1\n", "b": "v,y\n1,0\n", "c": "v,y\n1,1\n"}
    with pytest.raises(DataError, match="'four' is not a number"):
        agree_on(write_job(tmp_path, owners), ROWS, tmp_path / "seen")
    assert not everything_in(tmp_path / "seen")


def test_one_more_row_moves_no_other_into_or_out_of_the_holdout(tmp_path):
    lines = [f"{n % 7},{n % 2}\n" for n in range(2000)]

    def held(lines):
        holding = holding_of(tmp_path, "v,y\n" + "".join(lines))
        return sorted(lines[row] for row in hold_out_stably(holding, 0.2, 1)[1])

    before = held(lines)
    assert 340 < len(before) < 460
    assert len(set(before)) == 14
    for added in "3,1\n", "99,0\n":
        assert held([added, *lines]) in (before, sorted([added, *before]))


def test_a_private_job_runs_with_nothing_declared_and_says_what_it_released(tmp_path, cli):
    frame = customers(2400).with_columns(pl.col("y").replace({"yes": "ill", "no": "well"}))
    tables = {"privacy": {"epsilon": 8}, "training": {"rounds": 10}, "data": {"holdout": 0.2}}
    job = write_job(tmp_path, cut(frame, 3), method="dp-fedavg", servers=["hub"], **tables)
    cli("run", job, "--out", tmp_path / "run", "--transcript", tmp_path / "seen")
    report = report_of(tmp_path / "run")
    assert report["metrics"]["auc"] > 0.85
    assert not [step for step, _ in sent_by("o0", tmp_path / "seen") if "test" in step]
    assert "who the owners are; column names" in str(report["guarantee"]["trusts"])
    for said in str(report["guarantee"]["reveals"]), cli("check", job):
        assert "class names whose noisy count passes a threshold" in said
        assert "variance" not in said
    assert "would not cover" in cli("stats", job, status=2)


@pytest.mark.parametrize("unit", ["row", "party"])
def test_an_owner_with_only_unknown_classes_shows_no_error(tmp_path, cli, unit):
    owners = cut(customers(90), 3) | {"odd": customers(5).with_columns(y=pl.lit("leprosy"))}
    tables = {"privacy": {"epsilon": 8, "unit": unit}, "training": {"rounds": 2}}
    job = write_job(tmp_path, owners, method="dp-fedavg", data={"columns": DECLARED}, **tables)
    assert "5 row(s) are left out" in cli("run", job, "--out", tmp_path / "run")
    assert report_of(tmp_path / "run")["dropped"] == []


@pytest.mark.parametrize(
    ("cells", "added"),
    [
        (["1.234"] * 9 + ["word"] * 20, "0,5"),
        (["1,5"] * 9 + ["2.5"] * 9 + ["word"] * 20, "3,5"),
        (["1.234"] * 9, "0,5"),
    ],
)
def test_one_row_moves_one_cell_even_where_it_tips_the_decimal_mark(tmp_path, cells, added):
    def counted(cells):
        holding = holding_of(tmp_path, "v\ty\n" + "".join(f"{cell}\t1\n" for cell in cells))
        return tallies.histogram(holding, Question("magnitudes", "v"))

    assert counted(cells).sum() == len(cells)
    assert np.abs(counted([*cells, added]) - counted(cells)).sum() == 1


@pytest.mark.parametrize(
    ("cell", "added", "key", "stated", "shown"),
    [
        ("1.234", "0,5", "decimal", ".", ","),
        ("01/02/2020", "13/02/2020", "date_order", "mdy", "dmy"),
    ],
)
def test_one_row_may_not_change_how_the_others_are_read(tmp_path, cell, added, key, stated, shown):
    def encoded(cells, convention):
        owners = dict.fromkeys("abc", "v\ty\n" + "".join(f"{each}\tno\n" for each in cells))
        job = write_job(tmp_path, owners, data={key: convention, "columns": {"y": DECLARED["y"]}})
        kind = "number" if key == "decimal" else "date"
        schema = Schema(Label("classification", ("no", "yes")), (Feature("v", kind, (), 0, 1),))
        draft = Draft(schema, [], False, False, False, [], [], [])
        earlier = Agreed(schema, draft, 30, dict.fromkeys("abc", 10))
        return agree_on(job, ROWS, earlier=earlier).examples["a"].x[:9].tolist()

    with pytest.raises(DataError, match=f"other rows may not settle which. Set data.{key}"):
        encoded([*[cell] * 9, added], stated)
    assert encoded([*[cell] * 9, added], shown) == encoded([cell] * 9, shown)


def test_a_private_model_keeps_no_convention_that_a_row_has_shown(tmp_path):
    owners = {"a": "v,y\n1,no\n2.5,yes\n", "b": "v,y\n1,no\n", "c": "v,y\n2,yes\n"}
    job = write_job(tmp_path, owners, data={"columns": {"v": DECLARED["age"], "y": DECLARED["y"]}})
    assert agree_on(job, None).conventions == {"decimal": "."}
    assert agree_on(job, ROWS).conventions == {}


def test_the_threshold_allows_for_the_rounding_up_of_the_noise():
    rho, delta = 1e-7, 1e-12
    widest = statistics.sigma_for(rho, ROWS) * math.sqrt(1 + 2**-20)
    gap = statistics.threshold_for(rho, delta, ROWS) - ONE - 1
    assert math.erfc(gap / widest / math.sqrt(2)) / 2 <= delta


def test_the_guarantee_says_that_dealing_one_file_is_outside_epsilon(tmp_path):
    method, _ = arranged(digits(tmp_path, 3), ROWS)
    assert "not for a row of simulate.data" in str(whole_guarantee(method, None).trusts)


@pytest.mark.parametrize(("noise", "said"), [("central", True), ("local", False)])
def test_the_guarantee_says_whose_noise_the_histograms_rely_on(tmp_path, noise, said):
    tables = {"privacy": {"epsilon": 8}, "method": "dp-fedavg", "options": {"noise": noise}}
    job = write_job(tmp_path, cut(customers(9), 3), servers=["hub"], **tables)
    trusts = str(whole_guarantee(arrange(load_job(job)), None).trusts)
    assert ("no more than 1 owner(s) pool or skip their shares" in trusts) == said
