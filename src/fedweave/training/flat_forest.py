"""A stored forest as one table of nodes, down which rows go in all trees at once."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedweave.errors import InputError
from fedweave.trees.bins import Bins

_PATHS_AT_ONCE = 2**16


@dataclass(frozen=True)
class FlatForest:
    """The fields of the nodes are those of `TreeBatch`, but children are numbered over the whole forest."""

    bins: Bins
    base: np.ndarray
    roots: np.ndarray
    """`[rounds, outputs]`."""
    column: np.ndarray
    child: np.ndarray
    left: np.ndarray
    value: np.ndarray

    @classmethod
    def stored(cls, arrays: Mapping[str, np.ndarray]) -> "FlatForest":
        try:
            sizes = np.diff(arrays["grove ends"], prepend=0)
            starts = arrays["grove ends"] - sizes
            roots = starts[:, None] + np.arange(len(arrays["base"]))
            child = np.where(arrays["child"] > 0, arrays["child"] + np.repeat(starts, sizes), 0)
            bins = Bins.from_arrays(arrays)
            return cls(bins, arrays["base"], roots, arrays["column"], child, arrays["left"], arrays["value"])
        except (KeyError, ValueError):
            raise InputError("the stored weights are not those of boosted trees; copy the whole folder again") from None

    def _leaves(self, codes: np.ndarray) -> np.ndarray:
        """`[rounds, outputs, num_rows]`."""
        nodes = np.repeat(self.roots.ravel(), len(codes))
        while len(inner := np.flatnonzero(self.child[nodes])):
            at = nodes[inner]
            code = codes[inner % len(codes), self.column[at]]
            nodes[inner] = self.child[at] + 1 - (self.left[at, code >> 3] >> (code & 7) & 1)
        return nodes.reshape(*self.roots.shape, len(codes))

    def margins(self, codes: np.ndarray) -> np.ndarray:
        """`[outputs, num_rows]`. The rounds are added in their order, so this is `Forest.margins` to the last bit."""
        margins = np.empty((len(self.base), len(codes)))
        step = _PATHS_AT_ONCE // max(self.roots.size, 1) + 1
        for start in range(0, len(codes), step):
            values = self.value[self._leaves(codes[start : start + step])]
            base = np.broadcast_to(self.base[:, None], (1, *values.shape[1:]))
            margins[:, start : start + step] = np.cumsum(np.concatenate([base, values]), axis=0)[-1]
        return margins
