"""Boosted trees on each route: AUC beside XGBoost, and a tree's time beside phe's encryption."""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import xgboost
from phe import paillier
from sklearn.metrics import roc_auc_score
from tables import ADULT, DEFAULT, frame_of

import limits
from harness import parser, per_step, run_job

ROUTES = {
    "fedavg": ("fedavg", "horizontal"),
    "secagg": ("secagg", "horizontal"),
    "secureboost": ("secureboost", "vertical"),
    "aby3-rows": ("aby3", "horizontal"),
    "aby3-columns": ("aby3", "vertical"),
}
SPEED_TARGETS = {"secureboost": 40, "aby3": 160}  # phe's time over a tree's, at least
AUC_TARGET = 0.005
DEPTH, RATE, BINS = 4, 0.3, 32
VALUES, SAMPLE = 48_000, 200  # a gradient and a hessian for each row; how many phe encrypts here


def credit_default(data):
    table = frame_of([data / "credit-default/credit-default.csv.gz"], None, {})
    table = table.rename({DEFAULT: "y"}).with_columns(pl.col("ID", "y").cast(int))
    fifth = pl.int_range(pl.len()) % 5 == 4
    return table.filter(~fifth), table.filter(fifth)


def adult(data):
    reading = {"has_header": False, "null_values": ["?", " ?"], "comment_prefix": "|"}
    return [
        frame_of([data / f"adult/adult.{part}.gz"], ADULT, reading)
        .with_columns(y=pl.col("income").str.contains(">").cast(int))
        .drop("income")
        .with_row_index("ID", offset)
        for part, offset in (("data", 0), ("test", 100_000))
    ]


SETS = {"credit-default": credit_default, "adult": adult}


def xgboost_auc(train, test, trees):
    features = pl.concat([train, test]).drop("ID", "y")
    texts = [name for name, dtype in features.schema.items() if dtype == pl.String]
    x = (features.to_dummies(texts) if texts else features).to_numpy().astype(float)
    settings = {"objective": "binary:logistic", "max_depth": DEPTH, "eta": RATE, "max_bin": BINS}
    known = xgboost.DMatrix(x[: len(train)], train["y"].to_numpy())
    model = xgboost.train(settings | {"nthread": 1}, known, trees)
    return roc_auc_score(test["y"], model.predict(xgboost.DMatrix(x[len(train) :])))


def phe_seconds():
    """For VALUES encryptions at 2048 bits, extrapolated from SAMPLE of them."""
    public, _ = paillier.generate_paillier_keypair(n_length=2048)
    values = np.random.default_rng(0).uniform(-1, 1, SAMPLE).tolist()
    started = time.process_time()
    for value in values:
        public.encrypt(value)
    return (time.process_time() - started) * VALUES / SAMPLE


def two_owners(train, partition):
    if partition == "horizontal":
        return [train.gather_every(2, offset) for offset in range(2)]
    columns = train.drop("ID", "y").columns
    half = len(columns) // 2
    return [train.select("ID", "y", *columns[:half]), train.select("ID", *columns[half:])]


def run_route(route, train, test, trees):
    method, partition = ROUTES[route]
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{name}.csv") for name in ("first", "second", "test")]
        for path, frame in zip(paths, [*two_owners(train, partition), test]):
            frame.write_csv(path)
        first, second, held = (json.dumps(str(path)) for path in paths)
        return run_job(f"""
            data = {{ partition = "{partition}", label = "y", id = "ID", test = {held} }}
            model = {{ kind = "trees", trees = {trees}, depth = {DEPTH}, bins = {BINS} }}
            training = {{ learning_rate = {RATE} }}
            method = {{ name = "{method}" }}
            parties = {{ first = {{ data = {first} }}, second = {{ data = {second} }} }}
        """)


def verdict(met):
    return "met" if met else "MISSED"


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--routes", nargs="+", choices=ROUTES, default=list(ROUTES))
    arguments.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    arguments.add_argument("--trees", type=int, default=20)
    options = arguments.parse_args()
    phe = None
    for name in options.sets:
        train, test = SETS[name](options.data)
        reference = xgboost_auc(train, test, options.trees)
        print(f"{name}, {len(train):,} rows, two owners: XGBoost pooled has AUC {reference:.4f}")
        for route in options.routes:
            report = run_route(route, train, test, options.trees)
            auc, seconds = report["metrics"]["auc"], per_step(report)
            print(
                f"  {route}: AUC {auc:.4f} ({auc - reference:+.4f}; target within {AUC_TARGET}: "
                f"{verdict(abs(auc - reference) <= AUC_TARGET)}); a tree takes {seconds:.3g} s "
                f"and {report['bytes']['training'] / report['steps'] / 1e6:.3g} MB",
                flush=True,
            )
            if report["method"] == "secureboost":
                limits.beside_limit("    a tree", seconds, {limits.encryptions: len(train)})
            if name == "credit-default" and (target := SPEED_TARGETS.get(report["method"])):
                phe = phe or phe_seconds()
                print(
                    f"    1/{phe / seconds:.0f} of phe's {phe:.0f} s for {VALUES:,} values "
                    f"(extrapolated from {SAMPLE}; target 1/{target}: "
                    f"{verdict(phe / seconds >= target)})",
                    flush=True,
                )


if __name__ == "__main__":
    main()
