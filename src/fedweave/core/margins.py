"""The margins of a linear model or of trees, in the form that tasks take."""

import numpy as np
import torch
from torch import Tensor

from fedweave.training.config import TrainingConfig


def as_outputs(config: TrainingConfig, margins: np.ndarray) -> Tensor:
    """As a network would give them. Two classes have one margin between them."""
    return torch.from_numpy(np.pad(margins.T, ((0, 0), (config.task.width - len(margins), 0))))
