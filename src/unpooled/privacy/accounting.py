"""What releases cost together, by Rényi differential privacy, and the noise that meets a target.

Only bounds that hold for discrete noise are used.

- Discrete Gaussian noise on a vector of integers has the continuous Gaussian's Rényi bound at
  every order (Canonne, Kamath and Steinke 2020, Theorem 14).
- With Poisson sampling, at a whole order, the divergence expands into moments of the likelihood
  ratio at whole powers. Those are the same for both Gaussians, since a whole shift maps the
  integers onto themselves. The other direction is no larger, because a reflection swaps the two
  distributions (Mironov, Talwar and Zhang 2019, Theorem 5). Between whole orders we interpolate,
  which is an upper bound since (order - 1) times the divergence is convex in the order.
- A pure release is bounded by randomised response, which is the worst with its epsilon.

Releases whose sizes depend on earlier results compose only at an order that was fixed before the
first of them (Feldman and Zrnic, NeurIPS 2021). The best order in hindsight is for the others.

Privacy loss distributions would be a little tighter, but they are the continuous Gaussian's, and
cannot take in a release that is known only to be zCDP.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TypeAlias

import msgspec

from unpooled.errors import JobError


class Gaussian(msgspec.Struct, frozen=True, tag="gaussian"):
    """A sum of integer vectors with discrete Gaussian noise."""

    multiplier: float  # sigma, over the most by which one unit can move the sum in L2
    # Below 1 only where each unit joins by a coin of its own that the adversary never sees, and
    # neighbours differ by adding or removing a unit.
    rate: float = 1.0
    count: int = 1


class Pure(msgspec.Struct, frozen=True, tag="pure"):
    epsilon: float
    count: int = 1


class Concentrated(msgspec.Struct, frozen=True, tag="concentrated"):
    """Anything that is delta-approximate rho-zCDP."""

    rho: float
    delta: float = 0.0
    count: int = 1


Release: TypeAlias = Gaussian | Pure | Concentrated

_ORDERS = (
    *(1 + 2 ** (step / 4) for step in range(-26, 12)),  # dp-accounting stops at 1.01
    *sorted({round(9 * 2 ** (step / 6)) for step in range(85)}),
)
_ORDERS = tuple(sorted({*_ORDERS, *range(2, 9)}))
_PATIENCE = 4  # orders beyond the best so far. Any order is valid, and high ones are slow.


def merged(releases: Iterable[Release]) -> tuple[Release, ...]:
    """The same releases, with those of a kind counted together."""
    counts: dict[Release, int] = {}
    for release in releases:
        kind = msgspec.structs.replace(release, count=1)
        counts[kind] = counts.get(kind, 0) + release.count
    return tuple(msgspec.structs.replace(kind, count=n) for kind, n in counts.items() if n)


def epsilon_of(releases: Iterable[Release], delta: float, order: float | None = None) -> float:
    """The epsilon of all the releases together, at the given Rényi order or else the best."""
    return _epsilon(merged(releases), delta, order)


def rho_for(epsilon: float, delta: float) -> float:
    """The most zCDP that fits in (epsilon, delta). It needs no slow import."""
    return _rho_at(order_for(epsilon, delta), epsilon, delta)


def order_for(epsilon: float, delta: float) -> float:
    """The order that suits Gaussian noise at this target, whatever is then released."""
    return max(_ORDERS, key=lambda order: _rho_at(order, epsilon, delta))


def calibrate(
    releases: Callable[[float], Sequence[Release]],
    epsilon: float,
    delta: float,
    order: float | None = None,
) -> float:
    """The least noise, to a part in 10,000, with which `releases(noise)` fit in the target.

    They must cost less as the noise grows. For a pure release, take 1 / noise as its epsilon.
    """

    def fits(noise: float) -> bool:
        return epsilon_of(releases(noise), delta, order) <= epsilon

    low = high = 1.0
    while not fits(high):
        low, high = high, high * 4
        if high > 1e12:
            raise JobError(
                f"No amount of noise meets epsilon {epsilon:g} and delta {delta:g}. Raise them."
            )
    while low > 1e-6 and fits(low):
        low, high = low / 4, low
    while high > low * 1.0001:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if fits(middle) else (middle, high)
    return high


def _rho_at(order: float, epsilon: float, delta: float) -> float:
    return (epsilon - math.log1p(-1 / order) + math.log(delta * order) / (order - 1)) / order


@lru_cache(4096)
def _epsilon(releases: tuple[Release, ...], delta: float, fixed: float | None) -> float:
    from dp_accounting.rdp import compute_epsilon

    pure = [each.epsilon * each.count for each in releases if isinstance(each, Pure)]
    added = math.fsum(pure) if len(pure) == len(releases) else math.inf
    delta -= sum(each.delta * each.count for each in releases if isinstance(each, Concentrated))
    if delta <= 0 or not releases:
        return added
    best, since = math.inf, 0
    for order in (fixed,) if fixed else _ORDERS:
        divergence = sum(each.count * _divergence(each, order) for each in releases)
        found = float(compute_epsilon([order], [divergence], delta)[0])
        best, since = (found, 0) if found <= best else (best, since + 1)
        if since >= _PATIENCE and order > 8:
            break
    return min(best, added)


def _divergence(release: Release, order: float) -> float:
    if isinstance(release, Concentrated):
        return order * release.rho
    if isinstance(release, Pure):
        loss = release.epsilon
        tails = math.log1p(math.exp((1 - 2 * order) * loss)) - math.log1p(math.exp(-loss))
        return max(0.0, loss + tails / (order - 1))
    unsampled = order / (2 * release.multiplier**2)
    if release.rate >= 1:
        return unsampled
    below, part = math.floor(order), order % 1
    moment = (1 - part) * _log_moment(release.multiplier, release.rate, below)
    if part:
        moment += part * _log_moment(release.multiplier, release.rate, below + 1)
    return min(unsampled, moment / (order - 1))


@lru_cache(4096)
def _log_moment(multiplier: float, rate: float, order: int) -> float:
    """(order - 1) times the divergence of one sampled release."""
    from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent
    from dp_accounting.rdp import RdpAccountant

    if order == 1:
        return 0.0
    accountant = RdpAccountant([order])
    accountant.compose(PoissonSampledDpEvent(rate, GaussianDpEvent(multiplier)))
    return max(0.0, float(accountant.rdp[0])) * (order - 1)
