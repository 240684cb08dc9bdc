"""One party's part in FedSSL: its loss, and its turns with the models under FedSSL-DP.

Before some rounds of FedSSL-DP, the models pass through the labelled parties in turn, by way of the coordinator.

Each takes one step of DP-SGD on the joint gradient of all three networks, and adds all the noise itself. Turns do
not lower an epsilon. They let each party learn from the step of the one before it.
"""

import secrets
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.errors import ProtocolError, RefusalError
from fedweave.features.few_labels.model import FedSSL, Lessons
from fedweave.features.few_labels.settings import rounds_with_turns, takes_turns
from fedweave.names import COORDINATOR
from fedweave.nn.augment import augmented
from fedweave.privacy.accounting import Spend, noise_for
from fedweave.privacy.clipping import Clipper
from fedweave.privacy.noise import Gaussian, poisson_sample
from fedweave.store.account import Account
from fedweave.training.batches import BatchTrainer, Examples
from fedweave.training.compression import Order
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.fit import PartyFit
from fedweave.training.networks import seed_torch
from fedweave.training.plan import WEIGHTS
from fedweave.training.private.budget import Budget
from fedweave.training.rounds import Rounds
from fedweave.training.worker import Worker

_GENERATIVE_EVERY = 4
_GENERATIVE_ROWS = 16
"""So many rows, in one step of so many, also train the generator and the discriminator, which cost far more."""
_STEPS_AT_ONCE = 16
_RAMP = 0.1
"""The share of the rounds over which pseudo labels and blends gain their full weight."""
_MOST_TILT = 3.0
_SHARPNESS = 4.0

TURN = "noisy step of a labelled party"
LABELLED = "labelled rows"
UNLABELLED = "unlabelled rows"

_SAMPLE = 256
"""The rows that a step expects, where a party has more."""
_GENERATIVE_WEIGHT = 0.02
"""The clipped gradient has a fixed length, most of which must go to the classifier."""
_HEAD_RATE = 1.0
_OTHER_RATE = 0.01
"""Noise in the last layer blurs the classes. In the others it would undo what the unlabelled rows have taught."""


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
        weights = self.config.task.row_weights(self.y[rows].cpu().numpy())
        lessons = self._drawn(real, self.y[rows, 0].long(), torch.from_numpy(weights))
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


class NoisyGradient:
    """DP-SGD on one kind of a party's rows, for as many steps as its budget has."""

    def __init__(
        self,
        trainer: FewLabelTrainer,
        rows: np.ndarray,
        lessons: Callable[[np.ndarray], Lessons],
        account: Account,
        name: str,
        steps: int,
    ) -> None:
        privacy = trainer.config.privacy
        assert privacy.epsilon is not None
        self._trainer = trainer
        self._rows = rows
        self._lessons_of = lessons
        self._account = account
        self._name = name
        rate = privacy.sampling_rate or min(1.0, float(f"{_SAMPLE / len(rows):.2g}"))
        self._planned = Spend(noise_for(privacy.epsilon, privacy.delta, rate=rate, steps=steps), rate, steps)
        trial = lessons(rows[:5])
        self._lessons = replace(trial, trust=torch.ones_like(trial.trust))
        self._clipper = Clipper(trainer.model, self._loss, privacy.clip, np.arange(len(trial)))
        self._noisy = Gaussian(privacy.clip, self._planned.noise, sum(self._clipper.sizes))

    def _loss(self, places: np.ndarray) -> Tensor:
        lessons = self._lessons[torch.from_numpy(places)]
        return self._trainer.model.class_loss(lessons) + _GENERATIVE_WEIGHT * self._trainer.generative_loss(lessons)

    def __call__(self) -> np.ndarray | None:
        """The mean clipped gradient with its noise, or None if another step would overspend."""
        noise, rate, steps = self._planned
        if self._account.steps(self._name) >= steps:
            return None
        self._account.pay(self._name, noise, rate, 1)
        # With a known seed, one more row in a sample would shift the draws of all the others in a known way.
        seed_torch(secrets.randbits(63))
        rows = self._rows[poisson_sample(len(self._rows), rate)]
        if len(rows):
            self._lessons = self._lessons_of(rows)
        self._trainer.model.train()
        return self._noisy(self._clipper.clipped_sum(np.arange(len(rows)))) / (rate * len(self._rows))


class TwoBudgets(Budget):
    """A row is labelled or it is not, so each kind of row has the whole epsilon to itself."""

    def release(self, update: np.ndarray, moved: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
        return update, moved

    def guarantee(self) -> dict[str, Any]:
        return super().guarantee() | ({} if self.job.privacy.protect_unlabelled else {"only": LABELLED})

    def close(self, config: TrainingConfig, fit: PartyFit) -> PartyFit:
        return super().close(config, fit) if self._trains or self.job.privacy.protect_unlabelled else fit


class _ProtectedGuesses:
    """Takes the trainer's place in the rounds, under `privacy.protect_unlabelled`."""

    def __init__(self, plain: FewLabelTrainer, account: Account) -> None:
        self.model = plain.model
        self.steps = plain.steps
        self.begin = plain.begin
        self.validate = plain.validate
        self._weight = plain.weighing.unlabelled
        steps = plain.steps * plain.stage.rounds
        self._gradient = NoisyGradient(plain, plain.unlabelled, plain.from_guesses, account, UNLABELLED, steps)

    def backward(self, factor: float) -> float:
        self.model.zero_grad()
        gradient = self._gradient()
        if gradient is not None:
            parameters = list(self.model.parameters())
            parts = torch.from_numpy(gradient * factor * self._weight).split([one.numel() for one in parameters])
            for parameter, part in zip(parameters, parts, strict=True):
                parameter.grad = torch.empty_like(parameter).copy_(part.view(parameter.shape))
        return 0.0


class TurnWorker(Worker):
    """The trainer's own `backward` must not touch its labelled rows."""

    def __init__(
        self, link: Link, config: TrainingConfig, stage: Stage, trainer: FewLabelTrainer, layout: Layout
    ) -> None:
        assert isinstance(config.protection, Budget) and not trainer.weighing.labelled
        account = config.protection.account
        privacy = config.privacy
        self._plain = trainer
        guesses = privacy.protect_unlabelled and trainer.weighing.unlabelled
        super().__init__(link, config, stage, _ProtectedGuesses(trainer, account) if guesses else trainer)
        self._part = len(trainer.train) / sum(sizes.train for sizes in layout.sizes.values())
        if self._part:
            steps = len(rounds_with_turns(config.job))
            lessons = partial(trainer.from_labels, altered=False)
            self._gradient = NoisyGradient(trainer, trainer.train, lessons, account, LABELLED, steps)

    def _rates(self) -> np.ndarray:
        """For each weight. A class's rows must move its logit by about the same, however many classes there are."""
        classifier = self._plain.model.classifier
        parameters = self.weights.trainable
        head = _HEAD_RATE * classifier.head.out_features * (1 if len(classifier.features) else 30)
        rates = [head if one is classifier.head.weight else _OTHER_RATE for one in parameters]
        return np.repeat(rates, [one.numel() for one in parameters]) * self._part / self.config.privacy.clip

    def follow(self, order: Order) -> None:
        if not order.get("own turn"):
            super().follow(order)
            return
        self.weights.load(order["parameters"], order["buffers"])
        self._plain.begin(order["round"])
        gradient = self._gradient()
        if gradient is None and len(rounds_with_turns(self.config.job)) == 1:
            raise RefusalError("--resume: the stop lost the one step that a party had paid for; start the run afresh")
        step = np.zeros_like(order["parameters"]) if gradient is None else -self._rates() * gradient
        onward = [(Kind.UPDATE, peer) for peer in self.link.peers]
        self.link.send(COORDINATOR, Kind.UPDATE, TURN, {"step": step.astype(order["parameters"].dtype)}, onward=onward)


class TurnRounds(Rounds):
    def __init__(self, *arguments: Any, labelled: list[str]) -> None:
        super().__init__(*arguments)
        self._labelled = labelled

    def before_round(self, number: int) -> None:
        super().before_round(number)
        if number not in rounds_with_turns(self.config.job):
            return
        state = self.state
        for party in self._labelled:
            if [number, party] not in state.notes.setdefault("turns", []):
                state.arrays["parameters"] = state.arrays["parameters"] + self._turn(party)
                state.notes["turns"].append([number, party])
                self.callbacks.checkpoint.save()  # The step is paid for, and cannot be taken again.

    def _turn(self, party: str) -> np.ndarray:
        arrays = self.state.arrays
        number = self.state.round
        order = {name: arrays[name] for name in ("parameters", "buffers")}
        self.link.send(party, Kind.UPDATE, WEIGHTS, order | {"own turn": True, "round": number, "final": False})
        step = self.link.recv(party, TURN).get("step")
        if not (isinstance(step, np.ndarray) and step.shape == arrays["parameters"].shape and np.isfinite(step).all()):
            raise ProtocolError(f"{party} sent a step that is not finite numbers of the right count")
        if self.callbacks.on_update:
            self.callbacks.on_update(number, [party], arrays, step)
        return step
