"""What the two sides of federated training share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unpooled.federated.aggregation import Aggregation
from unpooled.federated.algorithms.fedavg import FedAvg
from unpooled.federated.setting import Setting
from unpooled.net import Array

PARTING = 0  # sent with the final model, in place of a round's number


@dataclass(frozen=True)
class Plan:
    setting: Setting
    algorithm: FedAvg
    aggregation: Aggregation


class Heading(NamedTuple):
    """What comes with each message from the coordinator."""

    number: int
    turn: int  # on parting, the number of rounds that were done
    all_rows: int
    counted: int  # the last round in which the coordinator used this owner's update


class Learnt(NamedTuple):
    weights: Array
    rounds: int
    dropped: Array  # a bit for each owner: whether it has missed a round
    simulated_seconds: float | None = None


def invited(owners: Sequence[str], count: int, seed: int, round_number: int) -> list[str]:
    """A round's owners, in the job's order. The draw is public."""
    draw = np.random.default_rng([seed, round_number, len(owners), 0, 1])
    return [owners[place] for place in sorted(draw.choice(len(owners), count, replace=False))]


def names_in(owners: Sequence[str], bits: Array) -> list[str]:
    return [owner for owner, bit in zip(owners, np.unpackbits(bits)) if bit]
