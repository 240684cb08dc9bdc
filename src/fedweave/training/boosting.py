"""Boosted trees over rows that several parties hold, whatever the rows and their columns stand for.

All roles first agree on bins, from summed counts. Then, for each level of each round's trees, the parties
add up histograms of their gradients, and the coordinator chooses the splits. It sees the summed histograms;
the parties see the trees. All sums are of whole numbers, so the trees are those of the pooled rows.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.crypto.rings import Ring64
from fedweave.data.bounds import NOISE
from fedweave.errors import FedweaveError, InputError
from fedweave.names import COORDINATOR
from fedweave.store.checkpoint import LoopState
from fedweave.store.model import StoredModel
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.loop import Algorithm, EarlyStopping, Validation, run_rounds
from fedweave.training.trainer import watched
from fedweave.training.validation import MarginTotals, ValidationTotals
from fedweave.trees.bins import Bins, ColumnValues, Repeats, Total
from fedweave.trees.growth import (
    SCALE,
    Forest,
    HistogramSource,
    Limits,
    Objective,
    SparseCodes,
    TreeBatch,
    at_roots,
    grow_trees,
    histograms,
    weighed,
)

COUNTS = "counts of values by range"
HISTOGRAMS = "gradient histograms"
TREES = "trees"


def objective_of(config: TrainingConfig) -> Objective:
    classes = config.schema.labels.classes
    if not classes:
        return Objective("squared", noise=NOISE)
    return Objective("logistic" if len(classes[0]) == 2 else "softmax", config.task.weights)  # type: ignore[attr-defined]


def targets_of(config: TrainingConfig, y: np.ndarray) -> np.ndarray:
    """`[num_labels, num_rows]`, with numbers standardised. The sides of any bounds follow as further rows."""
    scalings = config.schema.labels.scalings
    y = config.task.apart(y)[0]
    if not scalings:
        return y.T
    values, sides = np.split(y, [len(scalings)], axis=1)
    values = (values - [one.mean for one in scalings]) / [one.deviation or 1.0 for one in scalings]
    return np.hstack([values, sides]).T


def stored_forest(weights: Mapping[str, np.ndarray]) -> Forest:
    try:
        return Forest.from_arrays(weights)
    except (KeyError, ValueError):
        raise InputError("the stored weights are not those of boosted trees; copy the whole folder again") from None


def earlier_forest(config: TrainingConfig, previous: StoredModel | None) -> Forest | None:
    """That of the model to go on from."""
    if previous is None:
        return None
    bins = previous.settings["model"]["bins"]
    if bins != config.model.bins:
        raise InputError(f"model.bins: further trees use the earlier model's {bins} bins; set that, or train afresh")
    return stored_forest(previous.weights)


def forest_scores(config: TrainingConfig, forest: Forest, columns: ColumnValues) -> np.ndarray:
    return config.scores_of(forest.margins(columns.codes(forest.bins)))


def _sum(config: TrainingConfig, stage: Stage, tag: str) -> SecureSum:
    return SecureSum(tag, stage.trainers, Ring64(fraction_bits=0), masked=config.privacy.secure_aggregation)


def repeats_of(config: TrainingConfig, y: np.ndarray | None) -> Repeats | None:
    """Of these rows, if the sample weights are numbers of repeats. The coordinator has no `y`."""
    weighing = config.schema.labels.weighing
    if not (weighing and weighing.whole):
        return None
    return Repeats(np.zeros(0, np.int64) if y is None else y[:, -1].astype(np.int64), hidden=weighing.pooled)


def _first_forest(config: TrainingConfig, train: ColumnValues, y: np.ndarray | None, total: Total) -> Forest:
    """Bins, and no tree yet. Every role gets the same."""
    assert config.model.bins is not None
    bins = train.bins(config.model.bins, config.privacy.min_count, total, repeats_of(config, y))
    counts = config.schema.labels.weighed_counts
    return Forest(bins, objective_of(config).base(config.task.label_count, np.array(counts) if counts else None))


def _next_columns(config: TrainingConfig, forest: Forest, share: float) -> tuple[np.ndarray, Bins]:
    """Those that the forest's next trees may split, with their bins. Every role draws the same."""
    return forest.bins.drawn(share, config.seed_for(len(forest.batches)))


class OwnRows:
    """A party's training rows, then its validation rows, with their margins under the trees so far."""

    def __init__(
        self, config: TrainingConfig, forest: Forest, columns: ColumnValues, y: np.ndarray, train_rows: int
    ) -> None:
        self.config = config
        self.bins = forest.bins
        self.objective = objective_of(config)
        self.train = slice(train_rows)
        self.val = slice(train_rows, None)
        self.codes = columns.codes(forest.bins)
        self.y = y
        self.margins = forest.margins(self.codes)
        self.targets = targets_of(config, y[self.train])

    def terms(self, reach: float = np.inf) -> np.ndarray:
        """Of the training rows, under their sample weights. An error beyond `reach` counts as one of that size."""
        terms = self.objective.terms(self.margins[:, self.train], self.targets)
        terms[0] = np.clip(terms[0], -reach * SCALE, reach * SCALE)
        weighing = self.config.schema.labels.weighing
        return weighed(terms, self.y[self.train, -1], as_repeats=weighing.whole) if weighing else terms

    def loss(self, rows: slice) -> float:
        outputs = self.config.outputs_of(self.margins[:, rows])
        return self.config.margin_task.loss_of(outputs, self.y[rows])

    def validate(self) -> tuple[np.ndarray, np.ndarray, float]:
        scores = self.config.scores_of(self.margins[:, self.val])
        return scores, self.y[self.val], self.loss(self.val)

    def answer(self, link: Link, sums: SecureSum, columns: np.ndarray, bins: Bins) -> TreeBatch:
        """For each level, until the round's trees on these columns are complete."""
        codes = self.codes if bins is self.bins else self.codes.take(columns, axis=1)
        train = codes[self.train]
        summed = (
            SparseCodes(bins, train).histograms if SparseCodes.suits(bins, train) else partial(histograms, bins, train)
        )
        terms = self.terms()
        nodes = at_roots(*self.margins.shape)
        wanted = np.arange(len(self.margins))
        loss = [np.rint(self.loss(self.train) * SCALE)]
        while len(wanted):
            own = summed(terms, nodes[:, self.train], wanted)
            sums.contribute(link, np.concatenate([own.ravel(), loss]))
            order = link.recv(COORDINATOR, TREES)
            batch = TreeBatch.from_arrays(order)
            wanted = order["wanted"]
            loss = []
            batch.descend(codes, nodes)
        self.margins += batch.value[nodes]
        return batch.among(self.bins, columns)


def boost_party(
    link: Link,
    config: TrainingConfig,
    stage: Stage,
    columns: ColumnValues,
    y: np.ndarray,
    train: np.ndarray,
    val: np.ndarray,
    column_share: float,
) -> tuple[Forest, int]:
    """Returns the best forest and its round. `train` and `val` number some of the rows of `columns` and `y`."""
    opening = link.recv(COORDINATOR, TREES)
    if "base" in opening:
        forest = Forest.from_arrays(opening)
    else:
        forest = _first_forest(config, columns.at(train), y[train], partial(_sum(config, stage, COUNTS).total, link))
    used = np.concatenate([train, val])
    rows = OwnRows(config, forest, columns.at(used), y[used], len(train))
    totals = MarginTotals(config, stage.validators)
    for number in () if opening["finished"] else count(opening["round"]):
        with watched(link.name, number + 1):
            if stage.validates(number):
                totals.sum.contribute(link, totals.vector(*rows.validate()))
            if link.recv(COORDINATOR, TREES)["finished"]:
                break
            drawn = _next_columns(config, forest, column_share)
            forest.batches.append(rows.answer(link, _sum(config, stage, HISTOGRAMS), *drawn))
    end = link.recv(COORDINATOR, TREES)
    del forest.batches[end["kept"] :]
    return forest, end["round"]


def _tell(link: Link, sums: SecureSum, **order: object) -> None:
    for party in link.parties:
        link.send(party, sums.kind_for(party), TREES, order)


class SummedHistograms(HistogramSource):
    """Secure sums over the parties' rows. That of the roots also brings the training loss."""

    def __init__(self, link: Link, sums: SecureSum, bins: Bins, signs: np.ndarray | None) -> None:
        self._link = link
        self._sums = sums
        self._bins = bins
        self._signs = signs
        self.summed_loss = 0.0
        """Before the newest trees."""

    def start(self, number: int) -> Bins:
        return self._bins

    def signs(self) -> np.ndarray | None:
        return self._signs

    def histograms(self, nodes: np.ndarray) -> np.ndarray:
        total, loss = np.split(self._sums.collect(self._link), [len(nodes) * 3 * self._bins.size])
        if len(loss):
            self.summed_loss = float(loss[0]) / SCALE
        return total.reshape(len(nodes), 3, -1)

    def apply_splits(self, trees: TreeBatch, next_nodes: np.ndarray) -> None:
        _tell(self._link, self._sums, wanted=next_nodes, **vars(trees))


class Boosting(Algorithm):
    """The coordinator's side. It needs every party, so a resumed run opens only sums that are as they were."""

    def __init__(
        self,
        link: Link,
        config: TrainingConfig,
        stage: Stage,
        limits: Limits,
        callbacks: Callbacks,
        column_share: float,
        signs: np.ndarray | None = None,
    ) -> None:
        self._link = link
        self._signs = signs
        self._config = config
        self._stage = stage
        self._limits = limits
        self._column_share = column_share
        self._callbacks = callbacks
        self._sums = _sum(config, stage, HISTOGRAMS)
        self._totals = ValidationTotals(config, stage.validators)
        self._state = callbacks.checkpoint.stages.get(stage.number) or LoopState({}, list(stage.sizes))

    def run(self, columns: ColumnValues, previous: StoredModel | None, fewest_rounds: int) -> tuple[Forest, LoopState]:
        """Returns the best forest of at least `fewest_rounds`. `columns` are like the parties', without rows."""
        state = self._state
        self._forest = self._opening_forest(columns, previous)
        self._callbacks.checkpoint.stages[self._stage.number] = state
        stopping = EarlyStopping.of_stage(self._config, self._stage)
        stopping = replace(stopping, first_candidate=fewest_rounds, warm_up=fewest_rounds)
        run_rounds(self, stopping, self._callbacks.progress, self._stage.title, state)
        self._save()
        batches = self._forest.batches
        after_the_best = len(state.history) - 1 - state.best_round
        del batches[len(batches) - after_the_best :]
        _tell(self._link, self._sums, kept=len(batches), round=state.best_round)
        return self._forest, state

    def _opening_forest(self, columns: ColumnValues, previous: StoredModel | None) -> Forest:
        """A checkpoint's or an earlier model's, which the parties are sent; or else one that all roles agree on."""
        state = self._state
        forest = earlier_forest(self._config, previous)
        if state.arrays:
            forest = Forest.from_arrays(state.arrays)
        _tell(self._link, self._sums, round=state.round, finished=state.finished, **(forest.arrays() if forest else {}))
        if forest:
            return forest
        self._callbacks.progress("agreeing on bins", 0, 1)
        counts = _sum(self._config, self._stage, COUNTS)
        return _first_forest(self._config, columns, None, lambda _: counts.share(self._link))

    def _save(self) -> None:
        if self._callbacks.checkpoint.path:
            self._state.arrays = self._forest.arrays()
            self._callbacks.checkpoint.save()

    @contextmanager
    def saved_if_stopped(self) -> Iterator[None]:
        """The forest changes only at a round's end, and a round that is validated again is found as good as before."""
        try:
            yield
        except BaseException:
            with suppress(FedweaveError):  # For the ledger's sake; the last checkpoint still serves.
                self._save()
            raise

    def validate(self, number: int) -> Validation | None:
        if number % self._config.training.checkpoint_every == 0:
            self._save()
        return self._totals.collect(self._link) if self._stage.validates(number) else None

    def advance(self, number: int, *, best: bool, stop: bool) -> float | None:
        """The best forest needs no copy: it is the first so many trees."""
        with self.saved_if_stopped():
            _tell(self._link, self._sums, finished=stop)
            if stop:
                return None
            columns, bins = _next_columns(self._config, self._forest, self._column_share)
            source = SummedHistograms(
                self._link, self._sums, bins, None if self._signs is None else self._signs[columns]
            )
            trees = grow_trees(source, number, len(self._forest.base), self._limits)
        self._forest.batches.append(trees.among(self._forest.bins, columns))
        return source.summed_loss / self._stage.train_rows
