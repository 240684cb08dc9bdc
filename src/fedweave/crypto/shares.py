"""Additive shares of fixed-point matrices, modulo 2^64. All arrays are `uint64`, whose arithmetic wraps."""

from typing import Any

import numpy as np
import scipy.sparse

from fedweave.crypto.keys import derive_key
from fedweave.crypto.masks import keystream
from fedweave.crypto.rings import Ring64

FRACTION_BITS = 24
LARGEST = 2.0 ** (62 - 2 * FRACTION_BITS)
"""A product has twice the fraction bits, and must stay below this."""

_SHIFT = np.uint64(FRACTION_BITS)
_OFFSET = np.uint64(2**62)


def encode(values: Any) -> Any:
    """Dense, or CSR. Raises `RangeError` for a value that could never be part of a product."""
    if scipy.sparse.issparse(values):
        return scipy.sparse.csr_array((encode(values.data), values.indices, values.indptr), values.shape)
    return Ring64(FRACTION_BITS).encode(values, 2**FRACTION_BITS).reshape(values.shape)


def decode(total: np.ndarray, factors: int = 1) -> np.ndarray:
    """`factors` is 2 for a product that was not truncated."""
    return total.view(np.int64) * 2.0 ** (-factors * FRACTION_BITS)


def uniform(seed: bytes, shape: tuple[int, ...], *purpose: str | int) -> np.ndarray:
    """The same for the same seed and purpose, and else unrelated."""
    values = np.empty(shape, np.uint64)
    keystream(derive_key(seed, "shares", *purpose), values.reshape(-1))
    return values


def product(left: Any, right: np.ndarray) -> np.ndarray:
    assert left.dtype == right.dtype == np.uint64, "mixed types would be multiplied as floats"
    if scipy.sparse.issparse(left):
        return left @ right
    # Four times as fast as `@`, which has no fast kernel for integers.
    return np.einsum("ij,jk->ik", np.ascontiguousarray(left), np.asfortranarray(right))


def truncation_masks(mask: np.ndarray) -> np.ndarray:
    """Dealer: from a uniform r, what the parties need shares of: r, r without its fraction, and its top bit."""
    return np.stack([mask, mask >> _SHIFT, mask >> np.uint64(63)])


def masked(share: np.ndarray, masks: np.ndarray, *, first: bool) -> np.ndarray:
    """A share of x + 2^62 + r, which may be opened. Exactly one party is `first`."""
    return share + masks[0] + _OFFSET * np.uint64(first)


def truncated(opened: np.ndarray, masks: np.ndarray, *, first: bool) -> np.ndarray:
    """A share of x / 2^f, rounded up or down at random, for |x| < 2^62 and any number of parties.

    x + 2^62 has no top bit. So the sum wrapped just if r has that bit and the opened value lacks it.
    """
    wrapped = (np.uint64(1) - (opened >> np.uint64(63))) * masks[2]
    share = (wrapped << np.uint64(64 - FRACTION_BITS)) - masks[1]
    return share + (opened >> _SHIFT) - (_OFFSET >> _SHIFT) if first else share
