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


class Spending(msgspec.Struct):
    budget: Budget
    preparation: tuple[Release, ...] = ()
    coordinator: tuple[Release, ...] = ()
    owner: tuple[Release, ...] = ()


@dataclass(frozen=True)
class Limit:
    """On all of a ledger's runs together."""

    epsilon: float | None = None
    delta: float | None = None


class Ledger:
    """Spending by run. Without a path it lasts as long as the object."""

    def __init__(self, path: Path | None = None, limit: Limit | None = None) -> None:
        self.path, self.limit = path and path.resolve(), limit or Limit()
        self._runs: dict[str, Spending] = {}
        self._turn = threading.Lock()

    def runs(self) -> dict[str, Spending]:
        if self.path is None:
            return self._runs
        if not self.path.exists():
            return {}
        try:
            return msgspec.convert(read_json(self.path).get("runs"), dict[str, Spending])
        except msgspec.ValidationError as error:
            raise DataError(
                f"The privacy ledger {self.path} is damaged: {error}. Restore it from a copy."
            ) from error

    def total(self) -> tuple[float, float]:
        """The epsilon and delta of all runs."""
        return _added([each.budget for each in self.runs().values()])

    def check_room(self, run: str, budget: Budget) -> None:
        others = [each.budget for name, each in self.runs().items() if name != run]
        limits = self.limit.epsilon, self.limit.delta
        for key, most, used, asked in zip(
            ("epsilon", "delta"), limits, _added(others), _added([budget])
        ):
            if most is not None and used + asked > most * (1 + 1e-12):
                raise Refusal(
                    f"This site's policy refuses, under `total_{key}`: the job asks for {key} "
                    f"{asked:g}, the runs in {self.path} have taken {used:g}, and {most:g} is the "
                    "most for all runs together."
                )

    @contextmanager
    def changing(self, run: str, budget: Budget) -> Iterator[Spending]:
        """A run's record, which no other process can change meanwhile. It is on disk on exit."""
        with self._turn, self._locked():
            runs = dict(self.runs())
            if run not in runs:
                self.check_room(run, budget)
            spending = runs.setdefault(run, Spending(budget))
            if spending.budget != budget:
                raise JobError(
                    f"This run began as {spending.budget.method} with epsilon "
                    f"{spending.budget.epsilon:g} and delta {spending.budget.delta:g} for each "
                    f"{spending.budget.unit}. Keep those, or start a run in a new folder."
                )
            yield spending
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
        return self._cost(self._spending())

    def affords(self, *releases: Release) -> bool:
        return self._cost(self._spending(), *releases) <= self.budget.epsilon

    def charge(self, *releases: Release) -> None:
        """To be called before they leave. It raises if they do not fit."""
        with self.ledger.changing(self.run, self.budget) as spending:
            self._require_room(spending, *releases)
            setattr(spending, self.side, merged([*getattr(spending, self.side), *releases]))

    def charge_preparation(self, release: Concentrated, *, again: bool) -> None:
        """It counts for both sides. Unless it is made `again`, it is charged once in a run."""
        with self.ledger.changing(self.run, self.budget) as spending:
            if again or not spending.preparation:
                self._require_room(spending, release)
                spending.preparation = merged([*spending.preparation, release])

    def _spending(self) -> Spending:
        return self.ledger.runs().get(self.run) or Spending(self.budget)

    def _cost(self, spending: Spending, *more: Release) -> float:
        releases = [*spending.preparation, *getattr(spending, self.side), *more]
        return epsilon_of(releases, self.budget.delta)

    def _require_room(self, spending: Spending, *releases: Release) -> None:
        if self._cost(spending, *releases) > self.budget.epsilon:
            raise Refusal(
                f"Another release would take this run beyond epsilon {self.budget.epsilon:g} and "
                f"delta {self.budget.delta:g}, so it was not made. Its budget is spent; a run in "
                "a new folder has a new one."
            )


def _added(budgets: list[Budget]) -> tuple[float, float]:
    return math.fsum(b.epsilon for b in budgets), math.fsum(b.delta for b in budgets)


def _flush_folder(folder: Path) -> None:
    """So that a power cut cannot bring back the file that was replaced."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
