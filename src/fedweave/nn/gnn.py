"""A stack of layers that gives one output row for each node."""

from collections.abc import Iterable

from torch import Tensor, nn

from fedweave.nn.context import ONE_MACHINE, Context
from fedweave.nn.features import Features, dropout
from fedweave.nn.graph import Graph
from fedweave.nn.layers import Layer


class GNN(nn.Module):
    """Layers with ReLU and dropout between them."""

    def __init__(self, layers: Iterable[Layer], *, dropout: float = 0.0, input_dropout: float = 0.0) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.dropout = dropout
        self.input_dropout = input_dropout

    def forward(self, x: Features, graph: Graph | Tensor, *, context: Context = ONE_MACHINE) -> Tensor:
        """`graph` is a `Graph`, or PyG's `edge_index`. Returns `[num_nodes, out_channels]`."""
        if isinstance(graph, Tensor):
            graph = Graph.from_edge_index(graph, x.shape[0], dtype=x.dtype)
        first, *rest = self.layers
        h = first(dropout(x, self.input_dropout, self.training), graph, context)
        for layer in rest:
            h = layer(dropout(h.relu(), self.dropout, self.training), graph, context)
        return h
