"""Boosted trees on a molecule's fingerprint and descriptors, or on the summaries of a graph's nodes and edges."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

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
from fedweave.store.model import StoredModel
from fedweave.tasks import Task
from fedweave.training.config import TrainingConfig
from fedweave.training.fit import PartyFit, Prediction

_MOST_OUTPUTS = 16
"""For a job that names no model."""


def _chemistry(config: TrainingConfig) -> dict[str, Any]:
    return {"descriptors": config.model.descriptors, "fingerprint": config.model.fingerprint}


def _where_usable(data: PartyData, prediction: Prediction) -> Prediction:
    return Prediction(np.where(data.content.graphs.sizes[:, None] > 0, prediction.scores, np.nan))


class GraphTreeRoles(TreeRoles):
    def fewest_rounds(self, config: TrainingConfig) -> int:
        """On the few validation rows that such data has, a forest that has seen few columns can lead by chance."""
        assert config.training.learning_rate
        return min(round(10 / config.training.learning_rate), config.training.rounds // 5)

    def derived_names(self, config: TrainingConfig) -> Sequence[str]:
        return graph_names(config.schema, **_chemistry(config))

    def derived(self, config: TrainingConfig, data: PartyData) -> Sequence[np.ndarray]:
        return [values for _, values in graph_columns(data, config.schema, **_chemistry(config))]

    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        fit = super().party(link, config, layout, data, previous)
        return replace(fit, prediction=_where_usable(data, fit.prediction))

    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        return _where_usable(data, super().score(link, config, data, model))


class GraphTrees(LabelledGraphs):
    @property
    def roles(self) -> Roles:
        return GraphTreeRoles(column_share=0.3 if self.job.is_regression else 0.1)

    def suits(self, shape: Shape) -> Suited:
        if shape.outputs > _MOST_OUTPUTS:
            return Suited(False, f"boosted trees would need {shape.outputs:,} trees in each round")
        return Suited(True, "the data is molecules, on whose fingerprints and descriptors trees usually do best")

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        chemical = schema.facts[FORM] == MOLECULES
        return usual_growth(self.job, train_rows) | {
            "model.depth": (5 if self.job.is_regression else 6) - self.job.on_shares,
            "model.leaf_rows": 5 if self.job.is_regression else 3,
            "model.descriptors": chemical,
            "model.fingerprint": 1024 if chemical else 0,
        }
