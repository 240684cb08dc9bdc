"""How the parties pool what they know of their columns, so that no total shows the value of a few rows."""

from collections.abc import Callable, Sequence

import numpy as np

Total = Callable[[np.ndarray], np.ndarray]
"""Adds an array up over the parties. Counts come as integers, which are cheaper to sum."""
Column = Callable[[int], np.ndarray]
"""Gives a party's values in the column with this number."""

_RUNGS = np.array([10, 14, 20, 30, 40, 60, 80])


def in_runs(histogram: np.ndarray, least: int) -> list[np.ndarray]:
    """The occupied bins, from the top down, in runs of `least` rows or more. None if there are fewer in all."""
    occupied = np.flatnonzero(histogram)[::-1]
    rows = np.cumsum(histogram[occupied])
    ends = []
    taken = 0
    while len(rows) and rows[-1] - taken >= least:
        ends.append(int(np.searchsorted(rows, taken + least)) + 1)
        taken = rows[ends[-1] - 1]
    return np.split(occupied, ends[:-1]) if ends else []


def ladder(least: int, rows: int) -> np.ndarray:
    """The ranks, counted from the top, at which a column's sizes are told. They lie `least` or more apart."""
    multiples = np.concatenate([[1, 2, 3, 4, 6, 8], *(_RUNGS * 10**power for power in range(len(str(rows))))])
    return least * multiples[: max(1, np.searchsorted(least * multiples, rows, "right"))]


def tails(histograms: np.ndarray) -> np.ndarray:
    """The rows in each bin and above it."""
    return np.cumsum(histograms[:, ::-1], axis=1)[:, ::-1]


def from_ladder(bins: np.ndarray, ranks: np.ndarray, size: int) -> np.ndarray:
    """Histograms with these `[columns, ranks]` numbers of bins whose tail reaches each rank."""
    histograms = np.zeros((len(bins), size + 1), np.int64)
    np.add.at(histograms, (np.arange(len(bins))[:, None], bins), np.diff(ranks, prepend=0))
    return histograms[:, 1:]


class Pool:
    """By opened sums. Called, it is a `Total`. Every role makes the same calls, and gets the same answers.

    Args:
        least: the fewest rows whose values a total may show. With 1, all is exact.
        rows: a bound on the rows of all parties.
    """

    opens_sums = True

    def __init__(self, total: Total, least: int = 1, rows: int = 0) -> None:
        self._total = total
        self.least = least
        self.rows = rows

    def __call__(self, own: np.ndarray) -> np.ndarray:
        return self._total(own).reshape(own.shape)

    def reach(self, counts: np.ndarray, limits: np.ndarray | int) -> np.ndarray:
        """Whether each of the summed counts is at least its limit."""
        return self(counts) >= limits

    def counts(self, own: np.ndarray) -> np.ndarray:
        return self(own)

    def sizes(self, histograms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Summed histograms whose first bin counts zeros, and whether enough rows lie in the other bins.

        A party first moves its rows together, so that no bin has only a few.
        """
        if self.least == 1:
            summed = self(histograms)
            return summed, np.ones(len(summed), bool)
        own = np.zeros((len(histograms), histograms.shape[1] + 1), np.int64)
        own[:, 0] = histograms[:, 1:].sum(axis=1)
        own[:, 1] = histograms[:, 0]
        for moved, histogram in zip(own[:, 2:], histograms[:, 1:], strict=True):
            for run in in_runs(histogram, self.least):
                moved[run[np.searchsorted(np.cumsum(histogram[run]), self.least)]] = histogram[run].sum()
        summed = self(own)
        return self.on_ladder(summed[:, 1:]), summed[:, 0] >= self.least

    def on_ladder(self, histograms: np.ndarray) -> np.ndarray:
        ranks = ladder(self.least, self.rows)
        return from_ladder((tails(histograms)[:, None] >= ranks[:, None]).sum(axis=2), ranks, histograms.shape[1])

    def moments(
        self, columns: Column, centres: Sequence[float], weights: Column | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each column's mean and deviation. A deviation is exact only around a centre near the mean."""
        counts, offsets, squares = self(own_moments(columns, centres, weights))
        shifts = offsets / np.maximum(counts, 1)
        return centres + shifts, np.sqrt(np.maximum(squares / np.maximum(counts, 1) - shifts**2, 0))

    def root_mean_squares(self, counts: np.ndarray, squares: np.ndarray) -> np.ndarray:
        counts, squares = self(np.array([counts, squares], float))
        return np.sqrt(squares / np.maximum(counts, 1))


def own_moments(columns: Column, centres: Sequence[float], weights: Column | None = None) -> np.ndarray:
    """`[3, columns]`: the count, and the sums of the offsets from each centre and of their squares."""

    def of(index: int, offsets: np.ndarray) -> list[float]:
        if weights is None:
            return [len(offsets), offsets.sum(), np.square(offsets).sum()]
        return [weights(index) @ offsets**power for power in range(3)]

    found = [of(index, columns(index) - centre) for index, centre in enumerate(centres)]
    return np.array(found, float).reshape(-1, 3).T


def as_pool(total: Total) -> Pool:
    return total if isinstance(total, Pool) else Pool(total)
