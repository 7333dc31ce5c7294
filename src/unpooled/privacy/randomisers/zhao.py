"""The four mechanisms of Zhao, Zhao, Yang, Wang, Wang, Lyu, Niyato and Lam, IEEE IoT-J 2021.

Where the paper gives a best parameter in closed form, we search for the least worst-case variance.
"""

import numpy as np

from unpooled.privacy.randomisers.table import Design, Table, ratio_within

_STEPS = 256  # the places that a piecewise mechanism's window can move


def three_outputs(epsilon: float) -> Table:
    return Table(_three_outputs(ratio_within(epsilon)), epsilon)


def pm_sub(epsilon: float) -> Table:
    return Table(_pm_sub(ratio_within(epsilon)), epsilon)


def pm_opt(epsilon: float) -> Table:
    ratio, t = ratio_within(epsilon), _STEPS / np.arange(1, _STEPS + 1)
    worst = (t + 1) / (ratio - 1) + (t + ratio) * ((t + 1) ** 3 + ratio - 1) / (
        3 * t**2 * (ratio - 1) ** 2
    )
    return Table(_piecewise(ratio, int(worst.argmin()) + 1), epsilon)


def hybrid(epsilon: float) -> Table:
    """HM-TP: a coin chooses between PM-SUB and Three-Outputs."""
    ratio = ratio_within(epsilon)
    piecewise, three = _pm_sub(ratio), _three_outputs(ratio).spread_over(_STEPS + 1)
    shares = np.linspace(0, 1, 101)
    mixed = np.outer(shares, piecewise.variances) + np.outer(1 - shares, three.variances)
    share = shares[mixed.max(axis=1).argmin()]
    probabilities = np.hstack([share * piecewise.probabilities, (1 - share) * three.probabilities])
    return Table(Design(probabilities, np.append(piecewise.estimates, three.estimates)), epsilon)


def _three_outputs(ratio: float) -> Design:
    def design(zero: float) -> Design:
        """`zero` is the probability that the input 0 gives the output 0."""
        likely, side = (ratio - zero) / (ratio + 1), (1 - zero) / 2
        at_one = [likely / ratio, zero / ratio, likely]
        size = (ratio + 1) / ((ratio - 1) * (1 - zero / ratio))
        rows = [at_one[::-1], [side, zero, side], at_one]
        return Design(np.array(rows), np.array([-size, 0, size]))

    designs = map(design, np.linspace(0, ratio / (ratio + 2), 201))
    return min(designs, key=lambda each: each.spread_over(_STEPS + 1).variances.max())


def _pm_sub(ratio: float) -> Design:
    return _piecewise(ratio, round(_STEPS / ratio ** (1 / 3)))


def _piecewise(ratio: float, window: int) -> Design:
    """Outputs are cells. Those in a window, which follows the input, are `ratio` times as likely.

    The paper's t is _STEPS / window.
    """
    cells, starts = np.arange(_STEPS + window), np.arange(_STEPS + 1)[:, None]
    inside = (starts <= cells) & (cells < starts + window)
    probabilities = np.where(inside, ratio, 1) / (_STEPS + window * ratio)
    centred = cells - cells.mean()
    mean_at_one = (ratio - 1) * window / (_STEPS + window * ratio) * _STEPS / 2
    return Design(probabilities, centred / mean_at_one)
