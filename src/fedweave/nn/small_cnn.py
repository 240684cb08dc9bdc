"""A convolutional network for DP-SGD."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from fedweave.nn.plain import centred

_LONGEST_MAP = 4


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
