"""The losses of the standard tasks by row, for networks. A task loads this when it first meets a tensor."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedweave.data.bounds import NOISE


def of_classes(outputs: Tensor, y: Tensor, class_weights: np.ndarray, reduction: str) -> Tensor:
    weights = torch.from_numpy(class_weights[0]).to(outputs)
    return functional.cross_entropy(outputs, y[:, 0].long(), weights, reduction=reduction)


def of_labels(outputs: Tensor, y: Tensor, class_weights: np.ndarray) -> Tensor:
    negative, positive = torch.from_numpy(class_weights).to(outputs).T
    weight = torch.where(y == 1, positive, negative) * ~y.isnan()
    targets = (y == 1).to(outputs)
    return functional.binary_cross_entropy_with_logits(outputs, targets, weight, reduction="none")


def of_bounded(errors: Tensor, sides: Tensor) -> Tensor:
    of_bounds = -2 * NOISE**2 * torch.special.log_ndtr(sides * errors / NOISE)
    return torch.where(sides == 0, errors.square(), of_bounds.to(errors))
