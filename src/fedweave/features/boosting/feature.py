"""Jobs whose model is boosted trees, over the rows of all parties or over their columns."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fedweave.comm.link import Link
from fedweave.core.roles import Roles
from fedweave.core.row_feature import Rows
from fedweave.core.vertical.encrypted_roles import EncryptedMember
from fedweave.core.vertical.feature import EncryptedTables
from fedweave.core.vertical.members import VerticalRoles, plan_of
from fedweave.core.vertical.session import Session
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.schema import FeatureSchema, Schema
from fedweave.data.splits import TRAIN, VAL
from fedweave.features.boosting.rounds import Boosting, boost_party, forest_scores, forest_weights, stored_forest
from fedweave.features.boosting.secureboost import SharedTrees
from fedweave.store.model import StoredModel
from fedweave.tasks import Task
from fedweave.training.config import TrainingConfig
from fedweave.training.coordination import Callbacks
from fedweave.training.fit import CoordinatorFit, PartyFit, Prediction
from fedweave.training.loop import curve
from fedweave.trees.bins import ColumnValues
from fedweave.trees.growth import Limits, usual_leaf_rows


def _columns(features: FeatureSchema, data: PartyData | None) -> ColumnValues:
    """The coordinator has no `data`."""
    category_counts = [len(names) for names in features.categories.values()]
    if data is None:
        return ColumnValues.without_rows(len(features.numbers) + len(features.sparse), category_counts)
    numbers, categories = features.as_written(data.columns)
    return ColumnValues(data.columns.count, numbers, categories, category_counts)


def _limits(config: TrainingConfig) -> Limits:
    model = config.model
    rate = config.training.learning_rate
    assert model.depth and model.leaf_rows and model.l2 is not None and rate
    return Limits(depth=model.depth, leaf_rows=model.leaf_rows, l2=model.l2, rate=rate)


class HorizontalTreeRoles(Roles):
    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        stage = self.first_stage(config, layout, previous)
        columns = _columns(config.schema.features, data)
        y = config.schema.labels.encode(data.labels)
        train = np.flatnonzero(data.rows(TRAIN))
        val = np.flatnonzero(data.rows(VAL))
        forest, rounds = boost_party(link, config, stage, columns, y, train, val)
        prediction = Prediction(forest_scores(config, forest, columns))
        return PartyFit(weights=forest_weights(forest), rounds=rounds, prediction=prediction)

    def coordinator(
        self, link: Link, config: TrainingConfig, layout: Layout, callbacks: Callbacks, previous: StoredModel | None
    ) -> CoordinatorFit:
        features = config.schema.features
        boosting = Boosting(link, config, self.first_stage(config, layout, previous), _limits(config), callbacks)
        forest, state = boosting.run(_columns(features, None), previous)
        names = (*features.numbers, *features.sparse, *features.categories)
        gains = dict(zip(names, forest.gains().tolist(), strict=False))
        config.findings["trees"] = {"trees": len(forest.batches) * len(forest.base), "gains": gains}
        return CoordinatorFit(
            weights=forest_weights(forest), rounds=state.best_round, curves={"federated": curve(state)}
        )

    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        return Prediction(forest_scores(config, stored_forest(model.weights), _columns(config.schema.features, data)))


class _Member(EncryptedMember):
    def part(self, session: Session) -> SharedTrees:
        return SharedTrees(session)


class VerticalTreeRoles(VerticalRoles):
    member = _Member


class HorizontalTrees(Rows):
    @property
    def roles(self) -> Roles:
        return HorizontalTreeRoles()

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        return {
            "model.depth": 5,
            "model.bins": 64,
            "model.leaf_rows": usual_leaf_rows(train_rows),
            "model.l2": 10.0,
            "training.learning_rate": 0.1,
        }


class VerticalTrees(EncryptedTables):
    @property
    def roles(self) -> Roles:
        return VerticalTreeRoles()

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        """Each holder's task has its own metric."""
        return {"model.bins": 32, "model.l2": 10.0, "training.learning_rate": 0.3, "training.metric": None}

    def together(self, parties: Mapping[str, PartyData], layout: Layout) -> Iterator[str]:
        yield from super().together(parties, layout)
        plan = plan_of(layout)
        for holder in plan.holders:
            if self.job.model.own_trees and holder not in plan.providers:
                yield f"model.own_trees: {holder} has no column of its own; remove the key"

    def label_leak(self) -> str:
        return "the rows that share a node of a tree mostly share a label, and the other parties see those rows"
