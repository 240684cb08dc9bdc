"""Networks that turn a picture into feature maps at an eighth and at a sixteenth of its size."""

from collections.abc import Sequence

from torch import Tensor, nn


def block(inputs: int, outputs: int, kernel: int = 3, *, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, dilation * (kernel - 1) // 2, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Compact(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.widths = 3 * channels, 4 * channels
        self.fine = nn.Sequential(
            block(3, channels, 6, stride=4),
            block(channels, 2 * channels, stride=2),
            block(2 * channels, self.widths[0]),
        )
        self.coarse = block(*self.widths, stride=2)

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.fine(pictures)
        return fine, self.coarse(fine)


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1, self.bn1, _ = block(inputs, outputs, stride=outputs // inputs)
        self.conv2, self.bn2, _ = block(outputs, outputs)
        self.downsample = block(inputs, outputs, 1, stride=2)[:2] if outputs > inputs else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(maps)).relu())) + self.downsample(maps)).relu()


class ResNet(nn.Module):
    """The first three stages (He et al., 2016), under the names that timm's and torchvision's weights have."""

    widths = 128, 256

    def __init__(self, depths: Sequence[int]) -> None:
        super().__init__()
        self.conv1, self.bn1, _ = block(3, 64, 7, stride=2)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_Residual(inputs, outputs), *(_Residual(outputs, outputs) for _ in range(depth - 1)))
            for inputs, outputs, depth in zip((64, 64, 128), (64, 128, 256), depths, strict=True)
        )

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        start = nn.functional.max_pool2d(self.bn1(self.conv1(pictures)).relu(), 3, stride=2, padding=1)
        fine = self.layer2(self.layer1(start))
        return fine, self.layer3(fine)


def backbone(name: str, channels: int) -> Compact | ResNet:
    return Compact(channels) if name == "compact" else ResNet({"resnet18": (2, 2, 2), "resnet34": (3, 4, 6)}[name])
