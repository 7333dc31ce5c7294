"""Masked sums for a coordinator that may lie. It still decides what to do with each sum."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from unpooled.crypto.secure_sum import Contributor, Graph, collect
from unpooled.crypto.secure_sum.journal import LAST_MODEL, Journal
from unpooled.errors import Cheating
from unpooled.federated.aggregation.base import Aggregation, Collector, Sender, gathered_from
from unpooled.federated.aggregation.masked import SCALE, masked_sum, quantised
from unpooled.federated.rounds import PARTING, invited
from unpooled.federated.setting import Gathered, Round, Setting, Update
from unpooled.net import Array, Party

# The coordinator's total of all rows sets the rounding. This keeps it at 2^-20 or finer.
_MOST_ROWS_PER_OWN_ROW = 2**20


@dataclass(frozen=True)
class Signed(Aggregation):
    graph: Graph  # a signed graph for any one round's owners
    setting: Setting
    # Updates depend on the owners' own state, and the coordinator says which state counts.
    remembers: bool = field(default=False, kw_only=True)

    def sender(self, party: Party, coordinator: str) -> Sender:
        return SignedSender(party, coordinator, self)

    def collector(self, party: Party) -> Collector:
        return _Collector(party, self)

    def graph_in(self, number: int) -> Graph:
        """Every party makes the public draw for itself, so the coordinator cannot pack a round."""
        setting = self.setting
        drawn = invited(setting.owners, setting.per_round, setting.schedule.seed, number)
        return replace(self.graph, roster=tuple(drawn))


@dataclass
class SignedSender(Sender):
    signed: Signed

    def accept(self, number: int, news: Array) -> None:
        if number == PARTING:  # owners add up test scores only if they hold the same model
            Journal(self.party).put(LAST_MODEL, model_hash(news))

    def send(self, round: Round, rows: int, make: Callable[[], Update]) -> None:
        self.require_fine_rounding(round, rows)
        task = masked_sum(round, self.signed.graph_in(round.number))
        Contributor(self.party, self.coordinator).contribute(
            dataclasses.replace(task, pinned=self.signed.remembers),
            lambda: quantised(make(), self.party.name, round, rows),
        )

    def require_fine_rounding(self, round: Round, rows: int) -> None:
        """A huge total would round all updates to zero but that of the largest owner."""
        if round.all_rows > rows * _MOST_ROWS_PER_OWN_ROW:
            raise Cheating(
                f"The coordinator '{self.coordinator}' gave a total of {round.all_rows:,} rows, "
                f"beside which the update of '{self.party.name}' could be rounded away. If that "
                "total is true, leave this owner out of the job."
            )


@dataclass
class _Collector(Collector):
    signed: Signed

    def gather(self, round: Round, rows: Mapping[str, int]) -> Gathered:
        task = masked_sum(round, self.signed.graph_in(round.number))
        total, arrived = collect(self.party, task, list(rows))
        return gathered_from(total.view(np.int64) / SCALE, arrived, round, rows)


def model_hash(news: Array) -> str:
    return hashlib.sha256(news.data).hexdigest()
