"""The union of the parties' items, from one secure sum, so that nobody learns who holds which.

Each party adds the digests of its items to an invertible Bloom table (Goodrich and Mitzenmacher, 2011). The tables
add up, and the sum gives back every digest. Whoever can guess an item's id can see that some party holds it.
"""

import numpy as np

from fedweave.data.digests import mix
from fedweave.errors import ProtocolError

_PLACES = 5
_LIMB = 22
"""Bits. A digest is three limbs, whose sums stay exact in a float."""


def _cells(digests: np.ndarray, size: int) -> np.ndarray:
    """`[_PLACES, num_digests]`: one cell in each part of the table."""
    parts = np.arange(_PLACES, dtype=np.uint64)[:, None]
    length = np.uint64(size // _PLACES)
    return (parts * length + mix(mix(digests) + parts) % length).astype(np.int64)


def _entries(digests: np.ndarray) -> np.ndarray:
    """`[num_digests, 6]`: a count of one, the limbs, and two more to check them by."""
    words = [digests >> np.uint64(shift) for shift in range(0, 64, _LIMB)] + [mix(~digests), mix(mix(~digests))]
    limbs = np.stack(words, axis=1) & np.uint64(2**_LIMB - 1)
    return np.column_stack([np.ones(len(digests), np.int64), limbs.astype(np.int64)])


def _filled(digests: np.ndarray, times: np.ndarray, size: int) -> np.ndarray:
    table = np.zeros((size, 6), np.int64)
    entries = _entries(digests) * times[:, None]
    for cells in _cells(digests, size):
        np.add.at(table, cells, entries)
    return table


def table_of(digests: np.ndarray, most: int) -> np.ndarray:
    """One party's term, where all parties together have at most so many items."""
    return _filled(digests, np.ones(len(digests), np.int64), _PLACES * (2 * most // _PLACES + 200))


def union(total: np.ndarray) -> np.ndarray:
    """The sorted digests in a sum of tables. A cell that holds one digest, however often, frees its other cells."""
    table = np.rint(total).astype(np.int64).reshape(-1, 6)
    found = [np.zeros(0, np.uint64)]
    while len(filled := table[table[:, 0] > 0]):
        limbs = (filled[:, 1:4] // filled[:, :1]).astype(np.uint64)
        guesses = limbs[:, 0] | limbs[:, 1] << np.uint64(_LIMB) | limbs[:, 2] << np.uint64(2 * _LIMB)
        alone = (_entries(guesses) * filled[:, :1] == filled).all(axis=1)
        digests, first = np.unique(guesses[alone], return_index=True)
        if not len(digests):
            raise ProtocolError("the sum of the parties' items does not decode")
        table -= _filled(digests, filled[alone, 0][first], len(table))
        found.append(digests)
    return np.sort(np.concatenate(found))
