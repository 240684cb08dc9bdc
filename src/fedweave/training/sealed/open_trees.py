"""Trees whose splits and leaves all roles learn, as in a horizontal job."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedweave.mpc import Bits, Mpc, Shared, concatenate, decode
from fedweave.mpc.functions import FRACTION
from fedweave.training.sealed.objective import fixed
from fedweave.trees.bins import Bins
from fedweave.trees.growth import Forest, TreeBatch

SPLITS = "the trees' splits"
LEAVES = "the trees' leaves"


@dataclass(frozen=True)
class Candidate:
    column: int
    left: np.ndarray
    """A mask of the column's bins."""


def thresholds(bins: Bins, column: int) -> list[Candidate]:
    """One for each cut of a column of numbers. Gaps go left."""
    places = np.arange(bins.widths[column])
    return [Candidate(column, places <= cut + 1) for cut in range(len(bins.cuts[column]))]


class OpenTrees:
    """One round's trees in the making."""

    def __init__(self, mpc: Mpc, bins: Bins, outputs: int) -> None:
        self._mpc = mpc
        self._bins = bins
        self.batch = TreeBatch.of_leaves(outputs, bins)

    def split(self, nodes: np.ndarray, chosen: Shared, candidate_of: Callable[[int, int], Candidate]) -> np.ndarray:
        """Returns the chosen numbers, where 0 is no split. Gains stay shared, so each split counts 1 as its gain.

        Args:
            candidate_of: takes a place among `nodes`, and one less than its number.
        """
        numbers = self._mpc.publish(chosen, SPLITS)
        first = len(self.batch)
        batch = TreeBatch.joined([self.batch, TreeBatch.of_leaves(2 * int(np.count_nonzero(numbers)), self._bins)])
        for child, place in zip(range(first, len(batch), 2), np.flatnonzero(numbers).tolist(), strict=True):
            node = nodes[place]
            candidate = candidate_of(place, numbers[place] - 1)
            bits = np.packbits(candidate.left, bitorder="little")
            batch.column[node] = candidate.column
            batch.child[node] = child
            batch.gain[node] = 1
            batch.left[node, : len(bits)] = bits
        self.batch = batch
        return numbers

    def finish(self, leaves: np.ndarray, values: Shared) -> TreeBatch:
        self.batch.value[leaves] = decode(self._mpc.publish(values, LEAVES), FRACTION)
        return self.batch


@dataclass(frozen=True)
class Paths:
    """The ways to all leaves of some trees. Nodes are numbered one batch after another."""

    leaves: np.ndarray
    outputs: np.ndarray
    """Of each leaf's tree."""
    splits: np.ndarray
    steps: np.ndarray
    """`[depth, leaves]`: a place in `splits` to go left, that plus their count to go right, or twice the count."""

    @classmethod
    def of(cls, children: Sequence[np.ndarray], outputs: int) -> "Paths":
        """From `TreeBatch.child` of each round. A root without children is no leaf."""
        count = sum(int(np.count_nonzero(child)) for child in children)
        ways: dict[int, tuple[int, list[int]]] = {}
        splits: list[int] = []
        start = 0
        for child in children:
            for node in np.flatnonzero(child).tolist():
                output, way = (node, []) if node < outputs else ways.pop(start + node)
                for side in range(2):
                    ways[start + int(child[node]) + side] = output, [*way, len(splits) + side * count]
                splits.append(start + node)
            start += len(child)
        steps = np.full((max((len(way) for _, way in ways.values()), default=1), len(ways)), 2 * count)
        for place, (_, way) in enumerate(ways.values()):
            steps[: len(way), place] = way
        return cls(
            np.array(list(ways), int), np.array([one for one, _ in ways.values()], int), np.array(splits, int), steps
        )

    def reached(self, mpc: Mpc, goes_left: Bits) -> Shared:
        """`[leaves, rows]`, from `[splits, rows]`."""
        sides = concatenate([goes_left, ~goes_left, goes_left.ones(1, goes_left.shape[1])])
        return mpc.numbers(mpc.all_of(sides[self.steps]))


def leaves_reached(mpc: Mpc, forest: Forest, paths: Paths, columns: Shared, bits: int) -> Iterator[Shared]:
    """`[leaves, rows]` for one block of rows after another, from columns of whole numbers below 2^bits."""
    nodes = TreeBatch.joined(forest.batches)
    column = nodes.column[paths.splits]
    places = np.unpackbits(nodes.left[paths.splits], axis=1).sum(axis=1, dtype=int) - 2
    cuts = [forest.bins.cuts[one][place] for one, place in zip(column, places, strict=True)]
    tests, test = np.unique(np.stack([column, np.array(cuts, int)]), axis=1, return_inverse=True)
    for block in mpc.blocks(columns.shape[1], len(paths.leaves), 2**21):
        goes_left = mpc.below(columns[:, block][tests[0]], tests[1][None, :, None], bits + 2)[0]
        yield paths.reached(mpc, goes_left[test.ravel()])


def margins_of(mpc: Mpc, forest: Forest, columns: Shared, bits: int) -> Shared:
    """`[outputs, rows]`, from columns of whole numbers below 2^bits. No role learns a row's path."""
    outputs = len(forest.base)
    base = mpc.zeros(outputs, columns.shape[1]) + fixed(forest.base)[:, None]
    paths = Paths.of([batch.child for batch in forest.batches], outputs)
    if not (len(paths.leaves) and columns.shape[1]):
        return base
    leaves = fixed(TreeBatch.joined(forest.batches).value[paths.leaves])
    values = np.where(paths.outputs == np.arange(outputs)[:, None], leaves, 0).astype(np.uint64)
    pieces = [
        reached.each(lambda part: np.einsum("kl,zln->zkn", values, part))
        for reached in leaves_reached(mpc, forest, paths, columns, bits)
    ]
    return base + concatenate(pieces, 1)


def splits_by_column(forest: Forest, names: Sequence[str]) -> dict[str, Any]:
    """For the result."""
    splits = {name: round(count) for name, count in zip(names, forest.gains().tolist(), strict=False) if count}
    return {"trees": len(forest.batches) * len(forest.base), "splits": splits}
