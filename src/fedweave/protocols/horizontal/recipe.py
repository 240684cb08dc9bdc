"""Everything that the roles need to know of a job, once the schema has settled its defaults."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from fedweave.data.layout import Sizes
from fedweave.job import Model, Privacy, Training
from fedweave.tasks import Task


@dataclass(frozen=True)
class Recipe:
    task: Task
    build: Callable[[int], nn.Module]
    """Makes the model for a number of features, drawing on torch's random state."""
    model: Model
    training: Training
    privacy: Privacy
    seed: int
    device: torch.device

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.training.dtype)

    def seed_for(self, *purpose: int) -> int:
        return int(np.random.SeedSequence([self.seed, len(purpose), *purpose]).generate_state(1)[0])


@dataclass(frozen=True)
class Stage:
    """One training from fresh weights. A job has several under `scores`."""

    title: str
    number: int
    """Gives each stage its own initial weights, so that no two open a sum at the same weights."""
    width: int
    """Of the features."""
    sizes: Mapping[str, Sizes]
    rounds: int

    @property
    def trainers(self) -> list[str]:
        return [party for party, sizes in self.sizes.items() if sizes.train]

    @property
    def validators(self) -> list[str]:
        return [party for party, sizes in self.sizes.items() if sizes.val]

    @property
    def train_rows(self) -> int:
        return sum(sizes.train for sizes in self.sizes.values())

    def initial_model(self, recipe: Recipe) -> nn.Module:
        """The same at every role."""
        torch.manual_seed(recipe.seed_for(self.number))
        return recipe.build(self.width).to(recipe.device, recipe.dtype)
