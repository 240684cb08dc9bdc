"""One grid of cells, each of which predicts one box and a score for each class.

It has no anchors, since those are fitted to the boxes' sizes and would have to be agreed among the parties. Dilated
convolutions on the coarse maps let a cell see far enough for a large object.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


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


def build_backbone(name: str, channels: int) -> Compact | ResNet:
    return Compact(channels) if name == "compact" else ResNet({"resnet18": (2, 2, 2), "resnet34": (3, 4, 6)}[name])


STRIDE = 8
MULTIPLE = 16
"""Of which both sides of a picture must be."""
_USUAL_SIDE = 4 * STRIDE


def cell_centres(grid: Tensor) -> Tensor:
    """`[rows * columns, 2]`: x and y, for a grid as the detector gives it."""
    return (torch.cartesian_prod(*map(torch.arange, grid.shape[1:3])).flip(1).to(grid) + 0.5) * STRIDE


def _standardised(pictures: Tensor) -> Tensor:
    """Each by itself. In training BatchNorm takes out a camera's own light, which its averaged statistics do not."""
    centred = pictures - pictures.mean(dim=(2, 3), keepdim=True)
    return centred / (centred.square().mean(dim=(1, 2, 3), keepdim=True).sqrt() + 0.02)


class Detector(nn.Module):
    def __init__(self, classes: int, *, backbone: str = "compact", channels: int = 16) -> None:
        super().__init__()
        self.backbone = build_backbone(backbone, channels)
        fine, coarse = self.backbone.widths
        wide = 4 * channels
        narrow = 3 * channels
        self.enter = block(coarse, wide, 1) if coarse != wide else nn.Identity()
        self.context = nn.ModuleList(block(wide, wide, dilation=dilation) for dilation in (1, 2, 4))
        self.join = nn.Sequential(block(fine + wide, narrow, 1), block(narrow, narrow))
        self.head = nn.Conv2d(narrow, 4 + classes, 1)
        assert self.head.bias is not None
        with torch.no_grad():  # Nearly every cell is background (Lin et al., 2017).
            self.head.weight.mul_(0.1)
            self.head.bias[:4] = 0.0
            self.head.bias[4:] = -4.0
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, pictures: Tensor) -> Tensor:
        """From RGB in [0, 1] to `[pictures, rows, columns, 4 + classes]`: each cell's box, and its logits."""
        fine, coarse = self.backbone(_standardised(pictures).contiguous(memory_format=torch.channels_last))
        coarse = self.enter(coarse)
        for layer in self.context:
            coarse = coarse + layer(coarse)
        raw = self.head(self.join(torch.cat([fine, functional.interpolate(coarse, scale_factor=2)], dim=1)))
        raw = raw.permute(0, 2, 3, 1)
        centres = cell_centres(raw).view(*raw.shape[1:3], 2) + raw[..., :2] * STRIDE
        halves = raw[..., 2:4].clamp(max=6).exp() * (_USUAL_SIDE / 2)
        return torch.cat([centres - halves, centres + halves, raw[..., 4:]], dim=-1)
