"""What the methods share in which each owner randomises its own report."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from unpooled.errors import JobError
from unpooled.job import Job
from unpooled.methods.base import Engine, Guarantee, Task
from unpooled.methods.federated.options import Options
from unpooled.methods.private import Private
from unpooled.privacy.accounting import Release

if TYPE_CHECKING:
    from unpooled.federated.aggregation.rota import Rota
    from unpooled.federated.algorithms.bounded import Pace

_CROWD = 100
_LEAST_EPSILON = 1e-6  # of one value; below it the probabilities cannot be told apart


class LocalOptions(Options):
    preparation_share: Annotated[float, Field(ge=0.001, le=0.9)] | None = Field(
        None,
        description="of the budget, for agreeing on the data (default 0.1; 0.9 for an undeclared "
        "table with under 100 owners)",
    )


class Local(Private):
    """Training hides an owner's whole data, and so each row. Only preparing heeds the unit."""

    units = ("party", "row")
    neighbours = "replace"
    options: LocalOptions
    default_rounds = 10
    coordinator_opens = "each owner's randomised report"
    # The defaults of `Pace`. The noise is about what all rounds add to a first-layer output.
    usual_rate: ClassVar[float] = 4.0
    regression_rate: ClassVar[float] = 1.0
    tolerated_noise: ClassVar[float] = 3.0

    def __init__(self, job: Job) -> None:
        self.chosen: dict[str, Any] = {}  # what calibration settles, for the report
        super().__init__(job)

    def _noise(self) -> Literal["local"]:
        return "local"

    def _preparation_share(self) -> float:
        # With a few owners training can do little, so let their columns at least be found.
        undeclared = self.job.data.label and not self.job.data.columns
        usual = 0.9 if undeclared and len(self.owners) < _CROWD else self.preparation_share
        return self.options.preparation_share or usual

    def _owners_needed(self) -> int:
        return max(_CROWD, round(4000 / self.epsilon**2))

    def _promise(self) -> Guarantee:
        sees = ["every owner's randomised report in each round"]
        return Guarantee("semi-honest", len(self.parties) - 1, [], self._reveals(sees))

    def _seen_by_all(self) -> list[str]:
        return [
            "the model",
            "the model after each round, which is made from randomised reports",
            "which owners have missed a round",
        ]

    def _shows_single_updates(self) -> bool:
        return False

    def _colluding(self, owners: int) -> int:
        # Each owner's noise protects it alone, so a job is not refused for the company it keeps.
        return min(super()._colluding(owners), self._quorum_of_all() - 1)

    def _cohort_count(self) -> int:
        return round(1 / self.options.fraction)

    def _quorum(self) -> int:
        self._draw_cohorts()
        smallest = len(self.cohorts[-1])
        stated = max(self.options.threshold or 0, self.job.network.quorum or 0)
        if stated > smallest:
            raise JobError(f"network.quorum cannot exceed the {smallest} owners in a round.")
        return max(2, stated or self._usual_quorum(smallest))

    def _usual_quorum(self, owners: int) -> int:
        return min(3, owners)

    def _draw_cohorts(self) -> None:
        import numpy as np

        count = max(1, min(self._cohort_count(), len(self.owners) // (self.options.threshold or 3)))
        order = np.random.default_rng([self.job.training.seed, 6]).permutation(len(self.owners))
        self.cohorts = [[self.owners[p] for p in sorted(c)] for c in np.array_split(order, count)]
        self.reports = math.ceil(self.rounds / count)  # the most that an owner makes
        self.per_round = len(self.cohorts[0])

    def _value_epsilon(self, releases: Callable[[float], Sequence[Release]]) -> float:
        """The largest epsilon for one value with which `releases` fit the budget."""
        found = 1 / self.calibrate(lambda noise: releases(1 / noise))
        if found < _LEAST_EPSILON:
            raise JobError(
                f"privacy.epsilon = {self.epsilon:g} leaves nothing for each reported value. Raise "
                "it, or lower training.rounds or method.coordinates."
            )
        return found

    def _rota(self, engine: Engine, report: Release) -> Rota:
        from unpooled.federated.aggregation.rota import Rota

        return Rota(self.cohorts, self.quorum, report, partial(self.account, engine))

    def _pace(self, task: Task, deviation: Callable[[int], float], rate: float | None) -> Pace:
        """A rate that the job gives is used as it is. Otherwise noise shortens the step."""
        from unpooled.federated.algorithms.bounded import Pace

        if rate is not None:
            return Pace(rate, math.inf, deviation)
        tolerated = self.tolerated_noise / math.sqrt(self.rounds * task.columns)
        squared = task.architecture.objective.loss == "squared"  # eight times as curved
        return Pace(self.regression_rate if squared else self.usual_rate, tolerated, deviation)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"reports_per_owner": self.reports} | self.chosen

    def _outages(self) -> set[tuple[str, str]]:
        import numpy as np

        share, outages = self.job.simulate.dropout if self.job.simulate else 0, set()
        for number in range(1, self.rounds + 1 if share else 0):
            cohort = self.cohorts[(number - 1) % len(self.cohorts)]
            remote = [owner for owner in cohort if owner != self.leader]
            order = np.random.default_rng([self.job.training.seed, number, 4]).permutation(remote)
            gone = order[: math.floor(share * len(cohort) + 1e-9)]
            outages |= {(str(owner), f"round {number}/update") for owner in gone}
        return outages
