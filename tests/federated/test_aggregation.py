"""Cases A3 to A6, at the level of one round."""

from contextlib import suppress

import numpy as np
import pytest

from unpooled.crypto.secure_sum import PHASES, design_graph
from unpooled.errors import Diverged, PartyError
from unpooled.federated.aggregation import Masked, Plain
from unpooled.federated.setting import Round, Update
from unpooled.net.links import LinkCut

from support import play

MODEL = np.zeros(3, np.float32)


def mean_of(kind, updates, weights, quorum=None, outages=(), order=1, workers=None):
    rows = {f"o{n}": int(weight) for n, weight in enumerate(weights)}
    owners, quorum = list(rows), quorum or len(weights)
    call = Round(1, 0, MODEL, updates.shape[1], sum(rows.values()))
    aggregation = (
        Masked(design_graph(len(owners), 0, quorum, 1)) if kind == "masked" else Plain(quorum)
    )

    def program(party):
        if party.name == "server":
            return aggregation.collector(party).gather(call, rows).mean
        update = Update(updates[owners.index(party.name)].astype(np.float32), 0)
        with suppress(LinkCut):
            aggregation.sender(party, "server").send(call, rows[party.name], lambda: update)

    return play(["server", *owners[::order]], program, outages, workers)["server"]


@pytest.fixture(params=["plain", "masked"])
def kind(request):
    return request.param


@pytest.mark.parametrize("bad", [np.nan, np.inf, 5e6])
def test_a3_a_bad_update_names_its_owner_and_never_saturates(kind, bad):
    updates = np.ones((3, 4))
    updates[1, 2] = bad
    with pytest.raises(Diverged, match="update of 'o1'"):
        mean_of(kind, updates, [1, 1, 1])


def test_a3_all_zero_updates_give_zero(kind):
    assert (mean_of(kind, np.zeros((3, 4)), [1, 2, 3]) == 0).all()


@pytest.mark.parametrize("survivors", [20, 14, 3])
def test_a4_wide_weights_and_updates_stay_within_the_stated_bound(survivors):
    weights = np.geomspace(1, 1e6, 20).round()
    updates = np.random.default_rng(0).choice([0.5, 9, 100, -100, -4e6], (20, 200))
    outages = {(f"o{n}", "round 1/masked") for n in range(survivors, 20)}
    result = mean_of("masked", updates, weights, survivors, outages)
    exact = np.average(updates[:survivors], 0, weights[:survivors])
    bound = survivors * 2**-41 / (weights[:survivors].sum() / weights.sum())
    np.testing.assert_allclose(result, exact, rtol=1e-13, atol=bound + 1e-9)


@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize("leaver", [0, 4])
def test_a5_a_dropout_in_any_phase_leaves_the_survivors_mean(phase, leaver):
    weights, updates = np.array([1, 7, 50, 300, 1000]), np.random.default_rng(1).normal(size=(5, 9))
    outage = {(f"o{leaver}", f"round 1/{phase}")}
    # An owner that leaves after sending its update still counts.
    kept = np.arange(5) != (leaver if phase != "unmask" else -1)
    result = mean_of("masked", updates, weights, 4, outage)
    np.testing.assert_allclose(result, np.average(updates[kept], 0, weights[kept]), atol=1e-6)
    with pytest.raises(PartyError, match=f"'o{leaver}'"):
        mean_of("masked", updates, weights, 4, outage | {("o2", f"round 1/{phase}")})


def test_a6_the_order_of_replies_and_the_workers_change_nothing(kind):
    weights, updates = np.arange(1, 13), np.random.default_rng(2).normal(size=(12, 99))
    first = mean_of(kind, updates, weights, workers=1)
    assert (first == mean_of(kind, updates, weights, order=-1, workers=4)).all()
