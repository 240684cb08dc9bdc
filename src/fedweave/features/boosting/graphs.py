"""Boosted trees on a molecule's fingerprint and descriptors, or on the summaries of a graph's nodes and edges."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from fedweave.comm.link import Link
from fedweave.core.feature import Suited
from fedweave.core.labelled import LabelledGraphs
from fedweave.core.roles import Roles
from fedweave.core.tree_roles import TreeRoles, usual_growth
from fedweave.data.aggregates import graph_columns, graph_names
from fedweave.data.collection import FORM, MOLECULES
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.data.shape import Shape
from fedweave.features.boosting.with_network import FEWEST_PARTIES, SecondStage, has_network, is_tried, stored_mean
from fedweave.settings.sealed import GROWTH
from fedweave.store.model import StoredModel
from fedweave.tasks import Task
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import TrainingConfig
from fedweave.training.fit import CoordinatorFit, PartyFit, Prediction
from fedweave.training.flat_forest import FlatForest

_MOST_OUTPUTS = 16
"""For a job that names no model."""

F = TypeVar("F", PartyFit, CoordinatorFit)


def _chemistry(config: TrainingConfig) -> dict[str, Any]:
    return {"descriptors": config.model.descriptors, "fingerprint": config.model.fingerprint}


def _where_usable(data: PartyData, prediction: Prediction) -> Prediction:
    return Prediction(np.where(data.content.graphs.sizes[:, None] > 0, prediction.scores, np.nan))


def _with(config: TrainingConfig, fit: F, network: Mapping[str, np.ndarray]) -> F:
    """`network` is empty where validation prefers the trees by themselves."""
    choice = config.job.choice
    if choice:
        outcome = "did better still, and is what predicts" if network else "did no better"
        reason = f"{choice.reason}. On the validation rows their mean with a gin network {outcome}"
        choice = choice.model_copy(update={"reason": reason})
    return replace(fit, weights={**fit.weights, **network}, choice=choice)


class GraphTreeRoles(TreeRoles):
    def fewest_rounds(self, config: TrainingConfig) -> int:
        """On the few validation rows that such data has, a forest that has seen few columns can lead by chance."""
        assert config.training.learning_rate
        return min(round(10 / config.training.learning_rate), config.training.rounds // 5)

    def derived_names(self, config: TrainingConfig) -> Sequence[str]:
        return graph_names(config.schema, **_chemistry(config))

    def derived(self, config: TrainingConfig, data: PartyData) -> Sequence[np.ndarray]:
        return [values for _, values in graph_columns(data, config.schema, **_chemistry(config))]

    def _outputs(self, config: TrainingConfig, data: PartyData, weights: Mapping[str, np.ndarray]) -> np.ndarray:
        forest = FlatForest.stored(weights)
        return config.outputs_of(forest.margins(self.columns(config, data).codes(forest.bins)))

    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        fit = super().party(link, config, layout, data, previous)
        if is_tried(config, layout):
            of_trees = self._outputs(config, data, fit.weights)
            network, outputs = SecondStage().at_party(link, config, layout, data, previous, of_trees)
            fit = _with(config, replace(fit, prediction=Prediction(config.margin_task.scores_of(outputs))), network)
        return replace(fit, prediction=_where_usable(data, fit.prediction))

    def coordinator(
        self, link: Link, config: TrainingConfig, layout: Layout, callbacks: Callbacks, previous: StoredModel | None
    ) -> CoordinatorFit:
        fit = super().coordinator(link, config, layout, callbacks, previous)
        if not is_tried(config, layout):
            return fit
        return _with(config, fit, SecondStage().at_coordinator(link, config, layout, callbacks, previous))

    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        if not has_network(model.weights):
            return _where_usable(data, super().score(link, config, data, model))
        mean = stored_mean(config, data, self._outputs(config, data, model.weights), model.weights)
        return _where_usable(data, Prediction(config.margin_task.scores_of(mean)))


class GraphTrees(LabelledGraphs):
    @property
    def roles(self) -> Roles:
        return GraphTreeRoles(column_share=0.3 if self.job.is_regression else 0.1)

    def suits(self, shape: Shape) -> Suited:
        if shape.outputs > _MOST_OUTPUTS:
            return Suited(False, f"boosted trees would need {shape.outputs:,} trees in each round")
        return Suited(True, "the data is molecules, on whose fingerprints and descriptors trees usually do best")

    def _tries_network(self) -> bool:
        """Only where the job leaves the model and the shares wholly to their defaults."""
        job = self.job
        given = {f"{table}.{key}" for table in ("model", "training", "privacy") for key in getattr(job, table).given()}
        asks_for_trees = given & (GROWTH | {"privacy.sealed", "privacy.computing"})
        return bool(job.choice) and not asks_for_trees and not 1 < len(job.parties) < FEWEST_PARTIES

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        chemical = schema.facts[FORM] == MOLECULES
        return usual_growth(self.job, train_rows) | {
            "model.depth": (5 if self.job.is_regression else 6) - self.job.on_shares,
            "model.leaf_rows": 5 if self.job.is_regression else 3,
            "model.network": chemical and self._tries_network(),
            "model.descriptors": chemical,
            "model.fingerprint": 1024 if chemical else 0,
        }
