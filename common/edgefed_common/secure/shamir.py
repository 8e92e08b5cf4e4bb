"""Shamir's sharing (1979) of 32-byte secrets. Holder n gets a polynomial's value at n + 1."""

import math
import secrets
from collections.abc import Sequence

SECRET_BYTES = 32
SHARE_BYTES = 33
_PRIME = 2**256 + 297
"""The least above every secret."""


def split(secret: bytes, holders: int, threshold: int) -> list[bytes]:
    """Any `threshold` of the shares give the secret, and fewer say nothing about it."""
    coefficients = [secrets.randbelow(_PRIME) for _ in range(threshold - 1)]
    coefficients.append(int.from_bytes(secret))
    shares = []
    for x in range(1, holders + 1):
        y = 0
        for coefficient in coefficients:
            y = y * x + coefficient
        shares.append((y % _PRIME).to_bytes(SHARE_BYTES))
    return shares


def join(holders: Sequence[int], shares: Sequence[Sequence[bytes]]) -> list[bytes]:
    """Several secrets, from each one's shares in the order of `holders`."""
    xs = [holder + 1 for holder in holders]
    lagrange = [
        math.prod(xs) // x * pow(math.prod(k - x for k in xs if k != x), -1, _PRIME) % _PRIME
        for x in xs
    ]
    joined = (
        sum(weight * int.from_bytes(share) for weight, share in zip(lagrange, own, strict=True))
        for own in shares
    )
    # Only a wrong share gives a longer number, and the caller must check for those anyway.
    return [(secret % _PRIME % 2**256).to_bytes(SECRET_BYTES) for secret in joined]
