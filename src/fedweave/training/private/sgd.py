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
from fedweave.training.batches import BatchTrainer
from fedweave.training.config import TrainingConfig, seed_torch

_TRIAL_ROWS = 5


def sampling_rate(trainer: BatchTrainer) -> float:
    """From a batch size it is rounded, so that parties of about the same size share one search for the noise."""
    by_size = min(1.0, float(f"{trainer.batch_size / max(len(trainer.train), 1):.2g}"))
    return trainer.config.privacy.sampling_rate or by_size


def steps_in_a_round(trainer: BatchTrainer) -> int:
    """An epoch is as many samples as are expected to hold all rows."""
    training = trainer.config.training
    if training.strategy_name == "gradient":
        return 1
    return math.ceil(training.local_epochs / sampling_rate(trainer)) if training.local_epochs else trainer.steps


def _refusal(config: TrainingConfig, problems: Iterable[str]) -> RefusalError:
    setting = f'privacy.unit = "{config.privacy.unit}" cannot protect {config.model.title}'
    return RefusalError(f"{setting}: {problem}" for problem in problems)


def refuse_stateful(config: TrainingConfig, model: nn.Module) -> None:
    problems = list(stateful_layers(model))
    if problems:
        raise _refusal(config, problems)


def refuse_unsound(trainer: BatchTrainer) -> None:
    """Raise unless each record has a gradient of its own."""
    config = trainer.config
    model = trainer.model
    refuse_stateful(config, model)
    examples = trainer.examples
    rows = trainer.train[:_TRIAL_ROWS]
    if config.model.built_in:
        return
    moved = moved_buffers(model, examples.inputs(rows))
    if moved:
        raise _refusal(config, [f"its buffer {moved[0]} changes in training, with no noise; make it a constant"])
    if mixes_records(model, examples.inputs, rows, stacked=not hasattr(examples, "owners")):
        raise _refusal(config, ["a record's output depends on the others in its batch; let nothing pass between them"])


class PrivateTrainer:
    """Takes the place of a `BatchTrainer`. The loss, which has no noise, is given as zero.

    Args:
        pay: pays for so many steps, or raises.
        steps: of one round, which are paid for together.
    """

    def __init__(self, plain: BatchTrainer, noise: float, pay: Callable[[int], None], steps: int) -> None:
        self.model = plain.model
        self.steps = steps
        self.rate = sampling_rate(plain)
        self._plain = plain
        self._pay = pay
        self._paid = 0
        bound = plain.config.privacy.clip
        trial = plain.train[:_TRIAL_ROWS]
        owners = getattr(plain.examples, "owners", None)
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
        train = self._plain.train
        clipper = self._clipper
        self.model.train()
        total = self._noisy(clipper.clipped_sum(train[poisson_sample(len(train), self.rate)]))
        total *= factor * self._plain.share / (self.rate * len(train))
        for parameter, part in zip(clipper.parameters, torch.from_numpy(total).split(clipper.sizes), strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(part.view(parameter.shape))
        return 0.0

    def validate(self) -> tuple[np.ndarray, np.ndarray, float]:
        return self._plain.validate()
