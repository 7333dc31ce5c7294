"""What aggregations with differential privacy share: each release is charged before it leaves."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from unpooled.federated.aggregation.base import Collector
from unpooled.federated.rounds import invited
from unpooled.federated.setting import Gathered, Round, Update
from unpooled.net import Array
from unpooled.privacy.accounting import Release
from unpooled.privacy.ledger import Account, Side


@dataclass(frozen=True)
class Ration:
    account: Callable[[str, Side], Account]  # of a party that is here
    release: Release  # what a round costs a unit that takes part
    costly: Collection[int]  # the rounds that raise the most that any unit has spent
    warn: Callable[[str], None]  # tells a party's own operator, and nobody else


@dataclass
class RationedCollector(Collector):
    ration: Ration

    def call(self, number: int, drawn: Sequence[str]) -> Sequence[str] | None:
        account, ration = self.ration.account(self.party.name, "coordinator"), self.ration
        fits = account.begin_round(number, ration.release, free=number not in ration.costly)
        return drawn if fits else None


def costly_rounds(owners: Sequence[str], count: int, seed: int, rounds: int) -> set[int]:
    """Under the public draw: the rounds in which the most turns that an owner has had goes up."""
    if count == len(owners):
        return set(range(1, rounds + 1))
    turns, costly = Counter[str](), set[int]()
    for number in range(1, rounds + 1):
        turns.update(drawn := invited(owners, count, seed, number))
        if max(turns[owner] for owner in drawn) > len(costly):
            costly.add(number)
    return costly


def finite_weights(update: Update, size: int, owner: str, ration: Ration) -> Array:
    """The update without its buffers and loss. An error here would be a release without noise."""
    vector = update.vector[:size]
    if np.isfinite(vector).all():
        return vector
    ration.warn(
        f"An update of '{owner}' was not finite, and counted as zero. Lower "
        "training.learning_rate. No other party was told, and the budget does not cover this line."
    )
    return np.zeros(size, np.float32)


def released(
    change: Array, round: Round, arrived: Sequence[str], rows: Mapping[str, int]
) -> Gathered:
    """Buffers do not move, and there is no loss."""
    present = {owner: rows[owner] for owner in arrived}
    missing = [owner for owner in rows if owner not in present]
    return Gathered(
        np.pad(change, (0, round.length - len(change))), None, arrived, missing, present
    )
