"""Sites go on from the folders, keys and job of format 1. Never mend these fixtures."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
OLD, NAMES = FIXTURES / "sites", ("bank", "clinic", "shop")


@pytest.fixture
def group(sites):
    group = sites({name: (FIXTURES / f"{name}.csv").read_text() for name in NAMES})
    job = (OLD / "job.toml").read_text()
    for name, port in group.ports.items():
        job = job.replace(f"{name}.example:7001", f"127.0.0.1:{port}")
    assert ".example" not in job
    for name in NAMES:
        (group.root / name / "job.toml").write_text(job)
        group.issue(name, (OLD / f"{name}.key").read_bytes(), (OLD / f"{name}.crt").read_bytes())
        shutil.copytree(OLD / name, group.run(name))
    return group


def predicted_together(group):
    group.start("bank", "--predict", FIXTURES / "rows.csv", "--asker", "bank")
    group.start_all("--predict", "--asker", "bank", but=["bank"])
    group.finish()
    return pl.read_csv(group.run("bank") / "predictions.csv")["p_yes"]


def test_sites_predict_from_their_shares_and_add_to_their_records(group):
    found = predicted_together(group)
    np.testing.assert_allclose(found, EXPECTED["predictions"]["shared"], atol=1e-4)
    for name in NAMES:
        assert json.loads((group.run(name) / "queries.json").read_text())["rows"] == 2 * len(found)
        before, after = (each / "audit.jsonl" for each in (OLD / name, group.run(name)))
        assert after.read_text().startswith(before.read_text() + "{")


def test_sites_go_on_from_their_checkpoints(group):
    for name in NAMES:
        job = group.root / name / "job.toml"
        job.write_text(job.read_text().replace("epochs = 3", "epochs = 5"))
    before = len(group.audit("bank"))
    group.train("--resume")
    opened = [line.get("what", "") for line in group.audit("bank")[before:]]
    steps = [what.partition(":")[0] for what in opened if what.startswith("step")]
    assert steps == ["step 4", "step 5"]
    np.testing.assert_allclose(predicted_together(group), EXPECTED["resumed"]["shared"], atol=1e-3)
