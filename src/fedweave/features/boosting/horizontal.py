"""Boosted trees over rows that several parties hold.

All roles first agree on bins, from summed counts. Then, for each level of each round's trees, the parties
add up histograms of their gradients, and the coordinator chooses the splits. It sees the summed histograms;
the parties see the trees. All sums are of whole numbers, so the trees are those of the pooled rows.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.core.margins import as_outputs
from fedweave.core.roles import Roles
from fedweave.core.row_feature import Rows
from fedweave.crypto.rings import Ring64
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.schema import FeatureSchema, Schema
from fedweave.data.splits import TRAIN, VAL
from fedweave.errors import FedweaveError, InputError
from fedweave.names import COORDINATOR
from fedweave.store.checkpoint import LoopState
from fedweave.store.model import StoredModel
from fedweave.tasks import Task
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.coordination import Callbacks
from fedweave.training.fit import CoordinatorFit, PartyFit, Prediction
from fedweave.training.stages import curve
from fedweave.training.validation import Validation, is_best
from fedweave.training.worker import watched
from fedweave.trees.bins import Bins, common_categories, number_cuts
from fedweave.trees.forest import Forest, TreeBatch, at_roots
from fedweave.trees.gradients import SCALE, Objective, histograms
from fedweave.trees.growth import Growth, Limits


class Trees(Rows):
    @property
    def roles(self) -> Roles:
        return Boosting()

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        return {
            "model.depth": 5,
            "model.bins": 64,
            "model.leaf_rows": min(20, max(5, train_rows // 20)),
            "model.l2": 10.0,
            "training.learning_rate": 0.1,
        }


COUNTS = "counts of values by range"
HISTOGRAMS = "gradient histograms"
TREES = "trees"


def _sum(config: TrainingConfig, stage: Stage, tag: str) -> SecureSum:
    return SecureSum(tag, stage.trainers, Ring64(fraction_bits=0), masked=config.privacy.secure_aggregation)


def objective_of(config: TrainingConfig) -> Objective:
    classes = config.schema.labels.classes
    if not classes:
        return Objective("squared")
    return Objective("logistic" if len(classes[0]) == 2 else "softmax", config.task.weights.numpy())  # type: ignore[attr-defined]


def _first_forest(config: TrainingConfig, data: PartyData | None, total: Callable[[np.ndarray], np.ndarray]) -> Forest:
    """Bins, and no tree yet. Every role gets the same; the coordinator has no `data`."""
    features = config.schema.features
    counts = config.schema.labels.counts
    if data:
        train = data.rows(TRAIN)
        numbers, categories = ([column[train] for column in part] for part in features.as_written(data.columns))
    else:
        numbers = [np.zeros(0)] * (len(features.numbers) + len(features.sparse))
        categories = [np.zeros(0, int)] * len(features.categories)
    assert config.model.bins is not None
    cuts = number_cuts(numbers, config.model.bins, config.privacy.min_count, total)
    kept = common_categories(categories, [len(names) for names in features.categories.values()], total)
    base = objective_of(config).base(config.task.label_count, np.array(counts) if counts else None)
    return Forest(Bins(cuts, kept), base)


def _codes(forest: Forest, features: FeatureSchema, data: PartyData) -> np.ndarray:
    return forest.bins.codes(data.columns.count, *features.as_written(data.columns))


def _stored(forest: Forest) -> dict[str, Tensor]:
    return {name: torch.tensor(array) for name, array in forest.arrays().items()}


def _loaded(weights: Mapping[str, Tensor]) -> Forest:
    try:
        return Forest.from_arrays({name: tensor.numpy() for name, tensor in weights.items()})
    except (KeyError, ValueError):
        raise InputError("the stored weights are not those of boosted trees; copy the whole folder again") from None


class _Rows:
    """A party's training rows, then its validation rows, with their margins under the trees so far."""

    def __init__(self, config: TrainingConfig, data: PartyData, forest: Forest) -> None:
        train = np.flatnonzero(data.rows(TRAIN))
        val = np.flatnonzero(data.rows(VAL))
        rows = np.concatenate([train, val])
        labels = config.schema.labels
        self.config = config
        self.bins = forest.bins
        self.objective = objective_of(config)
        self.train = slice(len(train))
        self.val = slice(len(train), None)
        self.codes = _codes(forest, config.schema.features, data)[rows]
        self.y = labels.encode(data.labels)[rows]
        self.margins = forest.margins(self.codes)
        self.targets = self.y[self.train].T
        if labels.scalings:
            self.targets = (self.targets - [[one.mean] for one in labels.scalings]) / [
                [one.deviation or 1.0] for one in labels.scalings
            ]

    def loss(self, rows: slice) -> float:
        outputs = as_outputs(self.config, self.margins[:, rows])
        return self.config.task.loss(outputs, torch.from_numpy(self.y[rows])).item()

    def validate(self) -> tuple[np.ndarray, np.ndarray, float]:
        scores = self.config.task.scores(as_outputs(self.config, self.margins[:, self.val]))
        return scores, self.y[self.val], self.loss(self.val)

    def grow(self, link: Link, sums: SecureSum) -> TreeBatch:
        """Answer for each level until the round's trees are complete."""
        terms = self.objective.terms(self.margins[:, self.train], self.targets)
        nodes = at_roots(*self.margins.shape)
        wanted = np.arange(len(self.margins))
        loss = [np.rint(self.loss(self.train) * SCALE)]
        while len(wanted):
            own = histograms(self.bins, self.codes, terms, nodes[:, self.train], wanted)
            sums.contribute(link, np.concatenate([own.ravel(), loss]))
            order = link.recv(COORDINATOR, TREES)
            batch = TreeBatch.from_arrays(order)
            wanted = order["wanted"]
            loss = []
            batch.descend(self.codes, nodes)
        self.margins += batch.value[nodes]
        return batch


class _Rounds:
    """The coordinator's side. It needs every party, so a resumed run opens only sums that are as they were."""

    def __init__(self, link: Link, config: TrainingConfig, stage: Stage, callbacks: Callbacks) -> None:
        self.link = link
        self.config = config
        self.stage = stage
        self.callbacks = callbacks
        self.sums = _sum(config, stage, HISTOGRAMS)
        self.validation = Validation(config, stage.validators)
        model = config.model
        rate = config.training.learning_rate
        assert model.depth and model.leaf_rows and model.l2 is not None and rate
        self.limits = Limits(depth=model.depth, leaf_rows=model.leaf_rows, l2=model.l2, rate=rate)

    def tell(self, **order: object) -> None:
        for party in self.link.parties:
            self.link.send(party, self.sums.kind_for(party), TREES, order)

    def start(self, previous: StoredModel | None) -> tuple[LoopState, Forest]:
        stages = self.callbacks.checkpoint.stages
        stage = self.stage
        state = stages.get(stage.number) or LoopState({}, list(stage.sizes))
        forest = Forest.from_arrays(state.arrays) if state.arrays else previous and _loaded(previous.weights)
        self.tell(round=state.round, finished=state.finished, **(forest.arrays() if forest else {}))
        if not forest:
            self.callbacks.progress("agreeing on bins", 0, 1)
            forest = _first_forest(self.config, None, lambda _: _sum(self.config, stage, COUNTS).share(self.link))
        stages[stage.number] = state
        return state, forest

    def save(self, state: LoopState, forest: Forest) -> None:
        if self.callbacks.checkpoint.path:
            state.arrays = forest.arrays()
            self.callbacks.checkpoint.save()

    def grow(self, forest: Forest) -> tuple[TreeBatch, float]:
        """The next trees, and the training loss before them."""
        growth = Growth(forest.bins, self.limits, len(forest.base))
        losses = []
        while count := len(growth.wanted):
            total, loss = np.split(self.sums.collect(self.link), [count * 3 * forest.bins.size])
            growth.grow(total.reshape(count, 3, -1))
            self.tell(wanted=growth.wanted, **vars(growth.batch))
            losses += loss.tolist()
        return growth.batch, losses[0] / SCALE / self.stage.train_rows

    def advance(self, state: LoopState, forest: Forest) -> None:
        """One round. The state changes only at its end, so that it can be saved whenever the run stops."""
        stage = self.stage
        new = replace(state)
        metric, loss = self.validation.collect(self.link) if stage.validates(state.round) else (None, None)
        if not stage.validators or (loss is not None and is_best(new, self.config, metric, loss)):
            new.kept_round = state.round
        new.finished = stage.is_over(new, self.config.training.patience)
        train_loss = None
        self.tell(finished=new.finished)
        if not new.finished:
            batch, train_loss = self.grow(forest)
            forest.batches.append(batch)
            new.round += 1
        vars(state).update(vars(new), history=[*state.history, [train_loss, loss, metric]])

    def run(self, state: LoopState, forest: Forest) -> None:
        try:
            while not state.finished:
                if state.round % self.config.training.checkpoint_every == 0:
                    self.save(state, forest)
                self.callbacks.progress(self.stage.title, state.round, self.stage.rounds)
                self.advance(state, forest)
        except BaseException:
            with suppress(FedweaveError):  # For the ledger's sake; the last checkpoint still serves.
                self.save(state, forest)
            raise
        self.save(state, forest)


class Boosting(Roles):
    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        stage = self.first_stage(config, layout, previous)
        order = link.recv(COORDINATOR, TREES)
        if "base" in order:
            forest = Forest.from_arrays(order)
        else:
            forest = _first_forest(config, data, partial(_sum(config, stage, COUNTS).total, link))
        rows = _Rows(config, data, forest)
        validation = Validation(config, stage.validators)
        for number in () if order["finished"] else range(order["round"], stage.rounds + 1):
            with watched(link.name, number + 1):
                if stage.validates(number):
                    validation.sum.contribute(link, validation.vector(*rows.validate()))
                if link.recv(COORDINATOR, TREES)["finished"]:
                    break
                forest.batches.append(rows.grow(link, _sum(config, stage, HISTOGRAMS)))
        end = link.recv(COORDINATOR, TREES)
        del forest.batches[end["kept"] :]
        return PartyFit(weights=_stored(forest), rounds=end["round"], prediction=self._prediction(config, data, forest))

    def coordinator(
        self, link: Link, config: TrainingConfig, layout: Layout, callbacks: Callbacks, previous: StoredModel | None
    ) -> CoordinatorFit:
        if previous and (bins := previous.settings["model"]["bins"]) != config.model.bins:
            raise InputError(
                f"model.bins: further trees use the earlier model's {bins} bins; set that, or train afresh"
            )
        rounds = _Rounds(link, config, self.first_stage(config, layout, previous), callbacks)
        state, forest = rounds.start(previous)
        rounds.run(state, forest)
        del forest.batches[len(forest.batches) - state.round + state.kept_round :]
        rounds.tell(kept=len(forest.batches), round=state.kept_round)
        features = config.schema.features
        gains = dict(
            zip((*features.numbers, *features.sparse, *features.categories), forest.gains().tolist(), strict=False)
        )
        config.findings["trees"] = {"trees": len(forest.batches) * len(forest.base), "gains": gains}
        return CoordinatorFit(weights=_stored(forest), rounds=state.kept_round, curves={"federated": curve(state)})

    def _prediction(self, config: TrainingConfig, data: PartyData, forest: Forest) -> Prediction:
        margins = forest.margins(_codes(forest, config.schema.features, data))
        return Prediction(config.task.scores(as_outputs(config, margins)))

    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        return self._prediction(config, data, _loaded(model.weights))
