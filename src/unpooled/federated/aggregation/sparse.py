"""In the clear, and zeros do not travel: a bit for each place, then the other values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from unpooled.crypto.secure_sum import require_quorum
from unpooled.errors import BadMessage
from unpooled.federated.aggregation.base import (
    Aggregation,
    Collector,
    Sender,
    checked,
    gathered_from,
    with_loss,
)
from unpooled.federated.setting import Gathered, Round, Update
from unpooled.net import AtMost, Expect, Party


def sparse_bytes(length: int, values: float) -> float:
    return length / 8 + 4 * values


@dataclass(frozen=True)
class Sparse(Aggregation):
    quorum: int

    def sender(self, party: Party, coordinator: str) -> Sender:
        return _Sender(party, coordinator)

    def collector(self, party: Party) -> Collector:
        return _Collector(party, self.quorum)


class _Sender(Sender):
    def send(self, round: Round, rows: int, make: Callable[[], Update]) -> None:
        vector = with_loss(make())
        kept = vector != 0
        self.party.send(self.coordinator, f"{round.label}/update", np.packbits(kept), vector[kept])


@dataclass
class _Collector(Collector):
    quorum: int

    def gather(self, round: Round, rows: Mapping[str, int]) -> Gathered:
        total, arrived, step = np.zeros(round.length + 1), [], f"{round.label}/update"
        layout = Expect(np.uint8, (-(-len(total) // 8),)), Expect(np.float32, (AtMost(len(total)),))
        expected = ((owner, layout) for owner in rows)
        for owner, [bits, values] in self.party.gather(expected, step, skip_gone=True):
            places = np.flatnonzero(np.unpackbits(bits, count=len(total)))
            if len(places) != len(values):
                raise BadMessage(
                    f"Party '{owner}' sent {len(values)} values for {len(places)} places at step "
                    f"'{step}'."
                )
            if len(values):
                share = np.float32(rows[owner] / round.all_rows)
                total[places] += checked(values, owner, round.label) * share
            arrived.append(owner)
        require_quorum(round.label, rows, set(arrived), self.quorum)
        return gathered_from(total, arrived, round, rows)
