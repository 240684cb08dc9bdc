"""Paillier on many values at once. `cores` is the most to use; by default all, where the work repays it."""

import secrets
from collections.abc import Sequence
from itertools import pairwise, zip_longest

import numpy as np
from gmpy2 import mpz

from fedweave.crypto.paillier import kernels
from fedweave.crypto.paillier.keys import Packing, PrivateKey, PublicKey
from fedweave.crypto.paillier.workers import share_count, spread
from fedweave.errors import RangeError

_NO_TABLE = np.zeros(0, np.int64)
_TO_HIDE = 64
_TO_DECRYPT = 600
"""What each costs, about, in multiplications of ciphertexts."""


def _parts(count: int, cost: float, cores: int | None, unit: int = 1) -> list[slice]:
    """Of `count` things, in whole units."""
    units = -(-count // unit)
    shares = max(1, min(share_count(cost, cores), units))
    return [slice(*ends) for ends in pairwise(units * share // shares * unit for share in range(shares + 1))]


def _joined(results: list[list[mpz]]) -> list[mpz]:
    return [one for result in results for one in result]


def _each(
    kernel: kernels.Kernel, key: PublicKey | PrivateKey, values: Sequence[mpz], cost: int, cores: int | None
) -> list[mpz]:
    parts = _parts(len(values), len(values) * cost, cores)
    return _joined(spread(kernel, key, [(values[part], _NO_TABLE) for part in parts]))


def _by_rows(
    kernel: kernels.Kernel, key: PublicKey, values: Sequence[mpz], table: np.ndarray, cost: float, cores: int | None
) -> list[mpz]:
    results = spread(kernel, key, [(values[part], table[part]) for part in _parts(len(values), cost, cores)])
    return [key.add(terms) for terms in zip_longest(*results, fillvalue=mpz(1))]


def encrypt_all(key: PublicKey | PrivateKey, plaintexts: Sequence[int], cores: int | None = None) -> list[mpz]:
    """Plaintexts may be negative. The private key is the faster."""
    public = key.public if isinstance(key, PrivateKey) else key
    for extreme in (min(plaintexts, default=0), max(plaintexts, default=0)):
        public.in_clear(extreme)  # Raises here, and not in a worker.
    return _each(kernels.encrypt, key, plaintexts, _TO_HIDE, cores)


def refresh_all(key: PublicKey, ciphertexts: Sequence[mpz], cores: int | None = None) -> list[mpz]:
    return _each(kernels.refresh, key, ciphertexts, 4 * _TO_HIDE, cores)


def decrypt_all(key: PrivateKey, ciphertexts: Sequence[mpz], cores: int | None = None) -> list[mpz]:
    """Residues, which `PublicKey.signed` or `Packing.unpack` reads."""
    return _each(kernels.decrypt, key, ciphertexts, _TO_DECRYPT, cores)


def masked(key: PublicKey, ciphertexts: Sequence[mpz], cores: int | None = None) -> tuple[list[mpz], list[int]]:
    """Fresh ciphertexts whose plaintexts are uniform, and the masks that were added to make them so."""
    masks = [secrets.randbelow(int(key.n)) for _ in ciphertexts]
    sums = [key.add((one, key.in_clear(mask))) for one, mask in zip(ciphertexts, masks, strict=True)]
    return refresh_all(key, sums, cores), masks


def compress(packing: Packing, ciphertexts: Sequence[mpz], cores: int | None = None) -> list[mpz]:
    """Pack values that are already encrypted, so that few need refreshing, sending and decrypting."""
    shape = np.array([packing.slots, packing.slot_bits])
    parts = _parts(len(ciphertexts), len(ciphertexts) * packing.slot_bits, cores, packing.slots)
    return _joined(spread(kernels.compress, packing.key, [(ciphertexts[part], shape) for part in parts]))


def products(key: PublicKey, ciphertexts: Sequence[mpz], matrix: np.ndarray, cores: int | None = None) -> list[mpz]:
    """Mᵀ⟦v⟧: for each column of the `int64` matrix `[len(ciphertexts), k]`, the sum that it weighs."""
    if matrix.dtype != np.int64 or matrix.ndim != 2 or len(matrix) != len(ciphertexts):
        raise ValueError(f"{len(ciphertexts)} ciphertexts cannot weigh a matrix of {matrix.dtype}, {matrix.shape}")
    largest = max(int(matrix.max(initial=0)), -int(matrix.min(initial=0)))
    if largest >= 2**62:
        raise RangeError("a factor of an encrypted product is too large")
    cost = kernels.plan(len(matrix), matrix.shape[1], largest.bit_length() + 1)[0]
    if matrix.shape[1] < 4 * share_count(cost, cores):
        return _by_rows(kernels.products, key, ciphertexts, matrix, cost, cores)
    parts = _parts(matrix.shape[1], cost, cores)
    return _joined(spread(kernels.products, key, [(ciphertexts, matrix[:, part]) for part in parts]))


def histograms(
    key: PublicKey, ciphertexts: Sequence[mpz], cells: np.ndarray, size: int, cores: int | None = None
) -> list[mpz]:
    """`size` sums. Ciphertext i is added to each of those that `cells[i]` lists."""
    sums = _by_rows(kernels.histograms, key, ciphertexts, cells, cells.size / 2, cores)
    return sums + [mpz(1)] * (size - len(sums))
