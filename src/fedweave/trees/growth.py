"""Grows trees level by level from histograms of gradients, and holds them as flat arrays.

Each row's terms are whole numbers, so no sum depends on how the rows are divided.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Literal

import numpy as np
import scipy

from fedweave.trees.bins import Bins
from fedweave.trees.monotone import UNBOUNDED, Bounds, child_bounds, goes_wrong_way

SCALE = 2.0**24
"""Terms average about 1 at most, so the sums of 500 million rows are still exact in `float64`."""

_CELLS_AT_ONCE = 2**18

_LEAST_CURVATURE = 1e-3 * SCALE
_LEAST_GAIN = 1e-9
_SUPPORT = 10
"""The rows that a category needs in a node before its own gradient says on which side it belongs."""


@dataclass(frozen=True)
class Objective:
    """Labels `y` are `[num_labels, num_rows]` with NaN for a gap; margins are `[outputs, num_rows]`."""

    loss: Literal["squared", "logistic", "softmax"]
    class_weights: np.ndarray | None = None
    """`[num_labels, num_classes]`."""
    noise: float = 1.0
    """Of a measurement, where a number is a bound. `y` then has a further row for each label: 1 where the true value is
    higher, and -1 where it is lower."""

    def _of_bounds(self, errors: np.ndarray, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Gradient and curvature of -noise² log Φ(side * error / noise), which far on the wrong side is error² / 2."""
        beyond = sides * errors / self.noise
        hazard = np.sqrt(2 / np.pi) / scipy.special.erfcx(-beyond / np.sqrt(2))
        return -sides * self.noise * hazard, hazard * (hazard + beyond)

    def base(self, labels: int, counts: np.ndarray | None) -> np.ndarray:
        """The best constant margins, given the rows of each class. Numbers are taken to be centred."""
        if counts is None or self.class_weights is None:
            return np.zeros(labels)
        logs = np.log((counts + 0.5) * self.class_weights)
        return logs[0] if self.loss == "softmax" else logs[:, 1] - logs[:, 0]

    def terms(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        """`[3, outputs, num_rows]`: gradient and curvature times `SCALE`, and 1 for a row with a label."""
        y, sides = np.split(y, [len(margins)])
        known = ~np.isnan(y)
        y = np.nan_to_num(y)
        if self.class_weights is None:
            gradient = np.where(known, margins - y, 0.0)
            curvature = known.astype(float)
            if len(sides):
                bounds = np.abs(sides) == 1
                gradient[bounds], curvature[bounds] = self._of_bounds(gradient[bounds], sides[bounds])
        else:
            weight = np.where(known, np.take_along_axis(self.class_weights, y.astype(int), axis=1), 0.0)
            if self.loss == "softmax":
                chance = scipy.special.softmax(margins, axis=0)
                y = y == np.arange(len(margins))[:, None]
            else:
                chance = scipy.special.expit(margins)
            gradient = (chance - y) * weight
            curvature = chance * (1 - chance) * weight
        return np.stack(np.broadcast_arrays(np.rint(gradient * SCALE), np.rint(curvature * SCALE), known))


def weighed(terms: np.ndarray, weights: np.ndarray, *, as_repeats: bool) -> np.ndarray:
    """`Objective.terms` under sample weights. A row counts once, unless its weight is a number of repeats."""
    return np.rint(terms * np.stack([weights, weights, weights if as_repeats else np.ones(len(weights))])[:, None])


def _members(nodes: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each node's place among the wanted ones or -1, and the tree and the row of all that are in those."""
    place = np.full(max(nodes.max(initial=0), wanted.max()) + 1, -1)
    place[wanted] = np.arange(len(wanted))
    trees, rows = np.nonzero(place[nodes] >= 0)
    return place, trees, rows


def histograms(bins: Bins, codes: np.ndarray, terms: np.ndarray, nodes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`[len(wanted), 3, bins.size]`: for each of these nodes, the terms of its rows summed by column and bin."""
    place, trees, rows = _members(nodes, wanted)
    sums = np.zeros((len(terms), len(wanted) * bins.size))
    step = max(_CELLS_AT_ONCE, sums.shape[1]) // codes.shape[1] + 1
    for start in range(0, len(rows), step):
        tree = trees[start : start + step]
        row = rows[start : start + step]
        cells = codes[row] + bins.starts
        cells += (place[nodes[tree, row]] * bins.size)[:, None]
        for total, values in zip(sums, terms[:, tree, row], strict=True):
            total += np.bincount(cells.ravel(), np.repeat(values, codes.shape[1]), len(total))
    return sums.reshape(len(terms), len(wanted), -1).swapaxes(0, 1)


class SparseCodes:
    """Gives the same `histograms` sooner where most rows share each column's lowest bin, as in a fingerprint.

    Only the other cells are summed. That bin has what is left of the node's total.
    """

    def __init__(self, bins: Bins, codes: np.ndarray) -> None:
        self._bins = bins
        rows, columns = np.nonzero(codes != 1)
        cells = codes[rows, columns] + bins.starts[columns]
        self._cells = scipy.sparse.csr_array((np.ones(len(rows)), (rows, cells)), (len(codes), bins.size))

    @staticmethod
    def suits(bins: Bins, codes: np.ndarray) -> bool:
        return bool(bins.widths.min() > 1 and 4 * np.count_nonzero(codes != 1) < codes.size)

    def histograms(self, terms: np.ndarray, nodes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        place, trees, rows = _members(nodes, wanted)
        starts = self._bins.starts
        sums = np.empty((len(wanted), len(terms), self._bins.size))
        for index, values in enumerate(terms[:, trees, rows]):
            shape = len(wanted), nodes.shape[1]
            members = scipy.sparse.csr_array((values, (place[nodes[trees, rows]], rows)), shape)
            some = (members @ self._cells).toarray()
            some[:, starts + 1] = members.sum(axis=1)[:, None] - np.add.reduceat(some, starts, axis=1)
            sums[:, index] = some
        return sums


@dataclass
class TreeBatch:
    """The trees of one round, one for each output, as one table of nodes. The roots come first."""

    column: np.ndarray
    child: np.ndarray
    """The left child, which the right one follows; 0 in a leaf."""
    left: np.ndarray
    """`[num_nodes, num_bytes]`: a bit for each bin of the column, set for those that go left."""
    value: np.ndarray
    gain: np.ndarray

    @classmethod
    def of_leaves(cls, count: int, bins: Bins) -> "TreeBatch":
        left = np.zeros((count, -(-bins.widths.max() // 8)), np.uint8)
        return cls(np.zeros(count, np.int32), np.zeros(count, np.int32), left, np.zeros(count), np.zeros(count))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "TreeBatch":
        return cls(*(arrays[one.name] for one in fields(cls)))

    @classmethod
    def joined(cls, batches: Sequence["TreeBatch"]) -> "TreeBatch":
        return cls(*(np.concatenate([getattr(batch, one.name) for batch in batches]) for one in fields(cls)))

    def __len__(self) -> int:
        return len(self.child)

    def among(self, bins: Bins, columns: np.ndarray) -> "TreeBatch":
        """Trees that were grown on these of the columns, as trees on all."""
        left = TreeBatch.of_leaves(len(self), bins).left
        left[:, : self.left.shape[1]] = self.left
        return replace(self, column=columns[self.column].astype(np.int32), left=left)

    def descend(self, codes: np.ndarray, nodes: np.ndarray) -> bool:
        """Move each row one level down, in place, and say whether any moved. `nodes` is `[outputs, num_rows]`."""
        trees, rows = np.nonzero(self.child[nodes])
        at = nodes[trees, rows]
        code = codes[rows, self.column[at]]
        nodes[trees, rows] = self.child[at] + 1 - (self.left[at, code >> 3] >> (code & 7) & 1)
        return bool(len(rows))


def at_roots(outputs: int, rows: int) -> np.ndarray:
    return np.repeat(np.arange(outputs), rows).reshape(outputs, rows)


@dataclass
class Forest:
    bins: Bins
    base: np.ndarray
    """The margin of each output before any tree."""
    batches: list[TreeBatch] = field(default_factory=list)

    def margins(self, codes: np.ndarray) -> np.ndarray:
        """`[outputs, num_rows]`."""
        margins = np.repeat(self.base[:, None], len(codes), axis=1)
        for batch in self.batches:
            nodes = at_roots(*margins.shape)
            while batch.descend(codes, nodes):
                pass
            margins += batch.value[nodes]
        return margins

    def gains(self) -> np.ndarray:
        """By column, how much its splits lowered the training loss."""
        nodes = self._nodes()
        return np.bincount(nodes.column, nodes.gain, len(self.bins.widths))

    def _nodes(self) -> TreeBatch:
        return TreeBatch.joined([TreeBatch.of_leaves(0, self.bins), *self.batches])

    def arrays(self) -> dict[str, np.ndarray]:
        ends = np.cumsum([len(batch) for batch in self.batches], dtype=np.int64)
        return self.bins.arrays() | vars(self._nodes()) | {"base": self.base, "grove ends": ends}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Forest":
        tables = zip(*(np.split(arrays[one.name], arrays["grove ends"])[:-1] for one in fields(TreeBatch)), strict=True)
        return cls(Bins.from_arrays(arrays), arrays["base"], [TreeBatch(*table) for table in tables])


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


def _value(sums: np.ndarray, l2: float, bounds: Bounds) -> np.ndarray:
    return np.clip(-newton_step(sums, l2), *bounds)


def _bounded_gains(sides: Sequence[np.ndarray], l2: float, signs: np.ndarray, bounds: Bounds) -> np.ndarray:
    """Of splits with these terms to the left, to the right and in all, on columns with these signs."""
    values = [_value(sums, l2, bounds) for sums in sides]
    left, right, total = (
        -value * (2 * sums[0] + value * np.maximum(sums[1] + l2 * SCALE, _LEAST_CURVATURE))
        for sums, value in zip(sides, values, strict=True)
    )
    return np.where(goes_wrong_way(signs, values[0], values[1]), 0, left + right - total)


def best_split(
    histogram: np.ndarray, bins: Bins, limits: Limits, signs: np.ndarray | None = None, bounds: Bounds = UNBOUNDED
) -> Split | None:
    """Of one node, from its `int64` histogram `[3, bins.size]`. Of equal gains the first wins.

    Args:
        signs: of the columns, if some are monotone. The values of the node's children must then lie within `bounds`.
    """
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
    if signs is None:
        gains = (
            left[0] * newton_step(left, limits.l2)
            + right[0] * newton_step(right, limits.l2)
            - total[0] * newton_step(total, limits.l2)
        )
    else:
        gains = _bounded_gains((left, right, total), limits.l2, np.resize(signs[column], left.shape[1]), bounds)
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

    def __init__(self, bins: Bins, limits: Limits, outputs: int, signs: np.ndarray | None) -> None:
        self.batch = TreeBatch.of_leaves(outputs, bins)
        self.wanted = np.arange(outputs)
        self._bins = bins
        self._limits = limits
        self._signs = signs
        self._bounds = [UNBOUNDED] * outputs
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
        found = (
            (node, best_split(level[node], self._bins, limits, self._signs, self._bounds[node]))
            for node in sorted(level)
        )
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
            values = _value(split.sums.T, limits.l2, self._bounds[node])
            batch.value[child : child + 2] = limits.rate * values
            sign = 0 if self._signs is None else self._signs[split.column]
            self._bounds += child_bounds(self._bounds[node], sign, values)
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

    def signs(self) -> np.ndarray | None:
        """Of those columns, if some are monotone."""
        return None

    @abstractmethod
    def histograms(self, nodes: np.ndarray) -> np.ndarray:
        """`[len(nodes), 3, bins.size]`: the terms of each node's rows, summed by column and bin."""

    @abstractmethod
    def apply_splits(self, trees: TreeBatch, next_nodes: np.ndarray) -> None:
        """Move the rows down the newest level. `next_nodes` will be asked about next; if none, the trees are done."""


def grow_trees(source: HistogramSource, number: int, outputs: int, limits: Limits) -> TreeBatch:
    """One tree for each output."""
    growth = _Growth(source.start(number), limits, outputs, source.signs())
    while len(growth.wanted):
        growth.grow(source.histograms(growth.wanted))
        source.apply_splits(growth.batch, growth.wanted)
    return growth.batch
