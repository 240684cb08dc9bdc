"""Pairwise masks that cancel in a sum (Bonawitz et al., 2017), and the sharing of their secrets.

Shamir's secret sharing (1979) of 32-byte secrets, over the first prime above 2^256.
"""

import math
import secrets
from collections.abc import Mapping
from functools import lru_cache
from itertools import accumulate

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedweave.crypto.keys import derive_key
from fedweave.crypto.rings import Ring

PRIME = 2**256 + 297
SHARE_BYTES = 33

_BLOCK_WORDS = 1 << 15
_ZEROS = memoryview(bytes(8 * _BLOCK_WORDS))


def split(secret: bytes, threshold: int, count: int) -> list[bytes]:
    """Any `threshold` of the `count` shares give the secret; fewer tell nothing of it."""
    # A polynomial is given by its forward differences at 0, from which running sums give its values.
    differences = [*(secrets.randbelow(PRIME) for _ in range(threshold - 1)), int.from_bytes(secret, "big")]
    values = [0] * (count + 1)
    for difference in differences:
        values = list(accumulate(values[:-1], initial=difference))
    return [(value % PRIME).to_bytes(SHARE_BYTES, "big") for value in values[1:]]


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


class Stream:
    """The AES-256-CTR keystream of a key that is used once. Each draw takes the next bytes."""

    def __init__(self, key: bytes) -> None:
        self._encryptor = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()

    def fill(self, out: np.ndarray) -> None:
        """`out` has one axis."""
        target = out.view(np.uint8)
        for start in range(0, len(target), 8 * _BLOCK_WORDS):
            block = target[start : start + 8 * _BLOCK_WORDS]
            self._encryptor.update_into(_ZEROS[: len(block)], block.data)

    def draw(self, shape: tuple[int, ...], dtype: type = np.uint64) -> np.ndarray:
        values: np.ndarray = np.empty(shape, dtype)
        if values.nbytes > len(_ZEROS):
            self.fill(values.reshape(-1))
        elif values.nbytes:
            self._encryptor.update_into(_ZEROS[: values.nbytes], values.data.cast("B"))
        return values


def keystream(key: bytes, out: np.ndarray) -> None:
    """Fill a `uint64` array from the start of a key's stream."""
    Stream(key).fill(out)


class PairMasks:
    """Of each pair, the party whose name sorts first adds and the other subtracts. Each vector gets the next words.

    Args:
        secrets: what `name` has agreed with each of its neighbours in the sum.
        number: counts the uses of these secrets. A repeat would reveal a difference of vectors.
    """

    def __init__(self, name: str, secrets: Mapping[str, bytes], number: int = 0) -> None:
        self._streams = [
            (Stream(derive_key(secret, "mask", number, *sorted((name, peer)))), 1 if name < peer else -1)
            for peer, secret in secrets.items()
        ]

    def add_to(self, encoded: np.ndarray, ring: Ring) -> None:
        mask = np.empty_like(encoded)
        for stream, sign in self._streams:
            stream.fill(mask)
            ring.add(encoded, mask, sign)


def add_masks(encoded: np.ndarray, ring: Ring, name: str, secrets: Mapping[str, bytes], number: int) -> None:
    """Mask one vector in place."""
    PairMasks(name, secrets, number).add_to(encoded, ring)


def add_self_mask(encoded: np.ndarray, ring: Ring, seed: bytes, number: int, sign: int = 1) -> None:
    """A mask that nothing cancels, until its seed is revealed."""
    mask = np.empty_like(encoded)
    keystream(derive_key(seed, "self mask", number), mask)
    ring.add(encoded, mask, sign)
