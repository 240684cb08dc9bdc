"""Which rows train, which validate and which test."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import cells
from fedweave.data.cells import Words
from fedweave.data.labels import Label
from fedweave.data.tables import Table
from fedweave.errors import InputError
from fedweave.names import value_key

NONE, TRAIN, VAL, TEST = range(4)
SPLIT_NAMES = ("", "train", "val", "test")

_SPELLINGS = {
    "train": TRAIN,
    "training": TRAIN,
    "val": VAL,
    "valid": VAL,
    "validation": VAL,
    "test": TEST,
    "testing": TEST,
}

_FEWEST_ROWS = 10
"""A party with fewer training rows, of which the draw held none out, has none to spare."""


def split_named(word: str) -> int:
    return _SPELLINGS.get(value_key(word), NONE)


def looks_like_split(names: Iterable[str]) -> bool:
    """Whether a column of these distinct words marks training rows, and nothing but splits."""
    splits = {_SPELLINGS.get(value_key(name)) for name in names}
    return TRAIN in splits and None not in splits


def read_split(table: Table, name: str) -> np.ndarray:
    words = cells.as_words(table, name, cells.GAPS)
    codes = np.array([_SPELLINGS.get(value_key(word), -1) for word in words.names.to_pylist()], np.int8)
    split = words.translate(codes, NONE).astype(np.int8)
    odd = np.flatnonzero(split < 0)
    if len(odd):
        remedy = f"in column {name!r} is not a split; write train, val or test, or leave the cell empty"
        raise InputError(table.locate.each(odd, lambda row: f"{words.names[words.codes[row]].as_py()!r:.60} {remedy}"))
    return split


def stratified_quantiles(ids: pa.Array, rows: np.ndarray, strata: np.ndarray, seed: int) -> np.ndarray:
    """Give each of `rows` a seeded place in [0, 1), evenly spaced within its stratum.

    The first row of each stratum gets 0, so that even the rarest class keeps a row to train on. The
    places do not depend on the order of the table's rows.
    """
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(np.asarray(pc.sort_indices(ids.take(rows)), np.int64))
    order = shuffled[np.argsort(strata[rows][shuffled], kind="stable")]
    _, sizes = np.unique(strata[rows], return_counts=True)
    rank = np.arange(len(rows)) - np.repeat(sizes.cumsum() - sizes, sizes)
    places = np.empty(len(rows))
    places[order] = np.where(rank == 0, 0, rank + 0.5) / np.repeat(sizes, sizes)
    return places


def complete_split(
    split: np.ndarray | None,
    ids: pa.Array,
    labelled: np.ndarray,
    strata: np.ndarray,
    *,
    validation: float,
    test: float,
    seed: int,
) -> np.ndarray:
    """Split the labelled rows if the table does not, and hold rows out of `train` if none validate."""
    if split is None:
        split = np.where(labelled, TRAIN, NONE).astype(np.int8)
    elif np.any(labelled & (split == VAL)):
        return split
    else:
        split = split.copy()
        test = 0.0
    rows = np.flatnonzero(labelled & (split == TRAIN))
    places = stratified_quantiles(ids, rows, strata, seed)
    split[rows[places >= 1 - test - validation]] = VAL
    split[rows[places >= 1 - test]] = TEST
    return split


def split_by_id(
    split: np.ndarray | None, ids: pa.Array, labelled: np.ndarray, *, validation: float, test: float, seed: int
) -> np.ndarray:
    """As `complete_split`, but by a hash of each id, so the shares are met only on average."""
    if split is None:
        split = np.where(labelled, TRAIN, NONE).astype(np.int8)
    elif np.any(labelled & (split == VAL)) or not validation:
        return split
    else:
        split = split.copy()
        test = 0.0
    rows = np.flatnonzero(labelled & (split == TRAIN))
    key = str(seed).encode()
    hashes = (hashlib.blake2b(name.encode(), digest_size=4, key=key).digest() for name in ids.take(rows).to_pylist())
    places = np.frombuffer(b"".join(hashes), "<u4") / 2**32
    split[rows[places >= 1 - test - validation]] = VAL
    split[rows[places >= 1 - test]] = TEST
    return split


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
