"""What algorithms, aggregations and the round loop pass to each other."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

from unpooled.data.examples import Examples
from unpooled.federated.clock import Clock
from unpooled.federated.local import LocalTraining
from unpooled.models.schedule import Schedule
from unpooled.net import Array

# One party's memory between rounds. It is checkpointed, and its arrays are never changed in place.
State: TypeAlias = dict[str, Array]


@dataclass(frozen=True, eq=False)
class Setting:
    """All that is public about a run."""

    coordinator: str
    owners: Sequence[str]
    per_round: int
    rounds: int
    server_rate: float | None  # None leaves it to the algorithm
    schedule: Schedule
    training: LocalTraining
    initial: Array
    trained_size: int  # the weights come first in the model's vector, then its buffers
    clock: Clock | None = None  # with [simulate]

    @cached_property
    def places(self) -> dict[str, int]:
        return {owner: place for place, owner in enumerate(self.owners)}


class Own(NamedTuple):
    """What one owner has."""

    place: int  # in the job; it seeds the owner's batch order
    examples: Examples
    rows: int  # as the coordinator counts them, which under differential privacy is not exactly


class Round(NamedTuple):
    """One call from the coordinator and the replies to it. Most rounds have a single turn."""

    number: int
    turn: int
    news: Array  # what the coordinator sent, usually the model
    length: int  # of an update
    all_rows: int

    @property
    def label(self) -> str:
        return f"round {self.number}" + (f" turn {self.turn + 1}" if self.turn else "")

    @property
    def binding(self) -> bytes:
        """Stands for all that the coordinator said, to which masks are bound."""
        digest = hashlib.sha256(self.all_rows.to_bytes(8, "little"))
        digest.update(self.news.data)
        return digest.digest()


class Update(NamedTuple):
    vector: Array  # float32
    loss: float


@dataclass(frozen=True)
class Gathered:
    """What the coordinator has after a turn."""

    mean: Array  # weighted by rows, over the owners that arrived
    loss: float | None  # None where losses are not released
    arrived: Sequence[str]
    missing: Sequence[str]
    rows: Mapping[str, int]  # of the owners that arrived
    each: Sequence[Array] = ()  # in the order of `arrived`, if the algorithm needs them
    seconds: float | None = None  # on the simulated clock, if the aggregation decides that
    figures: Mapping[str, float] = field(default_factory=dict)  # for metrics.jsonl
