"""Which rows train, which validate and which test."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import cells
from fedweave.data.tables import Table
from fedweave.errors import InputError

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


def split_named(word: str) -> int:
    return _SPELLINGS.get(word.lower(), NONE)


def looks_like_split(names: Iterable[str]) -> bool:
    """Whether a column of these distinct words marks training rows, and nothing but splits."""
    splits = {_SPELLINGS.get(name.lower()) for name in names}
    return TRAIN in splits and None not in splits


def read_split(table: Table, name: str) -> np.ndarray:
    words = cells.as_words(table, name, cells.GAPS)
    codes = np.array([_SPELLINGS.get(word.lower(), -1) for word in words.names.to_pylist()], np.int8)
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
