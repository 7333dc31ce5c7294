"""What every aggregation offers to the owners and to the coordinator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from unpooled.errors import Diverged
from unpooled.federated.setting import Gathered, Round, State, Update
from unpooled.net import Array, Party

LARGEST_VALUE = 2.0**22


@dataclass
class Sender(ABC):
    """One owner's side, for a whole run."""

    party: Party
    coordinator: str

    @abstractmethod
    def send(self, round: Round, rows: int, make: Callable[[], Update]) -> None:
        """Masking calls `make` as late as it can, so that few updates exist at once."""

    def accept(self, number: int, news: Array) -> None:  # noqa: B027 (most take it on trust)
        """Raise if the coordinator may not have sent this. Round 0 is the parting message."""


@dataclass
class Collector(ABC):
    """The coordinator's side, for a whole run. Its `state` is checkpointed."""

    party: Party
    state: State = field(default_factory=dict, kw_only=True)

    def call(self, number: int, drawn: Sequence[str]) -> Sequence[str] | None:
        """A round's owners, given the public draw. None ends the run before that round."""
        return drawn

    @abstractmethod
    def gather(self, round: Round, rows: Mapping[str, int]) -> Gathered:
        """`rows` has the owners that have just been called, with 0 for one that has not joined."""

    def forget(self, owners: Iterable[str]) -> None:  # noqa: B027 (most keep nothing of them)
        """These owners have just joined, or started again."""

    def finish(self) -> None:  # noqa: B027 (most leave nothing open)
        """The last round is over."""


class Aggregation(ABC):
    """It is public and never changes. Each party gets a side of its own."""

    secret_attendance: ClassVar[bool] = False  # owners may not hear who has missed a round

    @abstractmethod
    def sender(self, party: Party, coordinator: str) -> Sender: ...

    @abstractmethod
    def collector(self, party: Party) -> Collector: ...

    def serve(self, party: Party) -> None:
        """The whole part of a party in some further role, such as a shuffler."""
        raise NotImplementedError


def with_loss(update: Update) -> Array:
    """The form in which an update travels: its vector, then its loss."""
    return np.append(update.vector, np.float32(min(update.loss, 1e30)))


def gathered_from(
    total: Array, arrived: Sequence[str], round: Round, rows: Mapping[str, int]
) -> Gathered:
    """`total` is the sum of `with_loss` times each owner's share of all rows."""
    present = {owner: rows[owner] for owner in arrived}
    mean = total / sum(count / round.all_rows for count in present.values())
    missing = [owner for owner in rows if owner not in present]
    return Gathered(mean[:-1], float(mean[-1]), arrived, missing, present)


def checked(vector: Array, owner: str, label: str) -> Array:
    if not (vector.min() > -LARGEST_VALUE and vector.max() < LARGEST_VALUE):  # NaN fails too
        size = "is not finite" if not np.isfinite(vector).all() else f"exceeds {LARGEST_VALUE:,.0f}"
        raise Diverged(
            f"Training diverged in {label}: the update of '{owner}' {size}, so no model was "
            "saved. Lower training.learning_rate, or scale array features to a size near 1."
        )
    return vector
