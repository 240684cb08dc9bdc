"""From a gradient back to the inputs that gave it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

_STEPS = 250
_RATE = 0.1
_SMOOTHING = {False: 0.2, True: 0.4}
"""By whether only signs are known, which leave more to the prior."""
_SHAKE = 0.1
"""Noise on the pixels, which fades. Without it the search sticks at the first kinks of ReLU and pooling."""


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


def _at_first_linear(model: nn.Module, pictures: Tensor) -> tuple[nn.Linear, Tensor, Tensor, Tensor] | None:
    """That layer, its input and output, and the input before any ReLU that has just cut it."""
    linear = []
    uncut = []
    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                hook = layer.register_forward_hook(lambda one, args, out: linear.append((one, args[0], out.clone())))
                hooks.enter_context(hook)
            elif isinstance(layer, nn.ReLU):
                hook = layer.register_forward_pre_hook(
                    lambda _, args: None if linear else uncut.append(args[0].clone())
                )
                hooks.enter_context(hook)
        model(pictures)
    if not linear or linear[0][1].dim() != 2:
        return None
    features = linear[0][1]
    before = uncut[-1].flatten(1) if uncut else None
    return *linear[0], before if before is not None and torch.equal(before.relu(), features) else features


@dataclass(frozen=True)
class Matching:
    """Searches for pictures whose gradient points the same way (Geiping et al., 2020).

    Args:
        observed: the gradient for each of `parameters`.
        signs: whether little more than the gradient's signs is known, as after a step of Adam.
    """

    model: nn.Module
    parameters: Sequence[Tensor]
    observed: Sequence[Tensor]
    signs: bool
    rng: np.random.Generator

    def _apart(self, found: Tensor, wanted: Tensor) -> Tensor:
        if self.signs:
            return 1 - (found * wanted.sign()).sum() / (found.abs().sum() + 1e-12)
        return 1 - torch.cosine_similarity(found.flatten(), wanted.flatten(), 0, 1e-20)

    def _gradients_apart(self, loss: Tensor, but: nn.Module | None = None) -> Tensor | float:
        found = torch.autograd.grad(loss, list(self.parameters), create_graph=True, allow_unused=True)
        left_out = set(map(id, but.parameters())) if but else set()
        pairs = zip(self.parameters, found, self.observed, strict=True)
        terms = [
            (own.numel() ** 0.5, self._apart(one, wanted))
            for own, one, wanted in pairs
            if one is not None and id(own) not in left_out
        ]
        return sum(weight * apart for weight, apart in terms) / max(sum(weight for weight, _ in terms), 1)

    def _search(self, start: Tensor, free: Tensor, distance: Callable[[Tensor], Tensor | float]) -> Tensor:
        """`free` is a further unknown of the distance."""
        pictures = start.clone().requires_grad_()
        search = torch.optim.Adam([pictures, free], lr=_RATE)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(search, _STEPS)
        for step in range(_STEPS):
            shake = torch.from_numpy(self.rng.normal(0, _SHAKE * (1 - step / _STEPS), start.shape)).to(start)
            total = distance(pictures + shake) + _SMOOTHING[self.signs] * _roughness(pictures)
            by_pictures, by_free = torch.autograd.grad(total, [pictures, free], materialize_grads=True)
            pictures.grad = by_pictures.nan_to_num()
            free.grad = by_free.nan_to_num()
            search.step()
            schedule.step()
            with torch.no_grad():
                pictures.clamp_(0, 1)
        return pictures.detach()

    def _single(self, start: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """For one picture, these gradients of the first linear layer give its input and the slope at its output.

        So nothing after that layer matters, neither the label nor dropout.
        """
        seen = (bias @ weight / (bias @ bias))[None]
        active = seen > (0.5 if self.signs else 0)
        sizes = torch.zeros_like(bias).requires_grad_()
        wanted = torch.where(active, 1.0, -1.0) if self.signs else seen

        def distance(pictures: Tensor) -> Tensor:
            found = _at_first_linear(self.model, pictures)
            assert found is not None
            layer, features, outputs, uncut = found
            slope = bias / bias.abs().max() * (sizes.exp() if self.signs else 1)
            features = uncut if self.signs else torch.where(active, uncut, features)
            return self._apart(features, wanted) + self._gradients_apart((outputs * slope).sum(), but=layer)

        return self._search(start, sizes, distance)

    def pictures(self, start: Tensor, classes: Tensor | None) -> Tensor:
        """`classes` has a guess for each picture. Without, the loss's gradient at the output is searched for too."""
        found = _at_first_linear(self.model, start) if len(start) == 1 else None
        if found:
            observed = dict(zip(map(id, self.parameters), self.observed, strict=True))
            weight = observed.get(id(found[0].weight))
            bias = observed.get(id(found[0].bias))
            if weight is not None and bias is not None and bias.any():
                return self._single(start, weight, bias)
        slope = torch.ones_like(self.model(start)).requires_grad_()

        def distance(pictures: Tensor) -> Tensor | float:
            outputs = self.model(pictures)
            loss = (outputs * slope).sum() if classes is None else nn.functional.cross_entropy(outputs, classes)
            return self._gradients_apart(loss)

        return self._search(start, slope, distance)
