"""The bins of a scorecard, and their weight of evidence."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedweave.trees.bins import Bins


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits that is above `low` and at most `high`."""
    if low < 0 <= high:
        return 0.0
    first = -math.ceil(math.log10(max(abs(low), abs(high))))
    rounded = (round(low / 2 + high / 2 + (high - low) / 1000, digits) for digits in range(first, first + 17))
    return next((one for one in rounded if low < one <= high), high)


def readable(cuts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each cut moved, past at most a 400th of the values, to a round number."""
    values = np.sort(values[~np.isnan(values)])
    places = np.searchsorted(values, cuts)
    leeway = len(values) // 400
    lows = values[np.clip(places - 1 - leeway, 0, len(values) - 1)].tolist()
    highs = values[np.clip(places + leeway, 0, len(values) - 1)].tolist()
    return np.unique(np.array([_roundest(low, high) for low, high in zip(lows, highs, strict=True)], float))


def _merged(counts: np.ndarray, most: int, fewest: int) -> np.ndarray:
    """For ordered cells, their groups. Neighbours are joined, the small first, until none is too small or too many."""
    sizes = counts.tolist()
    groups = np.arange(len(counts))
    while len(sizes) > most or (len(sizes) > 1 and min(sizes) < fewest):
        place = min(range(len(sizes) - 1), key=lambda at: (min(sizes[at : at + 2]) >= fewest, sum(sizes[at : at + 2])))
        sizes[place : place + 2] = [sizes[place] + sizes[place + 1]]
        groups[groups > place] -= 1
    return groups


def _grouped(counts: np.ndarray, most: int, fewest: int, *, ordered: bool) -> np.ndarray:
    """Cell 0 holds the gaps. It gets the rare categories too, and joins the largest group if it is still too small.

    Without any row, it has no group: -1.
    """
    if ordered:
        groups = np.append(0, 1 + _merged(counts[1:], most, fewest))
    else:
        common = np.argsort(-counts[1:], kind="stable")[: min(most, int((counts[1:] >= fewest).sum()))] + 1
        groups = np.where(np.isin(np.arange(len(counts)), common), np.arange(len(counts)), 0)
    unseen = (groups == 0) & (counts[groups == 0].sum() == 0)
    for _ in range(2):
        sizes = np.bincount(groups, counts)
        groups = np.where(sizes[groups] < fewest, sizes.argmax(), groups)
    return np.where(unseen, -1, np.unique(groups, return_inverse=True)[1])


@dataclass(frozen=True)
class Coarse:
    """Groups of the cells of fine `Bins`, found without labels. All columns' groups are numbered in one row."""

    bins: Bins
    groups: np.ndarray
    """`[bins.size]`. It is -1 for gaps and categories that no training row had."""

    @classmethod
    def fit(cls, bins: Bins, codes: np.ndarray, most: int, fewest: int) -> "Coarse":
        """A column gets `most` groups and one for gaps at most, each of `fewest` rows at least."""
        counts = np.split(np.bincount((codes + bins.starts).ravel(), minlength=bins.size), bins.starts[1:])
        parts = [_grouped(one, most, fewest, ordered=index < len(bins.cuts)) for index, one in enumerate(counts)]
        firsts = np.cumsum([0, *(part.max() + 1 for part in parts[:-1])])
        groups = [np.where(part >= 0, part + first, part) for part, first in zip(parts, firsts, strict=True)]
        return cls(bins, np.concatenate(groups))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Coarse":
        return cls(Bins.from_arrays(arrays), arrays["groups"])

    def arrays(self) -> dict[str, np.ndarray]:
        return self.bins.arrays() | {"groups": self.groups}

    @property
    def columns(self) -> np.ndarray:
        """For each group, its column."""
        groups, cells = np.unique(self.groups, return_index=True)
        return np.repeat(np.arange(len(self.bins.widths)), self.bins.widths)[cells[groups >= 0]]

    def of(self, codes: np.ndarray) -> np.ndarray:
        """`[num_rows, num_columns]`: each value's group."""
        return self.groups[codes + self.bins.starts]

    def describe(self, group: int, categories: Sequence[Sequence[str]]) -> str:
        column = int(self.columns[group])
        cells = np.flatnonzero(self.groups == group) - self.bins.starts[column]
        has_gaps = cells[0] == 0
        cells = cells[cells > 0] - 1
        place = column - len(self.bins.cuts)
        if place >= 0:
            names = [categories[place][number] for number in self.bins.categories[place][cells]]
            return " | ".join([*names, "(missing or other)"] if has_gaps else names)
        ends = [-np.inf, *self.bins.cuts[column].tolist(), np.inf]
        ranges = [f"[{ends[cells[0]]:.15g}, {ends[cells[-1] + 1]:.15g})"] if len(cells) else []
        return " | ".join([*ranges, "(missing)"] if has_gaps else ranges)


def weigh_evidence(bad: np.ndarray, sizes: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each group's weight of evidence, which is positive where bad rows gather, and each column's information value."""
    shares = [
        np.maximum(counts, 0.5) / np.maximum(np.bincount(columns, counts), 0.5)[columns]
        for counts in (bad, sizes - bad)
    ]
    weights = np.log(shares[0] / shares[1])
    return weights, np.bincount(columns, (shares[0] - shares[1]) * weights)
