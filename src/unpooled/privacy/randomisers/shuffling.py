"""What a shuffle of local reports costs (Feldman, McMillan and Talwar, FOCS 2021).

Their reduction: let n owners each send one output of the same epsilon-locally private randomiser,
in a uniformly random order. What is seen, with either input of one owner, is a post-processing of

    C ~ Binomial(n - 1, e^-epsilon) and A + B, where A ~ Binomial(C, 1/2),

and the bit B is that input's number under randomised response with the same epsilon. We compute
the zCDP of this pair, rounding against ourselves at each step, so that it composes with the rest.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.special import logsumexp
from scipy.stats import binom

from unpooled.net import Array
from unpooled.privacy.accounting import Concentrated

_NEGLIGIBLE = 1e-25  # the probability of each of three tails that are left to delta
_GROUPS, _BINS, _ORDER_RATIO = 48, 1024, 1.01


def shuffled(epsilon: float, crowd: int, count: int = 1) -> Concentrated:
    """`count` shuffles, each of one report from at least `crowd` honest owners."""
    return Concentrated(_rho(epsilon, crowd), 3 * _NEGLIGIBLE, count)


@lru_cache(1024)
def _rho(epsilon: float, crowd: int) -> float:
    alone = epsilon**2 / 2
    if not 1e-5 < epsilon < 20:  # outside this, rounding would swamp it or there are no clones
        return alone
    losses, weights = _losses(epsilon, crowd)
    # The divergence grows with the order, and never passes the largest loss.
    last = max(2.0, losses[-1] / (weights @ (losses * np.tanh(losses / 2))))
    orders = _ORDER_RATIO ** np.arange(1, math.log(last, _ORDER_RATIO) + 2)
    spread = np.outer(orders - 0.5, losses)
    moments = np.logaddexp(spread, -spread) - np.logaddexp(losses / 2, -losses / 2)
    divergences = logsumexp(moments + np.log(weights), axis=1) / (orders - 1) + 1e-13
    within = float((divergences / orders).max()) * _ORDER_RATIO
    return min(alone, max(within, float(losses[-1] / orders[-1])))


def _losses(epsilon: float, crowd: int) -> tuple[Array, Array]:
    """The pair is symmetric, and so is randomised response with a public, random epsilon.

    Returns that epsilon's values, rounded up, and their probabilities.
    """
    chance = math.exp(-epsilon)
    of_clones = binom.pmf(np.arange(crowd), crowd - 1, chance)
    ends = np.searchsorted(of_clones.cumsum(), [_NEGLIGIBLE, 1 - 1e-6]).clip(max=crowd - 1)
    # More clones hide more, so each group counts as its fewest.
    fewest = np.unique(np.linspace(ends[0], ends[1], _GROUPS).astype(np.int64))
    reach = math.ceil(6 * math.sqrt(fewest[-1] + 1))  # Hoeffding: 2 e^-72 lies beyond
    total = fewest[:, None] + 1
    ones = total // 2 + np.arange(-reach - 1, reach + 2)
    weights = np.add.reduceat(of_clones, fewest)[:, None] * binom.pmf(ones, total, 0.5)
    ones = ones.clip(0, total)
    losses = np.abs(np.log((ones + chance * (total - ones)) / (chance * ones + total - ones)))
    descending = np.argsort(-losses, axis=None)
    losses, weights = losses.ravel()[descending], weights.ravel()[descending]
    kept = weights.cumsum() > _NEGLIGIBLE
    width = losses[kept][0] / _BINS
    binned = np.bincount(np.ceil(losses[kept] / width).astype(np.int64), weights[kept])
    return np.flatnonzero(binned) * width, binned[binned > 0] / binned.sum()
