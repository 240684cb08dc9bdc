"""Means of shared values over each node's neighbours, along edges that several parties hold."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from fedweave.errors import InputError
from fedweave.mpc import Masked, Mpc, Shared, functions
from fedweave.mpc.edges import EdgeSums, added

SHARE_BITS = 22
"""Of fraction, in an edge's share of all that lead to its target."""
DEGREE_BITS = 32
INVERSE_BITS = DEGREE_BITS + functions.FRACTION
_USUAL_WEIGHT = 2**8
"""The typical weight, as a whole number. Others count as between 1 and the square of this."""


def whole_weights(mpc: Mpc, weights: np.ndarray, targets: np.ndarray, source: str) -> np.ndarray:
    """A party's, from multiples of the typical weight. `source` names its file."""
    whole = np.clip(np.rint(weights * _USUAL_WEIGHT), 1, _USUAL_WEIGHT**2)
    if np.bincount(targets, whole, 1).max() * len(mpc.parties) >= 2**DEGREE_BITS:
        raise InputError(f"{source}: the edges of one node weigh too much to be summed on shares; leave some out")
    return whole.astype(np.int64)


class Mean(ABC):
    """Over each node's neighbours. Both methods take `[columns, nodes]`, and give them times 2^SHARE_BITS."""

    @abstractmethod
    def of(self, x: Shared) -> Shared: ...

    @abstractmethod
    def transposed(self, x: Shared) -> Shared: ...


@dataclass(frozen=True)
class _WeightedMean(Mean):
    sums: EdgeSums
    shares: list[Masked]
    """Each edge's share of its target's weight."""

    def of(self, x: Shared) -> Shared:
        return added(self.sums.forward(x, self.shares))

    def transposed(self, x: Shared) -> Shared:
        return self.sums.backward([x] * len(self.shares), self.shares)


@dataclass(frozen=True)
class _PlainMean(Mean):
    sums: EdgeSums
    inverse_degrees: Masked

    def of(self, x: Shared) -> Shared:
        return self.sums.mpc.multiply(self.sums.plain(x), self.inverse_degrees)

    def transposed(self, x: Shared) -> Shared:
        return self.sums.plain(self.sums.mpc.multiply(x, self.inverse_degrees), back=True)


def plain_mean(sums: EdgeSums, nodes: int, targets: np.ndarray | None) -> Mean:
    """Where every edge counts alike. Each party gives its edges' targets."""
    mpc = sums.mpc
    degrees = mpc.total((nodes,), None if targets is None else np.bincount(targets, minlength=nodes))
    inverse = mpc.rescale(functions.reciprocal(mpc, degrees, DEGREE_BITS), INVERSE_BITS - SHARE_BITS, exact=True)
    return _PlainMean(sums, mpc.mask(inverse[None])[0])


def weighted_mean(sums: EdgeSums, weights: list[Shared]) -> Mean:
    mpc = sums.mpc
    inverse = functions.reciprocal(mpc, added(sums.at_targets(weights)), DEGREE_BITS)
    pairs = zip(weights, sums.of_targets([inverse] * len(weights)), strict=True)
    shares = (mpc.rescale(mpc.multiply(*pair), INVERSE_BITS - SHARE_BITS, exact=True) for pair in pairs)
    return _WeightedMean(sums, [mpc.mask(one)[0] for one in shares])
