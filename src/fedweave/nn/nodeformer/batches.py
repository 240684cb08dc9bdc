"""Random batches of nodes with the edges among them, for a graph that does not fit the device."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from fedweave.nn.features import Features, take_rows
from fedweave.nn.graph import Graph
from fedweave.nn.nodeformer.relations import as_graph, has_foreign_nodes
from fedweave.nn.sparse import SparseMatrix


@dataclass(frozen=True)
class NodeBatch:
    """`nodes` are ascending rows of the whole graph, on the CPU. `x` and `graph` are on the device."""

    nodes: Tensor
    x: Features
    graph: Graph | None


def node_batches(
    x: Features,
    graph: Graph | Tensor | None,
    *,
    generator: torch.Generator,
    batch_size: int | None = None,
    num_batches: int | None = None,
    nodes: Tensor | None = None,
    device: torch.device | str = "cpu",
) -> Iterator[NodeBatch]:
    """One epoch: every node once, in batches whose sizes differ by at most one.

    Args:
        x, graph: The whole data, which stays where it is.
        batch_size: The most nodes in a batch.
        num_batches: In place of `batch_size`. Parties that attend to each other must take the same
            number of steps, so they give this; a batch may then be empty.
        nodes: The rows to draw from, such as the training nodes. By default, all.
    """
    graph = as_graph(graph, x.shape[0], x)
    if graph is not None and has_foreign_nodes(graph):
        raise ValueError("mini-batches cannot use edges between parties; drop those edges, or train full batch")
    given = [value for value in (batch_size, num_batches) if value is not None]
    if len(given) != 1 or given[0] < 1:
        raise ValueError(f"give a positive batch_size or num_batches, and not both; got {batch_size} and {num_batches}")
    nodes = torch.arange(x.shape[0]) if nodes is None else nodes.cpu()
    nodes = nodes.nonzero()[:, 0] if nodes.dtype == torch.bool else nodes
    shuffled = nodes[torch.randperm(len(nodes), generator=generator)]
    parts = shuffled.tensor_split(num_batches or max(1, -(-len(nodes) // given[0])))
    return (_batch(x, graph, part.sort().values, device) for part in parts)


def _batch(x: Features, graph: Graph | None, nodes: Tensor, device: torch.device | str) -> NodeBatch:
    if graph is not None:
        induced = graph.adjacency.to_scipy()[nodes.numpy()][:, nodes.numpy()]
        graph = Graph(SparseMatrix.from_scipy(induced, graph.adjacency.dtype, device))
    return NodeBatch(nodes, take_rows(x, nodes, device), graph)
