"""Training on secret shares (`aby3`)."""

from __future__ import annotations

import copy
import hashlib
import math
from collections.abc import Mapping
from itertools import accumulate
from typing import TYPE_CHECKING, Literal

import msgspec
from pydantic import Field, field_validator

from unpooled.errors import JobError, listing
from unpooled.job import Job, Section, validate
from unpooled.methods.base import Engine, Entry, Guarantee, Method, Outcome, Task
from unpooled.methods.defaults import as_settings, schedule_for

if TYPE_CHECKING:
    from torch import nn

    from unpooled.crypto.secure_sum import Graph
    from unpooled.data.examples import Examples
    from unpooled.mpc.learning.inputs import Block
    from unpooled.mpc.learning.training import Plan
    from unpooled.net import Array

_DEFAULT_STEPS = 1500
_PREDICTED_AT_ONCE = 2048


class Options(Section):
    adversary: Literal["semi-honest"] = Field("semi-honest", description='"semi-honest"')
    preprocessing: Literal["joint"] = Field("joint", description='"joint": there is no dealer')
    fraction_bits: int = Field(20, description="fixed-point precision, 16 to 24 (default 20)")

    @field_validator("fraction_bits")
    @classmethod
    def _check_precision(cls, bits: int) -> int:
        if not 16 <= bits <= 24:
            raise ValueError(
                f"{bits} is outside the usable range, 16 to 24: in a 64-bit ring a product takes "
                "twice the fraction bits, and the rest must hold its whole part"
            )
        return bits


class Aby3(Method):
    entry = Entry(
        name="aby3",
        summary="Three parties train on secret shares, and nobody sees data, updates or weights.",
        route="mixed-mpl",
        source="Mohassel and Rindal, CCS 2018",
        guarantee=(
            "One semi-honest computing party of the three learns nothing from training but the "
            "sizes, and one bit an epoch that says whether the weights are in range. Only the "
            "recipients get the model. Any two computing parties together can open everything."
        ),
        deviations=(
            "Semi-honest only, with arithmetic and binary sharings; the Yao sharing is not used.",
            "Truncation follows Dalskov, Escudero and Keller (PoPETs 2020), since the paper's can "
            "wrap around, and leaves the discarded bits unsent.",
            "In bit extraction one party adds two summands locally, so no full adders are needed.",
            "Bit injection uses the paper's two three-party transfers in correlated form, then "
            "reshares: five elements in two exchanges.",
            "Sigmoid and softmax are the true functions, not piecewise polynomials.",
        ),
        options=Options,
        partitions=("horizontal", "vertical"),
        models=("linear", "logistic", "svm", "mlp", "torch"),
    )

    lengthening_keys = ("training.epochs", "training.max_steps")

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.options = validate(Options, job.method.model_extra or {}, "method")
        self.computing = self._cast(3)
        self.roles, self.leader = {"compute": self.computing}, self.computing[0]
        asked = job.privacy.recipients
        self.recipients = self.owners if asked is None else self.known("privacy.recipients", asked)
        self.askers = self.known("privacy.askers", job.privacy.askers or [])
        if job.data.partition == "vertical" and (idless := set(self.askers) - set(self.owners)):
            raise JobError(f"privacy.askers: {listing(sorted(idless))} has no ids to ask about.")
        self.quorum = min(3, len(self.owners))
        blind = [owner for owner in self.testers if owner not in self.recipients]
        if blind and job.data.partition == "horizontal":
            raise JobError(
                f"{listing(blind)} cannot score the model on test rows without receiving it. Add "
                "them to privacy.recipients, or remove data.holdout and their `test` files."
            )
        if job.training.optimizer != "sgd":
            raise JobError('aby3 trains with optimizer = "sgd" only, with or without momentum.')
        self.skip("training", "rounds", "server_rate", "warm_start")
        self.skip("network", "quorum")
        self.skip("roles", "coordinator", "dealer", "shuffler", "key_holder", "authority")
        if job.simulate:
            self.skip("simulate", "dropout")
        if self.two_sided(len(self.owners)) and job.data.partition == "horizontal":
            self.warnings.append(
                "A sum of two owners (or two organisations) hides nothing from them: each can work "
                "out the other's column statistics. Declared ranges avoid that sum."
            )

    def graph_for_all(self) -> Graph:
        from unpooled.crypto.secure_sum import design_graph

        owners, organisation = len(self.owners), self.job.organisation(self.leader)
        its_own = sum(self.job.organisation(owner) == organisation for owner in self.owners)
        # Every owner's rows are needed, so no sum opens without all of them.
        return design_graph(owners, min(owners - 1, max(its_own, owners // 10)), owners, 2)

    def guarantee(self) -> Guarantee:
        reveals: dict[str, list[str]] = {name: [] for name in self.parties}
        for name in self.recipients:
            reveals[name].append("the model")
        for name in self.askers:
            reveals[name].append(
                "the model's outputs for rows that it asks about, which can give the model away"
            )
        for name in self.computing:
            reveals[name].append("one range-check bit per epoch: whether the weights are in range")
        return Guarantee("semi-honest", 1, [], reveals)

    def opened_in_a_step(self, party: str) -> str:
        return "the range-check bit"

    def parties_predicting(self, asker: str) -> list[str]:
        vertical = self.job.data.partition == "vertical"
        if asker not in [*self.askers, *self.recipients]:
            raise JobError(
                f"'{asker}' may not query the model. All sites must list it in privacy.askers."
            )
        if vertical and asker not in self.owners:
            raise JobError(f"'{asker}' has no ids to ask about: it is not an owner.")
        needed = {*self.computing, asker, *(self.owners if vertical else ())}
        return [name for name in self.parties if name in needed]

    def train(self, engine: Engine, task: Task) -> Outcome:
        from unpooled.mpc.learning import training

        plan = self._plan(task)
        graphs = msgspec.json.encode(sorted(plan.graphs.items()))
        engine.confirm("traced model graph", hashlib.sha256(graphs).hexdigest())
        results = engine.run_apart(training.train, plan, task.examples, self.computing)
        opened = next((each.weights for each in results.values() if each.weights), None)
        return Outcome(
            with_weights(task.module, opened) if opened else None,
            plan.steps,
            as_settings(plan.schedule, fraction_bits=self.options.fraction_bits),
            shares={name: each.share for name, each in results.items() if each.share},
            sharing={
                **msgspec.to_builtins(plan.sharing),
                "tag": max(each.tag for each in results.values()),
                "layout": msgspec.to_builtins(task.layout),
            },
        )

    def predict_jointly(
        self,
        engine: Engine,
        task: Task,
        outcome: Outcome,
        examples: Mapping[str, Examples],
        rows: int,
        asker: str,
    ) -> Array | None:
        from unpooled.mpc.learning import prediction
        from unpooled.mpc.learning.trace import trace
        from unpooled.mpc.learning.training import Sharing

        shape, size = task.architecture.input_shape, min(rows, _PREDICTED_AT_ONCE)
        query = prediction.Query(
            msgspec.convert(outcome.sharing, Sharing),
            asker,
            _by_columns(task.layout.widths, rows)
            if task.layout
            else _by_rows({asker: rows}, math.prod(shape)),
            rows,
            size,
            shape,
            task.architecture.objective.outputs,
            trace(copy.deepcopy(task.module), (size, *shape), training=False),
        )
        held = {
            name: prediction.Held(
                outcome.shares.get(name), outcome.sharing["tag"], examples.get(name)
            )
            for name in engine.hosted
        }
        answers = engine.run_apart(prediction.predict, query, held, self.computing)
        return answers[asker].outputs if asker in answers else None

    def _plan(self, task: Task) -> Plan:
        from unpooled.mpc.learning.trace import trace
        from unpooled.mpc.learning.training import Plan, Sharing

        training, architecture, rows = self.job.training, task.architecture, task.total_rows
        batch_size = min(rows, training.batch_size or 128)
        per_epoch = math.ceil(rows / batch_size)
        epochs = training.epochs or min(100, math.ceil(_DEFAULT_STEPS / per_epoch))
        steps = min(epochs * per_epoch, training.max_steps or epochs * per_epoch)
        sizes = {batch_size, (rows % batch_size if steps >= per_epoch else 0) or batch_size}
        module, objective = copy.deepcopy(task.module), architecture.objective
        if task.layout:
            features, labelled = (
                _by_columns(task.layout.widths, rows),
                {task.layout.label_owner: rows},
            )
        else:
            features = _by_rows(task.rows, math.prod(architecture.input_shape))
            labelled = dict(task.rows)
        return Plan(
            Sharing(self.entry.name, self.computing, self.options.fraction_bits),
            self.recipients,
            features,
            _by_rows(labelled, objective.outputs + bool(objective.class_weights)),
            architecture.input_shape,
            objective,
            schedule_for(training, task, epochs, batch_size),
            steps,
            {
                size: trace(module, (size, *architecture.input_shape), training=True)
                for size in sizes
            },
            {name: value.detach().numpy() for name, value in module.named_parameters()},
        )

    def _cast(self, needed: int) -> list[str]:
        """Parties without data in order, then owners from further organisations, then helpers."""
        job = self.job
        if job.roles.compute is not None:
            chosen = self.known("roles.compute", job.roles.compute)
            if len(chosen) != needed:
                raise JobError(f"roles.compute must name {needed} parties for {self.entry.name}.")
        else:
            chosen = job.parties_without_data[:needed]
            for owner in self.owners:
                if len(chosen) < needed and job.organisation(owner) not in map(
                    job.organisation, chosen
                ):
                    chosen.append(owner)
            chosen += [owner for owner in self.owners if owner not in chosen][
                : needed - len(chosen)
            ]
        for place, name in enumerate(chosen):
            for other in chosen[:place]:
                if job.organisation(other) == job.organisation(name):
                    raise JobError(
                        f"'{other}' and '{name}' cannot both compute: they are in one "
                        "organisation, and two computing parties together can open all the data. "
                        "Add a party from another organisation, and name three in roles.compute."
                    )
        while len(chosen) < needed:
            need = f"{self.entry.name} needs {needed} computing parties"
            chosen.append(self.add_helper(need, "secagg", chosen))
        return chosen


def _by_rows(rows: Mapping[str, int], width: int) -> list[Block]:
    from unpooled.mpc.learning.inputs import Block

    starts = accumulate(rows.values(), initial=0)
    return [Block(owner, start, rows[owner], 0, width) for owner, start in zip(rows, starts)]


def _by_columns(widths: Mapping[str, int], rows: int) -> list[Block]:
    from unpooled.mpc.learning.inputs import Block

    starts = zip(widths, accumulate(widths.values(), initial=0))
    return [Block(owner, 0, rows, start, widths[owner]) for owner, start in starts if widths[owner]]


def with_weights(module: nn.Module, weights: Mapping[str, Array]) -> nn.Module:
    """A copy of the module with these trained weights. Frozen ones keep their exact values."""
    import torch

    trained = copy.deepcopy(module)
    for name, parameter in trained.named_parameters():
        if parameter.requires_grad:
            parameter.detach().copy_(torch.tensor(weights[name]).view(parameter.shape))
    return trained
