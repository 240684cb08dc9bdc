"""Boosted trees on a node's own columns, on the summaries of its edges, and on its neighbours' columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedweave.comm.link import Link
from fedweave.core.feature import Suited
from fedweave.core.labelled import LabelledNodes
from fedweave.core.roles import Roles
from fedweave.core.tree_roles import TreeRoles, unsuited_graph, usual_growth
from fedweave.data import monotone
from fedweave.data.aggregates import listed_names, listed_values, neighbour_columns, neighbour_names
from fedweave.data.layout import Layout, Summary
from fedweave.data.node_views import in_the_past, past, present
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.data.shape import Shape
from fedweave.settings.base import Settings
from fedweave.store.model import StoredModel
from fedweave.tasks import Task
from fedweave.training.config import TrainingConfig
from fedweave.training.fit import PartyFit, Prediction

_FEW_COLUMNS = 50
_MANY_LABELS = 5000
_MOST_COLUMNS = 5000
"""Trees hold a value for every node and column, also where it is zero."""


def _known_in_training(data: PartyData) -> PartyData:
    return data if data.content.network.time is None else past(data)


class NodeTreeRoles(TreeRoles):
    def derived_names(self, config: TrainingConfig) -> Sequence[str]:
        job = config.job
        directed = job.party(next(iter(job.parties))).directed
        around = neighbour_names(config.schema, directed=directed, hops=config.model.layers)
        return [*listed_names(config.schema.features), *around]

    def derived(self, config: TrainingConfig, data: PartyData) -> Sequence[np.ndarray]:
        around = neighbour_columns(data, config.schema, config.model.layers)
        return [*listed_values(config.schema.features, data.columns), *(values for _, values in around)]

    def summarise(self, job: Settings, data: PartyData) -> Summary:
        return super().summarise(job, _known_in_training(data))

    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        seen = _known_in_training(data)
        fit = super().party(link, config, layout, seen, previous)
        if seen is data:
            return fit
        prediction = self.score(link, config, data, StoredModel(link.name, [], {}, config.schema, fit.weights))
        prediction.scores[in_the_past(data)[: len(data.ids)]] = fit.prediction.scores
        return replace(fit, prediction=prediction)

    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        return super().score(link, config, present(data), model)


class NodeTrees(LabelledNodes):
    @property
    def roles(self) -> Roles:
        return NodeTreeRoles(column_share=0.3)

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        rate = 0.1 if self.job.on_shares else 0.05
        return usual_growth(self.job, schema.labels.repeated(train_rows)) | {
            "model.depth": 4,
            "training.learning_rate": rate,
        }

    def suits(self, shape: Shape) -> Suited | None:
        if shape.columns <= _FEW_COLUMNS and shape.outputs == 1 and shape.train >= _MANY_LABELS:
            return Suited(True, "the nodes have a few columns, like a table, and many labels to learn from")
        return unsuited_graph(shape)

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        yield from super().advice(parties, summaries, layout)
        if len(parties) > 1 and any(len(data.edges.cross.own) for data in parties.values()):
            yield "trees read no other party's nodes, so edges between parties count in the derived features at most"

    def layout_problems(self, layout: Layout) -> Iterator[str]:
        yield from super().layout_problems(layout)
        yield from monotone.layout_problems(self.job.model.monotone, layout)
        width = sum(len(one.numbers) + len(one.listed or ()) for one in (layout, *layout.parts.values()))
        if width > _MOST_COLUMNS:
            yield (
                f"model.name: the nodes have {width:,} features, and boosted trees take up to {_MOST_COLUMNS:,}; "
                "use a graph network, which keeps them sparse"
            )
