"""Boosted trees on rows that each lie whole at one party. The histograms stay shared; splits and leaves are opened.

Each party can follow the splits, so it makes its own sums in the clear. Only the choice of a split is on shares, at a
cost that does not grow with the rows. A node weighs a public sample of the splits that it could make.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from fedweave.data.layout import Layout
from fedweave.data.masses import Mass
from fedweave.data.weighing import total_mass
from fedweave.mpc import Mpc, Shared, concatenate, encode
from fedweave.mpc.functions import FRACTION
from fedweave.store.checkpoint import LoopState
from fedweave.store.model import StoredModel
from fedweave.training.boosting import OwnRows, earlier_forest, forest_scores, repeats_of
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import TrainingConfig
from fedweave.training.sealed.boosting import SealedBoosting, opening_state
from fedweave.training.sealed.growth import Scale, SealedRows, Sums
from fedweave.training.sealed.monotone import flags_of
from fedweave.training.sealed.objective import SealedObjective, hides_each, open_loss
from fedweave.training.sealed.open_trees import Candidate, OpenTrees
from fedweave.training.sealed.shared_columns import limits_of
from fedweave.training.sealed.statistics import at_least, sealed_bins
from fedweave.training.sealed.validation import note_mean_metric
from fedweave.trees.bins import MOST_BINS, Bins, ColumnValues
from fedweave.trees.growth import SCALE, Forest, SparseCodes, at_roots, histograms

_SUM_BITS = 22
_WEIGHED = 192
"""Splits, at each node of a round with one tree. More trees weigh fewer, down to a quarter."""
_LARGEST_LOSS = 2.0**12
"""Of a row, on average."""


@dataclass(frozen=True)
class _Splits:
    """All that a tree could make. Each sends a run of one column's bins left, and perhaps its gaps."""

    bins: Bins
    column: np.ndarray
    first: np.ndarray
    end: np.ndarray
    with_gaps: np.ndarray

    @classmethod
    def of(cls, bins: Bins, has_gaps: np.ndarray) -> "_Splits":
        """Where too few rows have a gap to say on which side it belongs, it goes with the most bins."""
        found: list[tuple[int, int, int, bool]] = []
        for column, (width, gaps) in enumerate(zip(bins.widths.tolist(), has_gaps, strict=True)):
            found += [(column, 1, 1, True)] if gaps else []
            if column < len(bins.cuts):
                ends = range(2, width)
                sides = ((True, False) if gaps else (2 * end > width,) for end in ends)
                found += [(column, 1, end, side) for end, both in zip(ends, sides, strict=True) for side in both]
            else:
                found += [(column, first, first + 1, False) for first in range(1, width)]
        return cls(bins, *np.array(found, int).reshape(-1, 4).T)

    def __len__(self) -> int:
        return len(self.column)

    def __getitem__(self, number: int) -> Candidate:
        places = np.arange(self.bins.widths[self.column[number]])
        left = (self.first[number] <= places) & (places < self.end[number])
        left[0] = self.with_gaps[number]
        return Candidate(int(self.column[number]), left)

    def signs(self, of_columns: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """`[nodes, 1 + splits]`, as `left_sums`. A split that takes only the gaps away has no sign."""
        signs = np.where(self.first == self.end, 0, of_columns[self.column])
        return np.pad(signs[chosen], ((0, 0), (1, 0)))

    def left_sums(self, histogram: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """From `[nodes, terms, bins.size]`, and each node's splits: `[terms, nodes, 1 + splits]`, the total first."""
        running = np.pad(np.cumsum(histogram, axis=2), ((0, 0), (0, 0), (1, 0))).swapaxes(0, 1)
        start = self.bins.starts[self.column[chosen]]

        def until(place: np.ndarray | int) -> np.ndarray:
            return np.take_along_axis(running, (start + place)[None], axis=2)

        left = until(self.end[chosen]) - until(self.first[chosen]) + self.with_gaps[chosen] * (until(1) - until(0))
        return np.concatenate([running[:, :, self.bins.widths[0], None], left], axis=2)


class _Tally:
    """A party's histograms, level by level. A right child's is its parent's less the left one's.

    Where rows are repeated, a last term counts each once.
    """

    def __init__(self, rows: OwnRows, reach: int) -> None:
        self.rows = rows
        self._reach = reach if rows.objective.class_weights is None else np.inf
        train = rows.codes[rows.train]
        is_sparse = SparseCodes.suits(rows.bins, train)
        self._summed = SparseCodes(rows.bins, train).histograms if is_sparse else partial(histograms, rows.bins, train)

    def _of(self, wanted: np.ndarray) -> np.ndarray:
        return self._summed(self._terms, self.nodes[:, self.rows.train], wanted).astype(np.int64)

    def roots(self) -> np.ndarray:
        rows = self.rows
        self._terms = rows.terms(self._reach)
        if repeats_of(rows.config, None):
            self._terms = np.concatenate([self._terms, self._terms[2:] > 0])
        self.nodes = at_roots(*rows.margins.shape)
        self._level = self._of(np.arange(len(self.nodes)))
        return self._level

    def children(self, is_split: np.ndarray, first: int) -> np.ndarray:
        parents = self._level[is_split]
        left = self._of(first + 2 * np.arange(len(parents)))
        self._level = np.stack([left, parents - left], 1).reshape(-1, *left.shape[1:])
        return self._level


class SummedRows(SealedRows):
    """The coordinator has no `rows`. `val_mass` bounds the summed weights of the `val_rows`, as they are written."""

    def __init__(
        self,
        mpc: Mpc,
        config: TrainingConfig,
        scale: Scale,
        forest: Forest,
        splits: _Splits,
        rows: OwnRows | None,
        val_rows: int,
        val_mass: float,
        signs: np.ndarray | None,
    ) -> None:
        self._mpc = mpc
        self._config = config
        self._scale = scale
        self._forest = forest
        self._splits = splits
        self._tally = rows and _Tally(rows, SealedObjective.of(config).reach)
        self._signs = signs
        self._is_repeated = repeats_of(config, None) is not None
        self._val_rows = round(val_mass) if self._is_repeated else val_rows
        weighing = config.schema.labels.weighing
        self._loss_factor = weighing.unit * weighing.mean * self._val_rows / val_mass if weighing and val_mass else 1

    def loss(self) -> float:
        own = None
        if self._tally:
            rows = self._tally.rows
            own = encode([min(rows.loss(rows.val) * self._loss_factor, _LARGEST_LOSS * self._val_rows)], FRACTION)
        return float(open_loss(self._mpc, self._mpc.total((1,), own), FRACTION, self._val_rows)[0])

    def _draw(self, nodes: int) -> np.ndarray:
        """Every role draws the same, since the raw stream is alike in every release of numpy."""
        count = len(self._splits)
        weighed = max(_WEIGHED // 4, _WEIGHED // math.isqrt(len(self._forest.base)))
        if count <= weighed:
            return np.broadcast_to(np.arange(count), (nodes, count))
        bounds = np.arange(weighed + 1) * count // weighed
        lots = self._lots.random_raw((nodes, weighed)) % np.diff(bounds).astype(np.uint64)
        return bounds[:-1] + lots.astype(int)

    def _own_sums(self, histogram: np.ndarray) -> np.ndarray:
        """The gradients, the curvatures, and for each side the three counts that `is_allowed` reads."""
        scale = self._scale
        left = self._splits.left_sums(histogram, self._weighed)
        repeated, rows = (np.stack([one, one[:, :1] - one]) for one in (left[2], left[-1]))
        counts = [np.minimum(repeated, scale.limits.leaf_rows), np.minimum(rows, scale.least), np.minimum(rows, 1)]
        return np.concatenate([np.rint(left[:2] * (scale.unit / SCALE)).astype(np.int64), *counts])

    def _sums(self, nodes: int, histogram: np.ndarray | None) -> Sums:
        self._weighed = self._draw(nodes)
        own = None if histogram is None else self._own_sums(histogram)
        total = self._mpc.total((8, nodes, 1 + self._weighed.shape[1]), own)
        signs = None if self._signs is None else self._splits.signs(self._signs, self._weighed)
        return Sums(total[0], total[1], total[2:], None if signs is None else self._mpc.public(flags_of(signs)))

    def is_allowed(self, counts: Shared) -> Shared:
        """A side has one party's rows alone, or so many that none has over half of those that count."""
        mpc = self._mpc
        scale = self._scale
        limits = [scale.limits.leaf_rows, 2 * scale.least, 2]
        if self._is_repeated:  # Repeats can fill a leaf that has too few rows.
            limits.append(scale.least)
            counts = concatenate([counts, counts[2:4]])
        below = mpc.below(counts - np.repeat(limits, 2)[:, None, None], [0], scale.count_width)[0]
        shows_few = below[2:4] ^ below[4:6]  # A side with one party's rows alone also has few that count.
        return mpc.numbers(mpc.all_of(~concatenate([below[:2], below[6:], shows_few])))

    def roots(self, number: int) -> Sums:
        outputs = len(self._forest.base)
        self._lots = np.random.PCG64(self._config.seed_for(len(self._forest.batches)))
        self._trees = OpenTrees(self._mpc, self._forest.bins, outputs)
        return self._sums(outputs, self._tally.roots() if self._tally else None)

    def split(self, nodes: np.ndarray, chosen: Shared) -> np.ndarray:
        self._first_child = len(self._trees.batch)
        numbers = self._trees.split(nodes, chosen, lambda node, number: self._splits[self._weighed[node, number]])
        self._is_split = numbers > 0
        if self._tally:
            self._trees.batch.descend(self._tally.rows.codes, self._tally.nodes)
        return self._is_split

    def children(self) -> Sums:
        histogram = self._tally.children(self._is_split, self._first_child) if self._tally else None
        return self._sums(2 * int(self._is_split.sum()), histogram)

    def finish(self, leaves: np.ndarray, values: Shared) -> None:
        batch = self._trees.finish(leaves, values)
        self._forest.batches.append(batch)
        if self._tally:
            self._tally.rows.margins += batch.value[self._tally.nodes]


def _scale(mpc: Mpc, config: TrainingConfig, train_mass: float) -> Scale:
    objective = SealedObjective.of(config)
    limits = limits_of(config)
    weighing = config.schema.labels.weighing
    train_rows = train_mass / weighing.unit if weighing else train_mass
    unit = 2**_SUM_BITS / (1.01 * train_rows * objective.reach * objective.heaviest)
    count_width = (max(2, len(mpc.parties)) * limits.leaf_rows).bit_length() + 1
    return Scale(_SUM_BITS, unit, count_width, limits, config.privacy.min_count)


def boost_summed(
    mpc: Mpc,
    config: TrainingConfig,
    layout: Layout,
    callbacks: Callbacks,
    previous: StoredModel | None,
    columns: ColumnValues,
    y: np.ndarray | None,
    train_rows: int,
    fewest_rounds: int,
    signs: np.ndarray | None = None,
) -> tuple[Forest, LoopState]:
    """Every role calls this at once, and gets the best forest of at least `fewest_rounds`.

    Args:
        columns, y: a party's training rows, which are `train_rows`, and then its validation rows.
        signs: of the columns, if some are monotone.
    """
    assert config.model.bins is not None
    least = config.privacy.min_count
    earlier = earlier_forest(config, previous)
    state = opening_state(mpc, callbacks, earlier.arrays() if earlier else {})
    all_rows = sum(sizes.train for sizes in layout.sizes.values())
    val = {party: sizes.val for party, sizes in layout.sizes.items()}
    mass = total_mass(layout.sizes) or Mass(train=all_rows, val=sum(val.values()))
    if state.arrays:
        forest = Forest.from_arrays(state.arrays)
    else:
        callbacks.progress("finding bins on shares", 0, 1)
        train = columns.at(np.arange(train_rows))
        repeats = repeats_of(config, None if y is None else y[:train_rows])
        times = repeats.times if repeats else None
        bins = sealed_bins(mpc, train, all_rows, config.model.bins, least, categories=MOST_BINS, times=times)
        forest = Forest(bins, SealedObjective.of(config).base)
    rows = None if y is None else OwnRows(config, forest, columns, y, train_rows)
    gaps = None if rows is None else np.count_nonzero(rows.codes[rows.train] == 0, axis=0)
    splits = _Splits.of(forest.bins, at_least(mpc, gaps, len(forest.bins.widths), least))
    scale = _scale(mpc, config, mass.train)
    summed = SummedRows(mpc, config, scale, forest, splits, rows, sum(val.values()), mass.val, signs)
    boosting = SealedBoosting(mpc, config, summed, scale, callbacks, forest.arrays)
    after_the_best = boosting.run(state, has_validation=hides_each(val, least), fewest_rounds=fewest_rounds)
    del forest.batches[len(forest.batches) - after_the_best :]
    val_scores = None if y is None else forest_scores(config, forest, columns.at(np.arange(train_rows, len(y))))
    note_mean_metric(mpc, config, layout, state, val_scores, None if y is None else y[train_rows:])
    return forest, state
