"""Each local randomiser is unbiased and within its likelihood ratio, and a shuffle in its bound."""

import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from unpooled.privacy import randomisers
from unpooled.privacy.accounting import epsilon_of
from unpooled.privacy.chance import Chance
from unpooled.privacy.randomisers import ClippedLaplace, RandomisedResponse, laplace
from unpooled.privacy.randomisers.shuffling import shuffled
from unpooled.privacy.randomisers.table import Design, Table

TABLES = ["two_point", "three_outputs", "pm_sub", "pm_opt", "hybrid"]
INPUTS = [-1, -0.777, -0.1, 0, 0.3, 0.5, 1]


def assert_follows(outputs, probabilities):
    """Exact binomial tails for each output. A right sampler fails once in 10^9 tries."""
    counts = np.bincount(outputs, minlength=len(probabilities))
    law = stats.binom(len(outputs), probabilities)
    assert np.minimum(law.cdf(counts), law.sf(counts - 1)).min() > 5e-10 / len(counts)


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("epsilon", [1e-6, 0.01, 0.5, 1, 2.5, 8, 15.9, 1000])
def test_a_table_is_unbiased_and_within_its_ratio(name, epsilon):
    table = getattr(randomisers, name)(epsilon)
    assert (table.weights.sum(axis=1) == 2**52).all()
    ratio = max(map(Fraction, table.weights.max(0).tolist(), table.weights.min(0).tolist()))
    assert 0.999 * min(epsilon, 16) < math.log1p(ratio - 1) <= epsilon
    for value in INPUTS[::2]:
        assert table.probabilities(value) @ table.estimates == pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize("name", TABLES)
def test_samples_follow_the_table_whatever_the_input(name):
    table = getattr(randomisers, name)(2)
    for given, meant in [(0.3, 0.3), (-0.777, -0.777), (np.nan, 0), (np.inf, 1), (-1e30, -1)]:
        outputs = table.randomise(np.full(60_000, given), Chance())
        assert_follows(outputs, table.probabilities(meant))
        # Hoeffding, which one output's count alone would be too coarse to match.
        reach = np.ptp(table.estimates) * math.sqrt(math.log(2e9) / (2 * len(outputs)))
        assert abs(table.estimate(outputs).mean() - meant) < reach


def test_a_design_beyond_its_epsilon_is_refused():
    design = Design(np.array([[0.75, 0.25], [0.25, 0.75]]), np.array([-2, 2]))
    assert Table(design, math.log(3) + 1e-9).variance == pytest.approx(4)
    with pytest.raises(ValueError, match="within epsilon"):
        Table(design, math.log(3) - 1e-9)


def test_variances_are_the_papers():
    assert randomisers.three_outputs(1).variance == pytest.approx(4.455, abs=0.005)
    assert randomisers.three_outputs(2).variance == pytest.approx(1.0, abs=0.005)
    assert len(randomisers.three_outputs(0.6).estimates) == 2  # below ln 2 it never gives 0
    for epsilon in 0.5, 2, 4:
        found = {name: getattr(randomisers, name)(epsilon).variance for name in TABLES}
        ratio, t = math.exp(epsilon), math.exp(epsilon / 3)
        reach, near = (ratio + t) / (t * (ratio - 1)), ratio / (ratio + t)
        # PM-SUB on the real line, for the input 1.
        outputs = np.linspace(-t - 1, t + 1, 400_001) * reach
        density = np.where(outputs > reach * (t - 1), near, (1 - near) / t)
        continuous = np.average(outputs**2, weights=density) - 1
        assert found["pm_sub"] == pytest.approx(continuous, rel=0.005)
        assert found["two_point"] == pytest.approx(((ratio + 1) / (ratio - 1)) ** 2, rel=0.001)
        assert found["pm_opt"] <= found["pm_sub"] * 1.0001
        assert found["hybrid"] <= min(found["pm_sub"], found["three_outputs"]) * 1.0001


@pytest.mark.parametrize("epsilon", [0.5, 4])
def test_clipped_laplace_is_unbiased_within_its_ratio_and_sampled_as_stated(epsilon):
    mechanism = ClippedLaplace(epsilon)
    reach = round(40 * mechanism.scale)
    outputs, noise = np.arange(-reach, reach + laplace.STEPS), stats.dlaplace(1 / mechanism.scale)
    laws = {}
    for value in INPUTS:
        low, part = divmod((value + 1) * laplace.STEPS / 2, 1)
        laws[value] = (1 - part) * noise.pmf(outputs - low) + part * noise.pmf(outputs - low - 1)
        assert laws[value] @ mechanism.estimate(outputs) == pytest.approx(value, abs=1e-9)
        assert laws[value] @ (mechanism.estimate(outputs) - value) ** 2 < mechanism.variance + 1e-9
    assert np.ptp(np.log(list(laws.values())), axis=0).max() == pytest.approx(epsilon, abs=1e-9)
    for given, meant in [(0.3, 0.3), (np.nan, 0), (50, 1)]:
        drawn = mechanism.randomise(np.full(100_000, given), Chance()) + reach
        assert_follows(drawn // 16, np.bincount(np.arange(len(outputs)) // 16, laws[meant]))


def test_randomised_response_keeps_a_bit_as_often_as_it_says():
    response = RandomisedResponse(math.log(3))
    assert 0.7499 < response.keeps <= 0.75
    for bit, ones in (True, response.keeps), (False, 1 - response.keeps):
        answers = response.respond(np.full(100_000, bit), Chance())
        assert_follows(answers.astype(int), [1 - ones, ones])
    assert response.expected(100, 300) == pytest.approx(150, abs=0.01)


def divergences(first, second, orders):
    """Rényi, between distributions given as logarithms."""
    return np.array([logsumexp(a * first + (1 - a) * second) / (a - 1) for a in orders])


@pytest.mark.parametrize(("epsilon", "crowd"), [(0.2, 300), (1, 40), (1, 300), (3, 300), (2, 2)])
def test_the_shuffle_bound_is_that_of_the_clones_and_covers_real_shuffles(epsilon, crowd):
    orders, rho = np.array([1.01, 1.5, 2, 4, 8, 16, 32]), shuffled(epsilon, crowd).rho
    keep = 1 / (1 + math.exp(-epsilon))

    def with_one_more(others, one):
        return np.logaddexp(
            np.append(others, -np.inf) + math.log(1 - one),
            np.append(-np.inf, others) + math.log(one),
        )

    # The paper's pair, written out in full.
    clones = stats.binom.logpmf(np.arange(crowd), crowd - 1, math.exp(-epsilon))
    halves = [stats.binom.logpmf(np.arange(c + 1), c, 0.5) + clones[c] for c in range(crowd)]
    pair = [np.concatenate([with_one_more(h, one) for h in halves]) for one in (keep, 1 - keep)]
    exact = (divergences(*pair, orders) / orders).max()
    assert exact <= rho < 1.6 * exact
    # Shuffled two-point reports are a count. The other owners all hold the same extreme.
    others = stats.binom.logpmf(np.arange(crowd), crowd - 1, keep)
    counts = [with_one_more(others, one) for one in (keep, 1 - keep)]
    for first, second in counts, counts[::-1]:
        assert (divergences(first, second, orders) <= rho * orders).all()


def test_a_shuffle_is_composed_and_one_owner_gains_nothing():
    assert shuffled(1, 1).rho >= 0.46  # randomised response alone has tanh(1/2)
    once, often = (epsilon_of([shuffled(1, 1000, count)], 1e-5) for count in (1, 78_500))
    # With many clones the pair is nearly two Gaussians.
    rho = 78_500 * 2 * math.tanh(0.5) ** 2 * math.e / 1000
    assert once < 0.2 and often == pytest.approx(rho + 2 * math.sqrt(rho * math.log(1e5)), rel=0.05)
