"""Masked sums that owners check by pairings, under a key from an authority (`verifynet`)."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from unpooled.errors import JobError
from unpooled.job import Job
from unpooled.methods.base import Entry, Guarantee
from unpooled.methods.secure_sum.secagg import SecAgg, SumOptions

if TYPE_CHECKING:
    from unpooled.crypto.secure_sum import Graph
    from unpooled.federated.aggregation.verified import Verified
    from unpooled.federated.algorithms.fedavg import FedAvg


class VerifyNet(SecAgg):
    further_roles = ("authority",)
    entry = Entry(
        name="verifynet",
        summary="Masked federated averaging, in which owners check a pairing proof of each sum.",
        route="sc-fl",
        source="Xu, Li, Liu, Yang and Lin, IEEE TIFS 2020",
        guarantee=(
            "The coordinator opens just one sum a round, and owners reject a false sum or model. "
            "The authority and all owners share one key: any of them that colludes lets the "
            "coordinator forge every sum, though not unmask an update. Everyone but the authority "
            "sees each round's model. The coordinator picks who drops out, and the common schema."
        ),
        deviations=(
            "One proof covers a secret random combination of the coordinates, where the paper has "
            "four group elements for each coordinate.",
            "The hash takes a random blinding, so a colluder cannot test guesses of an update.",
            "The hash key and the PRF are derived anew for every sum, with HKDF and AES.",
            "The sum is that of malicious secagg, whatever `adversary` says. Owners make their own "
            "masking keys, so the authority cannot unmask.",
            "Owners also check that the next model follows from the sum.",
        ),
        options=SumOptions,
        adversaries=("semi-honest", "malicious"),
        tier="reference",
    )

    def __init__(self, job: Job) -> None:
        from unpooled.crypto.sum_tags.pairing import pairing_library

        super().__init__(job)
        pairing_library()
        chosen = self.known("roles.authority", [job.roles.authority] if job.roles.authority else [])
        free = [name for name in job.parties_without_data if name != self.leader]
        self.authority = (chosen or free or [self._helper("a key authority")])[0]
        if self.authority in self.owners:
            raise JobError(
                f"roles.authority names the owner '{self.authority}', but needs a party without "
                "data. Under secagg with method.verify = true, owners make the key themselves."
            )
        if job.organisation(self.authority) == job.organisation(self.leader):
            raise JobError(
                f"The authority '{self.authority}' and the coordinator '{self.leader}' are in one "
                "organisation, and with the authority's key the coordinator can forge any sum. "
                "Name a party from another organisation in roles.authority."
            )
        self.roles["authority"] = [self.authority]

    def pairs(self) -> Iterator[tuple[str, str]]:
        return ((self.leader, party) for party in self.parties)

    def guarantee(self) -> Guarantee:
        guarantee = super().guarantee()
        guarantee.trusts.append(
            f"for a correct model, the authority '{self.authority}' keeps its key from the "
            "coordinator"
        )
        guarantee.reveals[self.authority] = ["which owners ask for the key, and when"]
        return guarantee

    def _verifies(self) -> bool:
        return True

    def _verified(self, graph: Graph, algorithm: FedAvg) -> Verified:
        from unpooled.crypto.sum_tags import PairingTags
        from unpooled.federated.aggregation.authority import WithAuthority

        return WithAuthority(graph, algorithm.setting, algorithm, PairingTags(), self.authority)
