"""The sparse matrices that NodeFormer derives from a graph, each built once.

Only the presence of an edge counts, not its weight. Edges keep their direction, so list both
directions of an undirected edge, as PyG does. Every node is its own neighbour.
"""

from typing import Any

import numpy as np
import scipy.sparse
from torch import Tensor

from fedweave.nn.graph import Graph
from fedweave.nn.sparse import Pattern, SparseMatrix

DENSE_PAIRS = 2**24
DENSE_GROWTH = 16
"""A higher order is refused with more than `DENSE_PAIRS` pairs and this many times the edges."""


class DenseOrderError(ValueError):
    """An order of relational bias links too many pairs of nodes. The order below it does not."""

    def __init__(self, order: int, limit: int) -> None:
        self.order = order
        self.limit = limit
        super().__init__(
            f"relational bias of order {order} links more than {limit:,} pairs of nodes in this graph, "
            f"which is too dense; use orders={order - 1}"
        )


def as_graph(graph: Graph | Tensor | None, num_nodes: int, like: Tensor | SparseMatrix) -> Graph | None:
    if isinstance(graph, Tensor):
        return Graph.from_edge_index(graph, num_nodes, dtype=like.dtype)
    if graph is not None and graph.num_nodes != num_nodes:
        raise ValueError(f"the graph has {graph.num_nodes} nodes, but the features have {num_nodes} rows")
    return graph


def has_foreign_nodes(graph: Graph) -> bool:
    return graph.adjacency.shape[1] > graph.num_nodes


def relation(graph: Graph, order: int) -> tuple[SparseMatrix, Tensor]:
    """The neighbours within 2^(order - 1) hops, with 1/√deg(u) in row u, and 1/√deg as `[N, 1]`.

    The caller scales each source by the second, since only its owner knows a foreign node's degree.
    """

    def build() -> tuple[SparseMatrix, Tensor]:
        pattern = graph.looped.pattern if order == 1 else _squared(graph, order)
        degree = pattern.offsets.diff()
        scale = degree.to(graph.adjacency.dtype).rsqrt()
        return SparseMatrix(pattern, scale.repeat_interleave(degree)), scale[:, None]

    return graph.derived(("nodeformer relation", order), build)


def edge_weights(graph: Graph) -> SparseMatrix:
    """1/deg(u) for each first-order edge v -> u."""
    matrix, _ = relation(graph, 1)
    return graph.derived("nodeformer edge weights", lambda: matrix.with_values(matrix.values.square()))


def _squared(graph: Graph, order: int) -> Pattern:
    """Square the order below, a block of rows at a time, so as to stop before memory runs out."""
    below = relation(graph, order - 1)[0].to_scipy().astype(bool)
    limit = max(DENSE_PAIRS, DENSE_GROWTH * len(graph.looped.values))
    most_pairs = np.minimum(below @ np.diff(below.indptr).astype(np.int64), graph.num_nodes).cumsum()
    cuts = np.flatnonzero(np.diff(most_pairs // (limit // 4))) + 1
    blocks: list[Any] = []
    for start, stop in zip([0, *cuts], [*cuts, graph.num_nodes], strict=True):
        blocks.append(below[start:stop] @ below)
        if sum(block.nnz for block in blocks) > limit:
            raise DenseOrderError(order, limit)
    return SparseMatrix.from_scipy(scipy.sparse.vstack(blocks), device=graph.adjacency.device).pattern
