"""Paillier keys, and what each can do.

A ciphertext is (1 + mN) h^x modulo N^2. The base h = r^(2N), for a random r, is part of the public
key, as in Damgard, Jurik and Nielsen's variant, so that tables can make h^x. Unlike theirs, x is
never short: it has 80 bits more than h's order, so h^x is uniform in the group H that h generates.

*Against others*, this needs only the decisional composite residuosity assumption (DCR). An x as
long as N^2 would give the same distribution, and would hide m statistically if h were the square
of a random unit, which DCR says nobody can tell. The primes are 3 modulo 4, and p - 1 and q - 1
share only the factor 2. About one pair of primes in six is of that form, so DCR covers them.

*Against the key holder*, who can strip a result's plaintext and study what is left, no assumption
is needed. What is left is a product of the inputs' h^x, each raised to the evaluator's secrets. A
short fresh exponent would not cover that statistically, and the key holder knows the factors of
N, on whose secrecy the argument for short exponents rests. But it lies in H, so `rerandomise`,
which multiplies by a uniform element of H, gives a fresh encryption of the same plaintext.

That needs every input's randomness to be in H. The key holder draws its halves modulo p^2 and q^2
apart, and stays in H because h's orders there are coprime. A key holder that cheats, in its key or
its ciphertexts, is not covered: there are no proofs. Nor is the arithmetic constant-time.
"""

import operator
import secrets
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, SupportsIndex

import numpy as np
from gmpy2 import gcd, invert, is_prime, mpz, powmod

from unpooled.crypto.paillier import arithmetic
from unpooled.crypto.paillier.arithmetic import Ciphertext, Ciphertexts
from unpooled.crypto.paillier.powers import RandomPowers
from unpooled.crypto.paillier.workers import Kept, spread

# The smallest modulus that is made or accepted. Tests may lower it. Nothing in a job can.
KEY_BITS = 2048
LARGEST_KEY_BITS = 16384

Integers = Iterable[SupportsIndex]


class PublicKey(Kept):
    """Only `encrypt` and `rerandomise` add randomness. Other results betray how they were made."""

    def __init__(self, modulus: int, base: int) -> None:
        super().__init__()
        self.modulus, self.base = int(modulus), int(base)
        self.bits = self.modulus.bit_length()
        # Every integer below 2^plaintext_bits in size decrypts to itself.
        self.plaintext_bits = self.bits - 2
        self.square = mpz(modulus) ** 2
        self.product_cost = (self.bits / 2048) ** 1.6
        self._noise = RandomPowers(mpz(base), self.square, self.bits - 2)

    def encrypt(self, values: Integers) -> Ciphertexts:
        return self.rerandomise(self.embed(values))

    def rerandomise(self, ciphertexts: Sequence[Ciphertext]) -> Ciphertexts:
        """Fresh encryptions of the same plaintexts, even in the key holder's eyes."""
        cost = len(ciphertexts) * self.bits / 10 * self.product_cost
        return spread(PublicKey._rerandomise, self, ciphertexts, cost)

    def _rerandomise(self, ciphertexts: Sequence[Ciphertext]) -> Ciphertexts:
        return self.add(ciphertexts, self._noise.draw(len(ciphertexts)))

    def embed(self, values: Integers) -> Ciphertexts:
        """Ciphertexts with no randomness, which hide nothing."""
        modulus = mpz(self.modulus)
        return [1 + value % modulus * modulus for value in self.checked(values)]

    def checked(self, values: Integers) -> list[int]:
        integers = [operator.index(value) for value in values]
        if max(map(abs, integers), default=0) > self.modulus // 2:
            raise OverflowError(f"A plaintext is too large for a key of {self.bits} bits.")
        return integers

    def signed(self, values: Integers) -> list[int]:
        """Each value modulo N, between -N/2 and N/2."""
        half = self.modulus // 2
        return [(operator.index(value) + half) % self.modulus - half for value in values]

    def uniform_masks(self, count: int) -> list[int]:
        return self.signed(secrets.randbelow(self.modulus) for _ in range(count))

    def add(self, left: Sequence[Ciphertext], right: Sequence[Ciphertext]) -> Ciphertexts:
        return [a * b % self.square for a, b in zip(left, right, strict=True)]

    def subtract(self, left: Sequence[Ciphertext], right: Sequence[Ciphertext]) -> Ciphertexts:
        return self.add(left, self.multiply(right, -1))

    def add_plain(self, ciphertexts: Sequence[Ciphertext], values: Integers) -> Ciphertexts:
        return self.add(ciphertexts, self.embed(values))

    def total(self, ciphertexts: Iterable[Ciphertext]) -> Ciphertext:
        return arithmetic.product(self.square, ciphertexts)

    def multiply(self, ciphertexts: Sequence[Ciphertext], factors: int | Integers) -> Ciphertexts:
        if not isinstance(factors, Iterable):
            factors = [factors] * len(ciphertexts)
        pairs = list(zip(ciphertexts, map(operator.index, factors), strict=True))
        cost = sum(factor.bit_length() + 5 * (factor < 0) for _, factor in pairs)
        return spread(arithmetic.powers, self.square, pairs, cost * self.product_cost)

    def matmul(self, matrix: Any, ciphertexts: Sequence[Ciphertext]) -> Ciphertexts:
        """A matrix of integers (an array, lists or scipy sparse) times an encrypted vector."""
        if hasattr(matrix, "tocsr"):
            sparse = matrix.tocsr()
            if sparse.shape[1] != len(ciphertexts):
                raise ValueError("The matrix needs a column for each ciphertext.")
            bases = [ciphertexts[column] for column in sparse.indices.tolist()]
            entries = list(zip(sparse.data.tolist(), bases, strict=True))
            lines = [entries[start:end] for start, end in pairwise(sparse.indptr.tolist())]
        else:
            dense = matrix.tolist() if isinstance(matrix, np.ndarray) else matrix
            lines = [list(zip(line, ciphertexts, strict=True)) for line in dense]
        rows = [[(operator.index(value), base) for value, base in line if value] for line in lines]
        cost = sum(1 + value.bit_length() / 4 for row in rows for value, _ in row)
        return spread(arithmetic.products_of_powers, self.square, rows, cost * self.product_cost)


class _Half:
    """The key holder's work modulo the square of one prime."""

    def __init__(self, prime: mpz, other: mpz, base: int) -> None:
        self.prime, self.square = prime, prime * prime
        self.noise = RandomPowers(base % self.square, self.square, prime.bit_length() - 1)
        self._scale = invert(-other, prime)

    def decrypt(self, ciphertexts: Sequence[Ciphertext]) -> list[mpz]:
        exponent = int(self.prime) - 1
        raised = arithmetic.powers(self.square, [(each, exponent) for each in ciphertexts])
        return [each // self.prime * self._scale % self.prime for each in raised]


class PrivateKey(Kept):
    def __init__(self, p: int, q: int, base: int) -> None:
        super().__init__()
        self.p, self.q = int(p), int(q)
        self.public = PublicKey(self.p * self.q, base)
        self._halves = _Half(mpz(p), mpz(q), base), _Half(mpz(q), mpz(p), base)
        self._inverse = invert(q, p)
        self._square_inverse = invert(q * q, p * p)

    def encrypt(self, values: Integers) -> Ciphertexts:
        integers = self.public.checked(values)
        cost = len(integers) * self.public.bits / 30 * self.public.product_cost
        return spread(PrivateKey._encrypt, self, integers, cost)

    def _encrypt(self, values: Sequence[int]) -> Ciphertexts:
        first, second = self._halves
        modulus, results = mpz(self.public.modulus), []
        noises = first.noise.draw(len(values)), second.noise.draw(len(values))
        for value, low, high in zip(values, *noises, strict=True):
            plain = 1 + value * modulus
            low, high = low * plain % first.square, high * plain % second.square
            lift = (low - high) * self._square_inverse % first.square
            results.append(high + lift * second.square)
        return results

    def decrypt(self, ciphertexts: Sequence[Ciphertext]) -> list[int]:
        cost = len(ciphertexts) * self.public.bits / 3 * self.public.product_cost
        return spread(PrivateKey._decrypt, self, ciphertexts, cost)

    def _decrypt(self, ciphertexts: Sequence[Ciphertext]) -> list[int]:
        first, second = self._halves
        pairs = zip(first.decrypt(ciphertexts), second.decrypt(ciphertexts), strict=True)
        return self.public.signed(
            high + (low - high) * self._inverse % first.prime * second.prime for low, high in pairs
        )


def key_bits(at_least: int = 0) -> int:
    """The size of the modulus that `generate_key` would make."""
    return -(-max(KEY_BITS, at_least) // 16) * 16


def generate_key(at_least: int = 0) -> PrivateKey:
    bits = key_bits(at_least)
    if bits > LARGEST_KEY_BITS:
        raise ValueError(f"A key may have at most {LARGEST_KEY_BITS} bits.")
    p = _prime(bits // 2, coprime_to=1)
    q = _prime(bits // 2, coprime_to=p // 2)
    modulus = p * q
    return PrivateKey(p, q, int(powmod(secrets.randbelow(modulus), 2 * modulus, modulus**2)))


def _prime(bits: int, coprime_to: int) -> int:
    """A uniform prime of the right form. Its two top bits give the modulus its full length."""
    while True:
        candidate = secrets.randbits(bits) | 3 << (bits - 2) | 3
        if gcd(candidate // 2, coprime_to) == 1 and is_prime(candidate, 40):
            return candidate
