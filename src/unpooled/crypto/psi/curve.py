"""Keys as points of Curve25519, written as X25519 writes them, and their blinding."""

import hashlib
import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gmpy2
from nacl.bindings import crypto_scalarmult

from unpooled.net.memory import usable_cores

POINT_BYTES = 32

_DOMAIN = b"UNPOOLED-PSI-V01-CS01-with-curve25519_XMD:SHA-512_ELL2_NU_"
_PRIME = gmpy2.mpz(2**255 - 19)
_A = gmpy2.mpz(486662)  # the curve is v^2 = u^3 + A u^2 + u
_FIELD_HASH_BYTES = 48
_POINTS_PER_TASK = 256


def new_scalar() -> bytes:
    """X25519 rounds it to a multiple of 8, which also clears a hashed point's cofactor."""
    return secrets.token_bytes(32)


def hash_to_curve(key: bytes, domain: bytes = _DOMAIN) -> bytes:
    """RFC 9380's curve25519_XMD:SHA-512_ELL2_NU_, up to the clearing of the cofactor.

    A bare hash would lie on the twist for half of all keys, which blinding does not hide.
    libsodium offers this map only into the Edwards form, at several times the cost.
    """
    field_element = gmpy2.mpz.from_bytes(_expand_message(key, domain), "big")
    # Elligator 2: exactly one of u and -A - u is on the curve. The divisor is never zero,
    # because -1/2 is not a square.
    u = -_A * gmpy2.invert(1 + 2 * field_element * field_element, _PRIME) % _PRIME
    if gmpy2.jacobi(u * (u * (u + _A) + 1) % _PRIME, _PRIME) < 0:
        u = (-_A - u) % _PRIME
    return int(u).to_bytes(POINT_BYTES, "little")


def _expand_message(key: bytes, domain: bytes) -> bytes:
    """RFC 9380's expand_message_xmd, for a length that one SHA-512 digest covers."""
    suffix = domain + bytes([len(domain)])
    seed = hashlib.sha512(bytes(128) + key + bytes([0, _FIELD_HASH_BYTES, 0]) + suffix).digest()
    return hashlib.sha512(seed + b"\1" + suffix).digest()[:_FIELD_HASH_BYTES]


def blind(scalar: bytes, points: Sequence[bytes]) -> list[bytes]:
    """Each point times the scalar."""
    return _on_every_core(partial(crypto_scalarmult, scalar), points)


def blind_keys(scalar: bytes, keys: Sequence[bytes]) -> list[bytes]:
    """The same for keys' points. One core can hash while the others multiply."""
    return _on_every_core(lambda key: crypto_scalarmult(scalar, hash_to_curve(key)), keys)


def _on_every_core(function: Callable[[bytes], bytes], items: Sequence[bytes]) -> list[bytes]:
    """libsodium runs without Python's lock."""
    tasks = [items[at : at + _POINTS_PER_TASK] for at in range(0, len(items), _POINTS_PER_TASK)]
    with ThreadPoolExecutor(usable_cores()) as pool:
        done = pool.map(lambda task: [function(item) for item in task], tasks)
        return [point for points in done for point in points]
