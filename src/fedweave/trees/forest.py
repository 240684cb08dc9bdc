"""Grown trees, and their form as flat arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields

import numpy as np

from fedweave.trees.bins import Bins


@dataclass
class TreeBatch:
    """The trees of one round, one for each output, as one table of nodes. The roots come first."""

    column: np.ndarray
    child: np.ndarray
    """The left child, which the right one follows; 0 in a leaf."""
    left: np.ndarray
    """`[num_nodes, num_bytes]`: a bit for each bin of the column, set for those that go left."""
    value: np.ndarray
    gain: np.ndarray

    @classmethod
    def of_leaves(cls, count: int, bins: Bins) -> "TreeBatch":
        left = np.zeros((count, -(-bins.widths.max() // 8)), np.uint8)
        return cls(np.zeros(count, np.int32), np.zeros(count, np.int32), left, np.zeros(count), np.zeros(count))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "TreeBatch":
        return cls(*(arrays[one.name] for one in fields(cls)))

    @classmethod
    def joined(cls, batches: Sequence["TreeBatch"]) -> "TreeBatch":
        return cls(*(np.concatenate([getattr(batch, one.name) for batch in batches]) for one in fields(cls)))

    def __len__(self) -> int:
        return len(self.child)

    def descend(self, codes: np.ndarray, nodes: np.ndarray) -> bool:
        """Move each row one level down, in place, and say whether any moved. `nodes` is `[outputs, num_rows]`."""
        trees, rows = np.nonzero(self.child[nodes])
        at = nodes[trees, rows]
        code = codes[rows, self.column[at]]
        nodes[trees, rows] = self.child[at] + 1 - (self.left[at, code >> 3] >> (code & 7) & 1)
        return bool(len(rows))


def at_roots(outputs: int, rows: int) -> np.ndarray:
    return np.repeat(np.arange(outputs), rows).reshape(outputs, rows)


@dataclass
class Forest:
    bins: Bins
    base: np.ndarray
    """The margin of each output before any tree."""
    batches: list[TreeBatch] = field(default_factory=list)

    def margins(self, codes: np.ndarray) -> np.ndarray:
        """`[outputs, num_rows]`."""
        margins = np.repeat(self.base[:, None], len(codes), axis=1)
        for batch in self.batches:
            nodes = at_roots(*margins.shape)
            while batch.descend(codes, nodes):
                pass
            margins += batch.value[nodes]
        return margins

    def gains(self) -> np.ndarray:
        """By column, how much its splits lowered the training loss."""
        nodes = self._nodes()
        return np.bincount(nodes.column, nodes.gain, len(self.bins.widths))

    def _nodes(self) -> TreeBatch:
        return TreeBatch.joined([TreeBatch.of_leaves(0, self.bins), *self.batches])

    def arrays(self) -> dict[str, np.ndarray]:
        ends = np.cumsum([len(batch) for batch in self.batches], dtype=np.int64)
        return self.bins.arrays() | vars(self._nodes()) | {"base": self.base, "grove ends": ends}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Forest":
        tables = zip(*(np.split(arrays[one.name], arrays["grove ends"])[:-1] for one in fields(TreeBatch)), strict=True)
        return cls(Bins.from_arrays(arrays), arrays["base"], [TreeBatch(*table) for table in tables])
