"""One holder's share of a key, and the public keys that all holders make together.

The key is the sum of the shares, and is never formed (Mouchet and others, PoPETs 2021). A
ciphertext is values [2, primes, degree]: (b, a), whose phase b + a s is the message plus noise.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from unpooled.crypto.ckks.encoding import drop_primes
from unpooled.crypto.ckks.parameters import BASE_PRIMES, Parameters
from unpooled.crypto.keystream import QuickPrg
from unpooled.crypto.prg import KEY_BYTES, derive_key, new_key
from unpooled.crypto.rlwe import sampling, wire
from unpooled.crypto.rlwe.ring import Ring, aligned
from unpooled.net import Array, Expect, Party


def send(party: Party, peers: Iterable[str], step: str, ring: Ring, polynomials: Array) -> None:
    packed = np.stack([wire.to_wire(ring, each) for each in polynomials.reshape(-1, *ring.shape)])
    for peer in peers:
        party.send(peer, step, packed)


def receive(party: Party, peer: str, step: str, ring: Ring, count: int = 1) -> Array:
    [packed] = party.receive(peer, step, Expect(np.uint8, (count, wire.wire_size(ring))))
    out = aligned(count, *ring.shape)
    for row, polynomial in zip(packed, out):
        wire.from_wire(ring, row, peer, polynomial)
    return out


class Secret:
    """A ternary secret. It lives in memory only, so no later run can use it again."""

    def __init__(self, parameters: Parameters) -> None:
        if not parameters.secure:
            raise ValueError(f"{parameters} is outside the table for 128-bit security")
        self.parameters, self.stream = parameters, QuickPrg(new_key())
        self.values = self.ternary(parameters.primes)

    def ternary(self, primes: int) -> Array:
        drawn = sampling.ternary(self.stream, (1, self.parameters.degree))
        return self.parameters.ring(primes).forward(drawn)

    def errors(self, primes: int, *count: int) -> Array:
        drawn = sampling.errors(self.stream, (*count, 1, self.parameters.degree))
        return self.parameters.ring(primes).forward(drawn)

    def flood(self, ring: Ring, bits: int, length: int) -> Array:
        """Coefficients of deviation 2^bits, each the sum of three uniform draws."""
        limbs, weights = sampling.wide(self.stream, bits, (3, 1, length))
        return ring.combine(limbs.sum(axis=1), ring.residues(weights))

    def times(self, values: Array) -> Array:
        primes = values.shape[-2]
        return self.parameters.ring(primes).multiply(values, self.values[:primes])

    def sample(self, a: Array) -> Array:
        """The b that makes (b, a) a fresh encryption of zero."""
        noisy: Array = self.errors(a.shape[-2], *a.shape[:-2]) - self.times(a)
        return noisy

    def zero_under(self, public: Array) -> Array:
        primes = public.shape[-2]
        ring = self.parameters.ring(primes)
        return ring.reduce(ring.multiply(public, self.ternary(primes)) + self.errors(primes, 2))


class Holder:
    """Every holder must make the same calls in the same order. The first one adds up shares."""

    def __init__(self, parameters: Parameters, party: Party, holders: Sequence[str]) -> None:
        self.parameters, self.party, self.holders = parameters, party, holders
        self.others = [name for name in holders if name != party.name]
        self.first, self.leads = holders[0], party.name == holders[0]
        self.secret, self.ring = Secret(parameters), parameters.ring(parameters.primes)
        self._begun: set[str] = set()
        self._seed = self._agree_on_seed()
        a = self.common(self.begin("public key"), 1, BASE_PRIMES + 1)
        self._public = np.concatenate([self._total("public key", self.secret.sample(a)), a])

    def begin(self, step: str) -> str:
        """Two answers to one request would let their noise be averaged away, and give the share."""
        if step in self._begun:
            raise RuntimeError(f"'{step}' was already begun under this key, and is never retried")
        self._begun.add(step)
        return step

    def common(self, step: str, count: int = 1, primes: int | None = None) -> Array:
        """Uniform polynomials that all holders know, and that serve this step alone."""
        ring = self.parameters.ring(primes or self.parameters.primes)
        stream, out = QuickPrg(derive_key(self._seed, step.encode())), aligned(count, *ring.shape)
        for polynomial in out:
            sampling.uniform(ring, stream, polynomial)
        return out

    def disguised(self, ciphertext: Array) -> Array:
        """With no level left, and a fresh encryption of zero added.

        A ciphertext must pass through here before any of it is sent: its `a` is otherwise a known
        function of the plaintexts that it was multiplied by.
        """
        zero = drop_primes(self.parameters, self.secret.zero_under(self._public), 1)
        return self.parameters.ring().reduce(ciphertext[:, :BASE_PRIMES] + zero)

    def rotation_key(self, power: int) -> Array:
        """[digits, 2, primes, degree], from the key's image under X -> X^power to the key."""
        step = self.begin(f"rotation key {power}")
        a = self.common(step, self.parameters.primes)
        image = self.secret.values[:, self.ring.automorphism(power)]
        return _paired(self._total(step, self.secret.sample(a) + _by_prime(image)), a)

    def relinearisation_key(self) -> Array:
        """From the key's square to the key, in two rounds, with a passing secret for the first."""
        step, ring, secret = self.begin("relinearisation key"), self.ring, self.secret
        primes = self.parameters.primes
        common, passing = self.common(step, primes), secret.ternary(primes)
        hidden = _by_prime(secret.values) - ring.multiply(common, passing)
        hidden = self._total(f"{step}/b", hidden + secret.errors(primes, primes))
        a = self._total(f"{step}/a", -secret.sample(common))
        share = ring.reduce(secret.times(hidden) + ring.multiply(a, passing)) + secret.sample(a)
        return _paired(self._total(f"{step}/second round", share), a)

    def _total(self, step: str, share: Array) -> Array:
        party, ring = self.party, self.parameters.ring(share.shape[-2])
        if not self.leads:
            send(party, [self.first], step, ring, share)
            return receive(party, self.first, f"{step}/sum", ring, len(share))
        for peer in self.others:
            share = ring.reduce(share + receive(party, peer, step, ring, len(share)))
        send(party, self.others, f"{step}/sum", ring, share)
        return share

    def _agree_on_seed(self) -> bytes:
        parts = {self.party.name: new_key()}
        for peer in self.others:
            self.party.send(peer, "seed", np.frombuffer(parts[self.party.name], np.uint8))
        for peer in self.others:
            [part] = self.party.receive(peer, "seed", Expect(np.uint8, (KEY_BYTES,)))
            parts[peer] = part.tobytes()
        return b"".join(parts[name] for name in self.holders)


def _by_prime(polynomial: Array) -> Array:
    """For each prime, the polynomial under that prime and zero under the others."""
    parts: Array = np.eye(len(polynomial))[:, :, None] * polynomial
    return parts


def _paired(b: Array, a: Array) -> Array:
    key = aligned(len(b), 2, *b.shape[1:])
    key[:, 0], key[:, 1] = b, a
    return key
