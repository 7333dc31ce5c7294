"""Shamir's secret sharing (1979) for 32-byte keys."""

import math
import secrets
from collections.abc import Iterable, Mapping

PRIME = 2**256 - 189
SECRET_BYTES = 32


def new_secret() -> bytes:
    return _to_bytes(secrets.randbelow(PRIME))


def split(secret: bytes, threshold: int, points: Iterable[int]) -> dict[int, bytes]:
    """A share for each nonzero point. Any `threshold` of them give the secret, fewer nothing."""
    coefficients = [secrets.randbelow(PRIME) for _ in range(threshold - 1)]
    coefficients.append(int.from_bytes(secret, "little"))
    shares = {}
    for point in points:
        if point <= 0:
            raise ValueError("the share at zero is the secret itself")
        value = 0
        for coefficient in coefficients:
            value = value * point + coefficient
        shares[point] = _to_bytes(value % PRIME)
    return shares


def combine(shares: Mapping[int, bytes]) -> bytes:
    """Lagrange interpolation at zero."""
    secret = 0
    for point, share in shares.items():
        others = [other for other in shares if other != point]
        weight = math.prod(others) * pow(math.prod(other - point for other in others), -1, PRIME)
        secret += weight * int.from_bytes(share, "little")
    return _to_bytes(secret % PRIME)


def _to_bytes(value: int) -> bytes:
    return value.to_bytes(SECRET_BYTES, "little")
