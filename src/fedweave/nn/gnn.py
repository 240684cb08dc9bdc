"""A stack of layers that gives one output row for each node."""

from collections.abc import Iterable, Sequence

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

    def forward(
        self, x: Features, graph: Graph | Tensor | Sequence[Graph], *, context: Context = ONE_MACHINE
    ) -> Tensor:
        """`graph` is a `Graph`, PyG's `edge_index`, or a sampled block's graph for each layer.

        Returns `[num_nodes, out_channels]`; for blocks, a row for each target of the last.
        """
        if isinstance(graph, Tensor):
            graph = Graph.from_edge_index(graph, x.shape[0], dtype=x.dtype)
        graphs = graph if isinstance(graph, Sequence) else [graph] * len(self.layers)
        first, *rest = self.layers
        h = first(dropout(x, self.input_dropout, self.training), graphs[0], context)
        for layer, edges in zip(rest, graphs[1:], strict=True):
            h = layer(dropout(h.relu(), self.dropout, self.training), edges, context)
        return h
