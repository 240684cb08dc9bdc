"""Strong changes to rows that leave their class as it is. Each row's depends on no other row."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_TURN = 0.35
_STRETCH = 0.2
_SHEAR = 0.25
_SHIFT = 0.22
_BEND = 0.09
"""The most: in radians, as a logarithm, and the others in halves of a side."""
_HOLE = 0.3
_DROPPED = 0.2
_JITTER = 0.1


def _either_way(like: Tensor, *shape: int) -> Tensor:
    return torch.rand(len(like), *shape, dtype=like.dtype, device=like.device) * 2 - 1


def _warped(pictures: Tensor, *, mirror: bool) -> Tensor:
    turn, shear, side = _either_way(pictures, 3).T
    across, down = (_either_way(pictures, 2) * _STRETCH).exp().T
    across = across * torch.where(side < 0, -1, 1) if mirror else across
    cos = (turn * _TURN).cos()
    sin = (turn * _TURN).sin()
    shift = _either_way(pictures, 2) * _SHIFT
    matrix = [cos * across, (shear * _SHEAR - sin) * down, shift[:, 0], sin * across, cos * down, shift[:, 1]]
    coarse = functional.affine_grid(torch.stack(matrix, 1).view(-1, 2, 3), [len(pictures), 1, 5, 5], align_corners=True)
    bend = 0.0 if mirror else _BEND
    coarse = (coarse + _either_way(pictures, 5, 5, 2) * bend).permute(0, 3, 1, 2).contiguous()
    grid = functional.interpolate(coarse, pictures.shape[2:], mode="bilinear", align_corners=True)
    return functional.grid_sample(pictures, grid.permute(0, 2, 3, 1), padding_mode="border", align_corners=True)


def recoloured(pictures: Tensor, strength: float = 1.0) -> Tensor:
    """With another saturation, contrast and brightness."""
    saturation, contrast, brightness = (_either_way(pictures, 3, 1, 1, 1) * strength).unbind(1)
    grey = pictures.mean(dim=1, keepdim=True)
    mean = grey.mean(dim=(2, 3), keepdim=True)
    pictures = torch.lerp(grey, pictures, 1 + 0.6 * saturation) if pictures.shape[1] > 1 else pictures
    return torch.addcmul(mean * (1 + 0.4 * brightness), pictures - mean, (0.5 * contrast).exp()).clamp_(0, 1)


def _with_hole(pictures: Tensor) -> Tensor:
    rows, columns = (
        (torch.linspace(-1, 1, side).to(pictures) - _either_way(pictures, 1)).abs() < _HOLE
        for side in pictures.shape[2:]
    )
    hole = rows[:, None, :, None] & columns[:, None, None, :]
    return torch.where(hole, pictures.mean(dim=(2, 3), keepdim=True), pictures)


def augmented(rows: Tensor, *, mirror: bool = False) -> Tensor:
    """Pictures, with pixels in [0, 1], are warped, recoloured and given a hole. Features are dropped and jittered."""
    if not len(rows):
        return rows
    if rows.dim() == 4:
        return _with_hole(recoloured(_warped(rows, mirror=mirror))).contiguous(memory_format=torch.channels_last)
    where = rows.nonzero(as_tuple=True)  # A text has few of its features.
    values = rows[where]
    factors = (torch.rand_like(values) >= _DROPPED) * (1 + _JITTER * torch.randn_like(values))
    return torch.zeros_like(rows).index_put_(where, values * factors / math.sqrt(1 - _DROPPED))
