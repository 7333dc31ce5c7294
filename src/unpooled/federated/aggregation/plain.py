"""The coordinator sees every owner's vector."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from unpooled.crypto.secure_sum import require_quorum
from unpooled.federated.aggregation.base import Aggregation, Sender, checked
from unpooled.net import Array, Expect, Party


@dataclass(frozen=True)
class Plain(Aggregation):
    quorum: int

    def sender(self, party: Party, coordinator: str, length: int) -> Sender:
        def send(label: str, model: Array, share: float, make: Callable[[], Array]) -> None:
            party.send(coordinator, f"{label}/update", make())

        return send

    def total(
        self, party: Party, label: str, model: Array, length: int, shares: Mapping[str, float]
    ) -> tuple[Array, list[str]]:
        total, arrived = np.zeros(length), []
        expected = ((owner, [Expect(np.float32, (length,))]) for owner in shares)
        for owner, [vector] in party.gather(expected, f"{label}/update", skip_gone=True):
            total += checked(vector, owner, label) * np.float32(shares[owner])
            arrived.append(owner)
        require_quorum(label, shares, set(arrived), self.quorum)
        return total, arrived
