"""What a party has spent of its privacy budgets, kept where a crash cannot lose it.

A run's releases compose by Rényi divergence, and stay within that run's budget. Runs compose by
adding their budgets, which holds however each was chosen. Each counts in full from its first
release, since the moment at which a run is given up may itself depend on what was released.
"""

import fcntl
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

import msgspec

from unpooled.errors import DataError, JobError, Refusal
from unpooled.privacy.accounting import Concentrated, Release, epsilon_of, merged
from unpooled.storage.files import read_json, write_json

# A coordinator counts what it asks for, and an owner what it sends. One party may be both.
Side: TypeAlias = Literal["coordinator", "owner"]


class Budget(msgspec.Struct, frozen=True):
    """One run's target."""

    epsilon: float
    delta: float
    unit: str
    method: str
    order: float | None = None  # of Rényi divergence, where it must be fixed in advance


class Record(msgspec.Struct):
    budget: Budget
    preparation: tuple[Release, ...] = ()
    coordinator: tuple[Release, ...] = ()
    owner: tuple[Release, ...] = ()
    begun: int = 0  # the last round that the coordinator has begun
    led_by: str = ""  # the coordinator's name for this run, if only its ledger counts the rounds


@dataclass(frozen=True)
class Limit:
    """On all of a ledger's runs together."""

    epsilon: float | None = None
    delta: float | None = None


class Ledger:
    """Records by run. Without a path it lasts as long as the object."""

    def __init__(self, path: Path | None = None, limit: Limit | None = None) -> None:
        self.path, self.limit = path and path.resolve(), limit or Limit()
        self._runs: dict[str, Record] = {}
        self._turn = threading.Lock()

    def runs(self) -> dict[str, Record]:
        if self.path is None:
            return self._runs
        if not self.path.exists():
            return {}
        try:
            return msgspec.convert(read_json(self.path).get("runs"), dict[str, Record])
        except msgspec.ValidationError as error:
            raise DataError(
                f"The privacy ledger {self.path} is damaged: {error}. Restore it from a copy."
            ) from error

    def total(self, but: str = "") -> tuple[float, float]:
        """The epsilon and delta of all runs, or of all but one."""
        budgets = [each.budget for name, each in self.runs().items() if name != but]
        return math.fsum(b.epsilon for b in budgets), math.fsum(b.delta for b in budgets)

    def check_room(self, run: str, budget: Budget) -> None:
        limits = self.limit.epsilon, self.limit.delta
        for key, most, used, asked in zip(
            ("epsilon", "delta"), limits, self.total(but=run), (budget.epsilon, budget.delta)
        ):
            if most is not None and used + asked > most * (1 + 1e-12):
                raise Refusal(
                    f"This site's policy refuses, under `total_{key}`: the job asks for {key} "
                    f"{asked:g}, the runs in {self.path} have taken {used:g}, and {most:g} is the "
                    "most for all runs together."
                )

    @contextmanager
    def changing(self, run: str, budget: Budget) -> Iterator[Record]:
        """A run's record, which no other process can change meanwhile. It is on disk on exit."""
        with self._turn, self._locked():
            runs = dict(self.runs())
            if run not in runs:
                self.check_room(run, budget)
            record = runs.setdefault(run, Record(budget))
            if record.budget != budget:
                raise JobError(
                    f"This run began as {record.budget.method} with epsilon "
                    f"{record.budget.epsilon:g} and delta {record.budget.delta:g} for each "
                    f"{record.budget.unit}. Keep those, or start a run in a new folder."
                )
            yield record
            self._runs = runs
            if self.path:
                write_json(self.path, {"runs": msgspec.to_builtins(runs)}, private=True)
                _flush_folder(self.path.parent)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        if self.path is None:
            yield
            return
        try:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            # The ledger itself is replaced on each write, so it cannot carry the lock.
            lock = os.open(f"{self.path}.lock", os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            raise JobError(
                f"Cannot write the privacy ledger {self.path}: {error.strerror}. Name another "
                "file with the key `ledger` in the site's policy."
            ) from error
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            os.close(lock)


@dataclass(frozen=True)
class Account:
    """One side of one party, in one run."""

    ledger: Ledger
    run: str
    budget: Budget
    side: Side = "owner"

    def spent(self) -> float:
        """The epsilon so far, at the budget's delta."""
        return self._cost(self._record())

    def affords(self, *releases: Release) -> bool:
        return self._cost(self._record(), *releases) <= self.budget.epsilon

    def charge(self, *releases: Release) -> None:
        """To be called before they leave. It raises if they do not fit."""
        with self.ledger.changing(self.run, self.budget) as record:
            self._require_room(record, *releases)
            setattr(record, self.side, merged([*getattr(record, self.side), *releases]))

    def begin_round(self, number: int, release: Release, *, free: bool = False) -> bool:
        """At the coordinator: charge a round if it fits. A repeated round is never free."""
        with self.ledger.changing(self.run, self.budget) as record:
            if not free or number <= record.begun:
                if self._cost(record, release) > self.budget.epsilon:
                    return False
                record.coordinator = merged([*record.coordinator, release])
            record.begun = max(number, record.begun)
        return True

    def charge_preparation(self, release: Concentrated, *, again: bool) -> None:
        """It counts for both sides. Unless it is made `again`, it is charged once in a run."""
        with self.ledger.changing(self.run, self.budget) as record:
            if again or not record.preparation:
                self._require_room(record, release)
                record.preparation = merged([*record.preparation, release])

    def check_leader(self, run: str) -> None:
        """An owner that keeps no count of rounds must not serve two runs on one budget."""
        if self._record().led_by not in ("", run):
            raise Refusal(
                "The coordinator has begun a new run, with a new budget, and this site's folder "
                "belongs to an earlier one. Start in a new folder, so that the ledger counts both."
            )

    def follow_leader(self, run: str) -> None:
        """To be called before the first release."""
        with self.ledger.changing(self.run, self.budget) as record:
            self.check_leader(run)
            record.led_by = run

    def _record(self) -> Record:
        return self.ledger.runs().get(self.run) or Record(self.budget)

    def _cost(self, record: Record, *more: Release) -> float:
        releases = [*record.preparation, *getattr(record, self.side), *more]
        return epsilon_of(releases, self.budget.delta, self.budget.order)

    def _require_room(self, record: Record, *releases: Release) -> None:
        if self._cost(record, *releases) > self.budget.epsilon:
            raise Refusal(
                f"Another release would take this run beyond epsilon {self.budget.epsilon:g} and "
                f"delta {self.budget.delta:g}, so it was not made. Its budget is spent; a run in "
                "a new folder has a new one."
            )


def _flush_folder(folder: Path) -> None:
    """So that a power cut cannot bring back the file that was replaced."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
