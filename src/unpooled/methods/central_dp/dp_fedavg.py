"""Federated averaging with differential privacy for each owner or each row (`dp-fedavg`)."""

from __future__ import annotations

import math
from collections import Counter
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace
from pydantic import Field

from unpooled.errors import JobError
from unpooled.job import Job
from unpooled.methods.base import Engine, Entry, Guarantee, Method, Task
from unpooled.methods.central_dp import defaults
from unpooled.methods.central_dp.base import NoisySum, NoisySumOptions
from unpooled.methods.defaults import schedule_for
from unpooled.methods.federated.base import Federated
from unpooled.privacy.accounting import order_for

if TYPE_CHECKING:
    from unpooled.federated.aggregation import Aggregation
    from unpooled.federated.algorithms.fedavg import FedAvg
    from unpooled.federated.local import LocalTraining
    from unpooled.federated.setting import Setting
    from unpooled.models.schedule import Schedule

_STEPS_IN_A_ROUND, _SINGLE_STEP_ROUNDS = 5, 150


class DpFedAvgOptions(NoisySumOptions):
    noise: Literal["central", "distributed", "local"] = Field(
        "central",
        description='who adds it: "central" (default), "distributed" (the owners, under masks), '
        'or for rows "local" (each owner in full)',
    )


class DpFedAvg(NoisySum):
    units = ("party", "row")
    options: DpFedAvgOptions
    entry = Entry(
        name="dp-fedavg",
        summary="Federated averaging with noise, so the model says little about any owner or row.",
        route="dp-fl",
        source=(
            "McMahan, Ramage, Talwar and Zhang, ICLR 2018; for rows, Abadi et al., CCS 2016; "
            "distributed noise from Kairouz, Liu and Steinke, ICML 2021"
        ),
        guarantee=(
            "All that a run releases is, together, (epsilon, delta)-differentially private for "
            "adding or removing one row, or all that one owner contributes. For rows, the owners "
            "add the noise. For owners, a trusted coordinator does, unless it is distributed."
        ),
        deviations=(
            "Noise is exact discrete Gaussian on a fine grid, accounted by Rényi divergence.",
            "Owners count equally when the unit is an owner, and an update is clipped as a whole.",
            "A row's gradient is found in floating point, and the sensitivity leaves out how a "
            "matrix kernel may round other rows' last bits in a batch of another size.",
            "Distributed noise is summed in 64 bits, with no rotation or compression.",
        ),
        options=DpFedAvgOptions,
        dp=True,
    )

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        if self.unit == "party" and self.options.noise == "local":
            raise JobError(
                'method.noise = "local" needs privacy.unit = "row": an owner that hid all its rows '
                'alone would drown its update. Use "distributed", or the method ldp-fedsgd.'
            )
        if self.masked:
            self.graph = self._graph(self.per_round, self.quorum)
            self.coordinator_opens = "the noisy sum of the updates"
        elif self.unit == "row":
            self.coordinator_opens = "each owner's noisy update"
        if self.unit == "row" and job.training.device != "cpu":
            self.notes.append("training.device is skipped: rows are clipped on the CPU.")
        if self.unit == "row" and self.masked:
            self._take_single_steps()

    @property
    def masked(self) -> bool:
        return self.options.noise == "distributed"

    @property
    def trusts_coordinator(self) -> bool:
        return self.unit == "party" and not self.masked

    def smallest_crowd(self) -> int:
        if not self.masked:
            return 1
        return min(Method.smallest_crowd(self), self.quorum - self.graph.colluding)

    def _take_single_steps(self) -> None:
        training = self.job.training
        if training.optimizer != "sgd" or training.momentum or self.algorithm == "fedprox":
            raise JobError(
                "With distributed noise for rows, a round is one step at each owner, so fedprox, "
                'training.momentum and optimizer = "adam" would do nothing. Set method.algorithm '
                "to fedavgm or fedadam."
            )
        self.rounds = training.rounds or _SINGLE_STEP_ROUNDS
        self.graph = self._graph(self.per_round, self.quorum)
        self.skip("training", "epochs")

    def _noise(self) -> Literal["central", "distributed", "local"]:
        return self.options.noise

    def _fixed_order(self) -> float | None:
        # A row's sampling rate, and so the noise, follows the noisy row counts.
        return order_for(self.epsilon, self.delta * 3 / 4) if self.unit == "row" else None

    def _quorum(self) -> int:
        if not self.masked:
            return super()._quorum()
        asked, fewest = self.job.network.quorum, self.options.threshold or min(3, self.per_round)
        if asked and not fewest <= asked <= self.per_round:
            raise JobError(
                f"network.quorum must be from {fewest} to the {self.per_round} owners in a round. "
                "To allow fewer, set method.threshold as well."
            )
        return asked or self._sum_quorum(self.per_round)

    def _colluding(self, owners: int) -> int:
        if self.trusts_coordinator:
            return super()._colluding(owners)
        # Every owner sees the model and knows its own noise, so one organisation always counts.
        largest = max(Counter(map(self.job.organisation, self.owners)).values())
        if not self.masked:  # the only sums are those that agree on the data
            return max(super()._colluding(owners), min(largest, self._quorum_of_all() - 1))
        return max(Federated._colluding(self, owners), min(largest, self.quorum - 1))

    def _owners_needed(self) -> int:
        needed = super()._owners_needed()
        sampled = self.unit == "party" and self.masked
        return math.ceil(needed / math.sqrt(self.options.fraction)) if sampled else needed

    def _excess(self) -> float:
        honest = self.quorum - self.graph.colluding if self.masked else 1
        return 1.0 if self.trusts_coordinator else math.sqrt(self.per_round / honest)

    def _seen_by_all(self) -> list[str]:
        missed = [] if self.trusts_coordinator else ["which owners have missed a round"]
        return [*super()._seen_by_all(), *missed]

    def _promise(self) -> Guarantee:
        if self.trusts_coordinator:
            return super()._promise()
        if self.masked:
            colluding = self.graph.colluding
            trusts = [
                "the coordinator relays owners' keys unchanged, and vanishing is not its choice",
                f"all but {colluding} of a round's owners add their noise and keep it secret",
            ]
            sees = f"each round's noisy sum of updates, over {self.quorum} or more owners"
            return Guarantee("semi-honest", colluding, trusts, self._reveals([sees]))
        reveals = self._reveals(["every owner's update, with noise paid for from the budget"])
        if self.options.noise == "local":
            return Guarantee("semi-honest", len(self.owners) - 1, [], reveals)
        colluding = self._colluding(len(self.owners))
        trusted = (
            f"the coordinator '{self.leader}', for the column statistics alone: it relays the keys "
            f"of their secure sums unchanged, and all but {colluding} of the owners add their noise"
        )
        return Guarantee("semi-honest", colluding, [trusted], reveals)

    def _schedule(self, task: Task) -> Schedule:
        if self.unit == "party":
            return super()._schedule(task)
        training, typical = self.job.training, max(1, task.total_rows // len(self.owners))
        usual_batch = min(2048, max(32, typical // (4 if self.masked else 10)))
        batch_size = min(typical, training.batch_size or usual_batch)
        rate, epochs = batch_size / typical, training.epochs or 1
        steps = math.ceil(epochs / rate) if training.epochs or training.batch_size else None
        self._settle_release(rate, 1 if self.masked else steps or _STEPS_IN_A_ROUND)
        self.clip = self.options.clip or defaults.gradient_clip(task)
        # The noise that a whole run leaves in each weight, for a learning rate of 1.
        drift = self.clip * self.release.multiplier * self._excess() / (batch_size * self.per_round)
        drift *= math.sqrt(self.release.count * self.rounds) * self._server_gain()
        drift /= 1 - (training.momentum or 0)
        schedule = schedule_for(training, task, epochs, batch_size)
        if training.optimizer == "adam":
            return schedule
        if training.learning_rate is None:
            usual = schedule.rate / self._server_gain()
            schedule = replace(schedule, rate=min(usual, defaults.bearable_noise(task) / drift))
        return self._allowing(schedule, drift * schedule.rate)

    def _local_training(self, task: Task, schedule: Schedule) -> LocalTraining:
        from unpooled.federated.algorithms.fedprox import FedProx
        from unpooled.federated.local.private import (
            ClippedGradients,
            PrivateTraining,
            gradients_for,
        )
        from unpooled.models.state import trained_size
        from unpooled.privacy.clipping import Grid, radius_for

        if self.unit == "party":
            return super()._local_training(task, schedule)
        release, gradients = self.release, gradients_for(task.module, task.architecture)
        grid = Grid(self.clip, radius_for(release.multiplier))
        clipped = ClippedGradients(gradients, trained_size(task.module), grid, release.rate)
        if self.masked:
            return clipped
        rows = {at: task.rows[name] for at, name in enumerate(self.owners) if name in task.examples}
        mu = FedProx.mu if self.options.mu is None else self.options.mu
        pull = mu if self.algorithm == "fedprox" else 0.0
        return PrivateTraining(clipped, release.multiplier, release.count, schedule, rows, pull)

    def _algorithm(self, setting: Setting, task: Task) -> FedAvg:
        from unpooled.federated.algorithms.fedavg import FedAvg

        if self.unit == "row" and self.algorithm == "fedprox":
            return FedAvg(setting)  # its pull is in the private steps
        return super()._algorithm(setting, task)

    def _aggregation(self, algorithm: FedAvg, engine: Engine, task: Task) -> Aggregation:
        from unpooled.federated.aggregation.distributed_noise import (
            DistributedNoise,
            DistributedSteps,
        )
        from unpooled.federated.aggregation.own_noise import OwnNoise

        if self.trusts_coordinator:
            return super()._aggregation(algorithm, engine, task)
        setting, ration, release = algorithm.setting, self._ration(engine), self.release
        if not self.masked:
            return OwnNoise(ration, setting.trained_size, self.quorum)
        if self.unit == "row":
            return DistributedSteps(
                setting, ration, release.multiplier, lambda _: self.clip, self.graph, release.rate
            )
        clip_at = self._clip_at(setting.schedule)
        return DistributedNoise(setting, ration, release.multiplier, clip_at, self.graph)
