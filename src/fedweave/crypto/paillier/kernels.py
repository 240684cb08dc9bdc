"""The loops behind `bulk`, on one core. Each takes a key, a list of numbers and a table of `int64`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gmpy2
import numpy as np
from gmpy2 import mpz

from fedweave.crypto.paillier.keys import PrivateKey, PublicKey

Kernel = Callable[[Any, Sequence[mpz], np.ndarray], list[mpz]]

_MOST_POWERS = 2**17
"""In tables, at 0.5 kB each under a key of 2048 bits."""


def encrypt(key: PublicKey | PrivateKey, plaintexts: Sequence[mpz], _: np.ndarray) -> list[mpz]:
    return key.encrypt_many(plaintexts)


def refresh(key: PublicKey, ciphertexts: Sequence[mpz], _: np.ndarray) -> list[mpz]:
    return key.refresh_many(ciphertexts)


def decrypt(key: PrivateKey, ciphertexts: Sequence[mpz], _: np.ndarray) -> list[mpz]:
    return list(map(key.decrypt, ciphertexts))


def compress(key: PublicKey, ciphertexts: Sequence[mpz], shape: np.ndarray) -> list[mpz]:
    """Horner's rule."""
    slots, slot_bits = shape.tolist()
    packed = []
    for start in range(0, len(ciphertexts), slots):
        total = mpz(1)
        for one in reversed(ciphertexts[start : start + slots]):
            total = key.times(total, 1 << slot_bits) * one % key.square
        packed.append(total)
    return packed


def _add_to(sums: list[mpz], places: np.ndarray, ciphertexts: Iterable[mpz], square: mpz) -> list[mpz]:
    for place, one in zip(places.tolist(), ciphertexts, strict=True):
        sums[place] = sums[place] * one % square
    return sums


def histograms(key: PublicKey, ciphertexts: Sequence[mpz], cells: np.ndarray) -> list[mpz]:
    """Rows that agree in a group of columns are added once for the whole group. The groups are then halved."""
    sums = [mpz(1)] * (int(cells.max(initial=-1)) + 1)

    def fill(values: Sequence[mpz], part: np.ndarray) -> None:
        if part.shape[1] == 1:
            _add_to(sums, part[:, 0], values, key.square)
            return
        rows = np.ascontiguousarray(part).view(f"V{part.shape[1] * part.itemsize}").ravel()
        _, first, group = np.unique(rows, return_index=True, return_inverse=True)
        if len(first) < len(part):
            values = _add_to([mpz(1)] * len(first), group, values, key.square)
            part = part[first]
        for half in np.array_split(part, 2, axis=1):
            fill(values, half)

    if cells.size:
        fill(ciphertexts, cells)
    return sums


def plan(rows: int, columns: int, bits: int) -> tuple[int, int, bool]:
    """The cheapest way to a product: its count of multiplications, its window, and whether it is by tables."""
    ways = []
    for window in range(1, 17):
        passes = columns * -(-bits // window)
        ways.append((passes * (rows + 2**window + window), window, False))
        if rows << window <= _MOST_POWERS:
            ways.append((passes * (rows + window) + (rows << window), window, True))
    return min(ways)


def _by_buckets(ciphertexts: Sequence[mpz], square: mpz) -> Callable[[np.ndarray], mpz]:
    """Pippenger: add the rows of each digit, and weigh those sums by a running sum."""

    def weighed(digits: np.ndarray) -> mpz:
        running = mpz(1)
        total = mpz(1)
        for bucket in _add_to([mpz(1)] * (int(digits.max()) + 1), digits, ciphertexts, square)[:0:-1]:
            running = running * bucket % square
            total = total * running % square
        return total

    return weighed


def _by_tables(ciphertexts: Sequence[mpz], square: mpz, window: int) -> Callable[[np.ndarray], mpz]:
    """Straus: each ciphertext's multiples serve all columns, which pays where those are many and the rows few."""
    tables = [[mpz(1)] for _ in ciphertexts]
    for table, one in zip(tables, ciphertexts, strict=True):
        for _ in range(2**window - 1):
            table.append(table[-1] * one % square)

    def weighed(digits: np.ndarray) -> mpz:
        total = mpz(1)
        for table, digit in zip(tables, digits.tolist(), strict=True):
            if digit:
                total = total * table[digit] % square
        return total

    return weighed


def products(key: PublicKey, ciphertexts: Sequence[mpz], matrix: np.ndarray) -> list[mpz]:
    """Each column is shifted to be non-negative, and corrected by a multiple of the plain sum."""
    square = key.square
    lows = matrix.min(axis=0, initial=0)
    shifted = matrix - lows
    _, window, by_tables = plan(len(matrix), matrix.shape[1], int(shifted.max(initial=0)).bit_length())
    weighed = _by_tables(ciphertexts, square, window) if by_tables else _by_buckets(ciphertexts, square)
    negated = gmpy2.invert(key.add(ciphertexts), square) if lows.any() else mpz(1)
    results = []
    for column, low in zip(shifted.T, lows.tolist(), strict=True):
        total = mpz(1)
        for shift in reversed(range(0, int(column.max(initial=0)).bit_length(), window)):
            total = key.times(total, 1 << window) * weighed(column >> shift & (1 << window) - 1) % square
        results.append(total * key.times(negated, -low) % square)
    return results


KERNELS: dict[str, Kernel] = {
    kernel.__name__: kernel for kernel in (encrypt, refresh, decrypt, compress, histograms, products)
}
