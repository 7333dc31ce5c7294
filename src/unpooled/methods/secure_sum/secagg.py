"""Federated learning in which the coordinator sees only sums (`secagg`)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from unpooled.errors import JobError
from unpooled.job import Job
from unpooled.methods.base import Engine, Entry, Guarantee, Task
from unpooled.methods.federated.base import Federated
from unpooled.methods.federated.options import AlgorithmOptions

if TYPE_CHECKING:
    from unpooled.federated.aggregation import Aggregation
    from unpooled.federated.algorithms.fedavg import FedAvg


class SecAgg(Federated):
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
        options=AlgorithmOptions,
    )

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._require_sum_only()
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

    def _settings(self) -> dict[str, Any]:
        sizes = {"neighbours": self.graph.degree, "shares_needed": self.graph.threshold}
        return super()._settings() | sizes

    def _aggregation(self, algorithm: FedAvg, engine: Engine, task: Task) -> Aggregation:
        from unpooled.federated.aggregation import Masked

        return Masked(self.graph)
