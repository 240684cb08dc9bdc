"""Boosted trees on columns that no party knows, such as means over a node's neighbours. All roles learn the trees."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.data.shape import Shape
from fedweave.data.splits import TRAIN, VAL
from fedweave.mpc import Masked, Mpc, Shared, concatenate
from fedweave.mpc.quantiles import bin_edges, shared_counter
from fedweave.store.checkpoint import LoopState
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import Arrays, TrainingConfig
from fedweave.training.sealed.boosting import SealedBoosting
from fedweave.training.sealed.growth import Scale
from fedweave.training.sealed.monotone import flags_of
from fedweave.training.sealed.objective import SealedObjective, fixed
from fedweave.training.sealed.open_trees import OpenTrees, margins_of, thresholds
from fedweave.training.sealed.sample import Sample
from fedweave.training.sealed.table import Labels, TableRows, drawn_groups, groups_of, sample_limits, table_scale
from fedweave.trees.bins import Bins
from fedweave.trees.growth import Forest, Limits, usual_leaf_rows

CODE_BITS = 12
"""A column holds whole numbers of this many bits, and 0 for a gap."""
MOST_COLUMNS = 200
"""Of the parties' own tables, for a job that names no model."""
_MOST_OUTPUTS = 12
_FEWEST_ROWS = 100
"""For each output."""
_ROWS_FOR_BINS = 1024


@dataclass(frozen=True)
class OwnLabels:
    """A party's rows."""

    y: np.ndarray
    train: np.ndarray
    val: np.ndarray
    """Like `train`, a mask."""
    strata: np.ndarray
    places: np.ndarray
    """Of each row among the party's own, in the shared columns."""
    weights: np.ndarray

    @classmethod
    def of(
        cls, config: TrainingConfig, data: PartyData, places: np.ndarray, counted: np.ndarray | bool = True
    ) -> "OwnLabels":
        y = config.schema.labels.encode(data.labels)
        return cls(y, data.rows(TRAIN) & counted, data.rows(VAL) & counted, data.strata(), places, data.row_weights())

    def drawn(self, sample: Sample, party: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
        return sample.draw(party, seed, self.train, self.val, self.strata, self.weights)


def usual_sealed_growth(schema: Schema, train_rows: int) -> dict[str, Any]:
    """Fewer and larger steps than in the clear, since each tree costs more."""
    tables = (schema.features, *schema.parts.values())
    width = sum(len(one.numbers) + len(one.sparse) + len(one.listed) + len(one.categories) for one in tables)
    return {
        "model.depth": 4,
        "model.bins": 16 if width <= MOST_COLUMNS // 3 else 8,
        "model.leaf_rows": usual_leaf_rows(train_rows),
        "model.l2": 10.0,
        "training.learning_rate": 0.15,
    }


def unsuited_to_sealed_trees(shape: Shape, rows: str) -> str | None:
    """A trial would open two models, so the shape alone decides. `rows` says what those are."""
    if shape.columns > MOST_COLUMNS:
        return f"the {rows} have {shape.columns:,} features, which suit a linear model"
    if shape.outputs > _MOST_OUTPUTS:
        return f"boosted trees would need {shape.outputs:,} trees in each round"
    if shape.columns and shape.train < _FEWEST_ROWS * shape.outputs:
        return f"{shape.train:,} labelled {rows} are too few for boosted trees"
    return None


def limits_of(config: TrainingConfig) -> Limits:
    model = config.model
    rate = config.training.learning_rate
    assert model.depth and model.leaf_rows and model.l2 is not None and rate
    return Limits(depth=model.depth, leaf_rows=max(model.leaf_rows, config.privacy.min_count), l2=model.l2, rate=rate)


def shared_labels(
    mpc: Mpc, config: TrainingConfig, sample: Sample, y: np.ndarray | None, weights: np.ndarray | None
) -> Labels:
    """Each party gives the labels of its drawn rows, and their weights in the sample."""
    objective = SealedObjective.of(config)
    own = None
    if y is not None and weights is not None:
        targets, of_labels = objective.own_rows(config, y)
        own = np.stack([fixed(targets), fixed(of_labels * weights), of_labels > 0])
    shared = sample.share(mpc, (3, objective.outputs), own)
    (masked,) = mpc.mask(shared[:2])
    return Labels(masked[0], masked[1], shared[2])


def sample_bins(mpc: Mpc, columns: Shared, sample: Sample, most: Sequence[int], least: int) -> Bins:
    """From some training rows of each party. Their order is secret and random."""
    share = min(1, max(_ROWS_FOR_BINS, 8 * least * max(most, default=0)) / sample.train_rows)
    rows = np.concatenate(
        [block.start + np.arange(round((block.stop - block.start) * share)) for block in sample.blocks]
    )
    some = columns[:, rows]
    cuts: dict[int, np.ndarray] = {}
    for bins in sorted(set(most)):
        chosen = np.flatnonzero(np.equal(most, bins))
        cuts |= dict(
            zip(chosen, bin_edges(mpc, shared_counter(mpc, some[chosen], CODE_BITS), bins, least), strict=True)
        )
    return Bins([cuts[column].astype(float) for column in range(len(most))], [])


def side_table(mpc: Mpc, columns: Shared, cuts: Sequence[np.ndarray], group: Sequence[int], bits: int) -> Masked:
    """For each cut of these columns, 1 where a row lies below it. The codes have that many `bits`."""
    sides = (mpc.below(columns[column], cuts[column].astype(int), bits + 2) for column in _paced(mpc, group))
    return concatenate([*mpc.mask(mpc.zeros(0, columns.shape[1])), *(mpc.mask(mpc.numbers(one))[0] for one in sides)])


def _paced(mpc: Mpc, columns: Sequence[int]) -> Iterator[int]:
    for column in columns:
        mpc.pace()
        yield column


class _Rows(TableRows):
    def __init__(
        self,
        mpc: Mpc,
        config: TrainingConfig,
        sample: Sample,
        scale: Scale,
        labels: Labels,
        forest: Forest,
        columns: Shared,
        signs: np.ndarray | None,
        own_columns: int,
    ) -> None:
        margins = margins_of(mpc, forest, columns, CODE_BITS)
        rounds = len(forest.batches) + config.training.rounds
        super().__init__(mpc, sample, SealedObjective.of(config), scale, labels, margins, rounds, sample.blocks)
        self._config = config
        self._forest = forest
        self._signs = signs
        self._own_columns = own_columns
        groups = groups_of([len(cuts) for cuts in forest.bins.cuts])
        self._candidates = [[one for column in group for one in thresholds(forest.bins, column)] for group in groups]
        self._groups = [side_table(mpc, columns, forest.bins.cuts, group, CODE_BITS) for group in groups]

    def tables(self, number: int) -> Sequence[Masked]:
        drawn = drawn_groups(len(self._groups), self._config.seed_for(len(self._forest.batches)))
        self._drawn = [one for group in drawn for one in self._candidates[group]]
        self._places = [(group, row) for group in drawn for row in range(len(self._groups[group]))]
        self._trees = OpenTrees(self.mpc, self._forest.bins, len(self._forest.base))
        return [self._groups[group] for group in drawn]

    def flags(self) -> Shared | None:
        """A cut at 1 of an own column takes only the gaps away, and has no sign. A mean of real values can be 0."""
        if self._signs is None:
            return None
        cuts = self._forest.bins.cuts
        of_gaps = [one.column < self._own_columns and cuts[one.column][one.left.sum() - 2] <= 1 for one in self._drawn]
        signs = np.where(of_gaps, 0, self._signs[[one.column for one in self._drawn]])
        return self.mpc.public(flags_of(signs))

    def sides(self, nodes: np.ndarray, chosen: Shared) -> list[Masked | None]:
        numbers = self._trees.split(nodes, chosen, lambda _, number: self._drawn[number])
        places = (self._places[number - 1] if number else None for number in numbers)
        return [self._groups[place[0]][place[1]] if place else None for place in places]

    def weigh(self, leaves: np.ndarray, values: Shared, reached: Shared) -> Shared:
        batch = self._trees.finish(leaves, values)
        self._forest.batches.append(batch)
        return reached * fixed(batch.value[leaves])[:, None]


def boost_on_columns(
    mpc: Mpc,
    config: TrainingConfig,
    layout: Layout,
    callbacks: Callbacks,
    state: LoopState,
    inputs: Arrays,
    columns: Shared,
    counts: Mapping[str, int],
    most_bins: Sequence[int],
    own: OwnLabels | None,
    signs: np.ndarray | None = None,
    own_columns: int = 0,
) -> Forest:
    """Returns the best forest. It goes on from one in `state.arrays`.

    Args:
        inputs: what else of the model a checkpoint must hold.
        columns: `[columns, rows]`, with the `counts` of rows of one party after another's.
        signs: of the columns, if some are monotone.
        own_columns: how many of the first hold a row's own values, and no means.
    """
    least = config.privacy.min_count
    objective = SealedObjective.of(config)
    sample = Sample.of(layout.sizes, *sample_limits(sum(most_bins)), least)
    rows, weights = own.drawn(sample, mpc.name, config.seed) if own else (None, None)
    callbacks.progress("finding bins on shares", 0, 1)
    drawn = sample.selector(mpc, counts, own.places[rows] if own else None)(columns)
    labels = shared_labels(mpc, config, sample, own.y[rows] if own else None, weights)
    if "base" in state.arrays:
        forest = Forest.from_arrays(state.arrays)
    else:
        forest = Forest(sample_bins(mpc, drawn, sample, most_bins, least), objective.base)
    scale = table_scale(sample, objective, limits_of(config), least)
    table = _Rows(mpc, config, sample, scale, labels, forest, drawn, signs, own_columns)
    boosting = SealedBoosting(mpc, config, table, scale, callbacks, lambda: inputs | forest.arrays())
    after_the_best = boosting.run(state, has_validation=sample.val_rows > 0)
    del forest.batches[len(forest.batches) - after_the_best :]
    return forest
