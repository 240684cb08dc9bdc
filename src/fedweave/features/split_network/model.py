"""The three parts of VFGNN (Chen et al., 2022). Without edges they are a split network (Vepakomma et al., 2018)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedweave.data.party import PartyData
from fedweave.data.schema import FeatureSchema
from fedweave.nn import SparseMatrix
from fedweave.nn.context import ONE_MACHINE
from fedweave.nn.graph import Graph
from fedweave.nn.layers import Layer, SAGELayer, SAGELSTMLayer, SAGEPoolLayer
from fedweave.nn.sparse import Features, Linear, dropout
from fedweave.settings.base import Settings


def _layer(aggregator: str, inputs: int, outputs: int) -> Layer:
    if aggregator == "mean":
        return SAGELayer(inputs, outputs, True)
    return (SAGEPoolLayer if aggregator == "pool" else SAGELSTMLayer)(inputs, outputs, True, inner=inputs)


def _smoothed(h: Tensor, graph: Graph | None, hops: int) -> Tensor:
    """A GCN's propagation, without weights."""
    for _ in range(hops):
        assert graph is not None
        scale = (graph.degree + 1).rsqrt()
        h = (graph.looped @ (h * scale)) * scale
    return h


class Bottom(nn.Module):
    """One party's network, from its own columns and edges to rows of length 1.

    Args:
        hops: the layers of propagation over its edges. With none, one plain layer takes their place.
        root_weight: False takes twice as many steps of plain averaging in place of the mean aggregator's layers,
            which would overfit a few labels.
    """

    def __init__(
        self,
        features: int,
        hidden: int,
        embedding: int,
        *,
        hops: int = 0,
        aggregator: str = "mean",
        root_weight: bool = True,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.first = Linear(features, hidden, bias=False)
        nn.init.xavier_uniform_(self.first.weight)
        self.bias = nn.Parameter(torch.zeros(hidden))
        self.smoothing = 0 if root_weight or aggregator != "mean" else 2 * hops
        widths = pairwise([hidden] * (0 if self.smoothing else hops) + [embedding])
        self.layers = nn.ModuleList(_layer(aggregator, *pair) for pair in widths)
        self.plain = None if self.layers or (hops and hidden == embedding) else nn.Linear(hidden, embedding)
        self.dropout = dropout
        self.input_dropout = input_dropout

    def initial(self, x: Features) -> Tensor:
        return self.first(dropout(x, self.input_dropout, self.training))

    def forward(self, initial: Tensor, graph: Graph | None) -> Tensor:
        h = initial + self.bias
        if self.smoothing:
            h = _smoothed(dropout(initial, self.dropout, self.training), graph, self.smoothing).tanh()
        if self.plain is not None:
            h = self.plain(dropout(h.relu(), self.dropout, self.training))
        for layer in self.layers:
            h = layer(dropout(h, self.dropout, self.training), graph, ONE_MACHINE).tanh()
        return nn.functional.normalize(h, dim=1, eps=1e-6)


class FixedBottom(nn.Module):
    """Learns from no label: a party's leading principal components, averaged along its edges, at length 1."""

    mean: Tensor
    projection: Tensor

    def __init__(self, features: int, embedding: int, *, hops: int = 0) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(embedding))
        self.register_buffer("projection", torch.zeros(features, embedding))
        self.hops = hops

    def fit(self, x: Features, steps: int = 20) -> None:
        """By subspace iteration, so that a sparse matrix stays sparse."""
        transposed = x.T if isinstance(x, Tensor) else x.transposed
        basis = torch.randn_like(self.projection[:, : min(self.projection.shape)])
        for _ in range(steps):
            scores = x @ basis
            basis = torch.linalg.qr(transposed @ (scores - scores.mean(dim=0))).Q
        self.projection[:, : basis.shape[1]] = basis
        self.mean.copy_((x @ self.projection).mean(dim=0))

    def initial(self, x: Features) -> Tensor:
        return x @ self.projection - self.mean

    def forward(self, initial: Tensor, graph: Graph | None) -> Tensor:
        return nn.functional.normalize(_smoothed(initial, graph, 2 * self.hops), dim=1, eps=1e-6)


class Middle(nn.Module):
    """The server's network: combines `count` embeddings of one width, and passes them through an MLP."""

    def __init__(self, count: int, embedding: int, hidden: int, *, combine: str, layers: int, dropout: float) -> None:
        super().__init__()
        self.combine = combine
        self.dropout = dropout
        self.shares = nn.Parameter(torch.full((count, 1, embedding), 1 / count)) if combine == "regression" else None
        widths = [embedding * (count if combine == "concat" else 1), *[hidden] * layers]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.width = widths[-1]

    def forward(self, embeddings: Sequence[Tensor]) -> Tensor:
        parts = torch.stack(list(embeddings)) * math.sqrt(embeddings[0].shape[1])
        if self.combine == "concat":
            h = parts.transpose(0, 1).flatten(1)
        else:
            h = parts.mean(dim=0) if self.shares is None else (parts * self.shares).sum(dim=0)
        h = dropout(h, self.dropout, self.training)
        for layer in self.layers:
            h = dropout(nn.functional.elu(layer(h)), self.dropout, self.training)
        return h


def disagreement(embeddings: Sequence[Tensor]) -> Tensor:
    """The mean squared difference of two parties' standardised embeddings of one node.

    As a loss it lets each party learn from the others' edges on nodes that have no label.
    """
    parts = torch.stack(list(embeddings))
    parts = (parts - parts.mean(dim=1, keepdim=True)) * (parts.var(dim=1, correction=0, keepdim=True) + 1e-8).rsqrt()
    return 2 * parts.var(dim=0).mean()


@dataclass(frozen=True)
class Block:
    matrix: Any
    """The features of all the party's rows, as a numpy array or a CSR matrix."""
    words: bool
    """Whether they are mostly sparse."""
    graph: Graph | None
    device: torch.device

    @classmethod
    def of(
        cls, job: Settings, data: PartyData, features: FeatureSchema, device: torch.device, *, edges: bool
    ) -> "Block":
        dtype = job.training.dtype
        graph = Graph(SparseMatrix.from_scipy(data.edges.adjacency, getattr(torch, dtype), device)) if edges else None
        return cls(features.encode(data.columns, dtype), features.mostly_sparse, graph, device)

    def features(self, rows: np.ndarray | slice = slice(None)) -> Features:
        matrix = self.matrix[rows]
        if isinstance(matrix, np.ndarray):
            return torch.from_numpy(matrix).to(self.device)
        return SparseMatrix.from_scipy(matrix, getattr(torch, matrix.dtype.name), self.device)

    def network(self, job: Settings) -> Bottom | FixedBottom:
        """Draws on torch's random state. What the job leaves open follows from this block alone."""
        model = job.model
        width = self.matrix.shape[1]
        hops = job.model.layers if self.graph else 0
        assert model.embedding
        network: Bottom | FixedBottom
        if job.privacy.release_once:
            network = FixedBottom(width, model.embedding, hops=hops)
        else:
            dropout = (0.5 if self.words else 0.0) if model.dropout is None else model.dropout
            usual_input_dropout = dropout if self.words else 0.0
            network = Bottom(
                width,
                model.hidden,
                model.embedding,
                hops=hops,
                aggregator=model.aggregator,
                root_weight=not self.words if model.root_weight is None else model.root_weight,
                dropout=dropout,
                input_dropout=usual_input_dropout if model.input_dropout is None else model.input_dropout,
            )
        return network.to(self.device, getattr(torch, job.training.dtype))
