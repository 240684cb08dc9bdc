"""A text column as hashed words. Parties need no shared vocabulary, and so disclose none."""

import re
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
"""Thai, Japanese and Chinese, whose characters each count as a word."""
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"
"""Accents and Indic vowel signs belong to their word, though `re` takes them for no letters."""
_LETTER = rf"(?:[^\W{_UNSPACED}]|[{_MARKS}])"
_WORD = re.compile(rf"{_LETTER}+(?:'{_LETTER}+)?|\S")
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def words_of(text: str) -> list[str]:
    """In lower case. Each punctuation mark and emoji is a word of its own."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'"))


def without_rare_ngrams(matrix: Any, buckets: int, training: np.ndarray, min_count: int) -> Any:
    """A copy in which the `training` rows, a mask, lack each n-gram that fewer than `min_count` of them have.

    The n-grams are the first `buckets` columns of the CSR `matrix`.
    """
    trains = np.repeat(training, np.diff(matrix.indptr))
    is_rare = np.bincount(matrix.indices[trains], minlength=matrix.shape[1]) < min_count
    is_rare[buckets:] = False
    common = matrix.copy()
    common.data[trains & is_rare[matrix.indices]] = 0
    common.eliminate_zeros()
    return common


@dataclass(frozen=True)
class Texts:
    """Text i is `hashes[offsets[i]:offsets[i + 1]]`, the CRC-32 of each of its words."""

    hashes: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Texts":
        rows = [np.array([zlib.crc32(word.encode()) for word in words_of(text)], np.uint32) for text in texts]
        return cls(np.concatenate(rows), np.cumsum([0, *map(len, rows)]))

    @classmethod
    def joined(cls, parts: Sequence["Texts"]) -> "Texts":
        lengths = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
        return cls(np.concatenate([part.hashes for part in parts]), lengths.cumsum())

    def ngrams(self, longest: int, buckets: int, dtype: str) -> Any:
        """CSR `[num_texts, buckets]`: which n-grams each text has, scaled to length one."""
        count = len(self.offsets) - 1
        owner = np.repeat(np.arange(count), np.diff(self.offsets))
        hashes = np.zeros(len(owner), np.uint64)
        rows = []
        columns = []
        for skipped in range(min(longest, len(owner) + 1)):
            starts = len(owner) - skipped
            hashes = (hashes[:starts] ^ self.hashes[skipped:]) * _MIXER
            whole = owner[:starts] == owner[skipped:]
            rows.append(owner[:starts][whole])
            columns.append((hashes[whole] >> np.uint64(32)).astype(np.int64) % buckets)
        places = np.concatenate(rows), np.concatenate(columns)
        matrix = scipy.sparse.csr_array((np.ones(len(places[0]), dtype), places), (count, buckets))
        sizes = np.diff(matrix.indptr)
        matrix.data[:] = np.repeat(np.maximum(sizes, 1) ** -0.5, sizes)
        return matrix

    def padded(self, rows: np.ndarray, buckets: int) -> np.ndarray:
        """`[len(rows), most words]`: each word as a number from 1 to `buckets - 1`, then zeros."""
        starts = self.offsets[rows, None]
        ends = self.offsets[rows + 1, None]
        places = starts + np.arange((ends - starts).max(initial=1))
        words = np.zeros(places.shape, np.int64)
        filled = places < ends
        words[filled] = self.hashes[places[filled]] % (buckets - 1) + 1
        return words
