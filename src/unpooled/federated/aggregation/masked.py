"""The coordinator sees only the sum. Vectors are rounded to multiples of 2^-40 and masked.

Values stay below 2^22 and shares add up to at most 1, so the 64-bit sum cannot overflow. The
mean of n vectors with shares adding up to W is within n * 2^-41 / W of the exact one.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from unpooled.crypto.secure_sum import Contributor, Graph, Sum, Words, collect
from unpooled.federated.aggregation.base import (
    Aggregation,
    Collector,
    Sender,
    checked,
    gathered_from,
    with_loss,
)
from unpooled.federated.setting import Gathered, Round, Update
from unpooled.net import Array, Party

SCALE = 2.0**40


@dataclass(frozen=True)
class Masked(Aggregation):
    graph: Graph

    def sender(self, party: Party, coordinator: str) -> Sender:
        return _Sender(party, coordinator, self.graph, Contributor(party, coordinator))

    def collector(self, party: Party) -> Collector:
        return _Collector(party, self.graph)


@dataclass
class _Sender(Sender):
    graph: Graph
    contributor: Contributor

    def send(self, round: Round, rows: int, make: Callable[[], Update]) -> None:
        self.contributor.contribute(
            masked_sum(round, self.graph), lambda: quantised(make(), self.party.name, round, rows)
        )


@dataclass
class _Collector(Collector):
    graph: Graph

    def gather(self, round: Round, rows: Mapping[str, int]) -> Gathered:
        total, arrived = collect(self.party, masked_sum(round, self.graph), list(rows))
        return gathered_from(total.view(np.int64) / SCALE, arrived, round, rows)


def masked_sum(round: Round, graph: Graph) -> Sum:
    return Sum(round.label, graph, Words(round.length + 1), round.binding)


def quantised(update: Update, owner: str, round: Round, rows: int) -> Array:
    """An update and its loss, times the owner's share of all rows, as words."""
    vector = checked(with_loss(update), owner, round.label)
    scaled = vector * np.float64(rows / round.all_rows * SCALE)
    return np.rint(scaled, out=scaled).astype(np.int64).view(np.uint64)
