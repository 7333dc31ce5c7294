"""What the two sides of a secure sum must agree on: steps, sizes and how masks are derived."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from nacl.bindings import crypto_scalarmult
from nacl.exceptions import CryptoError

from unpooled.crypto.prg import Mask, derive_key
from unpooled.crypto.secure_sum.graph import Graph
from unpooled.crypto.secure_sum.groups import Group
from unpooled.crypto.shamir import SECRET_BYTES
from unpooled.errors import BadMessage, PartyError, listing
from unpooled.net import Array

PHASES = ("keys", "shares", "masked", "unmask")
PUBLIC_KEY_BYTES = 32
SEALED_BYTES = 2 * SECRET_BYTES + 16  # two shares and an AES-GCM tag


@dataclass(frozen=True)
class Sum:
    """One sum, as each party understands it for itself."""

    label: str  # different for every sum of a run
    graph: Graph
    group: Group
    # A hash of what the inputs were computed from. Owners who were given different models derive
    # masks that do not cancel, so a coordinator cannot single one out (Pasquini et al., CCS 2022).
    binding: bytes = b""
    # For a signed sum whose inputs depend on more than the binding covers: after a restart, an
    # owner repeats it only with the very same input.
    pinned: bool = False

    def step(self, phase: str) -> str:
        return f"{self.label}/{phase}"

    def self_mask(self, seed: bytes) -> Mask:
        return derive_key(seed, self._purpose(b"self")), 1

    def pair_masks(self, owner: int, key: bytes, neighbours: Mapping[int, bytes]) -> list[Mask]:
        """The masks that `owner` adds. Each neighbour adds the same one with the other sign."""
        purpose = self._purpose(b"pair")
        return [
            (
                derive_key(agree(key, public), purpose + pair(owner, other)),
                1 if owner < other else -1,
            )
            for other, public in neighbours.items()
        ]

    def _purpose(self, kind: bytes) -> bytes:
        return b"\0".join([b"unpooled secure sum", kind, self.label.encode(), self.binding])


class Masking(NamedTuple):
    """One owner's input, and all that it needs to mask it."""

    task: Sum
    number: int
    key: bytes
    seed: bytes
    neighbours: dict[int, bytes]
    value: Array


def apply_masks(requests: list[Masking]) -> list[Array]:
    return [
        task.group.masked(value, [task.self_mask(seed), *task.pair_masks(number, key, neighbours)])
        for task, number, key, seed, neighbours, value in requests
    ]


def pair(one: int, other: int) -> bytes:
    """Goes into a pair's keys. Else a colluder could copy an owner's key, and cancel its masks."""
    return (min(one, other) << 32 | max(one, other)).to_bytes(8, "little")


def nonce(sender: int) -> bytes:
    """A channel carries one message each way."""
    return sender.to_bytes(12, "little")


def unmasking_shares(held: Mapping[int, bytes], arrived: Collection[int]) -> Array:
    """One share for each owner, never both: together they would unmask that owner's input."""
    answers = [
        shares[SECRET_BYTES:] if other in arrived else shares[:SECRET_BYTES]
        for other, shares in sorted(held.items())
    ]
    return as_rows(answers, SECRET_BYTES)


def agree(key: bytes, public: bytes) -> bytes:
    """X25519."""
    try:
        return crypto_scalarmult(key, public)
    except CryptoError:
        raise BadMessage("A party offered an X25519 key of small order.") from None


def as_rows(items: Iterable[bytes], width: int) -> Array:
    return np.frombuffer(b"".join(items), np.uint8).reshape(-1, width)


def require_quorum(label: str, invited: Iterable[str], left: Collection[str], quorum: int) -> None:
    if len(left) < quorum:
        gone = listing(f"'{owner}'" for owner in invited if owner not in left)
        raise PartyError(
            f"Too few owners are left in {label}: {len(left)}, where {quorum} are needed, so "
            f"nothing was opened. To go on with fewer, set method.threshold. Gone: {gone}."
        )
