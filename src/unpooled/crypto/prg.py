"""Pseudorandom streams: AES-128 in counter mode."""

import secrets
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from unpooled.net import Array

# A stream's key, and +1 or -1 for whether the stream is added or subtracted.
Mask: TypeAlias = tuple[bytes, int]

KEY_BYTES = 16
_ZEROS = memoryview(bytes(1 << 18))


def new_key() -> bytes:
    return secrets.token_bytes(KEY_BYTES)


def derive_key(secret: bytes, purpose: bytes) -> bytes:
    """A key for one purpose, independent of the same secret's keys for all others."""
    return HKDF(SHA256(), KEY_BYTES, salt=None, info=purpose).derive(secret)


class Prg:
    """The stream of one key. Parties that share the key must draw the same amounts in order."""

    def __init__(self, key: bytes) -> None:
        # A key makes one stream only, so the counter may start from zero.
        self._cipher = Cipher(algorithms.AES128(key), modes.CTR(bytes(16))).encryptor()

    def fill(self, out: Array) -> Array:
        """Overwrite a contiguous array with the next bytes of the stream."""
        room = out.reshape(-1, copy=False).view(np.uint8).data
        for start in range(0, len(room), len(_ZEROS)):
            piece = room[start : start + len(_ZEROS)]
            self._cipher.update_into(_ZEROS[: len(piece)], piece)
        return out

    def words(self, shape: tuple[int, ...]) -> Array:
        """Uniform elements of the ring modulo 2^64."""
        return self.fill(np.empty(shape, np.uint64))

    def bytes(self, count: int) -> bytes:
        return self.fill(np.empty(count, np.uint8)).tobytes()


def with_each_stream(words: Array, masks: Sequence[Mask]) -> Array:
    """A vector modulo 2^64, plus or minus the first words of each key's stream."""
    result, drawn = words.copy(), np.empty(words.shape, np.uint64)
    for key, sign in masks:
        (np.add if sign > 0 else np.subtract)(result, Prg(key).fill(drawn), out=result)
    return result
