"""The rows that train and validate on shares. How many a party has is known, and which they are is not."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from fedweave.data.layout import Sizes
from fedweave.data.masses import Mass
from fedweave.data.weighing import total_mass
from fedweave.mpc import Mpc, Shared, concatenate
from fedweave.privacy.noise import own_rng
from fedweave.training.sealed.objective import hides_each

HEAVIEST = 2
"""A drawn row weighs at most this many times the average."""


def _at_most(counts: Mapping[str, int], most: int, least: int) -> dict[str, int]:
    share = min(1, most / max(1, sum(counts.values())))
    return {party: min(count, max(least, math.floor(count * share))) for party, count in counts.items()}


def _drawn(rng: np.random.Generator, rows: np.ndarray, strata: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Half of the rows go to the classes by their sizes, and half evenly, so that a rare class is kept."""
    rows = rng.permutation(rows)
    if count == len(rows):
        return rows, np.ones(count)
    _, group, sizes = np.unique(strata[rows], return_inverse=True, return_counts=True)
    taken = sizes * count // (HEAVIEST * len(rows))
    for done, one in enumerate(np.argsort(sizes, kind="stable")):
        taken[one] += min(sizes[one] - taken[one], (count - taken.sum()) // (len(sizes) - done))
    place = np.empty(len(rows), int)
    place[np.argsort(group, kind="stable")] = np.arange(len(rows)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    kept = np.sort(np.argsort(place >= taken[group], kind="stable")[:count])
    weights = sizes / np.maximum(taken, 1) * count / len(rows)
    return rows[kept], np.minimum(weights[group[kept]], HEAVIEST)


def apportioned(weights: np.ndarray, own_mass: float, mass: float, rows: int) -> np.ndarray:
    """In a unit in which those of all parties add up to `rows` at most, so that no sum on shares can overflow.

    Args:
        own_mass, mass: the party's summed sample weights, and a bound on those of all.
    """
    return weights * (rows * own_mass / max(mass, own_mass) / weights.sum()) if weights.any() else weights


@dataclass(frozen=True)
class Sample:
    """Its order is every party's training rows, and then every party's validation rows."""

    train: dict[str, int]
    val: dict[str, int]
    is_whole: bool
    mass: Mass | None = None
    """Of all rows, drawn or not, if they have sample weights."""
    told: Mapping[str, Mass | None] = field(default_factory=dict)
    """Each party's part of that, which its weights must not exceed."""

    @classmethod
    def of(cls, sizes: Mapping[str, Sizes], most_train: int, most_val: int, least: int) -> "Sample":
        """Validation rows are left out if their loss would tell some party of fewer than `least` of the others'."""
        train = {party: one.train for party, one in sizes.items()}
        val = {party: one.val for party, one in sizes.items()}
        val = val if hides_each(val, least) else dict.fromkeys(val, 0)
        drawn = _at_most(train, most_train, least), _at_most(val, most_val, least)
        return cls(*drawn, drawn == (train, val), total_mass(sizes), {party: one.mass for party, one in sizes.items()})

    @property
    def train_rows(self) -> int:
        return sum(self.train.values())

    @property
    def val_rows(self) -> int:
        return sum(self.val.values())

    @property
    def train_bits(self) -> int:
        """Those of the training rows' summed weights. With sample weights, rounding each term up can add to that."""
        return (self.train_rows + (self.train_rows // 16 if self.mass else 0)).bit_length()

    @property
    def heaviest(self) -> int:
        return 1 if self.is_whole else HEAVIEST

    @property
    def blocks(self) -> list[slice]:
        """The training rows of each party that has any."""
        ends = np.cumsum(list(self.train.values())).tolist()
        return [slice(end - count, end) for end, count in zip(ends, self.train.values(), strict=True) if count]

    def draw(
        self, party: str, seed: int, train: np.ndarray, val: np.ndarray, strata: np.ndarray, given: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Party: of its rows under these two masks, those that are drawn, with weights of at most 1 on average.

        Args:
            given: the sample weights of all its rows.
        """
        rng = own_rng("sealed sample", party, seed)
        counts = self.train[party], self.val[party]
        parts = [
            _drawn(rng, np.flatnonzero(mask), strata, count) for mask, count in zip((train, val), counts, strict=True)
        ]
        if self.mass:
            told = self.told[party]
            val_mass = min(given[val].sum(), told.val) if told and told.val else given[val].sum()
            totals = (given[train].sum(), self.mass.train, self.train_rows), (val_mass, self.mass.val, self.val_rows)
            parts = [
                (rows, apportioned(weights * given[rows], *total))
                for (rows, weights), total in zip(parts, totals, strict=True)
            ]
        rows, weights = map(np.concatenate, zip(*parts, strict=True))
        return rows, weights / self.heaviest

    def in_order(self, by_party: list[Shared]) -> Shared:
        pairs = list(zip(by_party, self.train, strict=True))
        train = [x[..., : self.train[party]] for x, party in pairs]
        val = [x[..., self.train[party] : self.train[party] + self.val[party]] for x, party in pairs]
        return concatenate([*train, *val], -1)

    def share(self, mpc: Mpc, shape: tuple[int, ...], values: np.ndarray | None) -> Shared:
        """Each party gives values with its drawn rows on the last axis."""
        shapes = {party: (*shape, self.train[party] + self.val[party]) for party in self.train}
        return self.in_order(mpc.share_each(shapes, values))

    def selector(self, mpc: Mpc, counts: Mapping[str, int], places: np.ndarray | None) -> "Selector":
        """`counts` are all rows of each party, and `places` where this party's drawn ones are among its own."""
        order = None if places is None else np.append(places, np.setdiff1d(np.arange(counts[mpc.name]), places))
        return Selector(self, mpc, counts, order)


class Selector:
    """Takes the sample out of shared values for all rows, by an oblivious permutation for each party."""

    def __init__(self, sample: Sample, mpc: Mpc, counts: Mapping[str, int], order: np.ndarray | None) -> None:
        self._sample = sample
        self._mpc = mpc
        self._ends = np.cumsum([0, *counts.values()]).tolist()
        self._shuffles = [mpc.shuffle(party, count, order) for party, count in counts.items()]

    def __call__(self, x: Shared) -> Shared:
        """From `[columns, rows]`, with one party's rows after another's."""
        pieces = []
        for block in self._mpc.blocks(len(x), self._ends[-1], 2**21):
            by_party = [x[block, start:end] for start, end in pairwise(self._ends)]
            pieces.append(self._sample.in_order(self._mpc.permute(by_party, self._shuffles)))
        return concatenate(pieces)
