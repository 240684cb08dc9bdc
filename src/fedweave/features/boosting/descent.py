"""The nodes of trees whose splits are held by several parties, and how rows find their leaves."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedweave.features.boosting.branches import Owner, Remote

Side = Owner | Remote

BYTES_AT_ONCE = 2**24
"""Of sets of rows in one question."""


@dataclass
class Nodes:
    """Of any number of trees. A child comes after its parent."""

    output: np.ndarray
    child: np.ndarray
    """The left child, which the right one follows; 0 in a leaf."""
    owner: np.ndarray
    split: np.ndarray
    """Its number at its owner."""
    value: np.ndarray
    rows: np.ndarray
    """The training rows that reach it."""

    @classmethod
    def of_leaves(cls, output: np.ndarray) -> "Nodes":
        return cls(output, *np.zeros((3, len(output)), np.int64), *np.zeros((2, len(output))))

    def __add__(self, other: "Nodes") -> "Nodes":
        other = Nodes(**vars(other) | {"child": np.where(other.child, other.child + len(self.child), 0)})
        return Nodes(*map(np.append, vars(self).values(), vars(other).values()))

    @property
    def roots(self) -> np.ndarray:
        children = self.child[self.child > 0]
        return np.setdiff1d(np.arange(len(self.child)), [children, children + 1])


def going_left(sides: Sequence[Side], nodes: Nodes, asked: np.ndarray, sets: np.ndarray) -> np.ndarray:
    left = np.zeros_like(sets)
    step = max(1, BYTES_AT_ONCE // sets.shape[1])
    for start in range(0, len(asked), step):
        owners = nodes.owner[asked[start : start + step]]
        places = {owner: start + np.flatnonzero(owners == owner) for owner in np.unique(owners).tolist()}
        answers = [sides[owner].goes_left(nodes.split[asked[at]], sets[at]) for owner, at in places.items()]
        for at, answer in zip(places.values(), answers, strict=True):
            left[at] = answer()
    return left


def descend(sides: Sequence[Side], nodes: Nodes, reached: dict[int, np.ndarray]) -> bool:
    """Replace each node that has a split by its children, with their sets of rows. Says whether there was one."""
    asked = [node for node in reached if nodes.child[node]]
    if not asked:
        return False
    sets = np.stack([reached.pop(node) for node in asked])
    for child, rows, left in zip(
        nodes.child[asked].tolist(), sets, going_left(sides, nodes, np.array(asked), sets), strict=True
    ):
        reached |= {child: rows & left, child + 1: rows & ~left}
    return True
