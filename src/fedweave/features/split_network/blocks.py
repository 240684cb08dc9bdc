"""One party's columns and edges, encoded for its bottom network."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fedweave.data.party import PartyData
from fedweave.data.schema import FeatureSchema
from fedweave.features.split_network.model import Bottom, FixedBottom
from fedweave.nn import Graph, SparseMatrix
from fedweave.nn.features import Features
from fedweave.settings.base import Settings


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
