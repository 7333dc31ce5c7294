"""A shuffler at a site of its own."""

import json

import numpy as np

from consortium import until
from support import messages_in, report_of, weights_of

COLUMNS = {
    "age": {"range": [10, 70]},
    "income": {"range": [0, 100_000]},
    "balance": {"range": [-2000, 2000]},
    "colour": {"categories": ["red", "green", "blue"]},
    "y": {"categories": ["no", "yes"]},
}
JOB = {"servers": ["mixer"], "data": {"columns": COLUMNS}, "privacy": {"epsilon": 8}}


def owners_by_round(group):
    lines = (group.run("o0") / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line)["owners"] for line in lines]


def test_the_shuffler_follows_an_owner_that_leaves_and_returns(sites):
    group = sites(4, method="flame", roles={"shuffler": "mixer"}, training={"rounds": 5}, **JOB)
    group.start("o1", fault=("3/update", "hold"))
    group.start("o2", fault=("2/update", "kill"))
    group.start_all("--transcript", "seen", but=["o1", "o2"])
    group.wait_until_held("o1")
    group.start("o2", "--resume")
    until(lambda: all("is ready" in group.log(name) for name in ("o0", "mixer")))
    group.release("o1")
    group.finish()
    assert owners_by_round(group) == [4, 3, 3, 4, 4]
    np.testing.assert_array_equal(weights_of(group.run("o2")), weights_of(group.run("o0")))
    assert not (group.run("mixer") / "model").exists()
    direct = messages_in(group.root / "o0/seen/o0/from-o3.bin")
    assert [data for step, data in direct if step.startswith("round")] == [b""] * 5
    assert "model" not in dict(messages_in(group.root / "mixer/seen/mixer/from-o0.bin"))
    assert "'mixer'" in report_of(group.run("o3"))["guarantee"]["trusts"][0]


def test_a_lost_shuffler_is_named_and_the_resumed_run_pays_for_the_lost_round(sites):
    group = sites(2, method="ldp-fl", roles={"shuffler": "mixer"}, training={"rounds": 4}, **JOB)
    group.start("mixer", fault=("2/shuffled", "kill"))
    group.start_all(but=["mixer"])
    assert all("'mixer'" in log for log in group.finish("o0", "o1", status=3).values())
    group.train("--resume")
    for name in "o0", "o1":
        report = report_of(group.run(name))
        assert report["steps"] == 3 and report["guarantee"]["epsilon"] <= 8
    [run] = json.loads((group.root / "o1/o1.ledger.json").read_text())["runs"].values()
    assert [each["count"] for each in run["owner"]] == [4 * 7]
