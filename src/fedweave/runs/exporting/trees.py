"""Boosted trees as ONNX's `TreeEnsemble`, in doubles, with thresholds in the columns' own units."""

from typing import NamedTuple

import numpy as np
from onnx import numpy_helper

from fedweave.runs.exporting.graph import ML, Graph
from fedweave.training.flat_forest import FlatForest

_LESS = 1
_MEMBER = 6
"""The operator's codes for two kinds of node."""


class _Split(NamedTuple):
    """A row takes the true branch if its value is under the threshold, or among the members."""

    threshold: float
    members: list[float]
    true_is_left: bool
    gap_is_true: bool


def _split(forest: FlatForest, node: int) -> _Split:
    bins = forest.bins
    column = forest.column[node]
    gap, *left = np.unpackbits(forest.left[node], count=bins.widths[column], bitorder="little").astype(bool).tolist()
    if column < len(bins.cuts):
        starts = [-np.inf, *bins.cuts[column], np.inf]
        return _Split(starts[sum(left)], [], True, gap)
    # Unknown categories go with the gaps, so the members are those on the other side.
    members = bins.categories[column - len(bins.cuts)][np.array(left, bool) != gap]
    return _Split(-np.inf, members.tolist(), not gap, False)


def margins(graph: Graph, forest: FlatForest, columns: str) -> str:
    """`[rows, outputs]`, from `Columns.as_written`."""
    outputs = len(forest.base)
    is_stump = forest.child[forest.roots] == 0
    base = forest.base + np.where(is_stump, forest.value[forest.roots], 0).sum(axis=0)
    inner = np.flatnonzero(forest.child)
    if not len(inner):
        rows = graph.op("Shape", columns, end=1)
        return graph.op("Expand", base, graph.op("Concat", rows, [outputs], axis=0))
    target = np.zeros(len(forest.child), np.int64)
    target[forest.roots] = np.arange(outputs)
    for node in inner:  # A child comes after its parent.
        target[forest.child[node] : forest.child[node] + 2] = target[node]
    is_leaf = forest.child == 0
    number = np.where(is_leaf, np.cumsum(is_leaf), np.cumsum(~is_leaf)) - 1
    splits = [_split(forest, node) for node in inner.tolist()]
    true_is_left = np.array([one.true_is_left for one in splits])
    true = forest.child[inner] + ~true_is_left
    false = forest.child[inner] + true_is_left
    members = [value for one in splits if one.members for value in (*one.members, np.nan)]
    sums = graph.op(
        "TreeEnsemble",
        columns,
        domain=ML,
        n_targets=outputs,
        tree_roots=number[forest.roots[~is_stump]].tolist(),
        nodes_featureids=forest.column[inner].tolist(),
        nodes_modes=numpy_helper.from_array(np.array([_MEMBER if one.members else _LESS for one in splits], np.uint8)),
        nodes_splits=numpy_helper.from_array(np.array([one.threshold for one in splits])),
        nodes_missing_value_tracks_true=[int(one.gap_is_true) for one in splits],
        nodes_truenodeids=number[true].tolist(),
        nodes_trueleafs=is_leaf[true].astype(int).tolist(),
        nodes_falsenodeids=number[false].tolist(),
        nodes_falseleafs=is_leaf[false].astype(int).tolist(),
        leaf_targetids=target[is_leaf].tolist(),
        leaf_weights=numpy_helper.from_array(forest.value[is_leaf]),
        membership_values=numpy_helper.from_array(np.array(members, np.float64)) if members else None,
    )
    return graph.op("Add", sums, base)
