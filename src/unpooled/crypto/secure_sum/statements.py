"""What owners sign in a signed sum."""

import hashlib
from typing import Annotated, TypeAlias

import msgspec

from unpooled.crypto.prg import KEY_BYTES
from unpooled.crypto.secure_sum.messages import PUBLIC_KEY_BYTES, SEALED_BYTES
from unpooled.net import Party
from unpooled.net.signing import LONGEST_SIGNATURE, Credentials

SIGNED_PHASES = ("keys", "shares", "masked", "confirm", "unmask")
SIGNED_SEALED_BYTES = SEALED_BYTES + KEY_BYTES  # with the sender's part of the common secret

PublicKey: TypeAlias = Annotated[
    bytes, msgspec.Meta(min_length=PUBLIC_KEY_BYTES, max_length=PUBLIC_KEY_BYTES)
]
Signature: TypeAlias = Annotated[bytes, msgspec.Meta(max_length=LONGEST_SIGNATURE)]


class Offer(msgspec.Struct, frozen=True, array_like=True):
    channel_key: PublicKey
    mask_key: PublicKey
    signature: Signature


def statement(kind: str, *parts: object) -> bytes:
    """A hash of an unambiguous encoding, so that no statement can pass for another."""
    return hashlib.sha256(msgspec.msgpack.encode(["unpooled", kind, *parts])).digest()


def credentials_of(party: Party) -> Credentials:
    if party.credentials is None:
        raise ValueError("a signed sum needs the parties' credentials")
    return party.credentials
