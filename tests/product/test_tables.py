"""Tables as owners keep them: cases R1 to R6, M0, M2 and M4."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from unpooled.data.dealing import hold_out

from support import customers, cut, report_of, weights_of, write_data, write_job

# One full batch a round, so that a federated run is pooled gradient descent.
POOLED = {"rounds": 15, "batch_size": 10_000, "learning_rate": 0.5}


@pytest.fixture
def train(cli, tmp_path):
    def run(owners, *options, name="job", status=0, **keys):
        keys["training"] = POOLED | keys.get("training", {})
        job = write_job(tmp_path / name, owners, **keys)
        run.said = cli("run", job, "--out", job.parent / "run", *options, status=status)
        return job.parent / "run"

    return run


def schema_of(run):
    return json.loads((run / "model" / "preprocessing.json").read_text())["schema"]


def predict(cli, run, rows):
    cli("predict", run, write_data(run.parent / "new", rows), "--out", run.parent / "out.csv")
    return pl.read_csv(run.parent / "out.csv")


def test_r1_other_orders_cases_and_categories_give_the_pooled_model(train):
    table = customers(400)
    first = table[:200].filter(pl.col("colour") != "green")
    second = table[200:].filter(pl.col("colour") != "blue")
    odd = second.with_columns(pl.col("colour").str.to_uppercase()).select(second.columns[::-1])
    run = train({"a": first, "b": odd.rename(lambda name: f" {name.title()}")})
    assert schema_of(run)["features"][3]["categories"] == ["blue", "green", "red"]
    mixed = train(cut(pl.concat([first, second]), 2), name="mixed")
    np.testing.assert_allclose(weights_of(run), weights_of(mixed), atol=1e-5)


def labelled(*spellings):
    return customers(60).with_columns(y=np.resize(spellings, 60))


@pytest.mark.parametrize(
    ("first", "second", "classes"),
    [
        (["cat", "dog"], ["fox"], ["cat", "dog", "fox"]),
        ([">50K", "<=50K"], [">50K.", "<=50K."], ["<=50K", ">50K"]),
        (["2", "10"], ["2.0", "10.0"], ["2", "10"]),
    ],
)
def test_r2_classes_are_joined(train, first, second, classes):
    run = train({"a": labelled(*first), "b": labelled(*second)})
    assert schema_of(run)["label"]["classes"] == classes


@pytest.mark.parametrize("second", [["1", "0"], ["ja", "nein"], ["true"], ["1"]])
def test_r2_other_spellings_ask_for_a_mapping(train, second):
    owners = {"a": labelled("Yes", "No"), "b": labelled(*second)}
    train(owners, status=2)
    assert "data.labels" in train.said
    run = train(owners, data={"labels": dict(zip(second, ["Yes", "No"]))})
    assert schema_of(run)["label"]["classes"] == ["No", "Yes"]


def test_r3_missing_marks_train_and_numbers_stay_numbers(train):
    table, draw = customers(600), np.random.default_rng(0)
    gone = draw.random(600) < 0.2
    marks = draw.choice(["", " ", "?", "NA"], 600)
    income = np.where(gone, marks, [f"{value:.4e}" for value in table["income"]])
    owners = cut(table.with_columns(income=income), 3)
    owners["o1"] = owners["o1"].with_columns(age=pl.lit("?"))
    age, income, *_ = schema_of(train(owners))["features"]
    kept = table["income"].to_numpy()[~gone]
    assert (income["kind"], income["mean"]) == ("number", pytest.approx(kept.mean(), rel=1e-4))
    assert income["spread"] == pytest.approx(kept.std(), rel=1e-4)
    assert age["mean"] == pytest.approx(pl.concat([owners["o0"], owners["o2"]])["age"].mean())


UNTIDY = {
    "bom and crlf": lambda t: b"\xef\xbb\xbf" + t.write_csv(line_terminator="\r\n").encode(),
    "semicolons": lambda t: t.write_csv(separator=";", decimal_comma=True),
    "latin-1": lambda t: t.write_csv().encode("latin-1"),
    "utf-16": lambda t: t.write_csv(separator="\t").encode("utf-16"),
    "title and blank lines": lambda t: "Customers, 2024\n\n" + t.write_csv().replace("\n", "\n\n"),
}


@pytest.mark.parametrize("form", UNTIDY)
def test_r4_an_untidy_file_gives_the_clean_files_model(cli, train, form):
    table = customers(200).with_columns(pl.col("colour").replace("red", "rosé, pale"))
    clean = train(cut(table, 2), name="clean")
    untidy = train({name: UNTIDY[form](rows) for name, rows in cut(table, 2).items()})
    assert (weights_of(untidy) == weights_of(clean)).all()
    assert predict(cli, untidy, UNTIDY[form](table[:9])).equals(predict(cli, clean, table[:9]))


@pytest.mark.parametrize("method", ["secagg", "aby3"])
def test_r5_identifiers_and_rare_values_never_leave(train, tmp_path, method):
    rows = np.arange(300)
    table = customers(300).with_columns(
        contact=pl.Series([f"zebulon{row // 30}@example.org" for row in rows]),
        who=pl.Series([f"Zebulon {row}" for row in rows]),
        colour=pl.when(pl.int_range(300) == 7).then(pl.lit("zebulon")).otherwise("colour"),
    )
    run = train(cut(table, 3), "--transcript", tmp_path / "seen", method=method)
    assert "'contact' is left out" in train.said and "'who' is left out" in train.said
    assert "1 rare or personal value(s) of column 'colour'" in train.said
    for file in [*(tmp_path / "seen").glob("*/*"), *run.glob("model/*"), run / "report.json"]:
        assert b"ebulon" not in file.read_bytes()


def test_what_is_declared_is_not_disclosed(train, tmp_path):
    columns = {name: {"range": [-5000, 150_000]} for name in ("age", "income", "balance")}
    columns |= {"colour": {"categories": ["red", "blue"]}, "y": {"categories": ["no", "yes"]}}
    run = train(
        cut(customers(300), 3), "--transcript", tmp_path / "seen", data={"columns": columns}
    )
    sent = b"".join(file.read_bytes() for file in (tmp_path / "seen").glob("*/*"))
    assert b"green" not in sent and b"column statistics" not in sent
    reveals = " ".join(report_of(run)["guarantee"]["reveals"]["o0"])
    assert not any(word in reveals for word in ("variances", "categories", "classes"))


def test_r6_every_party_hears_which_column_is_misspelt(train, tmp_path):
    from unpooled.data.agreement import agree
    from unpooled.errors import DataError
    from unpooled.job import load_job
    from unpooled.methods import arrange
    from unpooled.runtime.owners import Inputs, read_holdings
    from unpooled.runtime.preparing import terms_of

    from support import play

    owners = cut(customers(90), 3)
    owners["o2"] = owners["o2"].rename({"income": "incme"})
    assert not train(owners, status=2, servers=["server"]).exists()
    method = arrange(load_job(tmp_path / "job" / "job.toml"))
    holdings = read_holdings(method.job, method.parties, Inputs())

    def program(party):
        with pytest.raises(DataError) as error:
            agree(party, terms_of(method), holdings.get(party.name))
        return str(error.value)

    [heard] = set(play(method.parties, program).values())
    assert "'income' is missing at 'o2' (which has 'incme')" in heard


@pytest.mark.parametrize("method", ["secagg", "aby3"])
def test_m0_positive_missing_and_holdout(cli, train, method):
    table = customers(900)
    grade = np.where(table["y"] == "yes", np.arange(900) % 4 + 1, 0)
    unmeasured = pl.when(pl.int_range(900) % 7 == 0).then(0).otherwise("income")
    owners = cut(table.with_columns(y=grade, income=unmeasured), 3)
    data = {"positive": [1, 2, 3, 4], "holdout": 0.25, "columns": {"income": {"missing": [0]}}}
    run = train(owners, method=method, data=data, training={"epochs": 9})
    kept, held = hold_out(300, 0.25, 0)
    trained, tested = (pl.concat([rows[part] for rows in owners.values()]) for part in (kept, held))
    report, predicted = report_of(run), predict(cli, run, tested)
    assert report["rows"] == 675 and predicted.columns == ["prediction", "p_0", "p_1"]
    assert schema_of(run)["features"][1]["mean"] == pytest.approx(
        trained.filter(pl.col("income") != 0)["income"].mean()
    )
    assert report["metrics"]["accuracy"] == pytest.approx(
        (predicted["prediction"] == (tested["y"] > 0)).mean()
    )
    assert report["metrics"]["auc"] == pytest.approx(
        roc_auc_score(tested["y"] > 0, predicted["p_1"]), abs=2e-4
    )
    assert "the test metrics" in report["guarantee"]["reveals"]["o1"]


@pytest.mark.parametrize("testers", [1, 3])
def test_owners_own_test_files_score_a_regression(cli, train, tmp_path, testers):
    table = customers(600).with_columns(y=pl.col("income") * 3 + pl.col("balance") ** 2 / 50)
    tests = dict(list(cut(table[300:], 3).items())[:testers])
    paths = {name: {"test": str(write_data(tmp_path / name, rows))} for name, rows in tests.items()}
    run = train(cut(table[:300], 3), kind="linear", parties=paths, training={"learning_rate": 0.2})
    rows = pl.concat(tests.values())
    errors = predict(cli, run, rows)["prediction"] - rows["y"]
    report = report_of(run)
    assert report["metrics"]["rmse"] == pytest.approx((errors**2).mean() ** 0.5, rel=1e-5)
    assert report["metrics"]["r2"] == pytest.approx(
        1 - (errors**2).mean() / rows["y"].var(0), abs=1e-5
    )
    assert ("the test metrics" in report["guarantee"]["reveals"]["o0"]) == (testers == 3)


def test_m2_one_row_with_a_null_and_an_unseen_category_scores_as_in_a_batch(cli, train):
    dates = np.datetime64("2020-01-01") + np.arange(200) * 3
    table = customers(200).with_columns(seen=pl.Series(dates).dt.strftime("%d/%m/%Y"))
    run = train(cut(table, 2), kind="mlp")
    odd = table[1].with_columns(age=pl.lit(None, float), colour=pl.lit("7")).drop("y")
    batch = predict(cli, run, pl.concat([odd, table.drop("y")]))
    assert predict(cli, run, odd)["p_yes"][0] == pytest.approx(batch["p_yes"][0], abs=1e-6)


def test_owners_of_very_different_sizes_and_rows_reach_the_pooled_line_on_defaults(cli, tmp_path):
    x = np.random.default_rng(0).normal(size=2400)
    table = pl.DataFrame({"_x_": x, "y": x + 2.0 * (np.arange(2400) < 400)})
    job = write_job(tmp_path, {"small": table[:400], "large": table[400:]}, "linear")
    cli("run", job, "--out", tmp_path / "run")
    at_zero = predict(cli, tmp_path / "run", "_x_,other\n0,1\n")["prediction"][0]
    assert at_zero == pytest.approx(np.polyfit(x, table["y"], 1)[1], abs=0.02)


def test_dates_become_features(cli, train):
    days = np.datetime64("2021-01-01") + np.random.default_rng(0).integers(0, 900, 600)
    table = pl.DataFrame({"day": days}).with_columns(y=pl.col("day").dt.weekday() > 5)
    spelt = table[300:].with_columns(pl.col("day").dt.strftime("%d %b %Y"))
    run = train({"a": table[:300], "b": spelt}, test=table, training={"rounds": 60})
    assert report_of(run)["metrics"]["accuracy"] == 1


def test_m4_labels_stay_text_in_pages_and_spreadsheets(cli, train):
    table = customers(200).with_columns(
        pl.col("y").replace({"yes": "=1+1", "no": "<script>"}), key=pl.lit("@SUM(A1)")
    )
    owners = {"<b>": table.filter(pl.col("y") == "=1+1"), "b": table.filter(pl.col("y") != "=1+1")}
    run = train(owners, data={"id": "key"})
    page = (run / "report.html").read_text()
    assert "&lt;script&gt;" in page and "<script>" not in page and "<b>" not in page
    predicted = predict(cli, run, table)
    assert set(predicted["prediction"]) == {"'=1+1", "<script>"}
    assert set(predicted["key"]) == {"'@SUM(A1)"}


@pytest.mark.parametrize("method", ["secagg", "aby3"])
def test_balanced_weights_move_the_odds_by_the_classes_ratio(cli, train, method):
    table = pl.DataFrame({"same": [1.0] * 400, "y": np.arange(400) % 10 == 0})
    steps = {"epochs": 40} if method == "aby3" else {"rounds": 40}
    for weights, expected in ("balanced", 0.5), ({"true": 3}, 0.25):
        training = {"class_weights": weights, "learning_rate": 2, **steps}
        run = train(cut(table, 3), name=str(expected), method=method, training=training)
        assert predict(cli, run, table[:1])["p_true"][0] == pytest.approx(expected, abs=1e-3)
