"""Networks for rows without edges. None mixes the rows of a batch, so each example has a gradient of its own."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from fedweave.nn.features import Features, Linear, dropout

LONGEST_MAP = 8
"""A CNN halves its feature maps until neither side is longer."""


def centred(pictures: Tensor) -> Tensor:
    """From pixels in [0, 1] to about mean 0 and deviation 1."""
    return (pictures - 0.4) * 3


class MLP(nn.Module):
    """Linear layers of these widths with ReLU between them. Takes features, dense or sparse, or pictures."""

    def __init__(self, widths: Sequence[int], dropout: float = 0.0, input_dropout: float = 0.0) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Linear(inputs, outputs) for inputs, outputs in pairwise(widths))
        self.dropout, self.input_dropout = dropout, input_dropout
        if len(self.layers) == 1:  # The loss is convex, and a feature that no row has should count for nothing.
            for parameter in self.parameters():
                nn.init.zeros_(parameter)

    def forward(self, x: Features) -> Tensor:
        if isinstance(x, Tensor) and x.dim() == 4:
            x = centred(x).flatten(1)
        first, *others = self.layers
        hidden = first(dropout(x, self.input_dropout, self.training))
        for layer in others:
            hidden = layer(dropout(hidden.relu(), self.dropout, self.training))
        return hidden


class CNN(nn.Module):
    """Convolutions with GroupNorm, each with twice the channels of the one before, then two linear layers.

    Args:
        shape: the pictures' channels, height and width. Pixels are in [0, 1].
    """

    def __init__(
        self, shape: Sequence[int], outputs: int, *, channels: int, layers: int, hidden: int, dropout: float = 0.0
    ) -> None:
        super().__init__()
        depth, *size = shape
        self.blocks = nn.Sequential()
        for layer in range(layers):
            width, halves = channels * 2 ** min(layer, 3), max(size) > LONGEST_MAP
            # The first layer halves by its stride, which saves most of the time that a CPU would take.
            kernel, stride = (5, 1 + halves) if layer == 0 else (3, 1)
            self.blocks.append(nn.Conv2d(depth, width, kernel, stride, padding=kernel // 2))
            if halves and layer:
                self.blocks.append(nn.MaxPool2d(2, ceil_mode=True))
            if layer:
                self.blocks.append(nn.GroupNorm(1, width))
            self.blocks.append(nn.ReLU())
            depth, size = width, [math.ceil(side / (1 + halves)) for side in size]
        self.head = MLP([depth * math.prod(size), hidden, outputs], dropout, input_dropout=dropout)

    def forward(self, pictures: Tensor) -> Tensor:
        return self.head(self.blocks(centred(pictures)).permute(0, 2, 3, 1).flatten(1))


def layers_for(height: int, width: int) -> int:
    """The convolutions that bring pictures of this size down to `LONGEST_MAP`."""
    return max(2, math.ceil(math.log2(max(height, width) / LONGEST_MAP)))
