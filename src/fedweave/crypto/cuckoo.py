"""Cuckoo hashing into three tables with no stash: each item has a bin in each table, and takes one of them."""

import math

import numpy as np

TABLES = 3
EMPTY = -1
_BINS_FOR_AN_ITEM = 0.54
_FEWEST_BINS = 2048
_MOST_STEPS = 1000


def table_size(items: int) -> int:
    """The bins in each table, with which random bins leave no placement less than once in 2^40.

    By Hall's theorem that takes s items among s - 1 bins. A test sums the chances of all such sets.
    """
    return max(math.ceil(_BINS_FOR_AN_ITEM * items), _FEWEST_BINS)


def place(bins: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray | None:
    """From `[TABLES, items]` of bins, `[TABLES, size]` of items. None if the walk finds no placement.

    All items without a bin move at once. One of those that want the same bin gets it, and evicts the one there.
    """
    held = np.full(TABLES * size, EMPTY)
    table = rng.integers(0, TABLES, len(bins[0]))
    homeless = np.arange(bins.shape[1])
    for _ in range(_MOST_STEPS):
        if not len(homeless):
            return held.reshape(TABLES, size)
        tried = (table[homeless] + rng.integers(1, TABLES, len(homeless))) % TABLES
        table[homeless] = tried
        wanted = tried * size + bins[tried, homeless]
        before = held[wanted]
        held[wanted] = homeless
        has_won = held[wanted] == homeless
        homeless = np.concatenate([homeless[~has_won], before[has_won & (before != EMPTY)]])
    return None
