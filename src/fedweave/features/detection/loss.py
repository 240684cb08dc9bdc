"""Which cells answer for which object, and what their errors cost."""

import torch
from torch import Tensor
from torch.nn import functional

from fedweave.features.detection.model import STRIDE, cell_centres

_CELLS = 4
"""The fewest that an object gets."""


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
