"""The batched oblivious PRF of Kolesnikov, Kumaresan, Rosulek and Trieu (CCS 2016), on AES.

It extends `WIDTH` oblivious transfers to one PRF for each bin of a table. The asker puts a code word c in each bin,
and gets a random row t. The holder has a secret row s, and gets q = t ^ (c & s). The value of a code word c' in that
bin is the hash of q ^ (c' & s). For c' = c that is the hash of t. For any other it depends on the bits of s at which
the two words differ: about 256, and fewer than 128 once in 2^102.
"""

import os
from collections.abc import Iterable, Sequence
from hashlib import blake2b

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedweave.crypto.base_transfers import Chooser, both_seeds
from fedweave.crypto.keys import KeyPair, derive_key
from fedweave.crypto.masks import Stream

WIDTH = 512
WORD = np.dtype("<u8")
WORDS = WIDTH // 64
"""A row is so many of `WORD`."""
_LOW_HALVES = {shift: sum(1 << bit for bit in range(64) if not bit & shift) for shift in (32, 16, 8, 4, 2, 1)}


def digests(texts: Iterable[bytes]) -> np.ndarray:
    """`[texts, 2]` of words: the first 128 bits of BLAKE2b."""
    whole = b"".join(map(blake2b.digest, map(blake2b, texts)))
    return np.frombuffer(whole, WORD).reshape(-1, 8)[:, :2].copy()


class Code:
    """Random functions of an id's digest, for each table: its bin and its code word. Both sides have the `seed`."""

    def __init__(self, seed: bytes) -> None:
        self._seed = seed

    def _block(self, ids: np.ndarray, *purpose: str | int) -> np.ndarray:
        cipher = Cipher(algorithms.AES(derive_key(self._seed, *purpose)), modes.ECB())
        return np.frombuffer(cipher.encryptor().update(ids.tobytes()), WORD).reshape(-1, 2)

    def bins(self, ids: np.ndarray, table: int, size: int) -> np.ndarray:
        return (self._block(ids, "bin", table)[:, 0] % np.uint64(size)).astype(np.int64)

    def words(self, ids: np.ndarray, table: int) -> np.ndarray:
        return np.hstack([self._block(ids, "code", table, part) for part in range(WORDS // 2)])


def transposed(columns: np.ndarray) -> np.ndarray:
    """From `[WIDTH, count]` of words, which it spoils, to `[64 * count, WORDS]`.

    Bit j of row `bit * count + word` is that bit of `columns[j, word]`.
    """
    count = columns.shape[1]
    for square in columns.reshape(WORDS, 64, count):
        for shift, mask in _LOW_HALVES.items():
            upper, lower = square.reshape(-1, 2, shift * count).swapaxes(0, 1)
            swapped = ((upper >> np.uint64(shift)) ^ lower) & np.uint64(mask)
            lower ^= swapped
            upper ^= swapped << np.uint64(shift)
    return np.ascontiguousarray(columns.reshape(WORDS, -1).T)


class _Rows:
    """The rows of a matrix whose columns are the keystreams of these seeds. Both sides draw the same counts."""

    def __init__(self, seeds: Sequence[bytes]) -> None:
        self._streams = list(map(Stream, seeds))

    def draw(self, count: int) -> np.ndarray:
        columns = np.empty((WIDTH, -(-count // 64)), WORD)
        for stream, column in zip(self._streams, columns, strict=True):
            stream.fill(column)
        return transposed(columns)[:count]


def values(rows: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """`[rows, 2]` of words: each row's hash, with the number of its bin among those of all tables."""
    numbered = np.empty((len(rows), WORDS + 1), WORD)
    numbered[:, :WORDS] = rows
    numbered[:, WORDS] = bins
    return digests(numbered.view(f"V{8 * WORDS + 8}").ravel().tolist())


class Asker:
    """Learns one value in each bin. `points` are the holder's, and `public` is for the holder."""

    def __init__(self, points: np.ndarray) -> None:
        key = KeyPair()
        self.public = key.public
        self._zeros, self._ones = map(_Rows, both_seeds(key, points))

    def ask(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For the next bins' code words: the rows t, and the corrections for the holder, to whom they look random."""
        rows = self._zeros.draw(len(words))
        return rows, rows ^ self._ones.draw(len(words)) ^ words


class Holder:
    """Can work out the value of any code word in any bin."""

    def __init__(self) -> None:
        secret = os.urandom(WIDTH // 8)
        self._secret = np.frombuffer(secret, WORD)
        self._chooser = Chooser(np.unpackbits(np.frombuffer(secret, np.uint8), bitorder="little").astype(bool))
        self.points = self._chooser.points

    def begin(self, public: bytes) -> None:
        """With the asker's public key."""
        self._chosen = _Rows(self._chooser.seeds(public))

    def keys(self, corrections: np.ndarray) -> np.ndarray:
        """The next bins' rows q."""
        return self._chosen.draw(len(corrections)) ^ (corrections & self._secret)

    def evaluate(self, keys: np.ndarray, words: np.ndarray, bins: np.ndarray) -> np.ndarray:
        return values(keys ^ (words & self._secret), bins)
