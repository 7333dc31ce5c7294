"""Signed and verified sums between real sites."""

from functools import partial

import numpy as np
import pytest

from consortium import until
from forgeries import coordinate_falsely, rescale_for_one
from support import report_of, weights_of

JOBS = {
    "malicious": {"options": {"adversary": "malicious"}},
    "verify": {"options": {"verify": True}, "servers": ["hub"]},
    "verifynet": {"method": "verifynet", "servers": ["hub", "notary"]},
}


@pytest.mark.parametrize("mode", ["malicious", "verify"])
def test_sites_give_the_semi_honest_model(sites, cli, tmp_path, mode):
    group = sites(data={"holdout": 0.2}, training={"rounds": 2}, **JOBS[mode])
    group.train()
    plain = "--set", "method.verify=false", "--set", "method.adversary=semi-honest"
    cli("run", group.job, "--out", tmp_path / "plain", *plain)
    for name in group.names:
        np.testing.assert_allclose(
            weights_of(group.run(name)), weights_of(tmp_path / "plain"), 1e-6
        )
        assert report_of(group.run(name))["guarantee"]["adversary"] == "malicious"


def test_an_owner_dies_and_rejoins_verifynet(sites):
    options = {"algorithm": "fedavgm"}
    group = sites(4, options=options, data={"holdout": 0.2}, **JOBS["verifynet"])
    group.start("o3", fault=("round 2/masked", "kill"))
    group.start("o0", fault=("round 3/keys", "hold"))
    group.start_all(but=["o0", "o3"])
    group.wait_until_held("o0")
    group.finish("o3", status=-9)
    group.start("o3", "--resume")
    until(lambda: "'o3' is ready" in group.log("hub"))
    group.release("o0")
    group.finish()
    assert report_of(group.run("hub"))["dropped"] == ["o3"]
    assert "round 4" in (group.run("o3") / "checkpoints/o3/journal.json").read_text()
    assert (weights_of(group.run("o3")) == weights_of(group.run("hub"))).all()
    assert not (group.run("notary") / "model").exists()


@pytest.mark.parametrize(
    ("mode", "step", "finding"),
    [
        ("malicious", "round 2/keys", "signed these keys"),
        ("verify", "round 2/result", "not that of its owners"),
        ("verifynet", "round 2/result", "not that of its owners"),
    ],
)
def test_a_forgery_ends_every_honest_site_with_status_4(sites, mode, step, finding):
    group = sites(kind="mlp", model={"hidden": [32]}, network={"wait": 40}, **JOBS[mode])
    forger = group.names[0]
    group._launch(forger, partial(coordinate_falsely, forger, step))
    group.start_all(but=[forger])
    for name, log in group.finish(*group.others(forger), status=4).items():
        assert finding in " ".join(log.split())
        assert not (group.run(name) / "model").exists()


def test_owners_that_were_told_different_scales_send_no_update(sites):
    group = sites(network={"wait": 40}, **JOBS["verify"])
    group._launch("hub", partial(rescale_for_one, "hub", "o1"))
    group.start_all(but=["hub"])
    for log in group.finish(*group.others("hub"), status=4).values():
        assert "round 1/keys" in " ".join(log.split())
