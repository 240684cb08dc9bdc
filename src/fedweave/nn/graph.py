"""The one graph type that models see."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from fedweave.nn.sparse import SparseMatrix

T = TypeVar("T")


class TypedEdges(NamedTuple):
    """An entry for each edge. Relations are numbered from 0."""

    source: np.ndarray
    target: np.ndarray
    relation: np.ndarray
    weight: np.ndarray


class Graph:
    """The edges into one party's nodes.

    `adjacency` is `[num_nodes, num_nodes + num_foreign]`: entry (v, u) is the summed weight of the
    edges u -> v. The foreign columns, if any, stand for the rows that `Context.exchange` appends.
    `relations` are the edges that a relational layer follows.
    """

    def __init__(self, adjacency: SparseMatrix, relations: TypedEdges | None = None) -> None:
        self.adjacency = adjacency
        self.relations = relations
        self._derived: dict[Hashable, Any] = {}

    @classmethod
    def from_edge_index(
        cls,
        edge_index: Tensor,
        num_nodes: int,
        edge_weight: Tensor | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> Graph:
        """From PyG's form: `[2, num_edges]`, sources above targets. Repeated edges add up."""
        source, target = edge_index.cpu().numpy()
        weight = torch.ones(len(source)) if edge_weight is None else edge_weight.detach().cpu()
        matrix = scipy.sparse.csr_array((weight.numpy(), (target, source)), (num_nodes, num_nodes))
        return cls(SparseMatrix.from_scipy(matrix, dtype, edge_index.device))

    @classmethod
    def from_typed_edges(
        cls,
        source: np.ndarray,
        target: np.ndarray,
        relation: np.ndarray,
        num_nodes: int,
        weight: np.ndarray | None = None,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
    ) -> Graph:
        """Adds no reversed edges."""
        edges = TypedEdges(source, target, relation, np.ones(len(source)) if weight is None else weight)
        matrix = scipy.sparse.csr_array((edges.weight, (target, source)), (num_nodes, num_nodes))
        return cls(SparseMatrix.from_scipy(matrix, dtype, device), edges)

    @property
    def num_nodes(self) -> int:
        return self.adjacency.shape[0]

    @cached_property
    def degree(self) -> Tensor:
        """`[num_nodes, 1]`: the weight arriving at each node, from foreign nodes too."""
        return self.adjacency @ self.adjacency.values.new_ones(self.adjacency.shape[1], 1)

    @cached_property
    def looped(self) -> SparseMatrix:
        """The adjacency with weight 1 added from each node to itself."""
        matrix = self.adjacency.to_scipy()
        loops = scipy.sparse.eye_array(*matrix.shape, dtype=matrix.dtype, format="csr")
        return SparseMatrix.from_scipy(matrix + loops, self.adjacency.dtype, self.adjacency.device)

    @cached_property
    def edge_index(self) -> Tensor:
        """PyG's form, one column for each value of `adjacency`."""
        return torch.stack([self.adjacency.pattern.columns.long(), self.adjacency.pattern.rows])

    def derived(self, key: Hashable, build: Callable[[], T]) -> T:
        """Build something from this graph once, and keep it as long as the graph."""
        if key not in self._derived:
            self._derived[key] = build()
        return self._derived[key]
