"""One party's part of the graph, encoded, and a model at work on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
import torch
from torch import Tensor, nn

from fedweave.comm.collectives import LinkContext, Route
from fedweave.comm.link import Link
from fedweave.data.borders import Border, incoming_rows
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.data.splits import TRAIN, VAL
from fedweave.nn import Graph, SparseMatrix
from fedweave.protocols.horizontal.recipe import Recipe, Stage
from fedweave.protocols.horizontal.training import train_party


@dataclass(frozen=True)
class Subgraph:
    ids: pa.Array
    x: Any
    """`[num_nodes, width]`, a numpy array or a CSR matrix."""
    y: np.ndarray
    """`[num_nodes, num_labels]`. The labels of test rows are not in it."""
    train: np.ndarray
    val: np.ndarray
    """Like `train`, the numbers of the labelled rows of that split."""
    adjacency: Any
    borders: Mapping[str, Border] = field(default_factory=dict)

    @classmethod
    def encode(cls, data: PartyData, schema: Schema, dtype: str) -> "Subgraph":
        train, val = data.rows(TRAIN), data.rows(VAL)
        y = np.where((train | val)[:, None], schema.labels.encode(data.labels), np.nan)
        x = schema.features.encode(data.columns, dtype)
        return cls(data.ids, x, y, np.flatnonzero(train), np.flatnonzero(val), data.edges.adjacency)

    def with_features(self, extra: np.ndarray) -> "Subgraph":
        extra = extra.astype(self.x.dtype)
        if isinstance(self.x, np.ndarray):
            return replace(self, x=np.hstack([self.x, extra]))
        return replace(self, x=scipy.sparse.hstack([self.x, scipy.sparse.csr_array(extra)], "csr"))


class Workbench:
    """A subgraph as tensors, on which models are trained and run. Under `exact` it reaches over the borders."""

    def __init__(self, link: Link, recipe: Recipe, subgraph: Subgraph) -> None:
        self.link, self.recipe, self.subgraph = link, recipe, subgraph
        borders = subgraph.borders if recipe.privacy.cross_edges == "exact" else {}
        foreign = [incoming_rows(border, len(subgraph.ids)) for border in borders.values()]
        adjacency = scipy.sparse.hstack([subgraph.adjacency, *foreign], "csr") if foreign else subgraph.adjacency
        self.graph = Graph(SparseMatrix.from_scipy(adjacency, recipe.dtype, recipe.device))
        routes = {
            peer: Route(self.tensor(border.senders).long(), border.incoming.shape[1])
            for peer, border in borders.items()
        }
        self.context = LinkContext(link, routes, masked=recipe.privacy.secure_aggregation)
        x = subgraph.x
        self.x = (
            self.tensor(x) if isinstance(x, np.ndarray) else SparseMatrix.from_scipy(x, recipe.dtype, recipe.device)
        )

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.recipe.device)

    def outputs(self, model: nn.Module, *, training: bool = False) -> Tensor:
        with torch.set_grad_enabled(training):
            return model.train(training)(self.x, self.graph, context=self.context)

    def scores(self, model: nn.Module) -> np.ndarray:
        return self.recipe.task.scores(self.outputs(model))

    def train(self, stage: Stage, rows: np.ndarray | None = None) -> tuple[nn.Module, int]:
        """Take part in one stage, with these training rows or all. Returns the model and its round."""
        learner = _NodeLearner(self, stage, self.subgraph.train if rows is None else rows)
        return learner.model, train_party(self.link, self.recipe, stage, learner)


class _NodeLearner:
    def __init__(self, bench: Workbench, stage: Stage, train: np.ndarray) -> None:
        self.model = stage.initial_model(bench.recipe)
        self._bench, self._task, self._train_rows = bench, bench.recipe.task, stage.train_rows
        self._train, self._train_y = bench.tensor(train), bench.tensor(bench.subgraph.y[train])
        self._val, self._val_y = bench.tensor(bench.subgraph.val), bench.subgraph.y[bench.subgraph.val]

    def backward(self, factor: float) -> float:
        # With no rows the loss is zero but still depends on the outputs, so the party joins every collective.
        self.model.zero_grad()
        outputs = self._bench.outputs(self.model, training=True)
        loss = self._task.loss(outputs.index_select(0, self._train), self._train_y) / self._train_rows
        (loss * factor).backward()
        return loss.item()

    def validate(self) -> tuple[np.ndarray, np.ndarray, float]:
        outputs = self._bench.outputs(self.model).index_select(0, self._val)
        loss = self._task.loss(outputs, self._bench.tensor(self._val_y))
        return self._task.scores(outputs), self._val_y, loss.item()
