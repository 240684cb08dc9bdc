"""The two networks of GAP (Sajadmanesh et al., 2023). Neither sees an edge."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedweave.nn.features import Features, Linear, dropout

_INNER = 64


class Encoder(nn.Module):
    """Predicts from a node's features alone."""

    def __init__(self, width: int, hidden: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.first = Linear(width, hidden)
        self.last = nn.Linear(hidden, outputs)
        self.dropout = dropout

    def hidden(self, x: Features) -> Tensor:
        return self.first(x).tanh()

    def forward(self, x: Features) -> Tensor:
        return self.last(dropout(self.hidden(x), self.dropout, self.training))

    def described(self, x: Features) -> Tensor:
        """A node's own inputs to the head: the outputs, then the hidden vector."""
        hidden = self.hidden(x)
        return torch.cat([self.last(hidden), hidden], dim=1)


class Head(nn.Module):
    """Corrects the encoder's outputs, from its hidden vector and each hop's noisy sum.

    Where the paper keeps only a sum's direction, this also reads its length, which tells the degree.
    Its last input is the logarithm of the number of neighbours at other parties.
    """

    def __init__(self, hidden: int, hops: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.sizes = [outputs, *[hidden] * (hops + 1), 1]
        self.dropout = dropout
        self.first = nn.Linear(hidden + hops * (hidden + 1) + 1, _INNER)
        self.last = nn.Linear(_INNER, outputs)
        nn.init.zeros_(self.last.weight)

    def forward(self, x: Tensor) -> Tensor:
        outputs, own, *sums, elsewhere = x.split(self.sizes, dim=1)
        directions = [functional.normalize(one, dim=1) * own.shape[1] ** 0.5 for one in sums]
        lengths = [one.norm(dim=1, keepdim=True).add(0.1).log() * 2 for one in sums]
        hidden = self.first(torch.cat([own, *directions, *lengths, elsewhere], dim=1)).relu()
        return outputs + self.last(dropout(hidden, self.dropout, self.training))
