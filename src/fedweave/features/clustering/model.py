"""A self-supervised encoder of nodes: it learns to rebuild the mean features of each node's surroundings.

The loss is a sum over nodes, with no negative pairs. Those could be drawn inside one party only, and
would then push that party's nodes apart, however alike they are.
"""

import torch
from torch import Tensor, nn

from fedweave.nn.context import ONE_MACHINE, Context
from fedweave.nn.features import Features
from fedweave.nn.graph import Graph

_TARGET_WIDTH = 256


def smoothed(rows: Tensor, graph: Graph, steps: int, context: Context = ONE_MACHINE) -> Tensor:
    """A weighted mean over each node's surroundings: Â^steps times `rows`, over the same of ones."""
    scale = (graph.degree + 1).rsqrt()
    h = torch.cat([rows, rows.new_ones(len(rows), 1)], dim=1)
    for _ in range(steps):
        h = (graph.looped @ context.exchange(h * scale)) * scale
    return h[:, :-1] / h[:, -1:]


class Autoencoder(nn.Module):
    """`encoder` gives `hidden` numbers for each node, from `in_channels` features."""

    def __init__(self, encoder: nn.Module, in_channels: int, hidden: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.decoder = nn.Linear(hidden, min(in_channels, _TARGET_WIDTH))

    def forward(self, x: Features, graph: Graph, *, context: Context = ONE_MACHINE) -> Tensor:
        return self.decoder(self.encoder(x, graph, context=context))


def narrowed(x: Features, seed: int) -> Tensor:
    """Dense features; wide ones through a random projection, which keeps their distances."""
    if x.shape[1] <= _TARGET_WIDTH:
        return x.to_dense()
    projection = torch.randn(x.shape[1], _TARGET_WIDTH, generator=torch.Generator().manual_seed(seed))
    return x @ (projection * x.shape[1] ** -0.5).to(x.device, x.dtype)
