"""A secret key, and the ciphertexts that its holder makes.

A ciphertext is values [2, primes, degree]: (b, a), whose phase b + a s is the message plus noise.
In a fresh one `a` comes from a seed that the sender draws for that message, so only b travels.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from unpooled.crypto.keystream import QuickPrg
from unpooled.crypto.prg import KEY_BYTES, new_key
from unpooled.crypto.rlwe import sampling, wire
from unpooled.crypto.rlwe.ring import Ring, aligned
from unpooled.net import Array, Expect, Party


class SecretKey:
    def __init__(self, ring: Ring) -> None:
        if not ring.secure:
            raise ValueError(
                f"a modulus of {ring.modulus.bit_length()} bits at degree {ring.degree} "
                "is outside the table for 128-bit security. Use a shorter one or a higher degree."
            )
        self.ring, self._stream = ring, QuickPrg(new_key())
        self.values = ring.forward(sampling.ternary(self._stream, (1, ring.degree)))

    def send(self, party: Party, peer: str, step: str, messages: Iterable[Array]) -> None:
        """Encrypt polynomials, given as coefficients, and send each as it is made."""
        ring = self.ring
        for message in messages:
            seed = new_key()
            b = ring.forward(message + sampling.errors(self._stream, (1, ring.degree)))
            b -= ring.multiply(sampling.uniform(ring, QuickPrg(seed)), self.values)
            party.send(peer, step, np.frombuffer(seed, np.uint8), wire.to_wire(ring, b))

    def switching_messages(self, power: int) -> Iterator[Array]:
        """What a peer needs encrypted to apply X -> X^power: the key's image under each prime but
        the last."""
        image = self.ring.inverse(self.values[:, self.ring.automorphism(power)])
        for place in range(len(image) - 1):
            message = np.zeros_like(image)
            message[place] = image[place]
            yield message


class Received:
    """Fresh ciphertexts, which stay in their compact form until they are wanted."""

    def __init__(self, ring: Ring, party: Party, peer: str, step: str, count: int) -> None:
        layout = Expect(np.uint8, (KEY_BYTES,)), Expect(np.uint8, (wire.wire_size(ring),))
        self._ring, self._peer = ring, peer
        self._packed = [
            arrays for _, arrays in party.gather([(peer, layout)] * count, step, skip_gone=False)
        ]

    def take(self, count: int) -> Array:
        """The next ones, as [count, 2, primes, degree]."""
        ciphertexts = aligned(count, 2, *self._ring.shape)
        for (b, a), (seed, packed) in zip(ciphertexts, self._packed[:count], strict=True):
            wire.from_wire(self._ring, packed, self._peer, b)
            sampling.uniform(self._ring, QuickPrg(seed.tobytes()), a)
        del self._packed[:count]
        return ciphertexts
