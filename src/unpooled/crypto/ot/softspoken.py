"""Correlated transfers with random choices, by Roy's SoftSpokenOT (CRYPTO 2022) over GF(16).

The parties make bit matrices of 128 columns. The sender's column j is the receiver's, XORed with
the choices if bit j of the offset is set. The rows are the transfers.
"""

import secrets

import numpy as np
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from unpooled.crypto.keystream import QuickPrg
from unpooled.crypto.ot.seeds import FIELD_BITS, TREES, receive_seeds, send_seeds
from unpooled.crypto.prg import KEY_BYTES, Prg, new_key
from unpooled.crypto.ring import slice_bits
from unpooled.errors import Cheating
from unpooled.net import Array, Expect, Party

_FEWEST, _MOST = 1 << 13, 1 << 17  # transfers in a batch
_PAD_WORDS = 2  # of each column are spent on hiding its hash


class Sender:
    def __init__(self, party: Party, peer: str, bits: Array, keys: Array, checked: bool) -> None:
        """`keys` are from base transfers, chosen by the complement of the offset's `bits`."""
        self._party, self._peer, self._bits, self._checked = party, peer, bits, checked
        self._streams = _streams(receive_seeds(party, peer, bits, keys))

    def extend(self, wanted: int) -> Array:
        """A batch of blocks, of about that size if it is within the limits."""
        words = _words(wanted)
        columns, _ = _fold(self._streams, words + _PAD_WORDS * self._checked)
        expected = Expect(np.uint64, (TREES - 1, columns.shape[1]))
        [corrections] = self._party.receive(self._peer, "extension", expected)
        for column, bit in enumerate(self._bits[FIELD_BITS:], FIELD_BITS):
            columns[column] ^= corrections[column // FIELD_BITS - 1] * bit
        if self._checked:
            self._check(columns)
        columns[0] = 0
        return _rows(columns[:, :words])

    def _check(self, columns: Array) -> None:
        """Each column is checked alone. KOS's check, which mixes them, has no valid proof."""
        key = new_key()  # drawn only now that the corrections are fixed
        self._party.send(self._peer, "challenge", np.frombuffer(key, np.uint8))
        own = _hashes(key, columns)
        of_choices, of_columns = self._party.receive(
            self._peer, "response", Expect(np.uint64, (1, 2)), Expect(np.uint64, (128, 2))
        )
        due = of_columns ^ self._bits[:, None] * of_choices
        if not secrets.compare_digest(own.tobytes(), due.tobytes()):
            raise Cheating(f"Party '{self._peer}' made inconsistent choices in oblivious transfer.")


class Receiver:
    def __init__(self, party: Party, peer: str, keys: Array, checked: bool) -> None:
        self._party, self._peer, self._checked = party, peer, checked
        self._streams = _streams(send_seeds(party, peer, keys))

    def extend(self, wanted: int) -> Array:
        """The matching blocks. Each one's lowest bit is its choice."""
        words = _words(wanted)
        columns, sums = _fold(self._streams, words + _PAD_WORDS * self._checked)
        choices = sums[:1]
        self._party.send(self._peer, "extension", sums[1:] ^ choices)
        if self._checked:
            [sent] = self._party.receive(self._peer, "challenge", Expect(np.uint8, (KEY_BYTES,)))
            key = sent.tobytes()
            self._party.send(self._peer, "response", _hashes(key, choices), _hashes(key, columns))
        columns[0] = choices
        return _rows(columns[:, :words])


def _words(wanted: int) -> int:
    # An odd count keeps the columns out of each other's sets in the cache.
    return min(max(wanted, _FEWEST), _MOST) // 64 + 1 | 1


def _streams(seeds: Array) -> list[list[Prg]]:
    return [[QuickPrg(seed.tobytes()) for seed in tree] for tree in seeds]


def _fold(streams: list[list[Prg]], words: int) -> tuple[Array, Array]:
    """For each tree and bit, the sum of the leaves whose number has it; and each tree's sum."""
    columns = np.empty((TREES, FIELD_BITS, words), np.uint64)
    sums = np.empty((TREES, words), np.uint64)
    for tree, leaves in enumerate(streams):
        drawn = b"".join([leaf.bytes(8 * words) for leaf in leaves])
        rows = np.frombuffer(drawn, np.uint64).reshape(-1, words)
        for bit in reversed(range(FIELD_BITS)):
            lower, upper = rows[: 1 << bit], rows[1 << bit :]
            np.bitwise_xor.reduce(upper, out=columns[tree, bit])
            rows = lower ^ upper
        sums[tree] = rows
    return columns.reshape(128, words), sums


def _hashes(key: bytes, columns: Array) -> Array:
    """A linear universal hash of each column: GHASH, plus the column's last block as a pad.

    GCM's tag is GHASH plus a constant, which is the tag of zeros.
    """
    cipher, nonce = AESGCM(key), bytes(12)
    bodies = [np.zeros_like(columns[0, :-_PAD_WORDS]), *columns[:, :-_PAD_WORDS]]
    tags = b"".join([cipher.encrypt(nonce, b"", body.data.cast("B")) for body in bodies])
    blocks = np.frombuffer(tags, np.uint64).reshape(-1, 2)
    hashed: Array = blocks[1:] ^ blocks[0] ^ columns[:, -_PAD_WORDS:]
    return hashed


def _rows(columns: Array) -> Array:
    """The bit matrix transposed, 64 x 64 bits at a time in each lane of a vector."""
    return np.stack([slice_bits(half, 64).ravel() for half in np.split(columns, 2)], axis=1)
