"""One grid of cells, each of which predicts one box and a score for each class.

It has no anchors, since those are fitted to the boxes' sizes and would have to be agreed among the parties. Dilated
convolutions on the coarse maps let a cell see far enough for a large object.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedweave.nn.yolo import backbones
from fedweave.nn.yolo.backbones import block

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
        self.backbone = backbones.backbone(backbone, channels)
        (fine, coarse), wide, narrow = self.backbone.widths, 4 * channels, 3 * channels
        self.enter = block(coarse, wide, 1) if coarse != wide else nn.Identity()
        self.context = nn.ModuleList(block(wide, wide, dilation=dilation) for dilation in (1, 2, 4))
        self.join = nn.Sequential(block(fine + wide, narrow, 1), block(narrow, narrow))
        self.head = nn.Conv2d(narrow, 4 + classes, 1)
        assert self.head.bias is not None
        with torch.no_grad():  # Nearly every cell is background (Lin et al., 2017).
            self.head.weight.mul_(0.1)
            self.head.bias[:4], self.head.bias[4:] = 0.0, -4.0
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
