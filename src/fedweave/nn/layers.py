"""Message-passing layers, and a stack of them. Tests hold each layer equal to PyG's.

They differ from PyG's in what a federation needs: each projects first and then exchanges, so that
only narrow vectors cross between parties; each takes sparse features; and none but the
LSTM keeps an edges x width tensor.

Graph isomorphism layers (Xu et al., 2019). Tests hold them equal to PyG's `GINConv` and `GINEConv`.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from fedweave.nn.context import ONE_MACHINE, Context
from fedweave.nn.graph import Graph, TypedEdges
from fedweave.nn.sparse import Features, Linear, SparseMatrix, dropout, first_rows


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
