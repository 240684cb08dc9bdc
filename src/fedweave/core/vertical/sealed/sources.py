"""The columns on which a vertical tree can split. Each has an owner, which alone learns the column and the cut."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from fedweave.mpc import Bits, Mpc, Shared, concatenate
from fedweave.mpc.base import inner
from fedweave.training.sealed.ranks import codes as rank_codes
from fedweave.training.sealed.shared_columns import CODE_BITS
from fedweave.trees.bins import Bins, ColumnValues, number_cuts

_CATEGORIES = 32
"""Of one column, at most this many are split on."""


def own_bins(values: ColumnValues, most: int, least: int) -> Bins:
    """From all common rows, since their owner does not know which of them train."""
    common = []
    for column, size in zip(values.categories, values.category_counts, strict=True):
        counts = np.bincount(column[column >= 0], minlength=size)
        leading = np.argsort(-counts, kind="stable")[:_CATEGORIES]
        common.append(np.sort(leading[counts[leading] >= least]))
    return Bins(number_cuts(values.numbers, most, least, np.asarray), common)


def own_codes(values: ColumnValues, bins: Bins) -> np.ndarray:
    """`[columns, rows]`: a number's bin, with 0 for a gap; and for each category 2 where a row has it, and else 1."""
    codes = values.codes(bins).T
    flags = [
        (codes[column] == code + 1) + np.uint8(1)
        for column, kept in enumerate(bins.categories, len(bins.cuts))
        for code in range(len(kept))
    ]
    return np.vstack([codes[: len(bins.cuts)], *flags])


def written_columns(bins: Bins) -> np.ndarray:
    """For each column of `own_codes`, the one of the values from which it comes."""
    return np.repeat(
        np.arange(len(bins.cuts) + len(bins.categories)), [1] * len(bins.cuts) + list(map(len, bins.categories))
    )


def highest_codes(bins: Bins) -> np.ndarray:
    return np.array([len(cuts) + 1 for cuts in bins.cuts] + [2] * sum(map(len, bins.categories)), int)


def ranks(codes: np.ndarray, bins: Bins) -> np.ndarray:
    """As whole numbers of `CODE_BITS`, with a gap in the middle."""
    return rank_codes(np.where(codes, (codes - 1.0) / np.maximum(highest_codes(bins) - 1, 1)[:, None], 0.5))


class Source(ABC):
    """Some of one owner's columns. A choice is `[2, splits]`, their columns above their cuts, and only it has one."""

    def __init__(self, mpc: Mpc, owner: str, width: int, rows: int) -> None:
        self.mpc = mpc
        self.owner = owner
        self.width = width
        self.rows = rows

    @abstractmethod
    def shared(self, columns: slice) -> Shared: ...

    @abstractmethod
    def goes_left(self, splits: int, choice: np.ndarray | None, rows: slice) -> Bits: ...


class Known(Source):
    """The owner's own columns, which it compares in the clear."""

    def __init__(self, mpc: Mpc, owner: str, width: int, rows: int, codes: np.ndarray | None) -> None:
        super().__init__(mpc, owner, width, rows)
        self._codes = codes if mpc.name == owner else None

    def shared(self, columns: slice) -> Shared:
        own = None if self._codes is None else self._codes[columns]
        return self.mpc.share(self.owner, (columns.stop - columns.start, self.rows), own)

    def goes_left(self, splits: int, choice: np.ndarray | None, rows: slice) -> Bits:
        own = None if self._codes is None or choice is None else self._codes[choice[0], rows] < choice[1][:, None]
        return self.mpc.share_bits(self.owner, (splits, rows.stop - rows.start), own)


class Hidden(Source):
    """The means of the owner's columns over all parties' edges, which nobody knows. It picks one out obliviously."""

    def __init__(self, mpc: Mpc, owner: str, columns: Shared) -> None:
        super().__init__(mpc, owner, *columns.shape)
        self._columns = columns
        pieces = [mpc.mask(columns[block])[0] for block in mpc.blocks(*columns.shape)]
        self._by_row = concatenate([*mpc.mask(columns[:0]), *pieces]).moved(0, 1)

    def shared(self, columns: slice) -> Shared:
        return self._columns[columns]

    def goes_left(self, splits: int, choice: np.ndarray | None, rows: slice) -> Bits:
        mpc = self.mpc
        own = None if choice is None else np.column_stack([choice[0][:, None] == np.arange(self.width), choice[1]])
        picked = mpc.share(self.owner, (splits, self.width + 1), own)
        values = mpc.product(mpc.mask(picked[:, :-1])[0], self._by_row[rows], inner)
        return mpc.below(values - picked[:, -1:], [0], CODE_BITS + 2)[0]


def all_sides(sources: Sequence[Source], whose: np.ndarray, choices: np.ndarray, rows: slice) -> Bits:
    """`[splits, rows]`. `whose` numbers each split's source; a role's `choices` hold only where it is the owner."""
    pieces = []
    for number in np.unique(whose).tolist():
        source = sources[number]
        own = choices[:, whose == number] if source.mpc.name == source.owner else None
        pieces.append(source.goes_left(int(np.sum(whose == number)), own, rows))
    return concatenate(pieces)[np.argsort(np.argsort(whose, kind="stable"))]
