"""Each statistical check here fails by chance less than once in 10^9 runs."""

import pickle

import numpy as np
import opendp.prelude as dp
import pytest
from scipy import stats

from unpooled.privacy import noise
from unpooled.privacy.chance import Chance
from unpooled.privacy.noise import discrete_gaussian, discrete_laplace

from support import assert_uniform

UNLIKELY = 1e-10
VALUES = np.arange(-400, 401)
SHAPES = {
    discrete_gaussian: lambda sigma: np.exp(-(VALUES**2) / (2 * sigma**2)),
    discrete_laplace: lambda scale: np.exp(-np.abs(VALUES) / scale),
}


def assert_follows(samples, shape):
    expected = shape / shape.sum() * len(samples)
    edge = VALUES[expected >= 200].max()  # rarer values are counted with the last common one
    found = np.bincount(samples.clip(-edge, edge) + edge, minlength=2 * edge + 1)
    expected = np.bincount(VALUES.clip(-edge, edge) + edge, expected)
    assert stats.chisquare(found, expected).pvalue > UNLIKELY


@pytest.mark.parametrize("sampler", SHAPES)
@pytest.mark.parametrize("scale", [0.4, 1, 2.7, 15])
def test_samples_follow_the_exact_distribution(sampler, scale):
    samples = sampler(scale, 300_000)
    assert samples.dtype == np.int64
    assert_follows(samples, SHAPES[sampler](scale))


@pytest.mark.parametrize("sampler", SHAPES)
def test_running_out_of_words_favours_no_value(sampler, monkeypatch):
    monkeypatch.setattr(noise, "_WORDS_AT_ONCE", 12)
    assert_follows(sampler(2, 8000), SHAPES[sampler](2))


@pytest.mark.parametrize(
    ("sampler", "make"),
    [(discrete_gaussian, dp.m.make_gaussian), (discrete_laplace, dp.m.make_laplace)],
)
def test_samples_match_opendp(sampler, make):
    dp.enable_features("contrib")
    metric = dp.l2_distance if sampler is discrete_gaussian else dp.l1_distance
    theirs = make(dp.vector_domain(dp.atom_domain(T=int)), metric(T=int), 1.5)([0] * 10_000)
    counts = [np.bincount(np.clip(each, -3, 3) + 3) for each in (theirs, sampler(1.5, 200_000))]
    assert stats.chi2_contingency(counts).pvalue > UNLIKELY


@pytest.mark.parametrize(
    ("sampler", "law"), [(discrete_gaussian, "norm"), (discrete_laplace, "laplace")]
)
def test_the_largest_scale_has_the_right_shape_and_no_gaps(sampler, law):
    samples = sampler(2.0**40, 100_000)
    assert stats.kstest(samples / 2.0**40, law).pvalue > UNLIKELY
    assert_uniform(samples.astype(np.uint16).tobytes())


@pytest.mark.parametrize("sampler", SHAPES)
def test_the_ends_of_the_range(sampler):
    assert not sampler(1e-9, 1000).any()
    assert sampler(1, 0).shape == (0,)
    for scale in 0, -1, 2.0**41, float("nan"):
        with pytest.raises(ValueError, match="above 0"):
            sampler(scale, 1)


def test_no_seed_repeats_a_draw():
    draws = set()
    for _ in range(2):
        np.random.seed(0)
        draws |= {discrete_gaussian(1e6, 8).tobytes(), Chance().uniform(8).tobytes()}
    assert len(draws) == 4
    with pytest.raises(TypeError):
        pickle.dumps(Chance())


def test_choices_are_fair():
    chance = Chance()
    assert stats.chisquare(np.bincount(chance.below(5, 100_000))).pvalue > UNLIKELY
    assert stats.kstest(chance.below(3 << 61, 20_000) / (3 << 61), "uniform").pvalue > UNLIKELY
    assert stats.kstest(chance.uniform(20_000), "uniform").pvalue > UNLIKELY
    never, some, always = chance.coins(np.tile([0, 0.3, 1], 50_000), 150_000).reshape(-1, 3).sum(0)
    assert (never, always) == (0, 50_000)
    assert stats.binomtest(some, 50_000, 0.3).pvalue > UNLIKELY
    orders, counts = np.unique([chance.permutation(3) for _ in range(3000)], False, False, True, 0)
    assert len(orders) == 6 and stats.chisquare(counts).pvalue > UNLIKELY
