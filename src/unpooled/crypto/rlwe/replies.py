"""Results on their way back to the key's holder, who must learn their masked values and no more.

An added encryption of zero makes `a` pseudorandom, and flooding hides the noise in b: both depend
on the evaluator's operand. Only then is the modulus switched to a power of two, so the rounding
reveals nothing further. Coefficients of b that are not wanted never leave.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from unpooled.crypto.keystream import QuickPrg
from unpooled.crypto.prg import new_key
from unpooled.crypto.ring import pack_top, packed_size, unpack_top
from unpooled.crypto.rlwe import parameters, sampling, words
from unpooled.crypto.rlwe.keys import SecretKey
from unpooled.crypto.rlwe.lanes import LANES
from unpooled.crypto.rlwe.parameters import A_FRACTION_BITS, B_FRACTION_BITS, DEGREE
from unpooled.crypto.rlwe.ring import Ring
from unpooled.errors import JobError
from unpooled.net import Array, Expect


class Wanted(NamedTuple):
    """The places of a reply's coefficients, and the bits of each one's message."""

    places: Array
    bits: int

    @property
    def room(self) -> int:
        return -(-len(self.places) // LANES) * LANES

    def layout(self) -> list[Expect]:
        fields = [(len(self.places), B_FRACTION_BITS), (DEGREE, A_FRACTION_BITS)]
        return [
            Expect(np.uint8, (packed_size(count, bits),))
            for count, fraction in fields
            for bits in (self.bits, fraction)
        ]


class Concealer:
    """The evaluator's side. It adds up what all its replies under this key could have leaked."""

    def __init__(self, ring: Ring, public_key: Array) -> None:
        self._ring, self._public_key, self.stream = ring, public_key, QuickPrg(new_key())
        self.distance = 0.0

    def charge(self, distance: float) -> None:
        if self.distance + distance > 2.0**-parameters.STATISTICAL_BITS:
            raise JobError(
                "The run has made more lattice products than flooding can hide with "
                f"{parameters.STATISTICAL_BITS} bits of statistical security. Train for fewer "
                "steps, or train a smaller model."
            )
        self.distance += distance

    def conceal(self, ciphertext: Array, wanted: Wanted, mask: Array, noise: float) -> list[Array]:
        """`mask` is residues [primes, wanted.room] to add, and `noise` the ciphertext's bound."""
        ring, count = self._ring, len(wanted.places)
        self.charge(parameters.flooded_distance(count, noise))
        zero = ring.dot(sampling.ternary(self.stream, (1, 1, DEGREE)), self._public_key)
        zero += ciphertext
        b, a = ring.inverse(zero)
        a += sampling.errors(self.stream, (DEGREE,))
        limbs, weights = sampling.wide(self.stream, parameters.FLOOD_BITS, (1, wanted.room))
        flooded = ring.combine(limbs, ring.residues(weights))
        flooded += mask
        flooded[:, :count] += b.take(wanted.places, 1)
        return [
            *_switched(ring, flooded, count, wanted.bits, B_FRACTION_BITS),
            *_switched(ring, a, DEGREE, wanted.bits, A_FRACTION_BITS),
        ]


def phases(key: SecretKey, reply: list[Array], wanted: Wanted) -> tuple[Array, Array]:
    """b + a s modulo 2^bits at the wanted places: words, and real numbers to add to them."""
    count, ring = len(wanted.places), _first_prime(key.ring)
    b, b_fraction = _unpack(reply[0], wanted.bits, count), _unpack(reply[1], B_FRACTION_BITS, count)
    a = _unpack(reply[2], wanted.bits, DEGREE)
    # Limbs of 22 bits times the key stay under 2^35, so one prime gives their products exactly.
    shifts = np.arange(0, wanted.bits, 22, dtype=np.uint64)[:, None]
    limbs = np.vstack([_unpack(reply[3], A_FRACTION_BITS, DEGREE), a >> shifts & (1 << 22) - 1])
    values = ring.multiply(ring.forward(limbs.view(np.int64)[:, None]), key.values[:1])
    products = ring.inverse(values)[:, 0].take(wanted.places, 1)
    whole = b + (words.as_words(products[1:]) << shifts).sum(0)
    return whole, b_fraction / (1 << B_FRACTION_BITS) + products[0] / (1 << A_FRACTION_BITS)


def _switched(ring: Ring, residues: Array, count: int, bits: int, fraction: int) -> list[Array]:
    whole, more = (each[:count] for each in words.scale_down(ring, residues, bits))
    fine = np.rint(more * (1 << fraction)).astype(np.int64)
    whole += (fine >> fraction).view(np.uint64)
    return [_pack(whole, bits), _pack(fine.view(np.uint64), fraction)]


def _pack(values: Array, bits: int) -> Array:
    return values.view(np.uint8) if bits == 64 else pack_top(values << np.uint64(64 - bits), bits)


def _unpack(packed: Array, bits: int, count: int) -> Array:
    if bits == 64:
        return packed.view(np.uint64)
    return unpack_top(packed, bits, (count,)) >> np.uint64(64 - bits)


@cache
def _first_prime(ring: Ring) -> Ring:
    return Ring(ring.degree, ring.primes[:1])
