"""Grows trees from shared sums of gradients. No sum and no gain is opened.

With a ridge in each curvature, the gain of a split rises with (G_L H_R - G_R H_L)^2 / (H_L H_R). That form takes no
difference of large gains, so rough square roots suffice: the chosen split is within 5% of the best by it.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedweave.mpc import Mpc, Shared, concatenate, functions, stack
from fedweave.mpc.functions import FRACTION, ONE, Line
from fedweave.training.sealed.monotone import Level, bounded_leaves, without_wrong_ways
from fedweave.trees.growth import Limits

_ROOT_BITS = 20
_SCORE_BITS = 30
_NOISE_BITS = 14
"""The low bits of a squared score, which decide nothing."""


@dataclass(frozen=True)
class Scale:
    """How sums are held, so that none can overflow."""

    bits: int
    """Every sum of gradients, and of curvatures, is smaller than 2^bits in size."""
    unit: float
    """A gradient or curvature of 1, in those sums."""
    count_width: int
    """The low bits of a count that are right. They hold its difference from any limit, with its sign."""
    limits: Limits
    least: int
    """A leaf has none, or this many, of the rows outside each party that will see it."""

    @property
    def ridge(self) -> int:
        return min(max(2, round(self.limits.l2 * self.unit)), 2**self.bits)

    @property
    def heaviest(self) -> int:
        return 2**self.bits + self.ridge

    @property
    def largest_leaf(self) -> float:
        return 1.01 * self.limits.rate * 2**self.bits / self.ridge

    @cached_property
    def inverse_root(self) -> Line:
        line = functions.power_line(-0.5, self.ridge, self.heaviest, 2.0**_ROOT_BITS, 2)
        return line._replace(skip=max(0, self.ridge.bit_length() - 8))

    @cached_property
    def step(self) -> Line:
        top = self.limits.rate * 2.0 ** (FRACTION + self.bits) / self.ridge
        return functions.power_line(-1, self.ridge, self.heaviest, top, 6)


@dataclass(frozen=True)
class Sums:
    """Over the rows that go left, `[nodes, candidates]`. Under candidate 0 all go left, which is no split."""

    gradients: Shared
    curvatures: Shared
    counts: Shared
    """With a first axis for the counts that `SealedRows.is_allowed` reads."""
    flags: Shared | None = None
    """If some columns are monotone: `flags_of` each candidate's sign, along a first axis."""

    def at(self, nodes: slice) -> "Sums":
        flags = None if self.flags is None else self.flags[:, nodes]
        return Sums(self.gradients[nodes], self.curvatures[nodes], self.counts[:, nodes], flags)


class SealedRows(ABC):
    """Holds the rows of a round's trees. Nodes are numbered as in a `TreeBatch`."""

    @abstractmethod
    def loss(self) -> float:
        """Of the present model on the validation rows. Only their sum is opened."""

    @abstractmethod
    def roots(self, number: int) -> Sums:
        """Start this round's trees, one for each output."""

    @abstractmethod
    def is_allowed(self, counts: Shared) -> Shared:
        """1 for each split whose sides are fit to be leaves, and else 0."""

    @abstractmethod
    def split(self, nodes: np.ndarray, chosen: Shared) -> np.ndarray:
        """Open the chosen candidates to those who may know them. Returns a mask of the nodes that are split."""

    @abstractmethod
    def children(self) -> Sums:
        """Of the newest nodes."""

    @abstractmethod
    def finish(self, leaves: np.ndarray, values: Shared) -> None:
        """Add the trees to the model. Any other node without children is a root, and adds nothing."""


def _scores(mpc: Mpc, sums: Sums, scale: Scale) -> Shared:
    """Squares below 2^60."""
    ridge = scale.ridge
    gradients = stack([sums.gradients, sums.gradients[:, :1] - sums.gradients])
    curvatures = stack([sums.curvatures, sums.curvatures[:, :1] - sums.curvatures]) + ridge
    roots = functions.follow(mpc, scale.inverse_root, curvatures, scale.bits + 3)
    masked_gradients, masked_curvatures, masked_roots = mpc.mask(gradients, curvatures, roots)
    crossed = mpc.product(masked_gradients, masked_curvatures[::-1])
    largest = 1.05 * 2**scale.bits * math.sqrt(scale.heaviest / ridge) * ridge
    spare = max(0, 2 * _ROOT_BITS + math.ceil(largest).bit_length() - 61)
    weight = mpc.rescale(mpc.product(masked_roots[0], masked_roots[1]), spare)
    signed = mpc.rescale(mpc.multiply(crossed[0] - crossed[1], weight), 61 - _SCORE_BITS)
    (score,) = mpc.mask(signed if sums.flags is None else without_wrong_ways(mpc, signed, sums.flags, _SCORE_BITS + 2))
    return mpc.product(score, score)


def _choose(mpc: Mpc, rows: SealedRows, sums: Sums, scale: Scale) -> Shared:
    """`[3, nodes]`: the best candidate that is allowed, with the gradient and the curvature to its left.

    Any flags of that candidate follow.
    """
    shape = sums.gradients.shape
    places = np.broadcast_to(np.arange(shape[1]), shape)
    penalty = (1 - rows.is_allowed(sums.counts)) * np.where(places > 0, 2 ** (2 * _SCORE_BITS), 0)
    skip = 0 if mpc.repeats else _NOISE_BITS
    scores = (_scores(mpc, sums, scale) - penalty).coarse(skip)
    entries = stack([scores, mpc.public(places), sums.gradients, sums.curvatures])
    entries = entries if sums.flags is None else concatenate([entries, sums.flags])
    return functions.best(mpc, entries, 2 * _SCORE_BITS + 2 - skip, without_score=True)


def _best_splits(mpc: Mpc, rows: SealedRows, sums: Sums, scale: Scale) -> Shared:
    nodes, candidates = sums.gradients.shape
    blocks = mpc.blocks(nodes, candidates * (len(sums.counts) + 10), 2**19)
    return concatenate([_choose(mpc, rows, sums.at(block), scale) for block in blocks], 1)


def _values(mpc: Mpc, totals: Shared, scale: Scale) -> Shared:
    steps = functions.follow(mpc, scale.step, totals[1] + scale.ridge, scale.bits + 3)
    return mpc.rescale(mpc.multiply(-totals[0], steps), scale.bits)


def grow(mpc: Mpc, rows: SealedRows, number: int, scale: Scale) -> None:
    """One tree for each output."""
    sums = rows.roots(number)
    totals = stack([sums.gradients[:, 0], sums.curvatures[:, 0]])
    nodes = np.arange(totals.shape[1])
    is_leaf = np.zeros(len(nodes), bool)
    levels = []
    for depth in range(scale.limits.depth):
        chosen = _best_splits(mpc, rows, rows.children() if depth else sums, scale)
        is_split = rows.split(nodes, chosen[0])
        if not is_split.any():
            break
        levels.append(Level(nodes[is_split], chosen[3:, is_split]))
        left = chosen[1:3, is_split]
        sides = stack([left, totals[:, nodes[is_split]] - left], 2).reshape(2, -1)
        is_leaf[nodes[is_split]] = False
        nodes = len(is_leaf) + np.arange(sides.shape[1])
        is_leaf = np.append(is_leaf, np.ones(len(nodes), bool))
        totals = concatenate([totals, sides], 1)
    leaves = np.flatnonzero(is_leaf)
    if sums.flags is None or not levels:
        values = _values(mpc, totals[:, leaves], scale)
    else:
        largest = 2 * math.ceil(scale.largest_leaf * ONE)
        values = bounded_leaves(mpc, _values(mpc, totals, scale), levels, leaves, largest)
    rows.finish(leaves, values)
