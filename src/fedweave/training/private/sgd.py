"""DP-SGD at one party (Abadi et al., 2016). Its own noise is enough, whoever sees the result."""

import math
import secrets
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import nn

from fedweave.errors import RefusalError
from fedweave.nn.nodeformer import NodeFormerLayer
from fedweave.privacy.clipping import Clipper
from fedweave.privacy.models import mixes_records, moved_buffers, stateful_layers
from fedweave.privacy.noise import Gaussian, poisson_sample
from fedweave.training.batches import BatchLearner
from fedweave.training.config import Recipe, seed_torch

_TRIAL_ROWS = 5


def sampling_rate(learner: BatchLearner) -> float:
    """From a batch size it is rounded, so that parties of about the same size share one search for the noise."""
    by_size = min(1.0, float(f"{learner.batch_size / max(len(learner.train), 1):.2g}"))
    return learner.recipe.privacy.sampling_rate or by_size


def steps_in_a_round(learner: BatchLearner) -> int:
    """An epoch is as many samples as are expected to hold all rows."""
    training = learner.recipe.training
    if training.strategy_name == "gradient":
        return 1
    return math.ceil(training.local_epochs / sampling_rate(learner)) if training.local_epochs else learner.steps


def _refusal(recipe: Recipe, problems: Iterable[str]) -> RefusalError:
    setting = f'privacy.unit = "{recipe.privacy.unit}" cannot protect {recipe.model.title}'
    return RefusalError(f"{setting}: {problem}" for problem in problems)


def refuse_stateful(recipe: Recipe, model: nn.Module) -> None:
    if problems := list(stateful_layers(model)):
        raise _refusal(recipe, problems)


def refuse_unsound(learner: BatchLearner) -> None:
    """Raise unless each record has a gradient of its own."""
    recipe, model = learner.recipe, learner.model
    refuse_stateful(recipe, model)
    examples, rows = learner.examples, learner.train[:_TRIAL_ROWS]
    if recipe.model.built_in:
        return
    if moved := moved_buffers(model, examples.inputs(rows)):
        raise _refusal(recipe, [f"its buffer {moved[0]} changes in training, with no noise; make it a constant"])
    if mixes_records(model, examples.inputs, rows, stacked=not hasattr(examples, "owners")):
        raise _refusal(recipe, ["a record's output depends on the others in its batch; let nothing pass between them"])


class PrivateLearner:
    """Takes the place of a `BatchLearner`. The loss, which has no noise, is given as zero.

    Args:
        pay: pays for so many steps, or raises.
        steps: of one round, which are paid for together.
    """

    def __init__(self, plain: BatchLearner, noise: float, pay: Callable[[int], None], steps: int) -> None:
        self.model, self.steps, self.rate = plain.model, steps, sampling_rate(plain)
        self._plain, self._pay, self._paid, bound = plain, pay, 0, plain.recipe.privacy.clip
        trial, owners = plain.train[:_TRIAL_ROWS], getattr(plain.examples, "owners", None)
        self._clipper = Clipper(self.model, plain.loss, bound, trial, owners)
        self._noisy = Gaussian(bound, noise, sum(self._clipper.sizes))

    def begin(self, number: int) -> None:
        # With a known seed, one more record in a batch would shift the dropout of all the others in a known way.
        seed_torch(secrets.randbits(63))
        for layer in self.model.modules():
            if isinstance(layer, NodeFormerLayer):  # Its draws follow the job's seed and a count of the passes.
                layer.randomness.step = secrets.randbits(62)

    def backward(self, factor: float) -> float:
        if not self._paid:
            self._pay(self.steps)
            self._paid = self.steps
        self._paid -= 1
        train, clipper = self._plain.train, self._clipper
        self.model.train()
        total = self._noisy(clipper.clipped_sum(train[poisson_sample(len(train), self.rate)]))
        total *= factor * self._plain.share / (self.rate * len(train))
        for parameter, part in zip(clipper.parameters, torch.from_numpy(total).split(clipper.sizes), strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(part.view(parameter.shape))
        return 0.0

    def validate(self) -> tuple[np.ndarray, np.ndarray, float]:
        return self._plain.validate()
