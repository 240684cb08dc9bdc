"""Columns that state a label in other words, as a rating does its sign."""

from collections.abc import Iterator

import numpy as np

from fedweave.data.cells import Words
from fedweave.data.columns import Columns
from fedweave.data.labels import Label

_FEWEST_ROWS = 20
_ROWS_PER_VALUE = 10
_SLIPS = 0.03
"""The share of the errors of always guessing the commonest class that a column may leave."""


def _errors_by_value(values: np.ndarray, classes: np.ndarray) -> int:
    """Of giving each value its commonest class."""
    distinct, codes = np.unique(values, return_inverse=True)
    count = int(classes.max()) + 1
    if len(distinct) * _ROWS_PER_VALUE > len(values) and len(distinct) > count:
        return len(values)
    pairs, counts = np.unique(codes * count + classes, return_counts=True)
    return int(
        len(values) - np.maximum.reduceat(counts, np.searchsorted(pairs, np.arange(len(distinct)) * count)).sum()
    )


def _errors_by_order(values: np.ndarray, classes: np.ndarray) -> int:
    """Of the best threshold between two classes. With more, none if each has a range of its own."""
    order = np.argsort(values, kind="stable")
    classes = classes[order]
    can_cut = np.diff(values[order]) > 0
    if classes.max() > 1:
        changes = np.diff(classes) != 0
        return 0 if changes.sum() == classes.max() and can_cut[changes].all() else len(values)
    ones_below = classes.cumsum()[:-1]
    errors = (ones_below + np.sum(classes == 0) - (np.arange(1, len(classes)) - ones_below))[can_cut]
    return int(np.minimum(errors, len(classes) - errors).min(initial=len(values)))


def _rising_with(columns: Columns, label: np.ndarray) -> Iterator[str]:
    """Those in all but the same order as a numeric label, or in the opposite one."""
    for name, column in columns.numbers.items():
        values = column.dense(columns.count)
        rows = np.flatnonzero(~np.isnan(values) & ~np.isnan(label))
        if len(rows) >= _FEWEST_ROWS and np.ptp(values[rows]) and np.ptp(label[rows]):
            ranks = [np.searchsorted(np.sort(one[rows]), one[rows]) for one in (values, label)]
            if abs(np.asarray(np.corrcoef(ranks))[0, 1]) > 0.995:
                yield name


def leaking_columns(columns: Columns, label: Label) -> list[str]:
    """The columns from which the label follows in nearly every row."""
    if not isinstance(label, Words):
        return sorted(_rising_with(columns, label))
    known = label.codes >= 0
    _, classes, counts = np.unique(label.codes[known], return_inverse=True, return_counts=True)
    if len(classes) < _FEWEST_ROWS or len(classes) - counts.max() < 3:
        return []
    errors = {name: _errors_by_value(words.codes[known], classes) for name, words in columns.categories.items()}
    for name, column in columns.numbers.items():
        values = np.nan_to_num(column.dense(columns.count)[known], nan=-1e300)
        errors[name] = min(_errors_by_value(values, classes), _errors_by_order(values, classes))
    return sorted(name for name, count in errors.items() if count <= _SLIPS * (len(classes) - counts.max()))
