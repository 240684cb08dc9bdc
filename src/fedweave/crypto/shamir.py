"""Shamir's secret sharing (1979) of 32-byte secrets, over the first prime above 2^256."""

import math
import secrets
from collections.abc import Mapping
from functools import lru_cache

PRIME = 2**256 + 297
SHARE_BYTES = 33


def split(secret: bytes, threshold: int, count: int) -> list[bytes]:
    """Any `threshold` of the `count` shares give the secret; fewer tell nothing of it."""
    coefficients = [*(secrets.randbelow(PRIME) for _ in range(threshold - 1)), int.from_bytes(secret, "big")]
    shares = []
    for x in range(1, count + 1):
        value = 0
        for coefficient in coefficients:
            value = (value * x + coefficient) % PRIME
        shares.append(value.to_bytes(SHARE_BYTES, "big"))
    return shares


@lru_cache(maxsize=8)
def _lagrange_weights(positions: tuple[int, ...]) -> list[int]:
    xs = [position + 1 for position in positions]
    return [
        math.prod(other for other in xs if other != x)
        * pow(math.prod(other - x for other in xs if other != x), -1, PRIME)
        for x in xs
    ]


def combine(shares: Mapping[int, bytes]) -> bytes:
    """From shares by their position in `split`'s list. Too few give a wrong secret, so check the result."""
    terms = zip(_lagrange_weights(tuple(shares)), shares.values(), strict=True)
    value = sum(weight * int.from_bytes(share, "big") for weight, share in terms) % PRIME
    return value.to_bytes(SHARE_BYTES, "big")[1:]
