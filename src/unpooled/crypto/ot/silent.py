"""Correlated transfers with random choices for under a bit each, between honest parties.

Ferret (Yang, Weng, Lan, Zhang and Wang, CCS 2020) with regular noise, on the correlated trees of
Half-Tree (Guo and others, Eurocrypt 2023). Each tree gives transfers of which one chose 1. Adding
a public sparse code of earlier transfers makes the choices look random, under learning parity with
noise. A round's last batch seeds the next round.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from unpooled.crypto.keystream import QuickPrg
from unpooled.crypto.ot.code import add_code
from unpooled.crypto.prg import derive_key, new_key
from unpooled.crypto.tweakable import TweakableHash
from unpooled.net import Array, Expect, Party


class Parameters(NamedTuple):
    trees: int
    depth: int
    secret: int  # a power of two, at most 2^17
    batch: int  # trees at a time: it divides `trees`, and its leaves cover `seeds`

    @property
    def seeds(self) -> int:
        """The transfers that a round uses up."""
        return self.secret + self.trees * self.depth


# emp-ot's `ferret_b11`, as in its tuning.h: about 128 bits against the known attacks.
PARAMETERS = Parameters(trees=1170, depth=11, secret=1 << 17, batch=78)


class _Rounds(ABC):
    def __init__(self, party: Party, peer: str, public: bytes, seeds: Array) -> None:
        """Both parties know `public`. `seeds` are unused transfers, as many as a round needs."""
        self._party, self._peer = party, peer
        self._hash = TweakableHash(derive_key(public, b"trees"))
        self._code = QuickPrg(derive_key(public, b"code"))
        self._start(seeds)

    def extend(self, wanted: int) -> Array:
        """The next batch of blocks, whatever size is wanted."""
        depth, batch = PARAMETERS.depth, PARAMETERS.batch
        # A level's nodes are its parents' left children, then their right ones.
        nodes = np.empty((1 << depth, batch, 2), np.uint64)
        self._grow(nodes, self._for_trees.pop())
        blocks = nodes.reshape(-1, 2)
        add_code(self._code, self._secret, blocks)
        if self._for_trees:
            return blocks
        self._start(blocks[: PARAMETERS.seeds])
        return blocks[PARAMETERS.seeds :]

    def _start(self, seeds: Array) -> None:
        self._secret = seeds[: PARAMETERS.secret]
        shape = -1, PARAMETERS.depth, PARAMETERS.batch, 2
        self._for_trees = list(seeds[PARAMETERS.secret :].reshape(shape))

    def _split(self, nodes: Array, level: int) -> Array:
        """Give each parent two children that add up to it, and return the left ones' sums."""
        parents, right = nodes[: 1 << level], nodes[1 << level : 2 << level]
        left = self._hash(parents.reshape(-1, 2)).reshape(parents.shape)
        np.bitwise_xor(parents, left, out=right)
        parents[:] = left
        sums: Array = np.bitwise_xor.reduce(left)
        return sums

    @abstractmethod
    def _grow(self, nodes: Array, transfers: Array) -> None:
        """Fill in the leaves, using a transfer for each level of each tree."""


class Sender(_Rounds):
    def __init__(self, party: Party, peer: str, public: bytes, seeds: Array, offset: Array) -> None:
        super().__init__(party, peer, public, seeds)
        self._offset = offset

    def _grow(self, nodes: Array, transfers: Array) -> None:
        """Every level adds up to the offset, so one block masks the sums of both sides."""
        nodes[0] = QuickPrg(new_key()).words(nodes.shape[1:])
        nodes[1] = nodes[0] ^ self._offset
        sums = [nodes[0].copy(), *(self._split(nodes, level) for level in range(1, len(transfers)))]
        self._party.send(self._peer, "trees", np.stack(sums) ^ transfers)
        nodes[..., 0] &= ~np.uint64(1)


class Receiver(_Rounds):
    def _grow(self, nodes: Array, transfers: Array) -> None:
        """The nodes are the sender's, but for one path down each tree, which has the offset added.

        The path turns away from each transfer's choice.
        """
        [masked] = self._party.receive(self._peer, "trees", Expect(np.uint64, transfers.shape))
        sums, turns = masked ^ transfers, (~transfers[..., 0] & 1).astype(np.intp)
        nodes[:2] = sums[0]
        path, trees = turns[0], np.arange(nodes.shape[1])
        for level in range(1, len(transfers)):
            error = sums[level] ^ self._split(nodes, level)
            nodes[path, trees] ^= error
            nodes[path + (1 << level), trees] ^= error
            path += turns[level] << level
        nodes[..., 0] &= ~np.uint64(1)
        nodes[path, trees, 0] |= np.uint64(1)
