"""Models of pairs of nodes: an encoder of nodes, and heads that classify an edge or score a link."""

import torch
from torch import Tensor, nn

from fedweave.nn.context import ONE_MACHINE, Context
from fedweave.nn.graph import Graph
from fedweave.nn.layers import RelationalLayer
from fedweave.nn.sparse import Features, Linear, dropout

_SHARPNESS = 6.0
"""Spreads a cosine over the useful range of a logit."""
MASKS = 1024
APPEAL = 8
"""The channels of a node's vector that say how likely it is to link at all, whoever the other end is."""


class SpanningRelationalLayer(RelationalLayer):
    """For a context that fills in the rows of far nodes where they stand."""

    def propagate(self, h: Tensor, graph: Graph, context: Context) -> Tensor:
        return super().propagate(context.exchange(h), graph, context)


class NodeEncoder(nn.Module):
    """A node's features and counts, projected, plus what `body` makes of those of its neighbourhood."""

    def __init__(self, features: int, counts: int, hidden: int, body: nn.Module, input_dropout: float = 0.0) -> None:
        super().__init__()
        self.of_features = Linear(features, hidden)
        self.of_counts = Linear(counts, hidden, bias=False)
        self.body = body
        self.input_dropout = input_dropout

    def forward(self, x: Features, counts: Tensor, graph: Graph, context: Context = ONE_MACHINE) -> Tensor:
        h = self.of_features(dropout(x, self.input_dropout, self.training)) + self.of_counts(counts)
        return context.exchange(h + self.body(h, graph, context=context))


class EdgeClassifier(nn.Module):
    """An MLP on the vectors of an edge's ends and its own features. Without direction, the ends may swap."""

    def __init__(
        self, encoder: NodeEncoder, hidden: int, features: int, outputs: int, *, directed: bool, rate: float = 0.0
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.directed = directed
        self.rate = rate
        self.of_ends = nn.Linear(3 * hidden, 2 * hidden)
        self.of_edge = Linear(features, 2 * hidden, bias=False)
        self.output = nn.Linear(2 * hidden, outputs)

    def forward(self, h: Tensor, sides: Tensor, features: Features, lots: Tensor) -> Tensor:
        """`h` is from the encoder, `sides` is `[2, num_edges]`, and `features` has a row for each edge.

        Args:
            lots: for each edge, which of the `MASKS` of dropout it gets. So no edge's mask depends on the other edges.
        """
        source, target = (h.index_select(0, side) for side in sides)
        ends = [source, target] if self.directed else [source + target, (source - target).abs()]
        joint = self.of_ends(torch.cat([*ends, source.tanh() * target.tanh()], dim=1)) + self.of_edge(features)
        joint = joint.relu()
        if self.training and self.rate:
            masks = dropout(joint.new_ones(MASKS, joint.shape[1]), self.rate, training=True)
            joint = joint * masks.index_select(0, lots)
        return self.output(joint)


class LinkScorer(nn.Module):
    """DistMult (Yang et al., 2015) on vectors of unit length, plus each end's appeal for the relation.

    DistMult cannot tell a link from its reverse, so a directed graph adds a product of shifted channels.
    """

    def __init__(self, encoder: NodeEncoder, hidden: int, relations: int, *, directed: bool) -> None:
        super().__init__()
        self.encoder = encoder
        self.diagonal = nn.Parameter(torch.ones(relations, hidden))
        self.skew = nn.Parameter(torch.zeros(relations, hidden)) if directed else None
        self.of_appeal = nn.Linear(hidden, APPEAL)
        self.appeal = nn.Parameter(torch.randn(1 + directed, relations, APPEAL) / APPEAL)
        self.bias = nn.Parameter(torch.zeros(relations))

    def vectors(self, h: Tensor) -> Tensor:
        """`[num_nodes, hidden + APPEAL]`, from the encoder's."""
        return torch.cat([nn.functional.normalize(h, dim=1), self.of_appeal(h)], dim=1)

    def queries(self, known: Tensor, relation: Tensor, sought: int) -> tuple[Tensor, Tensor]:
        """From the vectors of one end: the other end, with the vector v, scores `query @ v + offset`.

        Args:
            sought: 0 where the other end is the source, 1 where it is the target.
        """
        direction = known[:, :-APPEAL]
        appeal = known[:, -APPEAL:]
        query = direction * self.diagonal.index_select(0, relation)
        if self.skew is not None:
            skew = self.skew.index_select(0, relation)
            query = query + (direction.roll(1, 1) * skew if sought else (direction * skew).roll(-1, 1))
        mine, theirs = (self.appeal[side % len(self.appeal)].index_select(0, relation) for side in (1 - sought, sought))
        offset = (appeal * mine).sum(dim=1) + _SHARPNESS * (self.bias.index_select(0, relation) - 0.5)
        return torch.cat([_SHARPNESS * query, theirs], dim=1), offset

    def forward(self, vectors: Tensor, sides: Tensor, relation: Tensor) -> Tensor:
        """The logit of each pair in `sides`, `[2, num_pairs]`."""
        query, offset = self.queries(vectors.index_select(0, sides[0]), relation, 1)
        return (query * vectors.index_select(0, sides[1])).sum(dim=1) + offset
