"""Public tables, as they are distributed, on each method's defaults beside scikit-learn pooled."""

import gzip
import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score, roc_auc_score

import unpooled

from harness import parser

ADULT = "age workclass fnlwgt education education-num marital-status occupation relationship race"
ADULT = f"{ADULT} sex capital-gain capital-loss hours-per-week native-country income".split()
HEART = [
    "age",
    "sex",
    "cp",
    "trestbps",
    "chol",
    "fbs",
    "restecg",
    "thalach",
    "exang",
    "oldpeak",
    "slope",
    "ca",
    "thal",
    "num",
]
DEFAULT = "default.payment.next.month"


def lines_of(path):
    raw = path.read_bytes()
    return (gzip.decompress(raw) if path.suffix == ".gz" else raw).splitlines(keepends=True)


def write(path, lines):
    path.write_bytes(b"".join(lines))
    return path


def dealt(scratch, files, header=True, owners=1, test=True):
    """The files' own lines: every fifth to a test file, and the others to owners in turn."""
    made, held = {}, []
    for path in files:
        lines = lines_of(path)
        top, rows = lines[:header], lines[header:]
        held += rows[4::5]
        kept = [row for number, row in enumerate(rows) if number % 5 != 4 or not test]
        for owner in range(owners):
            name = f"owner-{len(made) + 1}"
            made[name] = write(scratch / f"{name}.csv", top + kept[owner::owners])
    return made, write(scratch / "test.csv", top + held)


def studies(data, scratch):
    """Name, kind, owners, test file, job keys, and how Polars reads the files."""
    credit = [data / "credit-default/credit-default.csv.gz"]
    yield (
        "credit-default",
        "logistic",
        *dealt(scratch, credit, owners=3),
        {"label": DEFAULT, "id": "ID"},
        {},
    )
    owners, _ = dealt(scratch, [data / "adult/adult.data.gz"], header=False, owners=3, test=False)
    headless = {"has_header": False, "null_values": ["?", " ?"], "comment_prefix": "|"}
    keys = {"label": "income", "header": ADULT}
    yield "adult", "logistic", owners, data / "adult/adult.test.gz", keys, headless
    housing = dealt(scratch, [data / "california-housing/housing.csv.gz"], owners=3)
    yield "california-housing", "linear", *housing, {"label": "median_house_value"}, {}
    wines = dealt(scratch, sorted(data.glob("wine-quality/*.csv")))
    yield "wine-quality", "linear", *wines, {"label": "quality"}, {"separator": ";"}
    hospitals = dealt(scratch, sorted(data.glob("heart-disease/*.data")), header=False)
    keys = {"label": "num", "header": HEART, "positive": [1, 2, 3, 4]}
    yield "heart-disease", "logistic", *hospitals, keys, headless


def pooled(kind, train, test, label):
    table = pl.concat([train, test], how="vertical_relaxed")
    y = table[label]
    if kind == "logistic":
        y = y.str.contains(">") if y.dtype == pl.String else y > 0
    features = table.drop(label, "ID", strict=False)
    texts = [name for name, dtype in features.schema.items() if dtype == pl.String]
    x = (features.to_dummies(texts) if texts else features).to_numpy().astype(float)
    known, cut = x[: len(train)], len(train)
    x = np.nan_to_num((x - np.nanmean(known, 0)) / np.maximum(np.nanstd(known, 0), 1e-9))
    if kind == "linear":
        return r2_score(y[cut:], Ridge().fit(x[:cut], y[:cut]).predict(x[cut:]))
    model = LogisticRegression(max_iter=1000).fit(x[:cut], y[:cut])
    return roc_auc_score(y[cut:], model.decision_function(x[cut:]))


def frame_of(paths, names, reading):
    frames = [pl.read_csv(path, infer_schema=False, new_columns=names, **reading) for path in paths]
    table = pl.concat(frames).filter(pl.any_horizontal(pl.all().is_not_null()))
    numbers = table.select(pl.all().str.strip_chars().cast(float, strict=False))
    return pl.DataFrame(
        [n if n.null_count() == t.null_count() else t for n, t in zip(numbers, table)]
    )


def show(name, runs, reference):
    figures = [
        f"{method} {run.report['metrics'].get('auc') or run.report['metrics']['r2']:.4f} "
        f"({run.report['seconds']['total']:.0f} s)"
        for method, run in runs.items()
    ]
    print(f"{name}: {', '.join(figures)}; pooled {reference:.4f}", flush=True)


def by_rows(data, scratch):
    for name, kind, owners, test, keys, reading in studies(data, scratch):
        runs = {
            method: unpooled.train(kind, owners, method, test=test, **keys)
            for method in ("fedavg", "secagg", "aby3")
        }
        train, held = (
            frame_of(each, keys.get("header"), reading) for each in (owners.values(), [test])
        )
        show(name, runs, pooled(kind, train, held, keys["label"]))


def by_columns(data):
    """Three owners, each with its rows shuffled and a tenth of them missing."""
    table = frame_of([data / "credit-default/credit-default.csv.gz"], None, {})
    fifth = pl.int_range(pl.len()) % 5 == 4
    train, test = table.filter(~fifth), table.filter(fifth)
    owners = {
        f"owner-{n}": train.select("ID", *table.columns[1 + 8 * n : 9 + 8 * n]).sample(
            fraction=0.9, shuffle=True, seed=n
        )
        for n in range(3)
    }
    common = set.intersection(*(set(rows["ID"]) for rows in owners.values()))
    keys = {"partition": "vertical", "label": DEFAULT, "id": "ID", "test": test}
    run = unpooled.train("logistic", owners, "aby3", **keys)
    name = f"credit-default by columns, {run.report['rows']} rows of {len(common)} in common"
    show(
        name,
        {"aby3": run},
        pooled("logistic", train.filter(pl.col("ID").is_in(common)), test, DEFAULT),
    )


if __name__ == "__main__":
    logging.disable()
    warnings.simplefilter("ignore")
    options = parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        by_rows(options.data, Path(folder))
    by_columns(options.data)
