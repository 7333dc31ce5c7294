"""The coordinator sees only the sum. Vectors are rounded to multiples of 2^-40 and masked.

Values stay below 2^22 and shares add up to at most 1, so the 64-bit sum cannot overflow. The
mean of n vectors with shares adding up to W is within n * 2^-41 / W of the exact one.
"""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from unpooled.crypto.secure_sum import Contributor, Graph, Sum, Words, collect
from unpooled.federated.aggregation.base import Aggregation, Sender, checked
from unpooled.net import Array, Party

_SCALE = 2.0**40


@dataclass(frozen=True)
class Masked(Aggregation):
    graph: Graph

    def sender(self, party: Party, coordinator: str, length: int) -> Sender:
        contributor = Contributor(party, coordinator)

        def send(label: str, model: Array, share: float, make: Callable[[], Array]) -> None:
            def quantised() -> Array:
                scaled = checked(make(), party.name, label) * np.float64(share * _SCALE)
                return np.rint(scaled, out=scaled).astype(np.int64).view(np.uint64)

            contributor.contribute(self._task(label, model, length), quantised)

        return send

    def total(
        self, party: Party, label: str, model: Array, length: int, shares: Mapping[str, float]
    ) -> tuple[Array, list[str]]:
        total, arrived = collect(party, self._task(label, model, length), list(shares))
        return total.view(np.int64) / _SCALE, arrived

    def _task(self, label: str, model: Array, length: int) -> Sum:
        return Sum(label, self.graph, Words(length), hashlib.sha256(model.data).digest())
