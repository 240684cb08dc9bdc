"""Message passing with a weight for each type of edge: Schlichtkrull et al., 2018 (R-GCN)."""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn

from fedweave.nn.context import Context
from fedweave.nn.features import Features, Linear
from fedweave.nn.graph import Graph, TypedEdges
from fedweave.nn.layers import Layer
from fedweave.nn.sparse import SparseMatrix


def _typed_edges(graph: Graph) -> TypedEdges:
    """With weights that make the sum over one relation into one node a mean. A plain graph has relation 0."""
    edges = graph.relations
    if edges is None:
        entries = graph.adjacency.to_scipy().tocoo()
        edges = TypedEdges(entries.col, entries.row, np.zeros(entries.nnz, int), entries.data)
    source, target, relation = (part[edges.weight > 0].astype(np.int64) for part in edges[:3])
    weight = edges.weight[edges.weight > 0].astype(float)
    _, group = np.unique(relation * graph.num_nodes + target, return_inverse=True)
    return TypedEdges(source, target, relation, weight / np.bincount(group, weight)[group])


class RelationalLayer(Layer):
    """A node's own weight, plus for each relation the weighted mean of its neighbours. Edges stay inside a party.

    Args:
        bases: with fewer than there are relations, each relation's weight is a learned mix of this many.
    """

    def __init__(self, in_channels: int, out_channels: int, relations: int, bases: int | None = None) -> None:
        super().__init__(in_channels, out_channels, root_weight=True)
        self.relations = max(relations, 1)
        self.bases = min(bases or self.relations, self.relations)
        self.project = Linear(in_channels, self.bases * out_channels, bias=False)
        for weight in self.project.weight.data.chunk(self.bases):
            nn.init.xavier_uniform_(weight)
        self.mix = None
        if self.bases < self.relations:
            self.mix = nn.Parameter(torch.randn(self.relations, self.bases) * self.bases**-0.5)

    def forward(self, x: Features, graph: Graph, context: Context) -> Tensor:
        assert self.root is not None
        return self.propagate(self.project(x), graph, context) + self.root(x) + self.bias

    def propagate(self, h: Tensor, graph: Graph, context: Context) -> Tensor:
        if self.mix is None:
            means = graph.derived(("relation means", self.relations), lambda: self._means(graph))
            return means @ h.reshape(-1, h.shape[1] // self.bases)
        pairs, shares = graph.derived(("relation shares", self.relations), lambda: self._shares(graph))
        weights = (shares @ self.mix).T.contiguous()
        return torch.stack(
            [pairs.with_values(values) @ part for values, part in zip(weights, h.chunk(self.bases, 1), strict=True)]
        ).sum(0)

    def _means(self, graph: Graph) -> SparseMatrix:
        """`[num_nodes, num_nodes * relations]`, so that one product serves all relations."""
        edges = _typed_edges(graph)
        nodes = graph.num_nodes
        entries = edges.weight, (edges.target, edges.source * self.relations + edges.relation)
        matrix = scipy.sparse.csr_array(entries, (nodes, nodes * self.relations))
        return SparseMatrix.from_scipy(matrix, graph.adjacency.dtype, graph.adjacency.device)

    def _shares(self, graph: Graph) -> tuple[SparseMatrix, SparseMatrix]:
        """The linked pairs of nodes, and `[num_pairs, relations]`: each relation's share in each pair."""
        edges = _typed_edges(graph)
        nodes = graph.num_nodes
        like = graph.adjacency
        keys, pair = np.unique(edges.target * nodes + edges.source, return_inverse=True)
        pairs = scipy.sparse.csr_array((np.ones(len(keys)), np.divmod(keys, nodes)), (nodes, nodes))
        shares = scipy.sparse.csr_array((edges.weight, (pair, edges.relation)), (len(keys), self.relations))
        return SparseMatrix.from_scipy(pairs, like.dtype, like.device), SparseMatrix.from_scipy(
            shares, like.dtype, like.device
        )
