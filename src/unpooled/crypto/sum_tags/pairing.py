"""The proof of VerifyNet (Xu, Li, Liu, Yang and Lin, TIFS 2020), on BLS12-381.

With generators g and h, an owner sends (A, B) = (g, h)^H and (L, Q) = (g, h)^((PRF - H) / d). The
paper does so for every coordinate. Here H = delta * x + rho * b, where x is a secret combination of
all coordinates, and b is a random blinding that is summed under the masks. Without b, whoever has
the key could test guesses of an owner's input against its A.
"""

import secrets
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from unpooled.crypto.sum_tags.base import Tag, Tags, combination
from unpooled.errors import BadMessage, JobError
from unpooled.net import Array


def pairing_library() -> ModuleType:
    try:
        import py_arkworks_bls12381
    except ImportError:
        raise JobError(
            "verifynet needs a pairing library. Run `pip install 'unpooled[pairings]'`, "
            "or use secagg with method.verify = true, which needs none."
        ) from None
    library: ModuleType = py_arkworks_bls12381
    return library


class PairingTags(Tags):
    modulus = (
        0x73EDA753299D7D483339D80809A1D80553BDA402FFFE5BFEFFFFFFFF00000001  # the groups' order
    )
    note_bytes = 2 * (48 + 96)

    def __init__(self) -> None:
        self._curve = pairing_library()
        self._g, self._h = self._curve.G1Point(), self._curve.G2Point()

    def tag(self, key: bytes, owner: int, words: Array) -> Tag:
        blinding = secrets.randbelow(self.modulus)
        hashed = self._hash(key, words, blinding)
        rest = (self._prf(key, [owner]) - hashed) / self._divisor(key)
        points = [self._g * hashed, self._h * hashed, self._g * rest, self._h * rest]
        return Tag(blinding, _packed(points))

    def combine(self, notes: Sequence[bytes]) -> bytes:
        try:
            proofs = [self._points(note) for note in notes]
        except ValueError:
            raise BadMessage("An owner's proof holds a point that is not in its group.") from None
        return _packed([sum(others, first) for first, *others in zip(*proofs)])

    def holds(self, key: bytes, owners: Sequence[int], words: Array, tag: Tag) -> bool:
        try:
            a, b, el, q = self._points(tag.note)
        except ValueError:
            return False
        g, h, is_one = self._g, self._h, self._curve.GT.pairing_check
        hashed, d, phi = (
            self._hash(key, words, tag.residue),
            self._divisor(key),
            self._prf(key, owners),
        )
        checks = [
            (a, b) == (g * hashed, h * hashed),
            is_one([a, -g], [h, b]),  # e(A, h) = e(g, B)
            is_one([el, -g], [h, q]),  # e(L, h) = e(g, Q)
            is_one([a, el * d, -g * phi], [h, h, h]),  # e(A, h) e(L, h)^d = e(g, h)^PRF
        ]
        return all(checks)

    def _hash(self, key: bytes, words: Array, blinding: int) -> Any:
        delta, rho = self.scalar(key, "delta"), self.scalar(key, "rho")
        return self._exponent(delta * combination(key, words) + rho * blinding)

    def _prf(self, key: bytes, owners: Sequence[int]) -> Any:
        return self._exponent(sum(self.scalar(key, f"owner {owner}") for owner in owners))

    def _divisor(self, key: bytes) -> Any:
        return self._exponent(self.scalar(key, "d") or 1)

    def _exponent(self, value: int) -> Any:
        return self._curve.Scalar.from_le_bytes((value % self.modulus).to_bytes(32, "little"))

    def _points(self, note: bytes) -> list[Any]:
        """Decoding checks that each point is in its group."""
        first, second = (
            kind.from_compressed_bytes for kind in (self._curve.G1Point, self._curve.G2Point)
        )
        return [first(note[:48]), second(note[48:144]), first(note[144:192]), second(note[192:])]


def _packed(points: Sequence[Any]) -> bytes:
    return b"".join(point.to_compressed_bytes() for point in points)
