"""Whole graphs in mini-batches."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedweave.comm.link import Link
from fedweave.core.round_roles import BatchRoles
from fedweave.data.chemistry import edition_of, widths
from fedweave.data.collection import FORM, MOLECULES
from fedweave.data.columns import dense
from fedweave.data.graphs import Collection, spans, starts_of
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.nn.nodeformer import NodeFormer
from fedweave.nn.readout import GraphBatch
from fedweave.settings.base import Settings
from fedweave.settings.tables import Model
from fedweave.store.model import StoredModel
from fedweave.training.batches import BatchTrainer, Examples, outputs
from fedweave.training.config import Stage, TrainingConfig

_VALIDATE_EVERY = 10
"""Steps. Scoring the validation rows costs as much as several."""


def step_defaults(job: Settings, batch: int, rate: float) -> dict[str, Any]:
    """`batch` is of all parties together. With local steps each fills a smaller one by itself."""
    together = job.training.strategy_name == "gradient"
    return {
        "training.batch_size": batch if together else 32,
        "training.learning_rate": (rate if together else rate / 3) if job.training.optimizer == "adam" else 0.05,
    }


def readout_defaults(job: Settings, train_rows: int) -> dict[str, Any]:
    """Of a network that predicts for whole graphs."""
    batch = 32 * 2 ** sum(train_rows >= rows for rows in (600, 4000, 20_000))
    steps = step_defaults(job, batch, 0.002 if job.is_regression else 0.003)
    return steps | {"model.dropout": 0.05 if job.is_regression else 0.2, "training.weight_decay": 0.0}


def input_widths(schema: Schema, model: Model) -> tuple[int, int, int]:
    """Of a node, an edge and a graph. Every node also has its degree, and every graph its size."""
    columns = schema.features.width + 2
    if schema.facts[FORM] == MOLECULES:
        atom, bond, descriptors = widths(edition_of(schema.facts))
        return atom, bond, columns + (descriptors if model.descriptors else 0)
    return schema.parts["nodes"].width + 1, schema.parts["edges"].width, columns


class GraphExamples:
    def __init__(self, config: TrainingConfig, data: PartyData) -> None:
        content: Collection = data.content
        schema = config.schema
        dtype = config.training.dtype
        chemistry = content.chemistry
        self.config = config
        self.graphs = content.graphs
        self.directed = data.keys.directed
        self.adds_degree = chemistry is None
        sizes = np.log1p(np.stack([self.graphs.sizes, np.diff(self.graphs.edge_starts)], axis=1)) - 3
        columns = [dense(schema.features.encode(data.columns, dtype)), sizes]
        if chemistry:
            self.nodes = chemistry.atoms
            self.edges = chemistry.bonds
            if config.model.descriptors:
                columns.append(chemistry.descriptors)
        else:
            self.nodes, self.edges = (
                schema.parts[part].encode(data.parts[part].columns, dtype) for part in ("nodes", "edges")
            )
        self.columns = np.hstack(columns)
        bits = config.model.fingerprint
        self.fingerprints = chemistry.fingerprints(bits).astype(dtype) if chemistry and bits else None

    def __len__(self) -> int:
        return len(self.columns)

    def _numbers(self, matrix: Any) -> Tensor:
        return torch.from_numpy(dense(matrix)).to(self.config.device, self.config.dtype)

    def _whole(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.config.device)

    def owners(self, rows: np.ndarray) -> list[Tensor]:
        """For each node and for each edge of `inputs`, the position in `rows` of its graph."""
        nodes, edges = (
            np.repeat(np.arange(len(rows)), starts[rows + 1] - starts[rows])
            for starts in (self.graphs.node_starts, self.graphs.edge_starts)
        )
        return [self._whole(nodes), self._whole(edges if self.directed else np.tile(edges, 2))]

    def inputs(self, rows: np.ndarray) -> tuple[GraphBatch]:
        graphs = self.graphs
        nodes, sizes = spans(graphs.node_starts, rows)
        edges, edge_counts = spans(graphs.edge_starts, rows)
        ends = graphs.ends[edges].T + np.repeat(starts_of(sizes)[:-1], edge_counts)
        if not self.directed:
            ends = np.hstack([ends, ends[::-1]])
            edges = np.tile(edges, 2)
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


def scores_where(usable: np.ndarray, config: TrainingConfig, examples: Examples, model: nn.Module) -> np.ndarray:
    """NaN for the other graphs, which the model is never shown."""
    scores = np.full((len(examples), config.task.width), np.nan)
    if usable.any():
        scores[usable] = config.task.scores(outputs(model, examples, np.flatnonzero(usable)))
    return scores


class GraphTrainer(BatchTrainer):
    """Under the "gradient" strategy the parties fill one batch together, each in proportion to its rows."""

    def __init__(self, party: str, config: TrainingConfig, stage: Stage, examples: Examples, data: PartyData) -> None:
        super().__init__(party, config, stage, examples, data)
        if config.training.strategy == "gradient":
            self.batch_size = max(1, math.ceil(self.batch_size * self.share))
        self._attending = [module for module in self.model.modules() if isinstance(module, NodeFormer)]

    def begin(self, number: int) -> None:
        super().begin(number)
        for module in self._attending:
            module.step = number * self.steps


class GraphBatchRoles(BatchRoles):
    """What predicting for whole graphs and generating them have in common."""

    def first_stage(self, config: TrainingConfig, layout: Layout, previous: StoredModel | None) -> Stage:
        training = config.training
        rounds = (
            1 if training.validate_every else math.ceil(_VALIDATE_EVERY / (training.local_steps or _VALIDATE_EVERY))
        )
        return replace(super().first_stage(config, layout, previous), batches=rounds)

    def local_trainer(
        self, link: Link, config: TrainingConfig, stage: Stage, examples: Examples, data: PartyData
    ) -> BatchTrainer:
        return GraphTrainer(link.name, config, stage, examples, data)
