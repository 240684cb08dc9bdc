"""The method of edge classification."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from torch import Tensor, nn

from fedweave.core import advice
from fedweave.core.roles import Roles
from fedweave.core.validation_rows import PURPOSE
from fedweave.data import digests
from fedweave.data.layout import Layout, Summary
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.data.tables import Table
from fedweave.features.links.data import PairReader, read_labelled_edges
from fedweave.features.links.feature import PairFeature
from fedweave.features.links.model import MASKS, EdgeClassifier
from fedweave.features.links.pairs import EDGE, HISTORY, INSIDE, View, by_node, by_pair, evidence, history, one_hot
from fedweave.features.links.trainer import (
    PairBench,
    PairRoles,
    Scene,
    counts_width,
    merge_scores,
    owned_by_peers,
    relation_count,
)
from fedweave.settings.base import Settings
from fedweave.tasks import Task
from fedweave.training.fit import Prediction


def input_widths(job: Settings, schema: Schema) -> tuple[int, int]:
    """Of the counts of a node, and of the features of an edge."""
    keys = job.party(next(iter(job.parties)))
    ways = 1 + keys.directed
    classes = sum(map(len, schema.labels.classes or ())) if job.model.neighbour_labels else 0
    of_edge = schema.features.width + relation_count(schema) + ways * (1 + classes) + (HISTORY if keys.time else 0)
    return counts_width(schema, directed=keys.directed) + ways * 2 * classes, of_edge


class EdgeBench(PairBench):
    """Every edge passes messages, and the labels of training edges are counted for their ends and their pair."""

    links = False
    _owners: dict[str, np.ndarray] | None = None

    def visible(self) -> tuple[np.ndarray, np.ndarray]:
        return self.pairs.marks.role == EDGE, np.any(self.memory.classes >= 0, axis=1)

    @cached_property
    def _prior(self) -> np.ndarray:
        counts = np.array(self.config.schema.labels.counts) + 1.0
        return counts / counts.sum(axis=1, keepdims=True)

    def _answers(self, view: View) -> Any:
        return one_hot(self.memory.classes[view.answers], self._prior.shape[1])

    def counts(self, view: View, nodes: np.ndarray, position: np.ndarray) -> list[np.ndarray]:
        blocks = super().counts(view, nodes, position)
        if self.config.model.neighbour_labels:
            sides = position[self.sides[:, view.answers]]
            counted = by_node(sides, self._answers(view), len(nodes), directed=self.pairs.directed)
            blocks += [evidence(counts, self._prior) for counts in counted]
        return blocks

    @cached_property
    def _own_features(self) -> list[Any]:
        """Those of each row that no view changes."""
        pairs = self.pairs
        schema = self.config.schema
        blocks = [schema.features.encode(self.data.columns, "float64")]
        blocks.append(one_hot(self.relation[:, None], relation_count(schema)))
        times = pairs.ends.time
        if times is not None:
            blocks.append(history(self.sides, times, self.plan.shown & pairs.marks.first, directed=pairs.directed))
        return blocks

    def scene(self, view: View, *, whole: bool = False) -> Scene:
        asked = self.sides[:, view.rows]
        directed = self.pairs.directed
        ones = scipy.sparse.csr_array(np.ones((len(view.edges), 1)))
        counted = by_pair(self.sides[:, view.edges], ones, asked, directed=directed)
        if self.config.model.neighbour_labels:
            counted += by_pair(self.sides[:, view.answers], self._answers(view), asked, directed=directed)
        blocks = [*(block[view.rows] for block in self._own_features), *map(np.log1p, counted)]
        matrix = scipy.sparse.hstack(list(map(scipy.sparse.csr_array, blocks)), "csr")
        features = self.features(matrix if scipy.sparse.issparse(blocks[0]) else matrix.toarray())
        return replace(super().scene(view, whole=whole), extra=features)

    def outputs(self, model: Any, scene: Scene) -> Tensor:
        lots = self.tensor((self.pairs.marks.digest[scene.view.rows] % MASKS).astype(int))
        return model(scene.encode(model), scene.sides, scene.extra, lots)

    def loss(self, model: Any, scene: Scene, step: int) -> Tensor:
        outputs = self.outputs(model, scene)
        shares = self.shares[scene.view.rows]
        total = outputs.sum() * 0
        for share in np.unique(shares).tolist():
            rows = np.flatnonzero(shares == share)
            y = self.tensor(self.y[scene.view.rows[rows]])
            total = total + share * self.config.task.loss(outputs.index_select(0, self.tensor(rows)), y)
        return total

    def predict(self, model: nn.Module) -> Prediction:
        task = self.config.task
        count = len(self.y)
        scores = np.empty((count, task.width))
        for scene in self.scenes(np.ones(count, bool)):
            scores[scene.view.rows] = self.scores(model, scene)
        if self.config.privacy.cross_edges == "scores" and self.together:
            # Not a cached property, whose lock all roles of a local run would share while this one waits.
            self._owners = self._owners or owned_by_peers(self.link, self.pairs)
            digest = self.pairs.marks.digest
            scores = merge_scores(
                self.link, self.pairs, self._owners, scores, np.isin(digest, digest[self.plan.taught])
            )
        return Prediction(scores)


class EdgeRoles(PairRoles):
    trainer = EdgeBench


class EdgeClassification(PairFeature):
    @property
    def roles(self) -> Roles:
        return EdgeRoles()

    def validation_lots(self, data: PartyData, tables: Mapping[str, Table]) -> np.ndarray:
        """Another party may list an edge that leads to it, and must split it alike."""
        marks = data.content.marks
        return np.where(marks.far_end == INSIDE, digests.lots(marks.digest, PURPOSE, self.job.seed), np.nan)

    def rows(self, reader: PairReader, *, labelled: bool) -> PartyData:
        return read_labelled_edges(reader, labelled=labelled)

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        yield from advice.about_columns(self.job, parties, summaries, layout)
        yield from advice.about_labels(parties, layout)
        yield from super().advice(parties, summaries, layout)

    def build(self, schema: Schema, task: Task, width: int) -> nn.Module:
        of_node, of_edge = input_widths(self.job, schema)
        model = self.job.model
        encoder = self.encoder(schema, of_node)
        directed = self.keys.directed
        return EdgeClassifier(encoder, model.hidden, of_edge, task.width, directed=directed, rate=model.dropout or 0.0)
