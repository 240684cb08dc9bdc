"""Node classification and regression."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from fedweave.core import node_models
from fedweave.core.evaluation import TestRows, rows_to_test
from fedweave.core.labelled import LabelledNodes
from fedweave.core.outcome import RunOutcome
from fedweave.core.roles import Roles
from fedweave.data import cells
from fedweave.data.layout import Layout, Summary
from fedweave.data.node_views import relation_count
from fedweave.data.party import PartyData
from fedweave.data.pooling import Holders
from fedweave.data.schema import Schema
from fedweave.data.splits import NONE
from fedweave.features.nodes.folds import fewest_trainers
from fedweave.features.nodes.neighbour_generation import GeneratedNeighbourRoles
from fedweave.features.nodes.roles import NetworkRoles, NodeRoles
from fedweave.features.nodes.shared import SharedFit, SharedRoles, counted_in_clear, pool_once
from fedweave.nn import GNN, Layer
from fedweave.nn.layers import RelationalLayer
from fedweave.settings.networks import beyond_plain
from fedweave.tasks import Task
from fedweave.training.config import Stage

_BASES = 8


class _SharedAndGenerated(SharedRoles, GeneratedNeighbourRoles):
    pass


class Nodes(LabelledNodes):
    @property
    def roles(self) -> Roles:
        if beyond_plain(self.job):
            return NetworkRoles()
        generates = self.job.model.missing_neighbours
        if self.job.privacy.shared_nodes:
            return _SharedAndGenerated() if generates else SharedRoles()
        return GeneratedNeighbourRoles() if generates else NodeRoles()

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        yield from super().advice(parties, summaries, layout)
        if self.job.model.name == "nodeformer" and any(data.keys.weight for data in parties.values()):
            yield "data.weight: NodeFormer sees only whether an edge is there, and not its weight"

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        defaults = node_models.node_defaults(self.job, schema.features, train_rows / task.width)
        if task.has_classes:
            defaults |= node_models.network_of(self.job).against_overfitting(schema, train_rows)
        return defaults | ({"model.bases": _BASES} if self.job.model.name == "rgcn" else {})

    def build(self, schema: Schema, task: Task, width: int) -> nn.Module:
        model = self.job.model
        if model.name != "rgcn":
            return node_models.build_model(self.job, task.width, width)
        relations = relation_count(schema, directed=self.job.party(next(iter(self.job.parties))).directed)
        # The first layer brings the types' columns to one width, which every relation's weight then shares.
        widths = [*[model.hidden] * (model.layers - 1), task.width]
        layers = [
            Layer(width, model.hidden),
            *(RelationalLayer(model.hidden, one, relations, model.bases) for one in widths),
        ]
        return GNN(layers, dropout=model.dropout or 0.0, input_dropout=model.input_dropout or 0.0)

    def layout_problems(self, layout: Layout) -> Iterator[str]:
        yield from super().layout_problems(layout)
        if self.job.cross_edges == "scores" and sum(sizes.train for sizes in layout.sizes.values()) < 2:
            yield (
                'privacy.cross_edges = "scores" needs two training rows, to score each without its own label; '
                'use "drop"'
            )

    def fewest_trainers(self, layout: Layout) -> int:
        if self.job.cross_edges != "scores":
            return super().fewest_trainers(layout)
        return fewest_trainers(Stage("", 0, 0, layout.sizes, 0), self.job.privacy.folds)


class SharedNodes(Nodes):
    def prepared(self, parties: Mapping[str, PartyData]) -> Mapping[str, PartyData]:
        return counted_in_clear(parties)

    def pool(self, parties: Mapping[str, PartyData], matches: Mapping[str, Holders]) -> PartyData:
        return pool_once(list(counted_in_clear(parties).values()))

    def unpool(self, parties: Mapping[str, PartyData], pooled: PartyData, scores: np.ndarray) -> dict[str, np.ndarray]:
        return {name: scores[cells.positions(data.ids, pooled.ids)] for name, data in parties.items()}

    def test_rows(self, run: RunOutcome) -> tuple[dict[str, TestRows], TestRows]:
        """A party's own metrics are over all its test rows. Those of all together count each node once."""
        once = {}
        for name, data in run.parties.items():
            fit = run.trained[name].fit
            assert isinstance(fit, SharedFit)
            once[name] = replace(data, split=np.where(fit.counted, data.split, NONE))
        return super().test_rows(run)[0], rows_to_test(once, run.ending.model.schema.labels, run.scores)[1]
