"""Grows trees level by level, from histograms alone."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from fedweave.trees.bins import Bins
from fedweave.trees.forest import TreeBatch
from fedweave.trees.gradients import SCALE

_LEAST_CURVATURE = 1e-3 * SCALE
_LEAST_GAIN = 1e-9
_SUPPORT = 10
"""The rows that a category needs in a node before its own gradient says on which side it belongs."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    depth: int
    leaf_rows: int
    l2: float
    rate: float


def usual_leaf_rows(train_rows: int) -> int:
    return min(20, max(5, train_rows // 20))


@dataclass(frozen=True)
class Split:
    column: int
    left: np.ndarray
    """A mask of the column's bins."""
    gain: float
    sums: np.ndarray
    """`[2, 3]`: the terms of each side."""


def newton_step(sums: np.ndarray, l2: float) -> np.ndarray:
    """Minus the Newton step of a leaf with these terms."""
    return sums[0] / np.maximum(sums[1] + l2 * SCALE, _LEAST_CURVATURE)


def _order(histogram: np.ndarray, total: np.ndarray, bins: Bins, column: np.ndarray, l2: float) -> np.ndarray:
    """Numbers keep their order. The best split of categories is a cut in the order of their steps (Fisher, 1958)."""
    first = bins.starts[len(bins.cuts)]
    part = histogram[:, first:]
    key = np.where(part[2] >= _SUPPORT, newton_step(part, l2), newton_step(total, l2))
    return np.concatenate([np.arange(first), first + np.lexsort((key, column[first:]))])


def best_split(histogram: np.ndarray, bins: Bins, limits: Limits) -> Split | None:
    """Of one node, from its `int64` histogram `[3, bins.size]`. Of equal gains the first wins."""
    column = np.repeat(np.arange(len(bins.widths)), bins.widths)
    total = histogram[:, : bins.widths[0]].sum(axis=1, keepdims=True)
    order = _order(histogram, total, bins, column, limits.l2) if bins.categories else np.arange(bins.size)
    # Every column's bins add up to the node's total, so one running sum serves all columns.
    left = np.cumsum(histogram[:, order], axis=1) - column * total
    holds_numbers = np.arange(len(bins.widths)) < len(bins.cuts)
    gaps = np.where(holds_numbers, histogram[:, bins.starts], 0)
    if gaps[2].any():
        left = np.hstack([left, left - gaps[:, column]])
    right = total - left
    gains = (
        left[0] * newton_step(left, limits.l2)
        + right[0] * newton_step(right, limits.l2)
        - total[0] * newton_step(total, limits.l2)
    )
    gains[np.minimum(left[2], right[2]) < limits.leaf_rows] = 0
    best = int(gains.argmax())
    gain = gains[best] / (2 * SCALE)
    if gain <= _LEAST_GAIN:
        return None
    gaps_right, last = divmod(best, bins.size)
    chosen = column[last]
    start = bins.starts[column[last]]
    mask = np.zeros(bins.widths[chosen], bool)
    mask[order[start + gaps_right : last + 1] - start] = True
    # Gaps and categories that the node has not seen follow most of its rows.
    unseen = histogram[2, start : start + len(mask)] == 0
    unseen[1:] &= chosen >= len(bins.cuts)
    mask[unseen] = left[2, best] >= right[2, best]
    return Split(int(chosen), mask, gain, np.stack([left[:, best], right[:, best]]))


class _Growth:
    """One round's trees in the making. Give `grow` the histograms of `wanted` until that is empty.

    Of two children only the smaller is wanted: the other's histogram is its parent's minus that one.
    """

    def __init__(self, bins: Bins, limits: Limits, outputs: int) -> None:
        self.batch = TreeBatch.of_leaves(outputs, bins)
        self.wanted = np.arange(outputs)
        self._bins = bins
        self._limits = limits
        self._depth = 0
        self._siblings: list[tuple[int, np.ndarray]] = []
        """For each wanted child: its sibling, and their parent's histogram."""

    def grow(self, histograms: np.ndarray) -> None:
        limits = self._limits
        histograms = histograms.astype(np.int64)
        level = dict(zip(self.wanted.tolist(), histograms, strict=True))
        if self._depth:
            level |= {node: parent - own for (node, parent), own in zip(self._siblings, histograms, strict=True)}
        else:
            totals = histograms[:, :, : self._bins.widths[0]].sum(axis=2)
            self.batch.value[:] = -limits.rate * newton_step(totals.T, limits.l2)
        found = ((node, best_split(level[node], self._bins, limits)) for node in sorted(level))
        splits = {node: split for node, split in found if split}

        first = len(self.batch)
        wanted = []
        batch = TreeBatch.joined([self.batch, TreeBatch.of_leaves(2 * len(splits), self._bins)])
        self.batch = batch
        self._depth += 1
        self._siblings = []
        for child, (node, split) in zip(range(first, len(batch), 2), splits.items(), strict=True):
            bits = np.packbits(split.left, bitorder="little")
            batch.column[node] = split.column
            batch.child[node] = child
            batch.gain[node] = split.gain
            batch.left[node, : len(bits)] = bits
            batch.value[child : child + 2] = -limits.rate * newton_step(split.sums.T, limits.l2)
            if self._depth < limits.depth and split.sums[:, 2].max() >= 2 * limits.leaf_rows:
                smaller = int(split.sums[:, 2].argmin())
                wanted.append(child + smaller)
                self._siblings.append((child + 1 - smaller, level[node]))
        self.wanted = np.array(wanted, np.int64)


class HistogramSource(ABC):
    """Knows the rows, or can ask those who do."""

    @abstractmethod
    def start(self, number: int) -> Bins:
        """Put every row at the roots of this round's trees. Returns the bins of the columns that they may split."""

    @abstractmethod
    def histograms(self, nodes: np.ndarray) -> np.ndarray:
        """`[len(nodes), 3, bins.size]`: the terms of each node's rows, summed by column and bin."""

    @abstractmethod
    def apply_splits(self, trees: TreeBatch, next_nodes: np.ndarray) -> None:
        """Move the rows down the newest level. `next_nodes` will be asked about next; if none, the trees are done."""


def grow_trees(source: HistogramSource, number: int, outputs: int, limits: Limits) -> TreeBatch:
    """One tree for each output."""
    growth = _Growth(source.start(number), limits, outputs)
    while len(growth.wanted):
        growth.grow(source.histograms(growth.wanted))
        source.apply_splits(growth.batch, growth.wanted)
    return growth.batch
