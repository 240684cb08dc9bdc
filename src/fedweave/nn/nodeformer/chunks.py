"""NodeFormer on a graph that does not fit in memory: random batches to train on, and inference in chunks.

The features, the graph and the hidden vectors stay where `x` is. Each layer reads the nodes
twice: to summarise the keys, then to answer the queries. The collectives fall between the two, so
they are those of `NodeFormer.forward` in evaluation, whatever the number of chunks.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from fedweave.nn.context import ONE_MACHINE, Context
from fedweave.nn.graph import Graph
from fedweave.nn.knn import top_products
from fedweave.nn.nodeformer.kernels import Summary
from fedweave.nn.nodeformer.layer import NodeFormerLayer
from fedweave.nn.nodeformer.model import NodeFormer
from fedweave.nn.nodeformer.relations import as_graph, has_foreign_nodes, relation
from fedweave.nn.sparse import Features, SparseMatrix, take_rows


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


class LearnedGraph(NamedTuple):
    """`edge_index[1]` attends to `edge_index[0]` with `weight`. By target, then by falling weight."""

    edge_index: Tensor
    weight: Tensor


def predict_streamed(
    model: NodeFormer,
    x: Features,
    graph: Graph | Tensor | None = None,
    *,
    chunk_size: int = 65_536,
    context: Context = ONE_MACHINE,
) -> Tensor:
    """The logits of `model(x, graph)` in evaluation, on the device of `x`."""
    with _evaluating(model):
        stream = _Stream(model, x, graph, chunk_size, context)
        logits = model.output.bias.to(x.device).repeat(x.shape[0], 1)
        for depth in range(len(model.layers) + 1):
            if depth:
                stream.advance(depth)
            if model.jumping_knowledge or depth == len(model.layers):
                for part, z in stream.chunks():
                    logits[part] = model.read_out(depth, z, logits[part].to(stream.device, copy=True))
        return logits


def learned_graph(
    model: NodeFormer,
    x: Features,
    graph: Graph | Tensor | None = None,
    *,
    k: int = 10,
    layer: int = -1,
    chunk_size: int = 65_536,
    context: Context = ONE_MACHINE,
) -> LearnedGraph:
    """The `k` other nodes that each node attends to most in one layer, in evaluation.

    A weight is the attention that the model uses, averaged over heads, without relational bias.
    With global attention it is a share of all parties' nodes, but only this party's are listed.
    Memory is linear in the nodes, and time quadratic.
    """
    if not -len(model.layers) <= layer < len(model.layers):
        raise ValueError(f"layer {layer} does not exist in a model of {len(model.layers)} layers")
    chosen = model.layers[layer]
    if chosen.attention == "off":
        raise ValueError("a model with attention='off' learns no graph")
    with _evaluating(model):
        stream = _Stream(model, x, graph, chunk_size, context)
        for depth in range(1, layer % len(model.layers) + 1):
            stream.advance(depth)
        summary = stream.summary(chosen)
        queries, keys = stream.z.new_empty(2, x.shape[0], chosen.heads * len(chosen.projection))
        for part, z in stream.chunks():
            own, shares = chosen.summarise(z, chosen.projection)
            keys[part] = chosen.key_shares(shares, own, summary).flatten(1)
            queries[part] = chosen.queries(z, chosen.projection, summary).flatten(1)
        weights, sources = top_products(queries, keys, k, device=stream.device)
    targets = torch.arange(len(sources), device=sources.device).repeat_interleave(sources.shape[1])
    return LearnedGraph(torch.stack([sources.flatten(), targets]), weights.flatten() / chosen.heads)


@contextmanager
def _evaluating(model: NodeFormer) -> Iterator[None]:
    training = model.training
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        model.train(training)


class _Stream:
    """The hidden vectors `z` of all nodes, taken through the model block by block."""

    def __init__(
        self, model: NodeFormer, x: Features, graph: Graph | Tensor | None, chunk_size: int, context: Context
    ) -> None:
        if chunk_size < 1:
            raise ValueError(f"chunk_size must be at least 1, not {chunk_size}")
        num_nodes = x.shape[0]
        self.model = model
        self.graph = as_graph(graph, num_nodes, x)
        self.context = context
        self.device = model.output.weight.device
        self.parts = [slice(start, start + chunk_size) for start in range(0, max(1, num_nodes), chunk_size)]
        model.layers[0].check(self.graph)
        self.z = torch.empty(num_nodes, model.input.out_features, dtype=x.dtype, device=x.device)
        rows = torch.arange(num_nodes)
        for part in self.parts:
            self.z[part] = model.embed(take_rows(x, rows[part], self.device))

    def chunks(self) -> Iterator[tuple[slice, Tensor]]:
        return ((part, self.z[part].to(self.device)) for part in self.parts)

    def summary(self, layer: NodeFormerLayer) -> Summary:
        summaries = (layer.summarise(z, layer.projection)[0] for _, z in self.chunks())
        return layer.shared(reduce(Summary.merged, summaries), self.context)

    def advance(self, depth: int) -> None:
        layer = self.model.layers[depth - 1]
        summary = None if layer.attention == "off" else self.summary(layer)
        bias = self._relational_bias(layer)
        for part, z in self.chunks():
            out = z + (layer.output.bias if summary is None else layer.read(z, layer.projection, summary)[0])
            if bias is not None:
                out += bias[part].to(self.device)
            self.z[part] = self.model.finish_block(depth, out)

    def _relational_bias(self, layer: NodeFormerLayer) -> Tensor | None:
        if self.graph is None:
            return None
        bias = None
        for order in range(1, layer.orders + 1):
            matrix, scale = relation(self.graph, order)
            values = torch.empty_like(self.z)
            for part, z in self.chunks():
                values[part] = layer.relation_values(z, order, scale[part].to(self.device))
            term = matrix @ (self.context.exchange(values) if order == 1 else values)
            bias = term if bias is None else bias.add_(term)
        return bias
