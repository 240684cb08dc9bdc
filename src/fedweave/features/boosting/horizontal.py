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
from torch import Tensor, nn

from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.core.method import CoordinatorFit, Method, PartyFit, Prediction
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
from fedweave.training.config import Recipe, Stage
from fedweave.training.coordination import Oversight
from fedweave.training.stages import curve
from fedweave.training.validation import Validation, is_best
from fedweave.training.worker import watched
from fedweave.trees.bins import Bins, common_categories, number_cuts
from fedweave.trees.forest import Forest, Grove, at_roots
from fedweave.trees.gradients import SCALE, Objective, histograms
from fedweave.trees.growth import Growth, Limits


class Trees(Rows):
    @property
    def method(self) -> Method:
        return Boosting()

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        return {
            "model.depth": 5,
            "model.bins": 64,
            "model.leaf_rows": min(20, max(5, train_rows // 20)),
            "model.l2": 10.0,
            "training.learning_rate": 0.1,
        }

    def build(self, schema: Schema, task: Task, width: int) -> nn.Module:
        raise InputError('model.name: "boosted-trees" is no network, and this needs one; use "linear" or "mlp"')


COUNTS, HISTOGRAMS, TREES = "counts of values by range", "gradient histograms", "trees"


def _sum(recipe: Recipe, stage: Stage, tag: str) -> SecureSum:
    return SecureSum(tag, stage.trainers, Ring64(fraction_bits=0), masked=recipe.privacy.secure_aggregation)


def objective_of(recipe: Recipe) -> Objective:
    if not (classes := recipe.schema.labels.classes):
        return Objective("squared")
    return Objective("logistic" if len(classes[0]) == 2 else "softmax", recipe.task.weights.numpy())  # type: ignore[attr-defined]


def as_outputs(recipe: Recipe, margins: np.ndarray) -> Tensor:
    """As a network would give them. Two classes have one margin between them."""
    return torch.from_numpy(np.pad(margins.T, ((0, 0), (recipe.task.width - len(margins), 0))))


def _first_forest(recipe: Recipe, data: PartyData | None, total: Callable[[np.ndarray], np.ndarray]) -> Forest:
    """Bins, and no tree yet. Every role gets the same; the coordinator has no `data`."""
    features, counts = recipe.schema.features, recipe.schema.labels.counts
    if data:
        train = data.rows(TRAIN)
        numbers, categories = ([column[train] for column in part] for part in features.as_written(data.columns))
    else:
        numbers = [np.zeros(0)] * (len(features.numbers) + len(features.sparse))
        categories = [np.zeros(0, int)] * len(features.categories)
    assert recipe.model.bins is not None
    cuts = number_cuts(numbers, recipe.model.bins, recipe.privacy.min_count, total)
    kept = common_categories(categories, [len(names) for names in features.categories.values()], total)
    base = objective_of(recipe).base(recipe.task.label_count, np.array(counts) if counts else None)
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

    def __init__(self, recipe: Recipe, data: PartyData, forest: Forest) -> None:
        train, val = np.flatnonzero(data.rows(TRAIN)), np.flatnonzero(data.rows(VAL))
        rows, labels = np.concatenate([train, val]), recipe.schema.labels
        self.recipe, self.bins, self.objective = recipe, forest.bins, objective_of(recipe)
        self.train, self.val = slice(len(train)), slice(len(train), None)
        self.codes, self.y = _codes(forest, recipe.schema.features, data)[rows], labels.encode(data.labels)[rows]
        self.margins, self.targets = forest.margins(self.codes), self.y[self.train].T
        if labels.scalings:
            self.targets = (self.targets - [[one.mean] for one in labels.scalings]) / [
                [one.deviation or 1.0] for one in labels.scalings
            ]

    def loss(self, rows: slice) -> float:
        outputs = as_outputs(self.recipe, self.margins[:, rows])
        return self.recipe.task.loss(outputs, torch.from_numpy(self.y[rows])).item()

    def validate(self) -> tuple[np.ndarray, np.ndarray, float]:
        scores = self.recipe.task.scores(as_outputs(self.recipe, self.margins[:, self.val]))
        return scores, self.y[self.val], self.loss(self.val)

    def grow(self, link: Link, sums: SecureSum) -> Grove:
        """Answer for each level until the round's trees are complete."""
        terms = self.objective.terms(self.margins[:, self.train], self.targets)
        nodes, wanted = at_roots(*self.margins.shape), np.arange(len(self.margins))
        loss = [np.rint(self.loss(self.train) * SCALE)]
        while len(wanted):
            own = histograms(self.bins, self.codes, terms, nodes[:, self.train], wanted)
            sums.contribute(link, np.concatenate([own.ravel(), loss]))
            order = link.recv(COORDINATOR, TREES)
            grove, wanted, loss = Grove.from_arrays(order), order["wanted"], []
            grove.descend(self.codes, nodes)
        self.margins += grove.value[nodes]
        return grove


class _Rounds:
    """The coordinator's side. It needs every party, so a resumed run opens only sums that are as they were."""

    def __init__(self, link: Link, recipe: Recipe, stage: Stage, oversight: Oversight) -> None:
        self.link, self.recipe, self.stage, self.oversight = link, recipe, stage, oversight
        self.sums, self.validation = _sum(recipe, stage, HISTOGRAMS), Validation(recipe, stage.validators)
        model, rate = recipe.model, recipe.training.learning_rate
        assert model.depth and model.leaf_rows and model.l2 is not None and rate
        self.limits = Limits(depth=model.depth, leaf_rows=model.leaf_rows, l2=model.l2, rate=rate)

    def tell(self, **order: object) -> None:
        for party in self.link.parties:
            self.link.send(party, self.sums.kind_for(party), TREES, order)

    def start(self, previous: StoredModel | None) -> tuple[LoopState, Forest]:
        stages, stage = self.oversight.checkpoint.stages, self.stage
        state = stages.get(stage.number) or LoopState({}, list(stage.sizes))
        forest = Forest.from_arrays(state.arrays) if state.arrays else previous and _loaded(previous.weights)
        self.tell(round=state.round, finished=state.finished, **(forest.arrays() if forest else {}))
        if not forest:
            self.oversight.progress("agreeing on bins", 0, 1)
            forest = _first_forest(self.recipe, None, lambda _: _sum(self.recipe, stage, COUNTS).share(self.link))
        stages[stage.number] = state
        return state, forest

    def save(self, state: LoopState, forest: Forest) -> None:
        if self.oversight.checkpoint.path:
            state.arrays = forest.arrays()
            self.oversight.checkpoint.save()

    def grow(self, forest: Forest) -> tuple[Grove, float]:
        """The next trees, and the training loss before them."""
        growth, losses = Growth(forest.bins, self.limits, len(forest.base)), []
        while count := len(growth.wanted):
            total, loss = np.split(self.sums.collect(self.link), [count * 3 * forest.bins.size])
            growth.grow(total.reshape(count, 3, -1))
            self.tell(wanted=growth.wanted, **vars(growth.grove))
            losses += loss.tolist()
        return growth.grove, losses[0] / SCALE / self.stage.train_rows

    def advance(self, state: LoopState, forest: Forest) -> None:
        """One round. The state changes only at its end, so that it can be saved whenever the run stops."""
        stage, new = self.stage, replace(state)
        metric, loss = self.validation.collect(self.link) if stage.validates(state.round) else (None, None)
        if not stage.validators or (loss is not None and is_best(new, self.recipe, metric, loss)):
            new.kept_round = state.round
        new.finished, train_loss = stage.is_over(new, self.recipe.training.patience), None
        self.tell(finished=new.finished)
        if not new.finished:
            grove, train_loss = self.grow(forest)
            forest.groves.append(grove)
            new.round += 1
        vars(state).update(vars(new), history=[*state.history, [train_loss, loss, metric]])

    def run(self, state: LoopState, forest: Forest) -> None:
        try:
            while not state.finished:
                if state.round % self.recipe.training.checkpoint_every == 0:
                    self.save(state, forest)
                self.oversight.progress(self.stage.title, state.round, self.stage.rounds)
                self.advance(state, forest)
        except BaseException:
            with suppress(FedweaveError):  # For the ledger's sake; the last checkpoint still serves.
                self.save(state, forest)
            raise
        self.save(state, forest)


class Boosting(Method):
    def party(
        self, link: Link, recipe: Recipe, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        stage, order = self.first_stage(recipe, layout, previous), link.recv(COORDINATOR, TREES)
        if "base" in order:
            forest = Forest.from_arrays(order)
        else:
            forest = _first_forest(recipe, data, partial(_sum(recipe, stage, COUNTS).total, link))
        rows, validation = _Rows(recipe, data, forest), Validation(recipe, stage.validators)
        for number in () if order["finished"] else range(order["round"], stage.rounds + 1):
            with watched(link.name, number + 1):
                if stage.validates(number):
                    validation.sum.contribute(link, validation.vector(*rows.validate()))
                if link.recv(COORDINATOR, TREES)["finished"]:
                    break
                forest.groves.append(rows.grow(link, _sum(recipe, stage, HISTOGRAMS)))
        end = link.recv(COORDINATOR, TREES)
        del forest.groves[end["kept"] :]
        return PartyFit(weights=_stored(forest), rounds=end["round"], prediction=self._prediction(recipe, data, forest))

    def coordinator(
        self, link: Link, recipe: Recipe, layout: Layout, oversight: Oversight, previous: StoredModel | None
    ) -> CoordinatorFit:
        if previous and (bins := previous.settings["model"]["bins"]) != recipe.model.bins:
            raise InputError(
                f"model.bins: further trees use the earlier model's {bins} bins; set that, or train afresh"
            )
        rounds = _Rounds(link, recipe, self.first_stage(recipe, layout, previous), oversight)
        state, forest = rounds.start(previous)
        rounds.run(state, forest)
        del forest.groves[len(forest.groves) - state.round + state.kept_round :]
        rounds.tell(kept=len(forest.groves), round=state.kept_round)
        features = recipe.schema.features
        gains = dict(
            zip((*features.numbers, *features.sparse, *features.categories), forest.gains().tolist(), strict=False)
        )
        recipe.findings["trees"] = {"trees": len(forest.groves) * len(forest.base), "gains": gains}
        return CoordinatorFit(weights=_stored(forest), rounds=state.kept_round, curves={"federated": curve(state)})

    def _prediction(self, recipe: Recipe, data: PartyData, forest: Forest) -> Prediction:
        margins = forest.margins(_codes(forest, recipe.schema.features, data))
        return Prediction(recipe.task.scores(as_outputs(recipe, margins)))

    def predict(self, link: Link, recipe: Recipe, data: PartyData, model: StoredModel) -> Prediction:
        return self._prediction(recipe, data, _loaded(model.weights))
