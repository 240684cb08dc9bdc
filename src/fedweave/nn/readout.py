"""Networks that give one output row for each whole graph. None mixes the graphs of a batch."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fedweave.nn.layers import GINELayer
from fedweave.nn.nodeformer import NodeFormer
from fedweave.nn.sparse import dropout

_FINGERPRINT_DROPOUT = 0.6
"""Wherever the model has dropout at all. A fingerprint names its molecule, and would be learned by heart."""


@dataclass(frozen=True)
class GraphBatch:
    """Several graphs as one, in PyG's terms."""

    x: Tensor
    edge_index: Tensor
    """An edge without a direction is here in both."""
    edge_attr: Tensor
    batch: Tensor
    """`[num_nodes]`: the graph of each node."""
    sizes: Tensor
    """`[num_graphs, 1]`: the number of nodes."""
    columns: Tensor
    """`[num_graphs, width]`: features of each graph as a whole."""
    fingerprints: Tensor | None = None

    def summed(self, rows: Tensor) -> Tensor:
        """From a row for each node to one for each graph."""
        return rows.new_zeros(len(self.sizes), rows.shape[1]).index_add_(0, self.batch, rows)


class GINEncoder(nn.Module):
    """Residual `GINELayer`s with layer norm."""

    def __init__(self, in_channels: int, edge_channels: int, hidden: int, layers: int, input_dropout: float) -> None:
        super().__init__()
        self.input = nn.Linear(in_channels, hidden)
        self.input_dropout = input_dropout
        self.layers = nn.ModuleList(GINELayer(hidden, edge_channels) for _ in range(layers))
        self.norms = nn.ModuleList(nn.LayerNorm(hidden) for _ in range(layers))

    def forward(self, graphs: GraphBatch) -> Tensor:
        h = self.input(dropout(graphs.x, self.input_dropout, self.training))
        for layer, norm in zip(self.layers, self.norms, strict=True):
            h = norm(h + layer(h, graphs.edge_index, graphs.edge_attr))
        return h


class NodeEncoder(nn.Module):
    """A model of nodes, which takes no edge features: each node is given the sum of its incoming edges' instead."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, graphs: GraphBatch) -> Tensor:
        edges = graphs.edge_attr
        incoming = edges.new_zeros(len(graphs.x), edges.shape[1]).index_add_(0, graphs.edge_index[1], edges)
        within = {"batch": graphs.batch} if isinstance(self.network, NodeFormer) else {}
        return self.network(torch.cat([graphs.x, incoming], dim=1), graphs.edge_index, **within)


class ReadOut(nn.Module):
    """A vector for each graph, from its nodes' mean, their sum over √n, its own columns and its fingerprint."""

    def __init__(self, encoder: nn.Module, hidden: int, columns: int, fingerprint: int, rate: float) -> None:
        super().__init__()
        self.encoder = encoder
        self.rate = rate
        self.of_nodes = nn.Linear(2 * hidden, hidden)
        self.of_columns = nn.Linear(columns, hidden, bias=False)
        self.of_fingerprint = nn.Linear(fingerprint, hidden, bias=False) if fingerprint else None
        self.mix = nn.Linear(hidden, hidden)

    def forward(self, graphs: GraphBatch) -> Tensor:
        total = graphs.summed(self.encoder(graphs).relu())
        pooled = torch.cat([total / graphs.sizes, total / (4 * graphs.sizes.sqrt())], dim=1)
        h = self.of_nodes(dropout(pooled, self.rate, self.training)) + self.of_columns(graphs.columns)
        if self.of_fingerprint is not None and graphs.fingerprints is not None:
            rate = _FINGERPRINT_DROPOUT if self.rate else 0.0
            h = h + self.of_fingerprint(dropout(graphs.fingerprints, rate, self.training))
        return h.relu() + self.mix(dropout(h.relu(), self.rate, self.training)).relu()


class OwnModule(nn.Module):
    """Calls a user's module with `x` and whichever of `edge_index`, `edge_attr` and `batch` it takes.

    One that takes `batch` gives a row for each graph. Any other gives one for each node, and those are
    averaged. The graphs' own columns are added through a linear map.
    """

    def __init__(self, module: nn.Module, columns: int, out_channels: int) -> None:
        super().__init__()
        self.module = module
        self.of_columns = nn.Linear(columns, out_channels, bias=False)
        names = list(inspect.signature(module.forward).parameters)
        self.named = [name for name in ("edge_attr", "batch") if name in names]
        self.takes_edges = len(names) - len(self.named) > 1

    def of_graphs(self, graphs: GraphBatch) -> Tensor:
        arguments = (graphs.x, graphs.edge_index) if self.takes_edges else (graphs.x,)
        rows = self.module(*arguments, **{name: getattr(graphs, name) for name in self.named})
        # PyG's stock models take `batch` for their norms only.
        if "batch" not in self.named or len(rows) != len(graphs.sizes):
            return graphs.summed(rows) / graphs.sizes
        return rows

    def forward(self, graphs: GraphBatch) -> Tensor:
        return self.of_graphs(graphs) + self.of_columns(graphs.columns)


class GraphModel(nn.Module):
    """A body and a linear head. With `own_head`, the head stays with its party."""

    def __init__(self, body: nn.Module, hidden: int, outputs: int, *, own_head: bool) -> None:
        super().__init__()
        self.body = body
        self.head = nn.Linear(hidden, outputs)
        self.local_parameters: Sequence[str] = ("head",) if own_head else ()

    def forward(self, graphs: GraphBatch) -> Tensor:
        return self.head(self.body(graphs))
