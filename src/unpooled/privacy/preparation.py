"""The part of a run's privacy budget that agreeing on the data may spend."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Preparation:
    """All that leaves the owners before training is, together, delta-approximate rho-zCDP."""

    rho: float
    delta: float
    unit: Literal["party", "row"]
    # "replace" also lets the unit's data be swapped for any other, as local privacy requires.
    neighbours: Literal["add or remove", "replace"]
    # Who adds the noise: a trusted leader; the owners in parts, under masks; or each owner in full.
    noise: Literal["central", "distributed", "local"]
