"""A one-time linear MAC: a secret combination of the coordinates, plus a pad for each owner.

Modulo 2^64, flipping a coordinate's top bit would pass whenever its weight is even. So, as in
SPDZ2k (Cramer et al., CRYPTO 2018), tags are twice as wide as the words. A changed coordinate is
off by an amount that 2^64 does not divide, so its 2^64 possible weights give 2^64 different changes
in the tag. The pads hide the weights, and a forgery passes with a chance of at most 2^-64.
"""

from collections.abc import Sequence

from unpooled.crypto.sum_tags.base import Tag, Tags, combination
from unpooled.net import Array


class LinearMac(Tags):
    modulus = 2**128

    def tag(self, key: bytes, owner: int, words: Array) -> Tag:
        return Tag(self._mac(key, [owner], words), b"")

    def holds(self, key: bytes, owners: Sequence[int], words: Array, tag: Tag) -> bool:
        return tag.residue == self._mac(key, owners, words)

    def _mac(self, key: bytes, owners: Sequence[int], words: Array) -> int:
        pads = sum(self.scalar(key, f"pad {owner}") for owner in owners)
        return (combination(key, words) + pads) % self.modulus
