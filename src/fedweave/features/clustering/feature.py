"""Node clustering. Labels are optional, and only measure the clusters."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from fedweave.core import advice, node_models
from fedweave.core.advice import with_given_columns
from fedweave.core.evaluation import Measured, TestRows, rows_to_test
from fedweave.core.node_feature import NodeFeature
from fedweave.core.outcome import RunOutcome
from fedweave.core.roles import Roles
from fedweave.data.derived import is_derived
from fedweave.data.labels import merge_classes
from fedweave.data.layout import Layout, Summary
from fedweave.data.node_graph import read_node_graph
from fedweave.data.party import Known, PartyData, PartyFiles, labelled_rows
from fedweave.data.schema import LabelSchema, Schema
from fedweave.data.splits import NONE, TEST
from fedweave.errors import Problems
from fedweave.features.clustering import task as clustering
from fedweave.features.clustering.roles import CLASSES, COUNTS_TRIED, Autoencoder, ClusterData, ClusterRoles
from fedweave.tasks import Task


def _classes(schema: Schema) -> list[str]:
    return merge_classes(schema.facts.get(CLASSES) or ())


class Clustering(NodeFeature):
    has_classes = False

    @property
    def roles(self) -> Roles:
        return ClusterRoles()

    @property
    def _most(self) -> int:
        return self.job.model.clusters or max(COUNTS_TRIED)

    def read(self, files: PartyFiles, problems: Problems, known: Known | None, *, labelled: bool) -> PartyData | None:
        unsplit = self.job.changed({"training.validation": 0.0, "training.test": 0.0})
        data = read_node_graph(unsplit, files, problems, known, labelled=labelled)
        if data is None:
            return None
        if files.keys.split not in data.column_names:
            # No label is trained on, so all of them can test.
            data = replace(data, split=np.where(labelled_rows(data.labels), TEST, NONE).astype(np.int8))
        return ClusterData(**vars(data))

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        yield from advice.about_columns(self.job, with_given_columns(parties), summaries, layout)
        if all(map(is_derived, layout.numbers)) and not (layout.categories or layout.listed):
            yield "no feature column is left in the node table, so nodes are clustered by how many edges are near them"
        if len(parties) > 1:
            yield "the centre of a cluster that lies at one party is the mean of that party's nodes, and all see it"

    def task(self, schema: Schema) -> Task:
        return clustering.Clustering(self._most * len(self.job.parties), len(_classes(schema)))

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        return node_models.node_defaults(self.job, schema.features, 0) | {
            "model.dropout": 0.0,
            "model.root_weight": self.job.model.name == "sage",
            "training.weight_decay": 0.0,
        }

    def build(self, schema: Schema, task: Task, width: int) -> nn.Module:
        hidden = self.job.model.hidden
        return Autoencoder(node_models.build_model(self.job, hidden, width), width, hidden)

    def alone_scores(self, name: str, scores: np.ndarray) -> np.ndarray:
        """One party's first cluster is not another's."""
        return scores + self._most * list(self.job.parties).index(name)

    def test_rows(self, run: RunOutcome) -> tuple[dict[str, TestRows], TestRows]:
        return rows_to_test(run.parties, LabelSchema(classes=[_classes(run.ending.model.schema)]), run.scores)

    def measure(self, run: RunOutcome) -> Measured:
        measured = super().measure(run)
        everyone = {name: replace(data, split=np.full_like(data.split, TEST)) for name, data in run.parties.items()}
        _, rows = rows_to_test(everyone, LabelSchema(classes=[[]]), run.scores)
        found = {"rows": len(rows.y), "test": rows.metrics(run.ending.config.task)}
        return replace(
            measured, details=measured.details | ({"clusters_of_all_labelled": found} if len(rows.y) else {})
        )
