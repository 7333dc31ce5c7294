import json
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import opendp.prelude as dp
import pytest
from scipy import special, stats

from unpooled.errors import DataError, JobError, Refusal
from unpooled.privacy.accounting import (
    Concentrated,
    Gaussian,
    Pure,
    _divergence,
    calibrate,
    epsilon_of,
    rho_for,
)
from unpooled.privacy.ledger import Account, Budget, Ledger, Limit

BUDGET = Budget(1.0, 1e-6, "row", "dp-fedavg")


def opendp_epsilon(rho, delta):
    dp.enable_features("contrib")
    space = dp.atom_domain(T=int), dp.absolute_distance(T=int)
    mechanism = dp.m.make_gaussian(*space, 1 / math.sqrt(2 * rho))
    return dp.c.make_zCDP_to_approxDP(mechanism).map(1).epsilon(delta)


@pytest.mark.parametrize("target", [0.01, 0.3, 8, 100])
def test_l2_calibration_meets_the_target_by_opendp(target):
    preparing = Concentrated(rho_for(target, 7.5e-6) / 10, 2.5e-6)
    noise = calibrate(lambda noise: [preparing, Gaussian(noise, count=40)], target, 1e-5)
    ours = epsilon_of([preparing, *[Gaussian(noise)] * 40], 1e-5)
    theirs = opendp_epsilon(preparing.rho + 40 / (2 * noise**2), 7.5e-6)
    assert 0.999 * target < ours <= target
    assert 0.995 * ours < theirs <= ours * (1 + 1e-6)  # it searches all orders, and we a grid


@pytest.mark.parametrize(("sigma", "shift", "rate"), [(0.8, 1, 0.1), (3, 2, 0.5), (12, 3, 0.01)])
def test_the_sampled_bound_holds_for_discrete_noise_both_ways(sigma, shift, rate):
    """The divergences are summed over the integers, straight from their definition."""
    values = np.arange(-400, 401)
    absent, present = (
        special.log_softmax(-((values - m) ** 2) / (2 * sigma**2)) for m in (0, shift)
    )
    mixed = np.logaddexp(absent + math.log1p(-rate), present + math.log(rate))
    for order in 1.2, 2, 2.5, 3, 7.3, 8, 32:
        exact = max(
            special.logsumexp(order * p + (1 - order) * q) / (order - 1)
            for p, q in [(mixed, absent), (absent, mixed)]
        )
        bound = _divergence(Gaussian(sigma / shift, rate), order)
        assert exact <= bound * (1 + 1e-7)
        assert order % 1 or bound == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize(("each", "count"), [(0.1, 100), (2, 3), (0.01, 1000)])
def test_pure_releases_cost_no_less_than_repeated_randomised_response(each, count):
    truths = np.arange(count + 1)
    chances = stats.binom.pmf(truths, count, special.expit(each))

    def exact_delta(epsilon):
        return chances @ np.maximum(0, 1 - np.exp(epsilon - each * (2 * truths - count)))

    ours = epsilon_of([Pure(each, count)], 1e-5)
    assert ours <= each * count
    assert exact_delta(ours) <= 1.000001e-5 < exact_delta(0.85 * ours)


def test_a_delta_that_is_used_up_gives_no_guarantee():
    assert epsilon_of([Concentrated(0.01, 1e-6, count=2)], 2e-6) == math.inf
    with pytest.raises(JobError, match="No amount of noise"):
        calibrate(lambda noise: [Concentrated(1), Gaussian(noise)], 1, 1e-5)


def test_a_run_cannot_overspend_across_restarts(tmp_path):
    def restarted():
        return Account(Ledger(tmp_path / "ledger.json"), "run", BUDGET)

    release = Gaussian(calibrate(lambda noise: [Gaussian(noise, count=3)], 1, 1e-6))
    for _ in range(3):
        restarted().charge(release)
    assert not restarted().affords(release)
    with pytest.raises(Refusal, match="beyond epsilon 1"):
        restarted().charge(release)
    assert 0.999 < restarted().spent() <= 1
    assert (tmp_path / "ledger.json").stat().st_mode & 0o777 == 0o600
    with pytest.raises(JobError, match="began as dp-fedavg with epsilon 1"):
        Account(restarted().ledger, "run", Budget(9, 1e-6, "row", "dp-fedavg")).charge(release)


def test_a_free_round_costs_when_it_is_repeated():
    account, release = Account(Ledger(), "run", BUDGET, "coordinator"), Gaussian(50)
    assert account.begin_round(1, release, free=True) and account.spent() == 0
    assert account.begin_round(1, release, free=True)
    assert account.spent() == epsilon_of([release], 1e-6) > 0


def test_runs_at_once_lose_no_charge_and_share_the_limit(tmp_path):
    def spend(run):
        account = Account(Ledger(tmp_path / "ledger.json", Limit(3)), str(run), BUDGET)
        try:
            for _ in range(5):
                account.charge(Pure(0.1))
        except Refusal as refusal:
            return "total_epsilon" in str(refusal)
        return False

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(spend, range(6))) == 3
    runs = json.loads((tmp_path / "ledger.json").read_text())["runs"]
    assert [run["owner"][0]["count"] for run in runs.values()] == [5, 5, 5]


@pytest.mark.parametrize("text", ["", '{"format": 2}', '{"format": 1, "runs": {"a": {}}}'])
def test_a_damaged_ledger_is_never_taken_as_empty(text, tmp_path):
    (path := tmp_path / "ledger.json").write_text(text)
    with pytest.raises(DataError, match=r"ledger\.json"):
        Account(Ledger(path), "run", BUDGET).charge(Pure(0.1))
    assert path.read_text() == text
