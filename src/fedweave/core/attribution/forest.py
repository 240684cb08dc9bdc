"""The Shapley values of a forest's columns, with the trees' own paths as the background (Lundberg et al., 2020).

A column that is not known sends a row down both sides of a split, as the background rows went. Those are one party's
own, counted by leaf: no other count is needed, and none is opened.

For one leaf, let each of its columns j keep a share z_j of the background, and let o_j be 1 if it keeps the row.
Column i then gets (o_i - z_i) times the integral, for t from 0 to 1, of the product over the other j of
z_j (1 - t) + o_j t. That is a polynomial, so Gauss's quadrature gives it exactly.
"""

import numpy as np
import scipy

from fedweave.training.sealed.open_trees import Paths
from fedweave.trees.growth import Forest, TreeBatch, at_roots

_EMPTY = 1e-9
"""The rows of a leaf that no background row reaches."""
_CELLS_AT_ONCE = 2**20
_LEAVES_AT_ONCE = 512


def leaf_rows(forest: Forest, codes: np.ndarray) -> np.ndarray:
    """For each node, one batch after another, the rows that end there."""
    counts = [np.zeros(0, int)]
    for batch in forest.batches:
        nodes = at_roots(len(forest.base), len(codes))
        while batch.descend(codes, nodes):
            pass
        counts.append(np.bincount(nodes.ravel(), minlength=len(batch)))
    return np.concatenate(counts)


def _shares(kept: np.ndarray, keeps: np.ndarray) -> np.ndarray:
    """`[depth, leaves, rows]`, for leaves of value 1. `kept` is z, as `[depth, leaves, 1]`, and `keeps` is o."""
    points, weights = np.polynomial.legendre.leggauss((len(kept) + 1) // 2)
    integrals = np.zeros(np.broadcast_shapes(kept.shape, keeps.shape))
    for t, weight in zip((points + 1) / 2, weights / 2, strict=True):
        factors = kept * (1 - t) + keeps * t
        integrals += weight * factors.prod(axis=0) / factors
    return (keeps - kept) * integrals


class _Leaves:
    """Some leaves with their ways. All steps on one column count at the first of them."""

    def __init__(self, nodes: TreeBatch, paths: Paths, side_shares: np.ndarray, chosen: np.ndarray) -> None:
        steps = paths.steps[:, chosen]
        count = len(paths.splits)
        self._nodes = nodes
        self._is_step = steps < 2 * count
        self._splits = paths.splits[steps % count]
        self._is_left = steps < count
        self._depths = np.arange(len(steps))
        self.columns = nodes.column[self._splits]
        self.values = nodes.value[paths.leaves[chosen]]
        self._first = (self.columns[:, None] == self.columns).argmax(axis=0)
        self.kept = np.ones(steps.shape)
        np.multiply.at(self.kept, (self._first, np.arange(len(chosen))), side_shares[steps])

    def _patterns(self, codes: np.ndarray) -> np.ndarray:
        """`[leaves, rows]`, with a bit set for each column that sends the row off the leaf's way."""
        splits, places = np.unique(self._splits, return_inverse=True)
        code = codes.T[self._nodes.column[splits]]
        goes_left = (self._nodes.left[splits[:, None], code >> 3] >> (code & 7) & 1).astype(bool)
        patterns = np.zeros((len(self.values), len(codes)), np.int32)
        for place, is_left, is_step, first in zip(
            places.reshape(self._splits.shape), self._is_left, self._is_step, self._first, strict=True
        ):
            patterns |= (goes_left[place] != is_left[:, None]) * (is_step << first).astype(np.int32)[:, None]
        return patterns

    def _of(self, patterns: np.ndarray) -> np.ndarray:
        return _shares(self.kept[..., None], 1 - (patterns >> self._depths[:, None, None] & 1))

    def add_to(self, parts: np.ndarray, places: np.ndarray, codes: np.ndarray) -> None:
        """`parts` are `[rows, used columns]`, and `places` says where each column is among those."""
        depth, count = self.columns.shape
        used, among = np.unique(places[self.columns.ravel()], return_inverse=True)
        by_column = scipy.sparse.csr_array((np.tile(self.values, depth), (among, np.arange(depth * count))))
        is_tabulated = 2**depth <= min(len(codes), _CELLS_AT_ONCE // count)
        table = self._of(np.arange(2**depth)[None]).reshape(depth, -1) if is_tabulated else None
        step = max(1, _CELLS_AT_ONCE // (depth * count))
        for start in range(0, len(codes), step):
            patterns = self._patterns(codes[start : start + step])
            if table is None:
                shares = self._of(patterns)
            else:
                shares = table.take(patterns + (np.arange(count) << depth)[:, None], axis=1)
            parts[start : start + step, used] += (by_column @ shares.reshape(depth * count, -1)).T


def _side_shares(paths: Paths, rows: np.ndarray) -> np.ndarray:
    """For each kind of step of `Paths`, the share of its split's rows that takes it."""
    count = len(paths.splits)
    weights = np.tile(np.maximum(rows[paths.leaves], _EMPTY), len(paths.steps))
    sides = np.bincount(paths.steps.ravel(), weights, 2 * count + 1)[:-1].reshape(2, count)
    return np.append(sides / sides.sum(axis=0), 1)


def shapley_values(
    forest: Forest, background: np.ndarray, codes: np.ndarray, output: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """The columns that are split on, their parts `[rows, columns]` in one margin, and the background's mean margin.

    Args:
        background: as `leaf_rows` gives it.
    """
    stumps = sum(batch.value[output] for batch in forest.batches if not batch.child[output])
    base = float(forest.base[output] + stumps)
    paths = Paths.of([batch.child for batch in forest.batches], len(forest.base))
    own = np.flatnonzero(paths.outputs == output)
    if not len(own):
        return np.zeros(0, int), np.zeros((len(codes), 0)), base
    nodes = TreeBatch.joined(forest.batches)
    columns = np.unique(nodes.column[paths.splits])
    places = np.searchsorted(columns, np.arange(columns[-1] + 1))
    side_shares = _side_shares(paths, background)
    parts = np.zeros((len(codes), len(columns)))
    for start in range(0, len(own), _LEAVES_AT_ONCE):
        leaves = _Leaves(nodes, paths, side_shares, own[start : start + _LEAVES_AT_ONCE])
        leaves.add_to(parts, places, codes)
        base += float(leaves.values @ leaves.kept.prod(axis=0))
    return columns, parts, base
