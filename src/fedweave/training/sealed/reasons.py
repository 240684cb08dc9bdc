"""The names of the inputs that raise an alert most, found on shares and opened to the row's owner alone.

The owner picks its alerts by an oblivious permutation, so the others learn only how many there are. It also picks some
of its other rows, against whose mean the alerts' parts are taken.

In a tree, each split on a row's way counts for its column: the mean of the side taken less the mean of both sides.
These means weigh both sides alike, since the rows on each are a secret. They are linear in the leaves, so a row's parts
are linear in which leaves it reaches.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from fedweave.comm.disclosure import Kind
from fedweave.mpc import Mpc, Shared, concatenate
from fedweave.mpc.functions import argmax
from fedweave.mpc.values import WORD
from fedweave.training.sealed.open_trees import Paths
from fedweave.training.sealed.sample import Sample, Selector

NAMES = "the names of the leading reasons"
_KEPT_BITS = 12
"""Of fraction, in comparing parts."""
_WIDTH = 40
_TAKEN = 2 ** (_WIDTH - 3)


@dataclass(frozen=True)
class Picked:
    """Every party's alerts, and then every party's usual rows."""

    alerts: Mapping[str, int]
    usual: Mapping[str, int]

    @property
    def count(self) -> int:
        return sum(self.alerts.values()) + sum(self.usual.values())

    def selector(self, mpc: Mpc, counts: Mapping[str, int], places: np.ndarray | None) -> Selector:
        """`places` are where this party's alerts, and then its usual rows, are among its `counts` of rows."""
        return Sample(dict(self.alerts), dict(self.usual), is_whole=True).selector(mpc, counts, places)

    def leading(self, mpc: Mpc, parts: Shared, bits: int, count: int) -> np.ndarray | None:
        """A party's `[alerts, count]`: the numbers of the inputs, and -1 where no further one raises the score.

        Args:
            parts: `[inputs, picked rows]`, with that many `bits` of fraction.
        """
        own = None
        alert = 0
        usual = sum(self.alerts.values())
        for party, alerts in self.alerts.items():
            others = self.usual[party]
            total = parts[:, usual : usual + others].sum(1)[:, None]
            above = parts[:, alert : alert + alerts] * max(others, 1) - total
            surplus = bits + max(others, 1).bit_length() - _KEPT_BITS
            found = [
                _leading(mpc, party, mpc.rescale(above[:, block], surplus, exact=True), count)
                for block in mpc.blocks(alerts, 16 * len(parts))
            ]
            own = np.vstack([np.zeros((0, count), int), *found]) if mpc.name == party else own
            alert += alerts
            usual += others
        return own


def _leading(mpc: Mpc, owner: str, parts: Shared, count: int) -> np.ndarray:
    """Only the owner's result has a meaning. It strikes each name out itself, before the next is found."""
    rows = parts.shape[1]
    entries = concatenate([mpc.zeros(1, rows), parts]).moved(0, 1)
    found = np.zeros((rows, count), int)
    for place in range(count):
        opened = mpc.open(argmax(mpc, entries, _WIDTH), [owner], Kind.RESULTS, NAMES)
        taken = None
        if opened is not None:
            found[:, place] = opened
            taken = (opened[:, None] == np.arange(len(parts) + 1)) & (opened[:, None] > 0)
        if place < count - 1:
            entries = entries - mpc.share(owner, entries.shape, taken) * _TAKEN
    return found - 1


def times(matrix: Any, x: Shared) -> Shared:
    """A sparse matrix of whole numbers that all know, times shared columns."""
    words = matrix.astype(np.int64).astype(WORD)
    shape = matrix.shape[0], *x.shape[1:]
    return x.each(lambda part: np.array([words @ one for one in part], WORD).reshape(len(part), *shape))


def split_matrices(paths: Paths) -> tuple[Any, Any]:
    """Two sparse `[splits, leaves]`. The first has 1 for a leaf on a split's left, and -1 for one on its right.

    Times the leaves, the second gives half the gap between the means of the two sides, with a further bit of fraction
    for each level of `paths`.
    """
    count = len(paths.splits)
    is_step = paths.steps < 2 * count
    level, leaf = np.nonzero(is_step)
    steps = paths.steps[level, leaf]
    sides = np.where(steps < count, 1, -1)
    shares = sides * 2 ** (len(paths.steps) - is_step.sum(axis=0)[leaf] + level)
    shape = count, len(paths.leaves)
    entries = steps % count, leaf
    return scipy.sparse.csr_array((sides, entries), shape), scipy.sparse.csr_array((shares, entries), shape)
