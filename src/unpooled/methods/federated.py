"""Federated averaging, with updates in the clear (`fedavg`) or masked (`secagg`)."""

from __future__ import annotations

import copy
import math
from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec.structs import replace
from pydantic import Field

from unpooled.errors import JobError, listing
from unpooled.job import Job, Section, validate
from unpooled.methods.base import Engine, Entry, Guarantee, Method, Outcome, Task
from unpooled.methods.defaults import as_settings, schedule_for

if TYPE_CHECKING:
    from unpooled.crypto.secure_sum import Graph
    from unpooled.federated.aggregation import Aggregation
    from unpooled.models.metrics import Metrics
    from unpooled.net import Array

_DEFAULT_ROUNDS = 50


class Options(Section):
    adversary: Literal["semi-honest"] = Field("semi-honest", description='"semi-honest"')
    algorithm: Literal["fedavg"] = Field("fedavg", description='"fedavg"')
    fraction: Annotated[float, Field(gt=0, le=1)] = Field(
        1, description="the share of owners in each round (default 1)"
    )
    threshold: Annotated[int, Field(ge=2)] | None = Field(
        None, description="the fewest owners whose sum may be opened (default 3 or more)"
    )
    colluding: Annotated[float, Field(ge=0, lt=1)] = Field(
        0.1, description="the share of a secure sum's owners that may collude (default 0.1)"
    )
    vanishing: Annotated[float, Field(ge=0, lt=1)] = Field(
        1 / 3, description="the share of a secure sum's owners that may vanish (default 1/3)"
    )


class _Federated(Method):
    lengthening_keys = ("training.rounds",)
    admits_latecomers = True
    coordinator_opens: str

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.options = validate(Options, job.method.model_extra or {}, "method")
        chosen = [job.roles.coordinator] if job.roles.coordinator else []
        self.leader = (
            self.known("roles.coordinator", chosen) or job.parties_without_data or self.owners
        )[0]
        self.roles = {"coordinator": [self.leader]}
        self.recipients = self._recipients()
        self.rounds = job.training.rounds or _DEFAULT_ROUNDS
        fewest = min(len(self.owners), self.options.threshold or 3)
        self.per_round = max(fewest, round(self.options.fraction * len(self.owners)))
        if (self.options.threshold or 0) > len(self.owners):
            raise JobError(f"method.threshold cannot exceed the {len(self.owners)} owners.")
        self.quorum = self._quorum()
        self.spare_owners = len(self.owners) - max(self.quorum, self._quorum_of_all())
        self.skip("training", "max_steps", "warm_start")
        self.skip("roles", "compute", "dealer", "shuffler", "key_holder", "authority")
        if self._shows_single_updates():
            self.warnings.append(
                "A sum of two owners (or two organisations) hides nothing from them: each can work "
                "out the other's update and statistics. aby3 protects the updates of two owners."
            )

    @abstractmethod
    def _quorum(self) -> int: ...

    @abstractmethod
    def _aggregation(self) -> Aggregation: ...

    def graph_for_all(self) -> Graph:
        return self._graph(len(self.owners), self._quorum_of_all())

    def opened_in_a_step(self, party: str) -> str:
        return "the model" if party != self.leader else self.coordinator_opens

    def train(self, engine: Engine, task: Task) -> Outcome:
        from unpooled.federated import rounds
        from unpooled.federated.local import local_training
        from unpooled.models import state

        training, objective = self.job.training, task.architecture.objective
        typical_rows = max(1, task.total_rows // len(self.owners))
        batch_size = training.batch_size or min(1024, max(32, typical_rows // 100))
        # Small owners pass over their rows several times, so that a round still makes progress.
        epochs = training.epochs or (
            1 if training.batch_size else max(1, min(5, 500 // typical_rows))
        )
        schedule = schedule_for(training, task, epochs, batch_size)
        if not training.batch_size:
            schedule = replace(schedule, typical_rows=typical_rows)
        module = copy.deepcopy(task.module)
        plan = rounds.Plan(
            self.leader,
            self.owners,
            self.per_round,
            self.rounds,
            training.server_rate or 1.0,
            schedule,
            self._aggregation(),
            local_training(module, objective, schedule, self.per_round),
            state.flatten(module),
            state.trained_size(module),
        )

        def score(weights: Array) -> Metrics:
            state.load_flat(module, weights)
            return task.score(module)

        places = {owner: place for place, owner in enumerate(self.owners)}
        own = {owner: (places[owner], examples) for owner, examples in task.examples.items()}
        coordinating = {self.leader: rounds.Coordinating(task.rows, task.welcome, score)}
        learnt = engine.run(
            lambda party: rounds.train(
                party, plan, own.get(party.name), coordinating.get(party.name)
            ),
            self._outages(),
        )[engine.hosted[0]]
        state.load_flat(module, learnt.weights)
        settings = as_settings(schedule, rounds=self.rounds, **self._sum_settings())
        return Outcome(module, self.rounds, settings, rounds.names_in(self.owners, learnt.dropped))

    def _sum_settings(self) -> dict[str, int]:
        return {"owners_per_round": self.per_round, "quorum": self.quorum}

    def _recipients(self) -> list[str]:
        seeing = list(dict.fromkeys([*self.owners, self.leader]))
        if (asked := self.job.privacy.recipients) is None:
            return seeing
        listed = set(self.known("privacy.recipients", asked))
        if left_out := [name for name in seeing if name not in listed]:
            raise JobError(
                f"privacy.recipients cannot leave out {listing(left_out)}: {self.entry.name} shows "
                "the model to the coordinator and all owners in every round. aby3 can withhold it."
            )
        if extra := listed - set(seeing):
            raise JobError(
                f"privacy.recipients names {listing(sorted(extra))}, which takes no part in "
                f"{self.entry.name}. Remove it, and give it a copy of the model afterwards."
            )
        return seeing

    def _quorum_of_all(self) -> int:
        return self.quorum if self.job.network.quorum else self._sum_quorum(len(self.owners))

    def _sum_quorum(self, owners: int) -> int:
        vanishing = math.floor(self.options.vanishing * owners + 1e-9)
        return self.options.threshold or max(min(3, owners), owners - vanishing)

    def _colluding(self, owners: int) -> int:
        """The stated share, and at least the owners in the coordinator's own organisation."""
        organisation = self.job.organisation(self.leader)
        its_own = sum(self.job.organisation(owner) == organisation for owner in self.owners)
        return max(its_own, math.floor(self.options.colluding * owners + 1e-9))

    def _graph(self, owners: int, quorum: int) -> Graph:
        from unpooled.crypto.secure_sum import design_graph

        colluding = self._colluding(owners)
        if colluding >= quorum:
            raise JobError(
                f"A secure sum may open with {quorum} owners, and {colluding} could collude with "
                f"the coordinator '{self.leader}' or share its organisation, so it would hide "
                "nothing. Raise method.threshold, lower method.colluding, or choose a coordinator "
                "from another organisation."
            )
        return design_graph(owners, colluding, quorum, self.rounds + 2)

    def _shows_single_updates(self) -> bool:
        return self.two_sided(self.quorum)

    def _seen_by_all(self) -> list[str]:
        seen = ["the model", "the model after each round, and so each round's mean update"]
        seen.append("which owners have missed a round, and the row count of one that joins late")
        if len(self.owners) > self.quorum:
            seen.append(
                "what differences between rounds with different owners show of the updates of "
                "those who joined or left (exactly, if a resumed run repeats a round)"
            )
        return seen

    def _reveals(self, coordinator_sees: list[str]) -> dict[str, list[str]]:
        by_owners = self._seen_by_all()
        if self._shows_single_updates():
            by_owners.append("the other owner's update, worked out from any sum of two owners")
        reveals = {owner: list(by_owners) for owner in self.owners}
        reveals.setdefault(self.leader, self._seen_by_all())
        reveals[self.leader] += [*coordinator_sees, "which owners took part in each round"]
        return reveals

    def _outages(self) -> set[tuple[str, str]]:
        """`simulate.dropout`: that share of each round's owners vanishes before its update."""
        import numpy as np

        from unpooled.federated.rounds import invited

        share = self.job.simulate.dropout if self.job.simulate else 0
        seed, outages = self.job.training.seed, set()
        for number in range(1, self.rounds + 1 if share else 0):
            draw = np.random.default_rng([seed, number, 4])
            remote = [
                o for o in invited(self.owners, self.per_round, seed, number) if o != self.leader
            ]
            for place in draw.permutation(len(remote))[: math.floor(share * self.per_round + 1e-9)]:
                phases = "update", draw.choice(["keys", "shares", "masked"])
                outages |= {(remote[place], f"round {number}/{phase}") for phase in phases}
        return outages


class FedAvg(_Federated):
    coordinator_opens = "each owner's update"
    entry = Entry(
        name="fedavg",
        summary="Owners train locally, and a coordinator averages their updates.",
        route="plain-fl",
        source="McMahan, Moore, Ramage, Hampson and Agüera y Arcas, AISTATS 2017",
        guarantee=(
            "Rows stay with their owners, but the coordinator sees every owner's update, from "
            "which rows can be inferred. Everyone sees the model after each round."
        ),
        deviations=("A round needs three owners, unless the job has two or allows fewer.",),
        options=Options,
    )

    def guarantee(self) -> Guarantee:
        sees = ["every owner's update and training loss in each round"]
        trusts = [f"the coordinator '{self.leader}', which sees every owner's update"]
        return Guarantee("semi-honest", 0, trusts, self._reveals(sees))

    def smallest_crowd(self) -> int:
        return 1

    def _quorum(self) -> int:
        stated = max(self.options.threshold or 0, self.job.network.quorum or 0)
        if stated > self.per_round:
            raise JobError(f"network.quorum cannot exceed the {self.per_round} owners in a round.")
        return max(2, stated or min(3, self.per_round))

    def _colluding(self, owners: int) -> int:
        # The coordinator is trusted here, so a job is not refused for the company that it keeps.
        return min(super()._colluding(owners), self._quorum_of_all() - 1)

    def _aggregation(self) -> Aggregation:
        from unpooled.federated.aggregation import Plain

        return Plain(self.quorum)


class SecAgg(_Federated):
    coordinator_opens = "the sum of the updates"
    entry = Entry(
        name="secagg",
        summary="Federated averaging in which the coordinator sees only the sum of the updates.",
        route="sc-fl",
        source=(
            "Bonawitz et al., CCS 2017, with the neighbour graph of Bell, Bonawitz, Gascón, "
            "Lepoint and Raykova, CCS 2020"
        ),
        guarantee=(
            "A semi-honest coordinator, together with the stated share of a round's owners, "
            "learns that round's sum and nothing more about an update. Everyone sees each round's "
            "model."
        ),
        deviations=(
            "Masks are derived from the round and a hash of the model as well as the agreed key.",
            "Above 32 owners each masks with a random set of neighbours, whose size and threshold "
            "come from exact tail bounds. That threshold may be below half of the neighbours, "
            "which is sound against a semi-honest coordinator only.",
            "An owner's channel key lasts the run; its mask key and seed are new in every sum.",
            "The signatures and consistency round of the paper's active variant are absent.",
        ),
        options=Options,
    )

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.graph = self._graph(self.per_round, self.quorum)
        if self.quorum - self.graph.colluding == 1 and not self._shows_single_updates():
            self.warnings.append(
                f"A sum may open with {self.quorum} owners, and if {self.graph.colluding} of them "
                "collude they can work out the last one's update. Raise method.threshold."
            )

    def guarantee(self) -> Guarantee:
        sees = [
            f"each round's sum of updates and of training losses, over {self.quorum} or more owners"
        ]
        trusts = ["the coordinator relays owners' keys unchanged, and vanishing is not its choice"]
        if self.per_round < len(self.owners):
            trusts.append(
                f"no round's {self.per_round} owners include more than {self.graph.colluding} who "
                "collude, though who is called is public"
            )
        reveals = self._reveals(sees)
        for owner in self.owners:
            reveals[owner].append("which of its neighbours dropped out, and how many owners in all")
        return Guarantee("semi-honest", self.graph.colluding, trusts, reveals)

    def smallest_crowd(self) -> int:
        return min(super().smallest_crowd(), self.quorum - self.graph.colluding)

    def _quorum(self) -> int:
        quorum, asked = self._sum_quorum(self.per_round), self.job.network.quorum
        if asked and asked > self.per_round:
            raise JobError(f"network.quorum cannot exceed the {self.per_round} owners in a round.")
        if asked and asked < (self.options.threshold or min(3, self.per_round)):
            raise JobError(
                f"network.quorum = {asked} would open sums of too few owners. To allow that, set "
                "method.threshold as well."
            )
        return asked or quorum

    def _sum_settings(self) -> dict[str, int]:
        sizes = {"neighbours": self.graph.degree, "shares_needed": self.graph.threshold}
        return super()._sum_settings() | sizes

    def _aggregation(self) -> Aggregation:
        from unpooled.federated.aggregation import Masked

        return Masked(self.graph)
