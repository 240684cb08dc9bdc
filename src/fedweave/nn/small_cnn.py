"""A convolutional network for DP-SGD."""

from torch import Tensor, nn


class SmallCNN(nn.Module):
    """Few weights, since each gets noise, and tanh, which keeps gradients small (Papernot et al., 2021)."""

    def __init__(self, channels: int, height: int, width: int, outputs: int) -> None:
        super().__init__()
        sides = [max(1, min(side // 7, 4)) for side in (height, width)]
        self.layers = nn.Sequential(
            nn.Conv2d(channels, 16, 7, stride=2, padding=3),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.GroupNorm(4, 16, affine=False),
            nn.Tanh(),
            nn.Conv2d(16, 32, 3, stride=2, padding=1),
            nn.GroupNorm(4, 32, affine=False),
            nn.Tanh(),
            nn.Identity()
            if [-(-side // 8) for side in (height, width)] == sides
            else nn.AdaptiveAvgPool2d(tuple(sides)),
            nn.Flatten(),
            nn.Linear(32 * sides[0] * sides[1], outputs),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)
