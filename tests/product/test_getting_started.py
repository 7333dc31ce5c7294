"""With only one's own file: `init`, `check`, `run --synthetic`; then `stats`."""

import json
import tomllib

import numpy as np
import polars as pl
import pytest

from support import customers, cut, report_of, write_data, write_job


@pytest.mark.parametrize("partition", ["horizontal", "vertical"])
def test_from_one_file_to_a_trial_run(cli, tmp_path, partition):
    table = (
        customers(200)
        .with_row_index("key")
        .with_columns(
            pl.Series('e"mail\n]', [f"zebulon{row}@example.org" for row in range(200)]),
            colour=pl.when(pl.int_range(200) == 7).then(pl.lit("zebulon")).otherwise("colour"),
            since=np.datetime64("2020-01-01") + np.arange(200),
        )
    )
    source, job = write_data(tmp_path / "my bank", table), tmp_path / "jobs" / "job.toml"
    cli("init", source, "--label", "y", "--id", "key", "--partition", partition, "--out", job)
    drafted = tomllib.loads(job.read_text())["data"]
    assert "ebulon" not in job.read_text() and len(drafted["ignore"]) == 1
    assert drafted["columns"]["colour"]["categories"] == ["blue", "green", "red"]
    assert [drafted["columns"][name]["type"] for name in ("age", "since")] == ["number", "date"]
    assert "already exists" in cli("init", source, "--label", "y", "--out", job, status=2)

    checked = cli("check", job)
    assert (
        "date 2020-01-01 to 2020-07-18" in checked
        and "not checked: the data of partner-1" in checked
    )
    assert ("matched ids" in checked) == (partition == "vertical")
    assert "partner-1.csv" in cli("run", job, "--out", tmp_path / "run", status=2)
    trial = "--synthetic", "--set", "training.epochs=2"
    assert "are invented" in cli("run", job, "--out", tmp_path / "run", *trial)
    report = report_of(tmp_path / "run")
    assert "partner-1" in report["synthetic"] and report["rows"] == (
        160 if partition == "vertical" else 160 + 2 * 128
    )


def test_declared_columns_are_enough_to_invent_every_owner(cli, tmp_path):
    columns = {
        "age": {"range": [18, 90]},
        "tier": {"categories": ["a", "b"]},
        "day": {"type": "date"},
    }
    parties = {name: {"data": f"{name}.csv"} for name in "abc"}
    job = write_job(tmp_path, {}, "linear", data={"columns": columns}, parties=parties)
    cli("run", job, "--out", tmp_path / "run", "--synthetic")
    cli(
        "predict",
        tmp_path / "run",
        write_data(tmp_path / "new", "age,tier,day\n30,a,2020-02-20\n"),
        "--out",
        tmp_path / "p.csv",
    )
    assert np.isfinite(pl.read_csv(tmp_path / "p.csv")["prediction"][0])
    assert "No owner's data is here" in cli("check", job, status=2)


def test_check_finds_what_a_run_would_and_writes_nothing(cli, tmp_path):
    owners = cut(customers(90), 3)
    job = write_job(tmp_path, owners)
    before = set(tmp_path.rglob("*"))
    said = cli("check", job)
    assert "categories blue, green, red" in said and "column means and variances" in said
    write_data(tmp_path / "o1", owners["o1"].with_columns(age=pl.lit("old")))
    assert "different types" in cli("check", job, status=2)
    assert set(tmp_path.rglob("*")) == before


def test_stats_equal_the_pooled_ones(cli, tmp_path):
    table = customers(300).with_columns(age=pl.when(pl.int_range(300) % 10 > 0).then("age"))
    job = write_job(tmp_path, cut(table, 3), data={"holdout": 0.5})
    found, _ = json.JSONDecoder().raw_decode(cli("stats", job, "--json"))
    age, *_, colour, label = found["columns"]
    known = table["age"].drop_nulls().to_numpy()
    assert (found["rows"], age["count"], age["missing_rate"]) == (300, 270, pytest.approx(0.1))
    assert (age["mean"], age["spread"]) == pytest.approx((known.mean(), known.std()))
    assert age["histogram"] == np.histogram(known, [-1e9, *age["edges"][1:-1], 1e9])[0].tolist()
    assert colour["histogram"] == [
        (table["colour"] == name).sum() for name in (*colour["categories"], "")
    ]
    assert label["histogram"][1] == (table["y"] == "yes").sum()
    assert "10.0%" in cli("stats", job)
