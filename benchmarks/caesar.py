"""caesar with real keys: its accuracy on credit-default, and its traffic as columns are added."""

import json
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from tables import DEFAULT, frame_of, pooled

from unpooled.federated.vertical.caesar.plan import Plan
from unpooled.models.schedule import Schedule

import limits
from harness import parser, per_step, run_job

ROWS, BATCH, VALUES_IN_A_ROW = 1024, 128, 20


def job(folder, label, **files):
    entries = (f"{name}.data = {json.dumps(str(folder / file))}" for name, file in files.items())
    return f"""
        data = {{ partition = "vertical", id = "ID", label = "{label}" }}
        model = {{ kind = "logistic" }}
        method = {{ name = "caesar" }}
        parties = {{ {", ".join(entries)} }}
    """


def credit(data, folder):
    """Every fifth row is held out. The job has no [training] table."""
    table = frame_of([data / "credit-default/credit-default.csv.gz"], None, {})
    fifth = pl.int_range(pl.len()) % 5 == 4
    train, test = table.filter(~fifth), table.filter(fifth)
    train.select(table.columns[:12]).write_csv(folder / "shop.csv")
    train.select("ID", *table.columns[12:]).write_csv(folder / "bank.csv")
    test.write_csv(folder / "test.csv")
    text = job(folder, DEFAULT, shop="shop.csv", bank="bank.csv")
    report = run_job(text, data__test=folder / "test.csv")
    print(
        f"credit-default, {report['rows']:,} rows: auc {report['metrics']['auc']:.4f} (target: "
        f"within 0.005 of pooled, {pooled('logistic', train, test, DEFAULT):.4f}); "
        f"{report['steps']} steps in {report['seconds']['training']:.0f} s, "
        f"{report['seconds']['total']:.0f} s in all; {report['bytes']['training'] / 1e6:.0f} MB",
        flush=True,
    )
    # For each row: three powers of a score, and both owners' shares of its step.
    limits.beside_limit("a step", per_step(report), {limits.encryptions: 5 * BATCH})


def checkpoint_interval(columns):
    schedule = Schedule(1, BATCH, 1.0, False, "sgd", 0.0, 0, 64.0)
    return Plan("bank", {"shop": columns, "bank": 1}, [], ROWS, schedule, 1).steps_per_checkpoint


def traffic(_, folder):
    """One owner has sparse columns, and the other a number and the label."""
    draw, each_step = np.random.default_rng(0), []
    table = {"ID": range(ROWS), "age": draw.normal(size=ROWS), "y": draw.integers(0, 2, ROWS)}
    pl.DataFrame(table).write_csv(folder / "bank.csv")
    for columns in 100, 100_000:
        with open(folder / "shop.svm", "w") as file:
            for row in range(ROWS):
                others = sorted(draw.choice(columns - 1, VALUES_IN_A_ROW - 1, replace=False))
                print(f"qid:{row}", *(f"{n}:1" for n in [*others, columns - 1]), file=file)
        text = job(folder, "y", shop="shop.svm", bank="bank.csv")
        report = run_job(text, training__epochs=1, training__batch_size=BATCH)
        sent, seconds, steps = report["bytes"], report["seconds"], report["steps"]
        each_step.append(sent["training"] / steps)
        # This run ends before its first checkpoint, but the final sharing sends what one would.
        outside, interval = sent["total"] - sent["training"], checkpoint_interval(columns)
        print(
            f"{columns:,} columns, batch {BATCH}: {each_step[-1]:,.0f} bytes and "
            f"{seconds['training'] / steps:.2f} s a step; outside the steps "
            f"{outside / 1e6:.1f} MB and "
            f"{seconds['total'] - seconds['training']:.0f} s; "
            f"a checkpoint every {interval} steps adds under {outside / interval:,.0f} bytes a "
            f"step; the whole run sent {sent['total'] / 1e6:.1f} MB; "
            f"peak memory {report['peak_bytes'] / 1e6:.0f} MB",
            flush=True,
        )
    print(f"growth of a step's traffic: {each_step[1] / each_step[0]:.3f} times (target: none)")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (credit, traffic)}
    options = parser(__doc__)
    options.add_argument("--only", choices=parts)
    arguments = options.parse_args()
    for name in [arguments.only] if arguments.only else parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](arguments.data, Path(scratch))
