"""One party's part of FedSSL's loss."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedweave.data.party import PartyData
from fedweave.features.few_labels.model import FedSSL, Lessons
from fedweave.features.few_labels.settings import rounds_with_turns, takes_turns
from fedweave.nn.augment import augmented
from fedweave.training.batches import BatchTrainer, Examples
from fedweave.training.config import Stage, TrainingConfig

_GENERATIVE_EVERY = 4
_GENERATIVE_ROWS = 16
"""So many rows, in one step of so many, also train the generator and the discriminator, which cost far more."""
_STEPS_AT_ONCE = 16
_RAMP = 0.1
"""The share of the rounds over which pseudo labels and blends gain their full weight."""
_MOST_TILT = 3.0
_SHARPNESS = 4.0


class Weighing(NamedTuple):
    """How much one party's two kinds of rows count in a round. Over all parties it adds up to one."""

    labelled: float
    unlabelled: float


def balanced(logits: Tensor, shares: Tensor, strength: float) -> Tensor:
    """Probabilities, with each class's logit moved until the classes get about these shares of the rows.

    This is Sinkhorn's scaling, as in Asano et al., 2020. The move is bounded, since a party's own rows may be uneven.
    """
    tilt = torch.zeros_like(shares)
    for _ in range(20 if strength else 0):
        found = (logits + tilt).softmax(dim=1).mean(dim=0)
        tilt = (tilt + shares.log() - found.clamp(min=1e-9).log()).clamp(-_MOST_TILT, _MOST_TILT)
    return (logits + strength * tilt).softmax(dim=1)


class FewLabelTrainer(BatchTrainer):
    """Pseudo labels come from the model as a round finds it, so that no party drifts off on its own guesses."""

    model: FedSSL

    def __init__(
        self, party: str, config: TrainingConfig, stage: Stage, examples: Examples, data: PartyData, weighing: Weighing
    ) -> None:
        super().__init__(party, config, stage, examples, data)
        self.unlabelled = np.flatnonzero(data.unlabelled())
        self.weighing = weighing
        self.ramp = 0.0
        self.batch_size = config.training.batch_size or 1
        counts = torch.tensor((config.schema.labels.counts or [[]])[0]).to(config.device, config.dtype) + 1
        self._class_shares = counts / counts.sum()
        self._first_with_labels = rounds_with_turns(config.job).start if takes_turns(config.job) else 0
        self._lessons: list[tuple[float, Iterator[Lessons]]] = []

    def _drawn(self, real: Tensor, classes: Tensor, trust: Tensor) -> Lessons:
        model = self.config.model
        altered = augmented(real, mirror=bool(model.mirror)) if model.augment else real
        return Lessons.drawn(real, altered, classes, trust, len(self._class_shares))

    def from_labels(self, rows: np.ndarray, *, altered: bool = True) -> Lessons:
        (real,) = self.examples.inputs(rows)
        lessons = self._drawn(real, self.y[rows, 0].long(), torch.ones(len(rows)))
        return lessons if altered else replace(lessons, altered=real)

    def from_guesses(self, rows: np.ndarray) -> Lessons:
        model = self.config.model
        confidence, classes = balanced(self.outputs(rows), self._class_shares, model.balance or 0.0).max(dim=1)
        is_confident = confidence >= (model.confidence or 0.0)
        trust = torch.where(is_confident, self.ramp, 0.0) * (model.pseudo_labels or 0.0)
        return self._drawn(self.examples.inputs(rows)[0], classes, trust)

    def _from_clusters(self, rows: np.ndarray) -> Lessons:
        (real,) = self.examples.inputs(rows)
        with torch.no_grad():
            logits = self.model.eval().classifier(real, clustering=True)
        logits = logits - logits.mean(dim=0)
        alike = torch.full_like(logits[0], 1 / logits.shape[1])
        clusters = balanced(logits * (_SHARPNESS / (logits.std() + 1e-9)), alike, 1.0).argmax(dim=1)
        return self._drawn(real, clusters, torch.ones(len(rows)))

    def _batches_of(self, rows: np.ndarray, rng: np.random.Generator, *, labelled: bool) -> Iterator[Lessons]:
        size = min(self.batch_size, len(rows))
        steps = min(self.steps, _STEPS_AT_ONCE)
        while True:
            chosen = np.resize(rng.choice(rows, min(len(rows), size * steps), replace=False), size * steps)
            lessons = (
                self.from_labels if labelled else self._from_clusters if self._clustering else self.from_guesses
            )(chosen)
            yield from (lessons[start : start + size] for start in range(0, len(lessons), size))

    def begin(self, number: int) -> None:
        super().begin(number)
        self._step = number * self.steps
        self._clustering = number < self._first_with_labels
        self.ramp = 1.0 if self._first_with_labels else min(1.0, (number + 1) / (_RAMP * self.stage.rounds))
        rng = np.random.default_rng(self.config.seed_for(self.stage.number, self._party, number, 1))
        kinds = zip(self.weighing, (self.train, self.unlabelled), (True, False), strict=True)
        self._lessons = [
            (weight, self._batches_of(rows, rng, labelled=known)) for weight, rows, known in kinds if weight
        ]

    def generative_loss(self, lessons: Lessons) -> Tensor | float:
        blend = self.config.model.blend
        return self.model.generative_loss(lessons, blend * self.ramp) if blend else 0.0

    def backward(self, factor: float) -> float:
        self.model.zero_grad()
        batches = [(weight, next(lessons)) for weight, lessons in self._lessons]
        total = 0.0
        self.model.train()
        for weight, lessons in batches:
            some = lessons[:_GENERATIVE_ROWS]
            loss = self.model.class_loss(lessons, clustering=self._clustering) / len(lessons)
            extra = (
                0.0 if self._clustering or self._step % _GENERATIVE_EVERY else self.generative_loss(some) / len(some)
            )
            ((loss + extra) * (weight * factor)).backward()
            total += weight * loss.item()
        self._step += 1
        self.model.even_gradients(factor * self.share)
        return total
