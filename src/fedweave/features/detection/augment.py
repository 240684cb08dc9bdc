"""Moves, scales, mirrors and recolours pictures, and their boxes with them."""

import torch
from torch import Tensor
from torch.nn import functional

from fedweave.nn.augment import recoloured

_ZOOM = 0.25
_SHIFT = 0.2
_VISIBLE = 0.25


def augmented(pictures: Tensor, truth: Tensor, *, mirror: bool) -> tuple[Tensor, Tensor]:
    """`truth` is as for `detection_loss`. An object that has mostly left the picture becomes padding."""
    draws = torch.rand(len(pictures), 4).to(pictures) * 2 - 1
    zoom = (draws[:, :1] * _ZOOM).exp().repeat(1, 2)
    shift = draws[:, 1:3] * _SHIFT
    zoom[:, 0] *= torch.where(draws[:, 3] < 0, -1, 1) if mirror else 1
    # With both sides running from -1 to 1, a point p moves to zoom * p + shift.
    height, width = pictures.shape[2:]
    across, down = (
        (((torch.arange(side).to(pictures) + 0.5) * 2 / side - 1) - shift[:, axis, None]) / zoom[:, axis, None]
        for axis, side in enumerate((width, height))
    )
    grid = torch.stack(torch.broadcast_tensors(across[:, None, :], down[:, :, None]), dim=-1)
    moved = functional.grid_sample(recoloured(pictures, 0.4) - 0.5, grid, align_corners=False).add_(0.5)

    half = pictures.new_tensor([width, height]) / 2
    corners = ((truth[..., 1:].unflatten(2, (2, 2)) / half - 1) * zoom[:, None, None] + shift[:, None, None] + 1) * half
    low = corners.amin(dim=2)
    high = corners.amax(dim=2)
    seen_low, seen_high = (one.clamp(min=0).minimum(2 * half) for one in (low, high))
    stays = (seen_high - seen_low).prod(dim=2) > _VISIBLE * (high - low).prod(dim=2)
    boxes = torch.cat([truth[..., :1], seen_low, seen_high], dim=2).masked_fill(~stays[..., None], torch.nan)
    return moved, boxes
