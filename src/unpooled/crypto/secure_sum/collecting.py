"""Collect a sum by the protocol that its graph calls for."""

from collections.abc import Sequence

from unpooled.crypto.secure_sum.collector import Collection
from unpooled.crypto.secure_sum.messages import Sum
from unpooled.crypto.secure_sum.signed_collector import SignedCollection
from unpooled.net import Array, Party


def collect(party: Party, task: Sum, owners: Sequence[str]) -> tuple[Array, list[str]]:
    """The sum of the inputs that arrived, and whose they were. Owners may vanish at any step."""
    kind = SignedCollection if task.graph.roster else Collection
    return kind(party, task, owners).run()
