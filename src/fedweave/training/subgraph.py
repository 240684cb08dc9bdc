"""One party's part of the graph, encoded for a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
import torch

from fedweave.data.cross_edges import Border
from fedweave.data.node_types import encode_nodes
from fedweave.data.node_views import Messages
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.data.splits import TRAIN, VAL
from fedweave.errors import InputError
from fedweave.nn import SparseMatrix
from fedweave.nn.features import Features
from fedweave.nn.graph import TypedEdges
from fedweave.nn.knn import knn_graph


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
    relations: TypedEdges | None = None

    @classmethod
    def encode(cls, data: PartyData, schema: Schema, dtype: str) -> "Subgraph":
        train = data.rows(TRAIN)
        val = data.rows(VAL)
        y = np.where((train | val)[:, None], schema.labels.encode(data.labels), np.nan)
        messages = data.content
        if isinstance(messages, Messages):
            x = encode_nodes(data.parts, messages.network, schema, dtype, data.columns)
            relations = TypedEdges(messages.source, messages.target, messages.relation, messages.weight)
        else:
            x = schema.features.encode(data.columns, dtype)
            relations = None
        return cls(data.ids, x, y, np.flatnonzero(train), np.flatnonzero(val), data.edges.adjacency, {}, relations)

    def features(self, device: torch.device | str) -> Features:
        if isinstance(self.x, np.ndarray):
            return torch.from_numpy(self.x).to(device)
        return SparseMatrix.from_scipy(self.x, getattr(torch, self.x.dtype.name), device)

    def with_features(self, extra: np.ndarray) -> "Subgraph":
        extra = extra.astype(self.x.dtype)
        if isinstance(self.x, np.ndarray):
            return replace(self, x=np.hstack([self.x, extra]))
        return replace(self, x=scipy.sparse.hstack([self.x, scipy.sparse.csr_array(extra)], "csr"))

    def with_neighbours(self, k: int) -> "Subgraph":
        """Also link each node with the `k` own nodes whose features are most like its own."""
        if not k:
            return self
        if not np.isfinite(self.x if isinstance(self.x, np.ndarray) else self.x.data).all():
            raise InputError(
                f"model.knn: a feature is too large for {self.x.dtype} once standardised, so nodes cannot be "
                "compared; look for extreme values in the node table"
            )
        source, target = knn_graph(self.features("cpu"), k).numpy()
        nearest = scipy.sparse.csr_array((np.ones(len(source)), (target, source)), self.adjacency.shape)
        return replace(self, adjacency=self.adjacency.maximum(nearest))
