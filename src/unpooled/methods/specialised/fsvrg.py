"""Linear models on sparse features that owners hold unevenly (`fsvrg`)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from msgspec.structs import replace
from pydantic import Field

from unpooled.errors import JobError
from unpooled.job import Job
from unpooled.methods.base import Entry, Task
from unpooled.methods.federated.options import Options
from unpooled.methods.specialised.base import LINEAR_MODELS, SEES_UPDATES, Specialised

if TYPE_CHECKING:
    from unpooled.federated.algorithms.fedavg import FedAvg
    from unpooled.federated.setting import Setting
    from unpooled.models.schedule import Schedule


class FsvrgOptions(Options):
    l2: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = Field(
        None, description="the penalty on half the weights' squared norm (default 1 / rows)"
    )
    scaling: bool = Field(
        True, description="scale by features' frequencies; false is distributed SVRG (default true)"
    )


class Fsvrg(Specialised):
    entry = Entry(
        name="fsvrg",
        summary="Variance-reduced steps for linear models, scaled for sparse and uneven features.",
        route="plain-fl",
        source="Konečný, McMahan, Ramage and Richtárik, 2016",
        guarantee=(
            f"{SEES_UPDATES} It also sees each owner's exact gradient, and in how many of its rows "
            "each feature occurs. Owners see the model, and those two over all owners."
        ),
        deviations=(
            "Without training.learning_rate, the coordinator searches for the rate by the loss and "
            "undoes a round that raised it, and an owner caps its step by its rows' curvature.",
            "Frequencies are sent in every round, so that the scaling fits the owners present.",
            "svm uses subgradients of the hinge, where the paper's losses are smooth.",
        ),
        options=FsvrgOptions,
        models=LINEAR_MODELS,
        tier="reference",
    )

    coordinator_opens = "each owner's gradient, feature counts and update"
    options: FsvrgOptions

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        if self.per_round < len(self.owners):
            raise JobError(
                "fsvrg needs the gradient over all owners in each round. Remove method.fraction, "
                'or use fedavg with algorithm = "scaffold".'
            )
        self.skip("training", "epochs", "batch_size", "optimizer", "momentum", "device")
        self.l2 = self.options.l2

    def _schedule(self, task: Task) -> Schedule:
        return replace(super()._schedule(task), epochs=1, batch_size=1, typical_rows=None)

    def _algorithm(self, setting: Setting, task: Task) -> FedAvg:
        from unpooled.federated.algorithms import fsvrg

        self.l2 = 1 / task.total_rows if self.l2 is None else self.l2
        return fsvrg.Fsvrg(setting, task.architecture.objective, self.l2, self.options.scaling)

    def _settings(self) -> dict[str, Any]:
        own = {"learning_rate": self.job.training.learning_rate, "scaling": self.options.scaling}
        return super()._settings() | own | {"l2": self.l2}

    def _owners_learn(self) -> list[str]:
        learnt = ["the gradient over all owners' rows in each round, and whether the loss rose"]
        if self.options.scaling:
            learnt += [
                "the number of rows in which each feature is not zero, over a round's owners, and "
                "so an absent owner's own counts",
                "from how far each weight moves, an estimate of how many owners have its feature",
            ]
        learnt.append(
            "for a feature that just one other owner has, that owner's own part of those figures, "
            "which for a rare feature can give a row's value and label away"
        )
        if self._shows_single_updates():
            learnt.append("the other owner's part of those figures, from any sum of two owners")
        return learnt

    def _coordinator_learns(self) -> list[str]:
        counts = ["the number of each owner's rows in which each feature is not zero"]
        return ["every owner's exact gradient in each round", *counts * self.options.scaling]
