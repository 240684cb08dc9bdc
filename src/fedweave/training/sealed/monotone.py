"""Monotone trees on shares, with the walls of `trees.monotone`. Nothing is opened, not even which splits have a sign.

A sign is shared as two flags, for rising and for falling. Both together bar a split.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedweave.mpc import Mpc, Shared, concatenate, stack
from fedweave.trees.monotone import BARRED


def flags_of(signs: np.ndarray) -> np.ndarray:
    """`[2, *signs.shape]`."""
    return np.stack([np.isin(signs, (1, BARRED)), np.isin(signs, (-1, BARRED))]).astype(np.int64)


def without_wrong_ways(mpc: Mpc, scores: Shared, flags: Shared, width: int) -> Shared:
    """A split's score is positive if its right side has the higher value. It becomes 0 where its flags forbid that."""
    falls = mpc.numbers(mpc.below(scores, [0], width)[0])
    is_wrong = flags[1] + mpc.multiply(flags[0] - flags[1], falls)
    return mpc.multiply(scores, 1 - is_wrong)


@dataclass(frozen=True)
class Level:
    """The splits at one depth. Their children are the next nodes, in this order."""

    nodes: np.ndarray
    flags: Shared


def _clipped(mpc: Mpc, values: Shared, bounds: Shared, width: int) -> Shared:
    """`bounds` has the lowest and the highest for each value, along its first axis."""
    short = stack([bounds[0] - values, values - bounds[1]])
    moves = mpc.multiply(short, mpc.numbers(~mpc.below(short, [0], width)[0]))
    return values + moves[0] - moves[1]


def bounded_leaves(mpc: Mpc, values: Shared, levels: Sequence[Level], leaves: np.ndarray, largest: int) -> Shared:
    """From the `values` of all nodes, of which none is larger in size than `largest`."""
    width = largest.bit_length() + 3
    roots = len(values) - 2 * sum(len(level.nodes) for level in levels)
    bounds = mpc.zeros(2, roots) + np.array([[-largest], [largest]])
    for level in levels:
        first = bounds.shape[1]
        inherited = bounds[:, np.repeat(level.nodes, 2)]
        children = _clipped(mpc, values[first : first + inherited.shape[1]], inherited, width)
        walls = mpc.rescale(children.reshape(-1, 2).sum(1), 1, exact=True)
        rises = level.flags[0]
        falls = level.flags[1]
        is_walled = stack([stack([falls, rises], 1), stack([rises, falls], 1)]).reshape(2, -1)
        moves = mpc.multiply(is_walled, walls[np.arange(len(walls)).repeat(2)][None] - inherited)
        bounds = concatenate([bounds, inherited + moves], 1)
    return _clipped(mpc, values[leaves], bounds[:, leaves], width)
