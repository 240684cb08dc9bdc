"""Secret randomness by the million, in single precision: Laplace noise, and the draws behind pseudo items.

Like that of `noise`, it comes from AES keyed by the operating system.
"""

from functools import cache

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from scipy.special import ndtri

from fedweave.features.rating.settings import LAPLACE_STEPS
from fedweave.privacy.noise import random_words

ROUNDING = 1e-3
"""The most that single precision adds to the epsilon of one number under `laplace`."""
_TAIL = 8 * LAPLACE_STEPS


def _draws(count: int, dtype: type[np.generic]) -> np.ndarray:
    return random_words(-(-count * np.dtype(dtype).itemsize // 8)).view(dtype)[:count]


def laplace(count: int) -> np.ndarray:
    """Whole numbers and a half, with probabilities in proportion to exp(-|x| / LAPLACE_STEPS).

    Added to whole numbers they stay exact, so no low-order bit tells the input (Mironov, 2012).
    """
    signed = _draws(count, np.int32).astype(np.float32)
    signed += np.float32(0.5)
    sizes = np.abs(signed)
    sizes *= np.float32(2.0**-31)
    np.log(sizes, out=sizes)
    sizes *= np.float32(-LAPLACE_STEPS)
    np.floor(sizes, out=sizes)
    sizes += np.float32(0.5)
    far = np.flatnonzero(sizes > _TAIL)
    if len(far):  # The tail has no memory, and a fresh draw has all its bits.
        sizes[far] = _TAIL + np.abs(laplace(len(far)))
    return np.copysign(sizes, signed, out=sizes)


@cache
def _quantiles() -> np.ndarray:
    return ndtri((np.arange(2**16) + 0.5) / 2**16).astype(np.float32)


def normal(count: int) -> np.ndarray:
    """Standard normal to 16 bits: for decoys, not for a guarantee."""
    return _quantiles().take(_draws(count, np.uint16), mode="wrap")


def waiting_times(key: bytes, names: np.ndarray) -> np.ndarray:
    """For each 64-bit name, an exponential draw that follows from it and a secret key.

    The least k of these over weights are a weighted sample, which changes little if the names or the weights do.
    """
    blocks = np.repeat(names.astype("<u8"), 2).tobytes()
    words = np.frombuffer(Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(blocks), "<u4")
    return -np.log((words[::4] + 0.5) * 2.0**-32)


def permutation(count: int) -> np.ndarray:
    return np.argsort(random_words(count))
