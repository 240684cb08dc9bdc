"""From a gradient back to the inputs that gave it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

_STEPS, _SMOOTHING = 250, 0.02


def from_first_layer(weight: np.ndarray, bias: np.ndarray, most: int) -> np.ndarray:
    """A linear layer's gradient, row by row, is a weighted sum of its inputs, and the bias's the sum of the weights.

    So their ratio is the very input wherever a unit was active for one example only (Phong et al., 2018).
    """
    units = np.argsort(-np.abs(bias), kind="stable")[:most]
    units = units[bias[units] != 0]
    return weight[units] / bias[units, None]


def _roughness(pictures: Tensor) -> Tensor:
    return sum(
        (pictures.diff(dim=side).abs().mean() for side in (2, 3) if pictures.shape[side] > 1), pictures.new_zeros(())
    )


def by_matching(
    model: nn.Module,
    parameters: Sequence[Tensor],
    observed: Sequence[Tensor],
    start: Tensor,
    classes: Tensor | None,
    *,
    signs: bool,
) -> Tensor:
    """Search for pictures whose gradient points the same way (Geiping et al., 2020).

    Args:
        observed: the gradient for each of `parameters`.
        classes: a guess for each picture. Without, the loss's gradient at the output is searched for too.
        signs: whether little more than the gradient's signs is known, as after a step of Adam.
    """
    pictures, best = start.clone().requires_grad_(), (np.inf, start)
    slope = torch.ones_like(model(start)).requires_grad_()
    search = torch.optim.Adam([pictures, slope], lr=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(search, _STEPS)
    for _ in range(_STEPS):
        outputs = model(pictures)
        loss = (outputs * slope).sum() if classes is None else nn.functional.cross_entropy(outputs, classes)
        gradients = torch.autograd.grad(loss, list(parameters), create_graph=True, materialize_grads=True)
        if signs:
            gradients = tuple(one / (one.abs() + one.detach().abs().mean() / 2 + 1e-12) for one in gradients)
        alike = [torch.cosine_similarity(a.flatten(), b.flatten(), 0) for a, b in zip(gradients, observed, strict=True)]
        distance = 1 - torch.stack(alike).mean() + _SMOOTHING * _roughness(pictures)
        if distance.item() < best[0]:
            best = distance.item(), pictures.detach().clone()
        pictures.grad, slope.grad = torch.autograd.grad(distance, [pictures, slope], materialize_grads=True)
        search.step()
        schedule.step()
        with torch.no_grad():
            pictures.clamp_(0, 1)
    return best[1]
