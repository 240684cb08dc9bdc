"""Networks for rows without edges. None mixes the rows of a batch, so each example has a gradient of its own."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from fedweave.nn.sparse import Features, Linear, dropout

LONGEST_MAP = 8
"""A CNN halves its feature maps until neither side is longer."""
_LONGEST_MAP = 4


def centred(pictures: Tensor) -> Tensor:
    """From pixels in [0, 1] to about mean 0 and deviation 1."""
    return (pictures - 0.4) * 3


class MLP(nn.Module):
    """Linear layers of these widths with ReLU between them. Takes features, dense or sparse, or pictures."""

    def __init__(self, widths: Sequence[int], dropout: float = 0.0, input_dropout: float = 0.0) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Linear(inputs, outputs) for inputs, outputs in pairwise(widths))
        self.dropout = dropout
        self.input_dropout = input_dropout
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
    """Convolutions, then two linear layers.

    Args:
        shape: the pictures' channels, height and width. Pixels are in [0, 1].
        channels: of the first convolution. The second doubles them, as does each later one that halves the maps.
        layers: the fewest convolutions. Large pictures get as many as it takes to reach `LONGEST_MAP`.
    """

    def __init__(
        self, shape: Sequence[int], outputs: int, *, channels: int, layers: int, hidden: int, dropout: float = 0.0
    ) -> None:
        super().__init__()
        depth, *size = shape
        self.blocks = nn.Sequential()
        layer = 0
        while layer < layers or max(size) > LONGEST_MAP:
            halves = max(size) > LONGEST_MAP
            first = layer == 0
            width = channels if first else min(depth * (1 + (halves or layer == 1)), 8 * channels)
            # Halving by stride in the first layer, and no padding on large maps, save most of a CPU's time.
            kernel, stride = (6, 2) if first and halves else (3, 1)
            padding = 0 if min(size) > LONGEST_MAP else kernel // 2
            self.blocks.append(nn.Conv2d(depth, width, kernel, stride, padding))
            depth = width
            size = [(side + 2 * padding - kernel) // stride + 1 for side in size]
            if halves and not first:
                self.blocks.append(nn.MaxPool2d(2, ceil_mode=True))
                size = [math.ceil(side / 2) for side in size]
            self.blocks.extend([nn.ReLU()] if first else [nn.GroupNorm(1, width), nn.ReLU()])
            layer += 1
        self.head = MLP([depth * math.prod(size), hidden, outputs], dropout)
        self.blocks.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, pictures: Tensor) -> Tensor:
        return self.head(self.blocks(centred(pictures)).flatten(1))


class SmallCNN(nn.Module):
    """Few weights, since each gets noise, and tanh, which keeps gradients small (Papernot et al., 2021).

    Args:
        shape: the pictures' channels, height and width. Pixels are in [0, 1].
    """

    def __init__(self, shape: Sequence[int], outputs: int, *, channels: int) -> None:
        super().__init__()
        sides = [math.ceil(side / 8) for side in shape[1:]]
        kept = [min(side, _LONGEST_MAP) for side in sides]
        self.layers = nn.Sequential(
            nn.Conv2d(shape[0], channels, 7, stride=2, padding=3),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.GroupNorm(math.gcd(4, channels), channels, affine=False),
            nn.Tanh(),
            nn.Conv2d(channels, 2 * channels, 3, stride=2, padding=1),
            nn.GroupNorm(math.gcd(4, channels), 2 * channels, affine=False),
            nn.Tanh(),
            nn.Identity() if kept == sides else nn.AdaptiveAvgPool2d((kept[0], kept[1])),
            nn.Flatten(),
            nn.Linear(2 * channels * math.prod(kept), outputs),
        )

    def forward(self, pictures: Tensor) -> Tensor:
        return self.layers(centred(pictures))
