"""Graph isomorphism layers (Xu et al., 2019). Tests hold them equal to PyG's `GINConv` and `GINEConv`."""

import torch
from torch import Tensor, nn

from fedweave.nn.context import Context
from fedweave.nn.features import Features
from fedweave.nn.graph import Graph
from fedweave.nn.layers import Layer


class GINLayer(Layer):
    """A two-layer perceptron of (1 + ε) times a node plus the sum of its neighbours.

    Its first map is linear, so it is applied before the rows cross between parties.
    """

    def __init__(
        self, in_channels: int, out_channels: int, root_weight: bool = False, hidden: int | None = None
    ) -> None:
        super().__init__(in_channels, hidden or out_channels, root_weight)
        self.epsilon = nn.Parameter(torch.zeros(()))
        self.output = nn.Linear(hidden or out_channels, out_channels)

    def propagate(self, h: Tensor, graph: Graph, context: Context) -> Tensor:
        return (1 + self.epsilon) * h + graph.adjacency @ context.exchange(h)

    def forward(self, x: Features, graph: Graph, context: Context) -> Tensor:
        return self.output(super().forward(x, graph, context).relu())


class GINELayer(nn.Module):
    """With edge features (Hu et al., 2020): the message along u -> v is ReLU(h_u + W e_uv), and ε is 0."""

    def __init__(self, channels: int, edge_channels: int) -> None:
        super().__init__()
        self.edge = nn.Linear(edge_channels, channels, bias=False)
        self.mix = nn.Sequential(nn.Linear(channels, channels), nn.ReLU(), nn.Linear(channels, channels))

    def forward(self, h: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        messages = h.index_select(0, edge_index[0]).add_(self.edge(edge_attr)).relu_()
        return self.mix(h.index_add(0, edge_index[1], messages))
