"""Quantile bins found from counts alone, so that rows held in several places give the bins of all together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

Total = Callable[[np.ndarray], np.ndarray]
"""Adds an array of counts up over all who hold rows."""

MOST_BINS = 255
"""Of one column. With the bin for gaps, a code fits a byte."""

_FEWEST_DRAWN = 16
_STEP = 4
"""Bits of a value that one pass resolves."""
_SIGN = np.uint64(1 << 63)


def _ragged(name: str, parts: Sequence[np.ndarray], dtype: type) -> dict[str, np.ndarray]:
    ends = np.cumsum([len(part) for part in parts], dtype=np.int64)
    return {name: np.concatenate([np.zeros(0, dtype), *parts]), f"{name} ends": ends}


@dataclass(frozen=True)
class Bins:
    """Columns of numbers come first, then those of categories. In each, bin 0 holds the gaps."""

    cuts: Sequence[np.ndarray]
    """For each column of numbers, the values at which the second and each later bin starts."""
    categories: Sequence[np.ndarray]
    """For each column of categories, the numbers of those that have a bin. Any other counts as a gap."""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Bins":
        return cls(*(np.split(arrays[name], arrays[f"{name} ends"])[:-1] for name in ("cuts", "categories")))

    def arrays(self) -> dict[str, np.ndarray]:
        return _ragged("cuts", self.cuts, np.float64) | _ragged("categories", self.categories, np.int64)

    @cached_property
    def widths(self) -> np.ndarray:
        """A table without columns gets one that holds only gaps."""
        return np.array([len(one) + 2 for one in self.cuts] + [len(one) + 1 for one in self.categories] or [1])

    @cached_property
    def starts(self) -> np.ndarray:
        """Of each column in a histogram, where all columns' bins lie in one row."""
        return np.cumsum(self.widths) - self.widths

    @property
    def size(self) -> int:
        return int(self.widths.sum())

    def drawn(self, share: float, seed: int) -> tuple[np.ndarray, "Bins"]:
        """The positions and bins of that share of the columns of numbers, and of all columns of categories."""
        count = max(_FEWEST_DRAWN, round(share * len(self.cuts)))
        if count >= len(self.cuts):
            return np.arange(len(self.widths)), self
        # Each role draws for itself, and only the raw stream is the same in every release of numpy.
        numbers = np.sort(np.argsort(np.random.PCG64(seed).random_raw(len(self.cuts)), kind="stable")[:count])
        columns = np.append(numbers, np.arange(len(self.cuts), len(self.widths)))
        return columns, Bins([self.cuts[index] for index in numbers], self.categories)

    def codes(self, count: int, numbers: Sequence[np.ndarray], categories: Sequence[np.ndarray]) -> np.ndarray:
        """`[count, num_columns]`. A gap is NaN among numbers, and -1 among categories."""
        codes = np.zeros((count, len(self.widths)), np.uint8)
        for index, (cuts, values) in enumerate(zip(self.cuts, numbers, strict=True)):
            codes[:, index] = np.where(np.isnan(values), 0, np.searchsorted(cuts, values, "right") + 1)
        for index, (kept, values) in enumerate(zip(self.categories, categories, strict=True), len(self.cuts)):
            codes[:, index] = np.where(np.isin(values, kept), np.searchsorted(kept, values) + 1, 0)
        return codes


def ordered_keys(values: np.ndarray) -> np.ndarray:
    """Unsigned integers in the order of the values. Adding zero turns -0 into 0."""
    bits = (values.astype(np.float64) + 0.0).view(np.uint64)
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)


def values_of_keys(keys: np.ndarray) -> np.ndarray:
    keys = np.clip(keys, *ordered_keys(np.array([np.finfo(float).min, np.finfo(float).max])))
    return np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float64)


@dataclass(frozen=True)
class Repeats:
    """Some rows, each of which stands for a whole number of rows."""

    times: np.ndarray
    hidden: bool
    """Whether the least number of rows in a cell protects them, so that for it each counts once."""


class _SortedKeys:
    """Of a column's values, without the gaps. Each row counts once, or as many `times` as it is repeated."""

    def __init__(self, values: np.ndarray, times: np.ndarray | None = None) -> None:
        known = ~np.isnan(values)
        keys = ordered_keys(values[known])
        self.keys = np.sort(keys)
        self._before = (
            None if times is None else np.append(0, np.cumsum(times[known][np.argsort(keys)], dtype=np.int64))
        )

    def repeated(self, places: np.ndarray) -> np.ndarray:
        """How many rows the keys before each place stand for."""
        return places if self._before is None else self._before[places]


class _Cells:
    """One column's histogram over ranges of keys. Only crowded cells are cut finer, so outliers cost nothing."""

    def __init__(self, values: np.ndarray, bins: int, least: int, repeats: Repeats | None) -> None:
        self._own = _SortedKeys(values, repeats.times if repeats else None)
        self._bins = bins
        self._least = least
        self._counts_twice = bool(repeats and repeats.hidden)
        self._crowded = np.zeros(1, np.uint64)
        self._limit = 0.0
        self._settled: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def count_own(self, shift: int) -> np.ndarray:
        """The own rows in each part of `2**shift` keys of the crowded cells, and perhaps again without repeats."""
        self._low = (self._crowded[:, None] + (np.arange(2**_STEP, dtype=np.uint64) << np.uint64(shift))).ravel()
        self._high = self._low + np.uint64(2**shift - 1)
        starts = np.searchsorted(self._own.keys, self._low)
        ends = np.searchsorted(self._own.keys, self._high, "right")
        counts = self._own.repeated(ends) - self._own.repeated(starts)
        return np.append(counts, ends - starts) if self._counts_twice else counts

    def refine(self, counts: np.ndarray, *, last: bool) -> None:
        counts, rows = np.split(counts, 2) if self._counts_twice else (counts, counts)
        self._limit = self._limit or counts.sum() / (2 * self._bins)
        crowded = (counts > self._limit) & (rows > self._least) & (not last)
        settled = (counts > 0) & ~crowded
        self._settled.append((self._low[settled], self._high[settled], counts[settled]))
        self._crowded = self._low[crowded]

    def cuts(self) -> np.ndarray:
        low, high, counts = map(np.concatenate, zip(*self._settled, strict=True))
        order = np.argsort(low)
        below = values_of_keys(high[order][:-1])
        above = values_of_keys(low[order][1:])
        counts = counts[order]
        cuts = np.clip(below / 2 + above / 2, np.nextafter(below, np.inf), above)
        if len(counts) <= self._bins:
            return cuts
        # Cut after each cell that passes a quantile, and also before one that passes two, such as a common zero.
        passed = np.diff(np.cumsum(counts) * self._bins // counts.sum(), prepend=0)
        return cuts[(passed[:-1] > 0) | (passed[1:] > 1)]


def _summed(parts: Sequence[np.ndarray], total: Total) -> list[np.ndarray]:
    sizes = [len(part) for part in parts]
    if not sum(sizes):
        return list(parts)
    return np.split(total(np.concatenate(parts)).astype(np.int64), np.cumsum(sizes)[:-1])


def number_cuts(
    columns: Sequence[np.ndarray], bins: int, least: int, total: Total, repeats: Repeats | None = None
) -> list[np.ndarray]:
    """At most `bins - 1` cuts for each column, in up to 16 sums. No cell of `least` rows or fewer is looked into."""
    cells = [_Cells(values, bins, least, repeats) for values in columns]
    for shift in range(64 - _STEP, -1, -_STEP):
        for one, counts in zip(cells, _summed([one.count_own(shift) for one in cells], total), strict=True):
            one.refine(counts, last=not shift)
    return [one.cuts() for one in cells]


def common_categories(
    columns: Sequence[np.ndarray], sizes: Sequence[int], total: Total, repeats: Repeats | None = None
) -> list[np.ndarray]:
    """The categories that get a bin: all, or the most frequent. Only columns with too many are counted."""
    own = [
        np.bincount(values + 1, repeats.times if repeats else None, size + 1)[1:].astype(int)
        if size > MOST_BINS
        else np.zeros(0, int)
        for values, size in zip(columns, sizes, strict=True)
    ]
    return [
        np.sort(np.argsort(-counts, kind="stable")[:MOST_BINS]) if len(counts) else np.arange(size)
        for counts, size in zip(_summed(own, total), sizes, strict=True)
    ]


@dataclass(frozen=True)
class ColumnValues:
    """What trees read of some rows, whatever those are rows of. A gap is NaN, or -1 among categories."""

    count: int
    numbers: Sequence[np.ndarray]
    categories: Sequence[np.ndarray]
    category_counts: Sequence[int]
    """For each column of categories, how many there are."""

    @staticmethod
    def without_rows(numbers: int, category_counts: Sequence[int]) -> "ColumnValues":
        """For a role that takes part in the sums, and has nothing to add."""
        return ColumnValues(0, [np.zeros(0)] * numbers, [np.zeros(0, int)] * len(category_counts), category_counts)

    def at(self, rows: np.ndarray) -> Self:
        numbers = [column[rows] for column in self.numbers]
        categories = [column[rows] for column in self.categories]
        return replace(self, count=len(rows), numbers=numbers, categories=categories)

    def bins(self, most: int, fewest: int, total: Total = np.asarray, repeats: Repeats | None = None) -> Bins:
        """Of these rows or, given how to add counts up, of all holders' rows together."""
        cuts = number_cuts(self.numbers, most, fewest, total, repeats)
        return Bins(cuts, common_categories(self.categories, self.category_counts, total, repeats))

    def codes(self, bins: Bins) -> np.ndarray:
        return bins.codes(self.count, self.numbers, self.categories)
