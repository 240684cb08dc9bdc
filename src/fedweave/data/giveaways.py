"""Columns of an edge that state its label in other words, as a rating does its sign."""

import numpy as np

from fedweave.data.cells import Words
from fedweave.data.columns import Columns

_FEWEST_ROWS, _ROWS_PER_VALUE = 20, 10
_SLIPS = 0.03
"""The share of the errors of always guessing the commonest class that a column may leave."""


def _errors_by_value(values: np.ndarray, classes: np.ndarray) -> int:
    """Of giving each value its commonest class."""
    pairs, counts = np.unique(np.stack([values, classes]), axis=1, return_counts=True)
    starts = np.flatnonzero(np.append(True, pairs[0, 1:] != pairs[0, :-1]))
    if len(starts) * _ROWS_PER_VALUE > len(values) and len(starts) > len(np.unique(classes)):
        return len(values)
    return int(len(values) - np.maximum.reduceat(counts, starts).sum())


def _errors_by_order(values: np.ndarray, classes: np.ndarray) -> int:
    """Of the best threshold between two classes. With more, none if each has a range of its own."""
    order = np.argsort(values, kind="stable")
    classes, can_cut = classes[order], np.diff(values[order]) > 0
    if classes.max() > 1:
        changes = np.diff(classes) != 0
        return 0 if changes.sum() == classes.max() and can_cut[changes].all() else len(values)
    ones_below = classes.cumsum()[:-1]
    errors = (ones_below + np.sum(classes == 0) - (np.arange(1, len(classes)) - ones_below))[can_cut]
    return int(np.minimum(errors, len(classes) - errors).min(initial=len(values)))


def giveaways(columns: Columns, label: Words) -> list[str]:
    """The columns from which the label follows in nearly every row."""
    known = label.codes >= 0
    _, classes, counts = np.unique(label.codes[known], return_inverse=True, return_counts=True)
    if len(classes) < _FEWEST_ROWS or len(classes) - counts.max() < 3:
        return []
    errors = {name: _errors_by_value(words.codes[known], classes) for name, words in columns.categories.items()}
    for name, column in columns.numbers.items():
        values = np.nan_to_num(column.dense(columns.count)[known], nan=-1e300)
        errors[name] = min(_errors_by_value(values, classes), _errors_by_order(values, classes))
    return sorted(name for name, count in errors.items() if count <= _SLIPS * (len(classes) - counts.max()))
