"""Message-passing layers. Tests hold each equal to PyG's layer of the same name.

They differ from PyG's in what a federation needs: each projects first and then exchanges, so that
only narrow vectors cross between parties; each takes sparse features; and none but the
LSTM keeps an edges x width tensor.
"""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from fedweave.nn.context import Context
from fedweave.nn.features import Features, Linear, first_rows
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
        out = self.aggregate(x, graph, context) + self.bias
        return out if self.root is None else out + self.root(first_rows(x, len(out)))

    def aggregate(self, x: Features, graph: Graph, context: Context) -> Tensor:
        return self.propagate(self.project(x), graph, context)

    def propagate(self, h: Tensor, graph: Graph, context: Context) -> Tensor:
        """No mixing: on its own this class is a layer of an MLP."""
        return h


class GCNLayer(Layer):
    """Kipf and Welling, 2017. The owner scales a row by its full degree before the row crosses."""

    def propagate(self, h: Tensor, graph: Graph, context: Context) -> Tensor:
        scale = graph.derived("gcn scale", lambda: (graph.degree + 1).rsqrt())
        return (graph.looped @ context.exchange(h * scale)) * scale


class SAGELayer(Layer):
    """Hamilton et al., 2017, with the mean aggregator. A node with no neighbours gets zero.

    Like the other two SAGE layers it also runs on a sampled block, where `x` has a row for each column of the graph.
    """

    def aggregate(self, x: Features, graph: Graph, context: Context) -> Tensor:
        if isinstance(x, Tensor) and len(x) > graph.num_nodes:
            # A block has far fewer targets than sources, so there it pays to project last.
            return self.project(self.propagate(x, graph, context))
        return super().aggregate(x, graph, context)

    def propagate(self, h: Tensor, graph: Graph, context: Context) -> Tensor:
        scale = graph.derived("mean scale", lambda: torch.where(graph.degree > 0, 1 / graph.degree, 0))
        return (graph.adjacency @ context.exchange(h)) * scale


class SAGEPoolLayer(Layer):
    """The pool aggregator: the element-wise maximum of ReLU(W x + b), `inner` wide. It ignores edge weights."""

    def __init__(self, in_channels: int, out_channels: int, root_weight: bool = False, inner: int = 64) -> None:
        super().__init__(in_channels, out_channels, root_weight)
        self.pool = Linear(in_channels, inner)
        self.project = _glorot(inner, out_channels)
        nn.init.xavier_uniform_(self.pool.weight)
        nn.init.zeros_(self.pool.bias)

    def aggregate(self, x: Features, graph: Graph, context: Context) -> Tensor:
        edges = graph.adjacency.pattern
        h = context.exchange(self.pool(x).relu()).contiguous()
        if not len(edges.columns):
            return self.project(0 * h[: graph.num_nodes])
        return self.project(
            nn.functional.embedding_bag(edges.columns, h, edges.offsets, mode="max", include_last_offset=True)
        )


class SAGELSTMLayer(Layer):
    """The LSTM aggregator: the last state after a node's neighbours, in the order in which the graph lists them.

    It ignores edge weights. PyG pads each node to the largest degree, so that its result depends on
    other nodes' degrees; this does not.
    """

    def __init__(self, in_channels: int, out_channels: int, root_weight: bool = False, inner: int = 64) -> None:
        super().__init__(in_channels, out_channels, root_weight)
        self.narrow = _glorot(in_channels, inner)
        self.project = _glorot(inner, out_channels)
        self.lstm = nn.LSTM(inner, inner)

    def aggregate(self, x: Features, graph: Graph, context: Context) -> Tensor:
        edges = graph.adjacency.pattern
        h = context.exchange(self.narrow(x))
        last = 0 * h[: graph.num_nodes]
        if len(edges.columns):
            # Packed as torch wants it: all first neighbours, then all second ones, with the longest lists in front.
            order = edges.offsets.diff().argsort(descending=True, stable=True)
            steps = torch.arange(len(edges.columns), device=h.device) - edges.offsets[edges.rows]
            entries = (steps * graph.num_nodes + order.argsort()[edges.rows]).argsort()
            packed = PackedSequence(h.index_select(0, edges.columns[entries].long()), steps.bincount().cpu())
            states = self.lstm(packed)[1][0][0]
            last = last.index_copy(0, order[: len(states)], states)
        return self.project(last)


class GATLayer(Layer):
    """Veličković et al., 2018, with concatenated heads. An edge of weight w counts as w edges."""

    def __init__(self, in_channels: int, out_channels: int, root_weight: bool = False, heads: int = 1) -> None:
        super().__init__(in_channels, out_channels, root_weight)
        self.heads = heads
        self.attend_source = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, out_channels // heads)))
        self.attend_target = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, out_channels // heads)))

    def propagate(self, h: Tensor, graph: Graph, context: Context) -> Tensor:
        edges = graph.looped
        nodes = graph.num_nodes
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
