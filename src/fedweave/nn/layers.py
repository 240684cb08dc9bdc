"""Message-passing layers. Tests hold each equal to PyG's layer of the same name.

They differ from PyG's in what a federation needs: each projects first and then exchanges, so that
only narrow vectors cross between parties; each takes sparse features; and none keeps an
edges x width tensor.
"""

import torch
from torch import Tensor, nn

from fedweave.nn.context import Context
from fedweave.nn.features import Features, Linear
from fedweave.nn.graph import Graph


def _glorot(in_channels: int, out_channels: int) -> Linear:
    linear = Linear(in_channels, out_channels, bias=False)
    nn.init.xavier_uniform_(linear.weight)
    return linear


class Layer(nn.Module):
    """Projected features, mixed along edges by `propagate`, plus a bias.

    With `root_weight`, a node's own features also have a weight of their own, which helps where
    neighbours differ in class.
    """

    def __init__(self, in_channels: int, out_channels: int, root_weight: bool = False) -> None:
        super().__init__()
        self.project = _glorot(in_channels, out_channels)
        self.root = _glorot(in_channels, out_channels) if root_weight else None
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def forward(self, x: Features, graph: Graph, context: Context) -> Tensor:
        out = self.propagate(self.project(x), graph, context) + self.bias
        return out if self.root is None else out + self.root(x)

    def propagate(self, h: Tensor, graph: Graph, context: Context) -> Tensor:
        """No mixing: on its own this class is a layer of an MLP."""
        return h


class GCNLayer(Layer):
    """Kipf and Welling, 2017. The owner scales a row by its full degree before the row crosses."""

    def propagate(self, h: Tensor, graph: Graph, context: Context) -> Tensor:
        scale = graph.derived("gcn scale", lambda: (graph.degree + 1).rsqrt())
        return (graph.looped @ context.exchange(h * scale)) * scale


class SAGELayer(Layer):
    """Hamilton et al., 2017, with the mean aggregator. A node with no neighbours gets zero."""

    def propagate(self, h: Tensor, graph: Graph, context: Context) -> Tensor:
        scale = graph.derived("mean scale", lambda: torch.where(graph.degree > 0, 1 / graph.degree, 0))
        return (graph.adjacency @ context.exchange(h)) * scale


class GATLayer(Layer):
    """Veličković et al., 2018, with concatenated heads. An edge of weight w counts as w edges."""

    def __init__(self, in_channels: int, out_channels: int, root_weight: bool = False, heads: int = 1) -> None:
        super().__init__(in_channels, out_channels, root_weight)
        self.heads = heads
        self.attend_source = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, out_channels // heads)))
        self.attend_target = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, out_channels // heads)))

    def propagate(self, h: Tensor, graph: Graph, context: Context) -> Tensor:
        edges, nodes = graph.looped, graph.num_nodes
        sources = graph.derived("gat sources", edges.pattern.columns.long)
        targets = edges.pattern.rows
        outputs = []
        for head, values in enumerate(context.exchange(h).chunk(self.heads, dim=1)):
            from_source = (values @ self.attend_source[head]).gather(0, sources)
            from_target = (values[:nodes] @ self.attend_target[head]).gather(0, targets)
            logits = nn.functional.leaky_relu(from_source + from_target, 0.2)
            peak = logits.new_zeros(nodes).scatter_reduce_(0, targets, logits.detach(), "amax", include_self=False)
            weights = (logits - peak.gather(0, targets)).exp() * edges.values
            total = weights.new_zeros(nodes).scatter_add(0, targets, weights)
            outputs.append((edges.with_values(weights) @ values) / total[:, None])
        return torch.cat(outputs, dim=1)
