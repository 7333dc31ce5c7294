"""Parties die, freeze, fail, come late and come back."""

import json
import signal
import socket

import numpy as np
import pytest

from consortium import until
from support import messages_in, report_of, weights_of

QUICK = {"timeout": 2}


def assert_named(group, culprit):
    for name in group.finish(*group.others(culprit), status=3):
        assert f"'{culprit}'" in group.last_line(name)
        socket.create_server(("127.0.0.1", group.ports[name])).close()


def rounds_of(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def cases(*steps):
    """Killed in every phase; frozen, which costs a timeout, in the first, a middle and the last."""
    frozen = dict.fromkeys([steps[0], steps[len(steps) // 2], steps[-1]])
    return [(step, "kill") for step in steps] + [(step, "freeze") for step in frozen]


@pytest.mark.parametrize("fault", cases("2/keys", "2/shares", "2/masked", "2/unmask"), ids=str)
def test_s1_masked_rounds_go_on_without_an_owner(sites, fault):
    group = sites(4, network=QUICK if "freeze" in fault else {})
    group.start("o2", fault=fault)
    group.start_all(but=["o2"])
    for name, log in group.finish(*group.others("o2")).items():
        assert "Party 'o2'" in log.partition("Warning")[2]
        assert report_of(group.run(name))["dropped"] == ["o2"]
    present = [line["owners"] for line in rounds_of(group.run("o0"))]
    assert present == [4, 4 if "2/unmask" in fault else 3, 3, 3]


@pytest.mark.parametrize("fault", cases("survey", "confirm", "2/update"), ids=str)
def test_s1_without_a_quorum_all_exit_and_name_the_owner(sites, fault):
    group = sites(method="fedavg", network=QUICK if "freeze" in fault else {})
    group.start("o1", fault=fault)
    group.start_all(but=["o1"])
    assert_named(group, "o1")


@pytest.mark.parametrize("fault", cases("opening", "model", "2/shares", "3/unmask"), ids=str)
def test_s1_all_exit_and_name_a_lost_coordinator(sites, fault):
    group = sites(2, servers=["hub"], network=QUICK if "freeze" in fault else {})
    group.start("hub", fault=fault)
    group.start_all(but=["hub"])
    assert_named(group, "hub")


@pytest.mark.parametrize(
    ("party", "fault"),
    [
        ("o0", ("checkpoints", "kill")),
        ("o1", ("input", "kill")),
        ("o2", ("open", "kill")),
        ("o3", ("input", "kill")),
        ("o0", ("open", "freeze")),
        ("o1", ("checkpoints", "freeze")),
        ("o3", ("input", "freeze")),
    ],
    ids=str,
)
def test_s1_secret_shared_training_names_whoever_is_lost(sites, party, fault):
    group = sites(4, method="aby3", network=QUICK if "freeze" in fault else {})
    group.start(party, fault=fault)
    group.start_all(but=[party])
    assert_named(group, party)


def test_s2_a_slow_party_stays_in(sites):
    group = sites(network=QUICK)
    group.start("o1", fault=("2/masked", "compute"))
    group.start_all(but=["o1"])
    group.finish()
    assert report_of(group.run("o0"))["dropped"] == []


def test_s3_others_hear_the_party_step_and_kind_of_an_error_and_no_data(sites):
    group = sites()
    group.start("o1", fault=("3/keys", "raise"))
    group.start_all(but=["o1"])
    assert "4711" in group.finish("o1", status=1)["o1"]
    for name, log in group.finish("o0", "o2", status=3).items():
        assert "'o1' failed while training, after step 2 (ValueError)" in group.last_line(name)
        assert "Ada Quill" not in log + json.dumps(group.audit(name))


def test_s3_a_bad_file_stays_at_its_site(sites):
    group = sites()
    (group.root / "o2/o2.csv").write_text("age,Ada Quill\n1,2\n")
    group.start_all(but=["o2"])
    until(lambda: "connected" in group.log("o1"))
    group.start("o2")
    assert "Ada Quill" in group.finish("o2", status=2)["o2"]
    for log in group.finish("o0", "o1", status=3).values():
        assert "'o2' failed while reading its data (DataError)" in log and "Ada" not in log


def test_ctrl_c_tells_the_others(sites):
    group = sites()
    group.start("o2", fault=("2/keys", "hold"))
    group.start_all(but=["o2"])
    group.wait_until_held("o2")
    group.signal("o2", signal.SIGINT)
    for log in group.finish("o0", "o1", status=3).values():
        assert "'o2' was stopped by its operator" in log


def test_a_party_that_never_comes_is_named(sites):
    group = sites(network={"wait": 3})
    group.start_all(but=["o2"])
    assert_named(group, "o2")


def test_an_owner_joins_late_and_another_comes_back(sites):
    group = sites(4, method="fedavg", network={"quorum": 2, "wait": 4}, training={"rounds": 6})
    group.start("o0")
    group.start("o1", fault=("3/update", "hold"))
    group.start("o2", fault=("2/update", "kill"))
    group.wait_until_held("o1")
    group.start("o2", "--resume", fault=("rows", "hold"))
    group.start("o3", fault=("rows", "hold"))
    until(lambda: all("connected" in group.log(name) for name in ("o2", "o3")))
    until(lambda: group.log("o0").count("is ready") == 2)
    group.release("o1")
    for name in "o2", "o3":
        group.wait_until_held(name)
        group.release(name)
    group.finish()
    assert [line["owners"] for line in rounds_of(group.run("o0"))] == [3, 2, 2, 4, 4, 4]
    assert report_of(group.run("o0"))["rows"] == 600
    np.testing.assert_array_equal(weights_of(group.run("o3")), weights_of(group.run("o0")))


@pytest.mark.parametrize("method", ["fedavg", "secagg"])
def test_s4_rounds_resume_to_the_same_model_with_fresh_masks(sites, cli, tmp_path, method):
    group = sites(method=method, training={"rounds": 6})
    group.start("o1", fault=("4/unmask" if method == "secagg" else "4/update", "kill"))
    group.start("o0", "--transcript", "before")
    group.start("o2")
    group.finish("o0", "o2", status=3)
    assert report_of(group.run("o0"))["steps"] == 3
    group.train("--resume", "--transcript", "after")
    cli("run", group.job, "--out", tmp_path / "whole")
    for name in group.names:
        np.testing.assert_array_equal(weights_of(group.run(name)), weights_of(tmp_path / "whole"))
    assert [line["round"] for line in rounds_of(group.run("o0"))] == [1, 2, 3, 4, 5, 6]
    before, after = (
        dict(messages_in(group.root / "o0" / folder / "o0/from-o2.bin"))
        for folder in ("before", "after")
    )
    assert not any(step.startswith("round 3") for step in after)
    if method == "secagg":
        masked = [np.frombuffer(each["round 4/masked"], np.uint64) for each in (before, after)]
        assert (masked[0] != masked[1]).all()


def test_s4_shared_training_resumes_from_the_last_common_checkpoint(sites, cli, tmp_path):
    group = sites(method="aby3", training={"epochs": 6, "momentum": 0.9, "learning_rate": 0.02})
    group.train("--set", "training.epochs=3")
    saved = {name: sorted(group.run(name).glob("checkpoints/*/*")) for name in group.names}
    assert all({path.parent.name for path in paths} == {name} for name, paths in saved.items())
    assert all(path.stat().st_mode & 0o77 == 0 for path in saved["o0"])
    saved["o1"][-1].unlink()  # as if it had died before it could write this one
    group.train("--resume")
    cli("run", group.job, "--out", tmp_path / "whole")
    np.testing.assert_allclose(
        weights_of(group.run("o2")), weights_of(tmp_path / "whole"), atol=5e-4
    )
    assert [line["epoch"] for line in rounds_of(group.run("o0"))] == [1, 2, 3, 4, 5, 6]
    assert (
        report_of(group.run("o0"))["exchanges"] < 0.7 * report_of(tmp_path / "whole")["exchanges"]
    )


@pytest.mark.parametrize(("method", "key"), [("secagg", "rounds"), ("aby3", "epochs")])
def test_s4_a_rehearsal_resumes_under_the_same_job_only(sites, cli, tmp_path, method, key):
    job = sites(method=method, training={key: 6, "learning_rate": 0.1}).job
    cli("run", job, "--out", tmp_path / "parts", "--set", f"training.{key}=3")
    changed = "--resume", "--set", "training.seed=1"
    assert "training.seed" in cli("run", job, "--out", tmp_path / "parts", *changed, status=2)
    cli("run", job, "--out", tmp_path / "parts", "--resume")
    cli("run", job, "--out", tmp_path / "whole")
    np.testing.assert_allclose(
        weights_of(tmp_path / "parts"), weights_of(tmp_path / "whole"), atol=2e-4
    )


def test_fedbuff_goes_on_while_an_owner_is_busy(sites):
    group = sites(method="fedavg", options={"algorithm": "fedbuff"}, training={"rounds": 6})
    group.start("o2", fault=("update", "hold"))
    group.start_all(but=["o2"])
    until(lambda: "6/6" in group.log("o0"))
    group.wait_until_held("o2")
    group.release("o2")
    group.finish()
    np.testing.assert_array_equal(weights_of(group.run("o2")), weights_of(group.run("o0")))


def test_s4_owners_and_coordinator_resume_their_own_state(sites, cli, tmp_path):
    group = sites(options={"algorithm": "scaffold"}, training={"rounds": 6})
    group.start("o1", fault=("4/masked", "kill"))
    group.start_all(but=["o1"])
    assert_named(group, "o1")
    group.train("--resume")
    cli("run", group.job, "--out", tmp_path / "whole")
    np.testing.assert_array_equal(weights_of(group.run("o1")), weights_of(tmp_path / "whole"))
