"""A split in which no row's place depends on another row or on a label."""

import hashlib

import numpy as np
import pyarrow as pa

from fedweave.data.splits import NONE, TEST, TRAIN, VAL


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
