"""Whole graphs in mini-batches: one shared model, whose scores a party may shift to its own class shares."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedweave.comm.link import Link
from fedweave.core.method import PartyFit, Prediction
from fedweave.data.chemistry import ATOM_WIDTH, BOND_WIDTH, DESCRIPTOR_WIDTH
from fedweave.data.collection import FORM, MOLECULES
from fedweave.data.graphs import Collection, spans, starts_of
from fedweave.data.layout import Layout
from fedweave.data.matrices import dense
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.data.splits import TRAIN, VAL
from fedweave.nn.nodeformer import NodeFormer
from fedweave.nn.readout import GraphBatch
from fedweave.settings.tables import Model
from fedweave.store.model import StoredModel
from fedweave.tasks.priors import own_prior, shifted
from fedweave.training.batches import Batches, BatchLearner, Examples, outputs
from fedweave.training.config import Recipe, Stage

_VALIDATE_EVERY = 10
"""Steps. Scoring the validation rows costs as much as several."""
_PRIOR = "prior"


def input_widths(schema: Schema, model: Model) -> tuple[int, int, int]:
    """Of a node, an edge and a graph. Every node also has its degree, and every graph its size."""
    columns = schema.features.width + 2
    if schema.facts[FORM] == MOLECULES:
        return ATOM_WIDTH, BOND_WIDTH, columns + DESCRIPTOR_WIDTH * bool(model.descriptors)
    return schema.parts["nodes"].width + 1, schema.parts["edges"].width, columns


class GraphExamples:
    def __init__(self, recipe: Recipe, data: PartyData) -> None:
        content: Collection = data.content
        schema, dtype, chemistry = recipe.schema, recipe.training.dtype, content.chemistry
        self.recipe, self.graphs, self.directed = recipe, content.graphs, data.keys.directed
        self.adds_degree = chemistry is None
        sizes = np.log1p(np.stack([self.graphs.sizes, np.diff(self.graphs.edge_starts)], axis=1)) - 3
        columns = [dense(schema.features.encode(data.columns, dtype)), sizes]
        if chemistry:
            self.nodes, self.edges = chemistry.atoms, chemistry.bonds
            columns += [chemistry.descriptors] * bool(recipe.model.descriptors)
        else:
            self.nodes, self.edges = (
                schema.parts[part].encode(data.parts[part].columns, dtype) for part in ("nodes", "edges")
            )
        self.columns, bits = np.hstack(columns), recipe.model.fingerprint
        self.fingerprints = chemistry.fingerprints(bits).astype(dtype) if chemistry and bits else None

    def __len__(self) -> int:
        return len(self.columns)

    def _numbers(self, matrix: Any) -> Tensor:
        return torch.from_numpy(dense(matrix)).to(self.recipe.device, self.recipe.dtype)

    def _whole(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.recipe.device)

    def owners(self, rows: np.ndarray) -> list[Tensor]:
        """For each node and for each edge of `inputs`, the position in `rows` of its graph."""
        nodes, edges = (
            np.repeat(np.arange(len(rows)), starts[rows + 1] - starts[rows])
            for starts in (self.graphs.node_starts, self.graphs.edge_starts)
        )
        return [self._whole(nodes), self._whole(edges if self.directed else np.tile(edges, 2))]

    def inputs(self, rows: np.ndarray) -> tuple[GraphBatch]:
        graphs = self.graphs
        (nodes, sizes), (edges, edge_counts) = spans(graphs.node_starts, rows), spans(graphs.edge_starts, rows)
        ends = graphs.ends[edges].T + np.repeat(starts_of(sizes)[:-1], edge_counts)
        if not self.directed:
            ends, edges = np.hstack([ends, ends[::-1]]), np.tile(edges, 2)
        x = dense(self.nodes[graphs.node_rows[nodes]])
        if self.adds_degree:
            x = np.column_stack([x, np.log1p(np.bincount(ends[1], minlength=len(x))) - 1])
        batch = GraphBatch(
            x=self._numbers(x),
            edge_index=self._whole(ends),
            edge_attr=self._numbers(self.edges[graphs.edge_rows[edges]]),
            batch=self._whole(np.repeat(np.arange(len(rows)), sizes)),
            sizes=self._numbers(sizes[:, None]),
            columns=self._numbers(self.columns[rows]),
            fingerprints=None if self.fingerprints is None else self._numbers(self.fingerprints[rows]),
        )
        return (batch,)


def scores_where(usable: np.ndarray, recipe: Recipe, examples: Examples, model: nn.Module) -> np.ndarray:
    """NaN for the other graphs, which the model is never shown."""
    scores = np.full((len(examples), recipe.task.width), np.nan)
    if usable.any():
        scores[usable] = recipe.task.scores(outputs(model, examples, np.flatnonzero(usable)))
    return scores


class GraphLearner(BatchLearner):
    """Under the "gradient" strategy the parties fill one batch together, each in proportion to its rows."""

    def __init__(self, party: str, recipe: Recipe, stage: Stage, examples: Examples, data: PartyData) -> None:
        super().__init__(party, recipe, stage, examples, data)
        if recipe.training.strategy == "gradient":
            self.batch_size = max(1, math.ceil(self.batch_size * self.share))
        self._attending = [module for module in self.model.modules() if isinstance(module, NodeFormer)]

    def begin(self, number: int) -> None:
        super().begin(number)
        for module in self._attending:
            module.step = number * self.steps


class GraphBatches(Batches):
    """What predicting for whole graphs and generating them have in common."""

    def first_stage(self, recipe: Recipe, layout: Layout, previous: StoredModel | None) -> Stage:
        training = recipe.training
        rounds = (
            1 if training.validate_every else math.ceil(_VALIDATE_EVERY / (training.local_steps or _VALIDATE_EVERY))
        )
        return replace(super().first_stage(recipe, layout, previous), batches=rounds)

    def learner(self, link: Link, recipe: Recipe, stage: Stage, examples: Examples, data: PartyData) -> BatchLearner:
        return GraphLearner(link.name, recipe, stage, examples, data)


class GraphMethod(GraphBatches):
    def examples(self, recipe: Recipe, data: PartyData) -> Examples:
        return GraphExamples(recipe, data)

    def prediction(self, recipe: Recipe, examples: Examples, data: PartyData, model: nn.Module) -> Prediction:
        return Prediction(scores_where(data.content.graphs.sizes > 0, recipe, examples, model))

    def party(
        self, link: Link, recipe: Recipe, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        fit = super().party(link, recipe, layout, data, previous)
        if not recipe.training.own_prior:
            return fit
        labels, plain = recipe.schema.labels, fit.prediction.scores
        y, scores, factors = labels.encode(data.labels), plain.copy(), None
        train, val = data.rows(TRAIN), data.rows(VAL)
        # The pooled baseline is told which party each row came from, so that it gets the same help.
        for rows in np.split(np.arange(len(y)), np.cumsum(data.content.party_sizes[:-1], dtype=int)):
            factors = own_prior(labels, y[rows[train[rows]]], y[rows[val[rows]]], plain[rows[val[rows]]])
            scores[rows] = shifted(plain[rows], factors)
        return replace(
            fit,
            prediction=replace(fit.prediction, scores=scores),
            own_notes={**fit.own_notes, _PRIOR: factors},
            variants={**fit.variants, "Without each party's own class shares": plain},
        )

    def predict(self, link: Link, recipe: Recipe, data: PartyData, model: StoredModel) -> Prediction:
        return Prediction(shifted(super().predict(link, recipe, data, model).scores, model.own_notes.get(_PRIOR)))
