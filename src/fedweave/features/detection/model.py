"""The detector: a grid of cells that each predict a box and class scores, and what their errors cost.

It has no anchors, since those are fitted to the boxes' sizes and would have to be agreed among the parties. Dilated
convolutions on the coarse maps let a cell see far enough for a large object.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn
from torch.nn import functional

LEAST_SCORE = 0.02
_SAME_OBJECT = 0.55
"""The IoU above which the weaker of two boxes of one class goes."""

_CELLS = 4
"""The fewest that an object gets."""


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The IoU of each box of the first with each of the second."""
    width, height = (
        np.maximum(
            np.minimum.outer(first[:, at + 2], second[:, at + 2]) - np.maximum.outer(first[:, at], second[:, at]), 0
        )
        for at in (0, 1)
    )
    areas = [(boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]) for boxes in (first, second)]
    common = width * height
    return common / np.maximum(np.add.outer(*areas) - common, 1e-12)


def padded(lists: Sequence[np.ndarray], columns: int, length: int | None = None) -> np.ndarray:
    """`[len(lists), length, columns]`, filled up with NaN. By default as long as the longest, and at least one."""
    block = np.full((len(lists), length or max([1, *map(len, lists)]), columns), np.nan)
    for row, one in zip(block, lists, strict=True):
        row[: len(one)] = one
    return block


def unpadded(row: np.ndarray, columns: int) -> np.ndarray:
    listed = row.reshape(-1, columns)
    return listed[~np.isnan(listed[:, 0])]


def non_maximum_suppression(boxes: np.ndarray, classes: np.ndarray, threshold: float = _SAME_OBJECT) -> np.ndarray:
    """A mask of the boxes that stay. They must be in the order of falling scores."""
    rivals = np.triu((overlaps(boxes, boxes) > threshold) & (classes[:, None] == classes), 1)
    stays = np.ones(len(boxes), bool)
    for box in np.flatnonzero(rivals.any(axis=1)):
        if stays[box]:
            stays &= ~rivals[box]
    return stays


def best_boxes(outputs: np.ndarray, size: np.ndarray, most: int) -> np.ndarray:
    """`[up to most, 6]`: class, score and box, the best first.

    Args:
        outputs: `[cells, 4 + classes]`, of one picture.
        size: its width and height, to which the boxes are cut.
    """
    scores = expit(outputs[:, 4:])
    boxes = outputs[:, :4].clip(0, np.tile(size, 2))
    cells, classes = np.nonzero((scores >= LEAST_SCORE) & (boxes[:, 2:] - boxes[:, :2] >= 1).all(axis=1)[:, None])
    order = np.argsort(-scores[cells, classes], kind="stable")[: min(4 * most, 3000)]
    cells = cells[order]
    classes = classes[order]
    found = np.column_stack([classes, scores[cells, classes], boxes[cells]])
    return found[non_maximum_suppression(boxes[cells], classes)][:most]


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


def _overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Pair by pair, the IoU and the generalised IoU (Rezatofighi et al., 2019)."""
    low, high = first.split(2, dim=-1)
    other_low, other_high = second.split(2, dim=-1)
    common = (torch.minimum(high, other_high) - torch.maximum(low, other_low)).clamp(min=0).prod(dim=-1)
    union = (high - low).prod(dim=-1) + (other_high - other_low).prod(dim=-1) - common + 1e-7
    hull = (torch.maximum(high, other_high) - torch.minimum(low, other_low)).prod(dim=-1) + 1e-7
    return common / union, common / union - (hull - union) / hull


def _assigned(centres: Tensor, truth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The pictures, cells and objects of all pairs. An object gets the four cells around its centre, and those
    a little further out if it is large. A cell that two objects want goes to the nearer."""
    low = truth[:, None, :, 1:3]
    high = truth[:, None, :, 3:5]
    offsets = (centres[None, :, None] - (low + high) / 2).abs()
    wanted = (offsets <= ((high - low) / 4).clamp(STRIDE, 1.5 * STRIDE)).all(dim=-1)  # Padding is NaN, and so false.
    distances, objects = offsets.square().sum(dim=-1).masked_fill(~wanted, torch.inf).min(dim=2)
    pictures, cells = distances.isfinite().nonzero(as_tuple=True)
    return pictures, cells, objects[pictures, cells]


def detection_loss(outputs: Tensor, truth: Tensor) -> Tensor:
    """Summed over the pictures. In each, a class's cells together weigh the square root of their number, so that a
    rare class is learned as early as a common one.

    A class's score learns the IoU of the cell's box (Zhang et al., 2021), so that the best placed box ranks first.

    Args:
        truth: `[pictures, at least one object, 5]`: the class and the box, padded with NaN.
    """
    centres = cell_centres(outputs)
    outputs = outputs.flatten(1, 2)
    pictures, cells, objects = _assigned(centres, truth)
    found = truth[pictures, objects]
    boxes = outputs[pictures, cells, :4]
    logits = outputs[..., 4:]
    classes = found[:, 0].long()
    counts = torch.zeros_like(logits[:, 0]).index_put_((pictures, classes), found.new_ones(()), accumulate=True)
    shares = counts.clamp(min=_CELLS).rsqrt()
    overlap, generalised = _overlaps(boxes, found[:, 1:])
    # The IoU hardly pulls a box that is far too large, and the ratio of the sides does.
    stretch = ((boxes[:, 2:] - boxes[:, :2] + 1) / (found[:, 3:] - found[:, 1:3] + 1)).log().abs().mean(dim=1)
    targets = torch.zeros_like(logits).index_put_((pictures, cells, classes), overlap.detach().clamp(min=0.3))
    focal = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    focal = (focal * torch.where(targets > 0, 1.0, logits.sigmoid().square())).sum(dim=1)
    return ((focal * shares).sum() + shares[pictures, classes] @ (1 - generalised + stretch / 2)) / 10
