"""The messages of an intersection, from the hub's side and from another owner's.

Lists travel a chunk to a round, so both sides work at once and room is made only for what arrives.
Blinding already fills every core, so it gains nothing from `Party.compute`.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from nacl.exceptions import CryptoError

from unpooled.crypto.prg import Prg, new_key
from unpooled.crypto.psi.curve import POINT_BYTES, blind, blind_keys, new_scalar
from unpooled.errors import BadMessage, DataError
from unpooled.net import Array, Expect, Party

MOST_KEYS = 100_000_000
CHUNK = 16_384
# Two lists of MOST_KEYS make under 2^54 pairs, so they match falsely less than once in 2^74 runs.
TAG_BYTES = 16

_SIZE, _POINTS, _TAGS, _COMMON = (f"match/{step}" for step in ("size", "points", "tags", "common"))


def intersect(party: Party, hub: str, owners: Sequence[str], keys: Sequence[bytes]) -> list[int]:
    """The places in `keys` of those that all owners hold, in the order of the keys' bytes.

    Every owner calls this, the hub among them, each with its own distinct keys.
    """
    if len(keys) > MOST_KEYS:
        raise DataError(
            f"Party '{party.name}' has {len(keys):,} ids, and at most {MOST_KEYS:,} can be matched."
        )
    # A secret shuffle, so that a point's position says nothing of its row or its key.
    places = np.lexsort(Prg(new_key()).words((2, len(keys))))
    shuffled = [keys[place] for place in places.tolist()]
    if party.name == hub:
        is_common = _lead(party, [owner for owner in owners if owner != hub], shuffled)
    else:
        is_common = _follow(party, hub, shuffled)
    return sorted(places[is_common].tolist(), key=keys.__getitem__)


@dataclass
class _Pair:
    """What the hub holds for one other owner. A tag stands for a point that both have blinded."""

    owner: str
    size: int
    scalar: bytes = field(default_factory=new_scalar, repr=False)
    hub_tags: bytearray = field(default_factory=bytearray)
    owner_tags: bytearray = field(default_factory=bytearray)

    def matches(self) -> tuple[Array, Array]:
        """The positions of the keys that both hold, in the hub's list and in the owner's."""
        hub_tags = np.frombuffer(self.hub_tags, f"S{TAG_BYTES}")
        owner_tags = np.frombuffer(self.owner_tags, f"S{TAG_BYTES}")
        _, at_hub, at_owner = np.intersect1d(hub_tags, owner_tags, return_indices=True)
        return at_hub, at_owner


def _lead(party: Party, others: Sequence[str], keys: Sequence[bytes]) -> Array:
    pairs = [_Pair(owner, _swap_sizes(party, owner, len(keys))) for owner in others]
    for start in range(0, max([len(keys), *(pair.size for pair in pairs)]), CHUNK):
        chunk = keys[start : start + CHUNK]
        busy = [pair for pair in pairs if start < max(len(keys), pair.size)]
        for pair in busy:
            party.send(pair.owner, _POINTS, _as_rows(blind_keys(pair.scalar, chunk), POINT_BYTES))
        for pair in busy:
            tags = _tag_chunk(party, pair.owner, pair.scalar, pair.size - start)
            pair.owner_tags += tags.tobytes()
        for pair in busy:
            [tags] = party.receive(pair.owner, _TAGS, Expect(np.uint8, (len(chunk), TAG_BYTES)))
            pair.hub_tags += tags.tobytes()

    matches = [pair.matches() for pair in pairs]
    is_common = np.ones(len(keys), bool)
    for at_hub, _ in matches:
        is_common &= _marked(at_hub, len(keys))
    for pair, (at_hub, at_owner) in zip(pairs, matches):
        is_common_there = _marked(at_owner[is_common[at_hub]], pair.size)
        party.send(pair.owner, _COMMON, np.packbits(is_common_there))
    return is_common


def _follow(party: Party, hub: str, keys: Sequence[bytes]) -> Array:
    scalar, hub_size = new_scalar(), _swap_sizes(party, hub, len(keys))
    for start in range(0, max(len(keys), hub_size), CHUNK):
        chunk = keys[start : start + CHUNK]
        party.send(hub, _POINTS, _as_rows(blind_keys(scalar, chunk), POINT_BYTES))
        party.send(hub, _TAGS, _tag_chunk(party, hub, scalar, hub_size - start))
    [bits] = party.receive(hub, _COMMON, Expect(np.uint8, ((len(keys) + 7) // 8,)))
    return np.unpackbits(bits, count=len(keys)).astype(bool)


def _swap_sizes(party: Party, peer: str, own: int) -> int:
    party.send(peer, _SIZE, np.array([own], np.uint64))
    [[size]] = party.receive(peer, _SIZE, Expect(np.uint64, (1,)))
    if size > MOST_KEYS:
        raise BadMessage(f"Party '{peer}' offers {size:,} ids, and the limit is {MOST_KEYS:,}.")
    return int(size)


def _tag_chunk(party: Party, peer: str, scalar: bytes, still_due: int) -> Array:
    """Receive the peer's next points, which are none once its list has ended, and tag them."""
    count = min(max(still_due, 0), CHUNK)
    [points] = party.receive(peer, _POINTS, Expect(np.uint8, (count, POINT_BYTES)))
    try:
        blinded = blind(scalar, [point.tobytes() for point in points])
    except CryptoError:
        raise BadMessage(f"Party '{peer}' sent a point of small order in matching ids.") from None
    tags = [hashlib.sha256(b"unpooled psi tag" + point).digest()[:TAG_BYTES] for point in blinded]
    return _as_rows(tags, TAG_BYTES)


def _as_rows(items: Sequence[bytes], width: int) -> Array:
    return np.frombuffer(b"".join(items), np.uint8).reshape(-1, width)


def _marked(positions: Array, length: int) -> Array:
    marks = np.zeros(length, bool)
    marks[positions] = True
    return marks
