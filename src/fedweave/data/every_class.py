"""Validation rows that are drawn have every class of which a party has rows enough."""

from collections.abc import Iterable, Iterator

import numpy as np

from fedweave.data.cells import Words
from fedweave.data.labels import Label
from fedweave.data.splits import TRAIN, VAL

_FEWEST_ROWS = 10
"""A party with fewer training rows, of which the draw held none out, has none to spare."""


def class_masks(labels: Iterable[Label]) -> Iterator[np.ndarray]:
    """The rows of each class of each label, in the order of the classes' names."""
    for label in labels:
        if isinstance(label, Words):
            yield from (label.codes == code for code in np.argsort(label.names.to_pylist()))


def _lacking(split: np.ndarray, members: np.ndarray) -> tuple[int, int] | None:
    """Of training and validation, the one that can spare one of these rows, and the one that has none."""
    for source, target in ((TRAIN, VAL), (VAL, TRAIN)):
        if not np.any(split[members] == target) and np.count_nonzero(split[members] == source) > 1:
            return source, target
    return None


def lacks_a_class(split: np.ndarray, classes: Iterable[np.ndarray]) -> bool:
    return any(_lacking(split, members) for members in classes)


def with_every_class(split: np.ndarray, classes: Iterable[np.ndarray], lots: np.ndarray) -> np.ndarray:
    """Move the fewest rows between training and validation that give each the classes which it lacks.

    Neither loses its last row of a class, and no move more than doubles either.

    Args:
        classes: a mask of the rows of each.
        lots: for each row a number drawn at random. Rows with the same lot move together, and those with NaN stay.
    """
    split = split.copy()
    if VAL not in split and np.count_nonzero(split == TRAIN) < _FEWEST_ROWS:
        return split
    masks = list(classes)
    for members in masks:
        lacking = _lacking(split, members)
        if not lacking:
            continue
        source, target = lacking
        spare = split == source
        groups, sizes = np.unique(lots[spare], return_counts=True)
        fits = np.isin(groups, lots[spare & members]) & (sizes <= max(int(np.sum(split == target)), 1))
        for lot in groups[fits][np.argsort(sizes[fits], kind="stable")]:
            moved = spare & (lots == lot)
            staying = spare & ~moved
            if all(staying[mask].any() for mask in masks if moved[mask].any()):
                split[moved] = target
                break
    return split
