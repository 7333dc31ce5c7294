"""Signed and verified training, with honest coordinators and with mocked ones that cheat."""

import sys

import numpy as np
import pytest
from msgspec.structs import replace

from unpooled.errors import Cheating, JobError, PartyError
from unpooled.federated import coordinating
from unpooled.federated.aggregation import authority
from unpooled.federated.aggregation.endorsements import Endorsement
from unpooled.job import load_job
from unpooled.methods import arrange
from unpooled.methods.secure_sum.secagg import SecAgg
from unpooled.net import Party
from unpooled.runtime.conduct import rehearse

from support import customers, cut, report_of, weights_of, write_job

MODES = {
    "malicious": {"adversary": "malicious"},
    "verify": {"verify": True},
    "verifynet": {"name": "verifynet"},
}
CHECKED = ["verify", "verifynet"]


def job_in(folder, options, owners=5, rounds=3, servers=("hub",), **tables):
    tables |= {"options": options, "training": {"rounds": rounds}, "servers": servers}
    return load_job(write_job(folder, cut(customers(300), owners), **tables))


def train(folder, options, resume=False, **keys):
    rehearse(job_in(folder, options, **keys), folder / "run", resume=resume)
    return folder / "run"


@pytest.fixture
def outages(monkeypatch):
    cuts = set()
    monkeypatch.setattr(SecAgg, "_outages", lambda _: cuts)
    return cuts


@pytest.fixture
def tamper(monkeypatch):
    """Makes the coordinator change what it sends at a step. Returns the steps that owners send."""
    send, sent = Party.send, []

    def arrange_for(at, change):
        def faulty(party, peer, step, *arrays):
            if party.name != "hub":
                sent.append(step)
            elif step == at:
                arrays = [array.copy() for array in arrays]
                change(peer, *arrays)
            send(party, peer, step, *arrays)

        monkeypatch.setattr(Party, "send", faulty)
        return sent

    return arrange_for


def test_every_mode_gives_the_semi_honest_model_despite_dropouts(tmp_path):
    more = {"algorithm": "fedadam", "fraction": 0.7}
    customers(450).write_csv(tmp_path / "all.csv")
    simulate = {"data": str(tmp_path / "all.csv"), "parties": 9, "dropout": 0.25}
    runs = {}
    for mode, options in {"semi-honest": {}, **MODES}.items():
        tables = {"training": {"rounds": 4}, "data": {"holdout": 0.2}, "simulate": simulate}
        job = write_job(tmp_path / mode, {}, options=options | more, **tables)
        with pytest.MonkeyPatch.context() as patch:
            if runs:  # a coordinator that is an owner never drops out, so use the first run's cuts
                cuts = arrange(load_job(tmp_path / "semi-honest/job.toml"))._outages()
                patch.setattr(SecAgg, "_outages", lambda _, cuts=cuts: cuts)
            rehearse(load_job(job), runs.setdefault(mode, tmp_path / mode / "run"))
    expected = report_of(runs["semi-honest"])
    assert expected["dropped"] and expected["metrics"]["auc"] > 0.8
    for mode in MODES:
        found = report_of(runs[mode])
        np.testing.assert_allclose(weights_of(runs[mode]), weights_of(runs["semi-honest"]), 1e-6)
        assert found["dropped"] == expected["dropped"]
        assert found["metrics"] == pytest.approx(expected["metrics"])
        assert found["guarantee"]["adversary"] == "malicious"
    assert found["roles"] == {"coordinator": ["helper-1"], "authority": ["helper-2"]}
    assert any("authority 'helper-2'" in each for each in found["guarantee"]["trusts"])


@pytest.mark.parametrize("mode", CHECKED)
def test_a_resumed_run_gives_the_unbroken_model_with_dropouts_at_every_step(
    tmp_path, outages, mode
):
    outages |= {("o1", "round 1/confirm"), ("o2", "round 2/unmask"), ("o3", "round 3/result")}
    outages |= {("o4", "round 4/shares")}
    options = MODES[mode] | {"algorithm": "fedavgm"}
    whole = train(tmp_path / "whole", options, rounds=4)
    train(tmp_path, options, rounds=2)
    assert (weights_of(train(tmp_path, options, True, rounds=4)) == weights_of(whole)).all()


@pytest.mark.parametrize("mode", ["malicious", "verify"])
def test_a_round_may_be_repeated_only_with_the_same_owners(tmp_path, outages, tamper, mode):
    first = weights_of(run := train(tmp_path, MODES[mode]))
    (run / "checkpoints/hub/step-3.safetensors").unlink()
    assert (weights_of(train(tmp_path, MODES[mode], True)) == first).all()
    (run / "checkpoints/hub/step-3.safetensors").unlink()
    outages.add(("o2", "round 3/masked"))
    sent = tamper("", None)
    with pytest.raises(PartyError, match=r"repeats round 3 with other owners.*o0, o1, o2, o3, o4"):
        train(tmp_path, MODES[mode], True)
    assert "round 3/masked" in sent and "round 3/unmask" not in sent


def by_one_unit(_, total, note):
    total[1:2] += np.uint64(1)


def by_the_top_bit(_, total, note):
    total[1] ^= np.uint64(1 << 63)


def by_swapping(_, total, note):
    total[[0, 1]] = total[[1, 0]]


def in_its_weight(_, total, note):
    total[-5] -= np.uint64(1)


@pytest.mark.parametrize("mode", CHECKED)
@pytest.mark.parametrize("change", [by_one_unit, by_the_top_bit, by_swapping, in_its_weight])
def test_an_altered_sum_is_rejected(tmp_path, tamper, mode, change):
    sent = tamper("round 2/result", change)
    with pytest.raises(Cheating, match="a sum for round 2 that is not that of its owners"):
        train(tmp_path, MODES[mode], owners=3)
    assert "round 1/result" in sent and "round 2/result" not in sent


def model_changed(number, to=None):
    def change(peer, heading, dropped, news):
        if heading[0] == number and to in (None, peer):
            news[0] = np.nextafter(news[0], np.float32(9))

    return change


@pytest.mark.parametrize(
    ("mode", "number", "missed"),
    [
        ("verify", 1, False),
        ("verify", 2, True),
        ("verify", 0, False),
        ("verify", 0, True),
        ("verifynet", 2, False),
    ],
)
def test_an_altered_model_is_rejected(tmp_path, tamper, outages, mode, missed, number):
    if missed:
        outages.add(("o1", f"round {number - 1 if number else 3}/keys"))
    sent = tamper("model", model_changed(number, "o1"))
    with pytest.raises(Cheating, match=r"'o1' found .* model that (does not follow|no owner has)"):
        train(tmp_path, MODES[mode])
    assert f"round {number}/masked" not in sent
    assert not (tmp_path / "run/model").exists()


def test_an_owner_that_missed_a_round_rejects_a_false_optimiser_state(tmp_path, tamper, outages):
    def change(_, *arrays):
        if len(arrays) == 2:
            arrays[0][0] += 1

    outages.add(("o1", "round 1/masked"))
    tamper("round 2/standing", change)
    with pytest.raises(Cheating, match="a state that round 1 did not end with"):
        train(tmp_path, {"verify": True, "algorithm": "fedavgm"})


def test_the_endorsement_of_an_earlier_round_is_rejected(tmp_path, monkeypatch, outages):
    tell, told = Party.tell, []

    def faulty(party, peer, step, record):
        if isinstance(record, Endorsement):
            told.append(record)
        tell(party, peer, step, told[0] if isinstance(record, Endorsement) else record)

    outages |= {("o1", "round 1/keys"), ("o1", "round 2/keys")}
    monkeypatch.setattr(Party, "tell", faulty)
    with pytest.raises(Cheating, match="no owner's endorsement of this run's round 2"):
        train(tmp_path, MODES["verify"])


def test_an_endorsement_needs_an_owners_signature(tmp_path, tamper):
    def change(_, packed):
        packed[-1] ^= 1

    tamper("final endorsement", change)
    with pytest.raises(Cheating, match="no owner's endorsement"):
        train(tmp_path, MODES["verify"])


@pytest.mark.parametrize(
    ("mode", "total", "finding"),
    [("verify", 301, "false total"), ("verify", 2**45, "away"), ("malicious", 2**45, "away")],
)
def test_a_false_total_of_rows_is_rejected(tmp_path, monkeypatch, tamper, mode, total, finding):
    def inflate(coordinator):
        coordinator.all_rows = total

    monkeypatch.setattr(coordinating._Coordinator, "_welcome", inflate)
    sent = tamper("", None)
    with pytest.raises(Cheating, match=finding):
        train(tmp_path, MODES[mode])
    assert ("round 1/masked" in sent) == (total == 301)


def test_different_models_are_caught_before_any_input_is_sent(tmp_path, tamper):
    sent = tamper("model", model_changed(2, "o1"))
    with pytest.raises(Cheating, match="signed these keys and this model"):
        train(tmp_path, MODES["malicious"])
    assert "round 2/masked" not in sent


def test_test_scores_are_summed_only_for_one_model(tmp_path, tamper):
    sent = tamper("model", model_changed(0, "o1"))
    with pytest.raises(Cheating, match="test scores/keys"):
        train(tmp_path, MODES["malicious"], data={"holdout": 0.2})
    assert "column statistics/confirm" in sent and "test scores/masked" not in sent


def test_owners_make_the_draw_for_themselves(tmp_path, monkeypatch):
    monkeypatch.setattr(coordinating, "invited", lambda owners, *_: owners)
    monkeypatch.setattr(
        "unpooled.federated.aggregation.signed._Collector.gather",
        lambda self, round, rows: [self.party.hear(o, "round 1/keys", object) for o in rows],
    )
    with pytest.raises(Cheating, match="not drawn"):
        train(tmp_path, {"adversary": "malicious", "fraction": 0.6})


@pytest.mark.parametrize(
    ("kind", "finding"),
    [(authority._Request, "without an owner's signature"), (authority._Grant, "did not sign")],
)
def test_the_coordinator_can_neither_get_nor_replace_the_key(tmp_path, monkeypatch, kind, finding):
    tell = Party.tell

    def faulty(party, peer, step, record):
        if party.name == "hub" and isinstance(record, kind):
            record = kind(bytes(64), record.signature)
        elif (
            party.name == "hub" and isinstance(record, dict) and isinstance(record.get("o1"), kind)
        ):
            record = record | {"o1": kind(bytes([9] * 32), record["o1"].signature)}
        tell(party, peer, step, record)

    monkeypatch.setattr(Party, "tell", faulty)
    with pytest.raises(Cheating, match=finding):
        train(tmp_path, MODES["verifynet"])


@pytest.mark.parametrize(
    ("options", "tables", "reason"),
    [
        ({"adversary": "malicious", "threshold": 2}, {}, "Set method.threshold = 3"),
        ({"adversary": "malicious", "colluding": 0.6}, {}, "Set method.threshold = 5"),
        ({"verify": True, "algorithm": "scaffold"}, {}, "cannot verify scaffold"),
        ({"verify": True}, {"roles": {"coordinator": "o1"}}, "cannot be verified"),
        ({"verify": True}, {"parties": {"hub": {"organisation": "o2"}}}, "owner 'o2' of its"),
        ({"name": "verifynet"}, {"roles": {"authority": "o1"}}, "without data"),
        (
            {"name": "verifynet"},
            {"roles": {"authority": "hub", "coordinator": "hub"}},
            "one organisation",
        ),
    ],
)
def test_unsound_jobs_are_refused(tmp_path, options, tables, reason):
    with pytest.raises(JobError, match=reason):
        arrange(job_in(tmp_path, options, **tables))


def test_verifynet_says_how_to_install_its_library(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "py_arkworks_bls12381", None)
    with pytest.raises(JobError, match=r"unpooled\[pairings\]"):
        arrange(job_in(tmp_path, MODES["verifynet"]))


def mislead(monkeypatch, at, change):
    """Makes the coordinator change the record that it tells a party at a step."""
    tell = Party.tell

    def faulty(party, peer, step, record):
        lies = (party.name, step) == ("hub", at) and peer != "hub"
        tell(party, peer, step, change(peer, record) if lies else record)

    monkeypatch.setattr(Party, "tell", faulty)


def test_owners_cannot_be_told_that_their_rows_weigh_nothing(tmp_path, monkeypatch):
    mislead(monkeypatch, "rows", lambda peer, told: told if peer == "o0" else (300, {peer: 0}))
    with pytest.raises(Cheating, match="row count"):
        train(tmp_path, MODES["verify"], rounds=1)


def test_column_statistics_are_summed_only_for_one_draft(tmp_path, monkeypatch):
    def reorder(peer, draft):
        schema = replace(draft.schema, features=draft.schema.features[::-1])
        return replace(draft, schema=schema) if peer == "o1" else draft

    mislead(monkeypatch, "categories", reorder)
    with pytest.raises(Cheating, match="column statistics/keys"):
        train(tmp_path, MODES["malicious"], rounds=1)


def test_a_round_is_not_repeated_with_one_owners_state_reset(tmp_path, tamper):
    def reset(peer, heading, *_):
        heading[-1] *= peer != "o1"

    options = MODES["malicious"] | {"algorithm": "scaffold"}
    last = train(tmp_path, options, owners=3) / "checkpoints/hub/step-3.safetensors"
    last.unlink()
    train(tmp_path, options, True, owners=3)
    last.unlink()
    sent = tamper("model", reset)
    with pytest.raises(PartyError, match="repeats round 3"):
        train(tmp_path, options, True, owners=3)
    assert "round 3/unmask" not in sent
