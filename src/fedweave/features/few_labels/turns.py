"""FedSSL-DP. Before some rounds, the models pass through the labelled parties in turn, by way of the coordinator.

Each takes one step of DP-SGD on the joint gradient of all three networks, and adds all the noise itself. Turns do
not lower an epsilon. They let each party learn from the step of the one before it.
"""

import secrets
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.data.layout import Layout
from fedweave.errors import ProtocolError, RefusalError
from fedweave.features.few_labels.model import Lessons
from fedweave.features.few_labels.settings import rounds_with_turns
from fedweave.features.few_labels.trainer import FewLabelTrainer
from fedweave.names import COORDINATOR
from fedweave.privacy.accounting import Spend, noise_for
from fedweave.privacy.clipping import Clipper
from fedweave.privacy.noise import Gaussian, poisson_sample
from fedweave.store.account import Account
from fedweave.training.compression import Order
from fedweave.training.config import Stage, TrainingConfig, seed_torch
from fedweave.training.fit import PartyFit
from fedweave.training.plan import WEIGHTS
from fedweave.training.private.budget import Budget
from fedweave.training.rounds import Rounds
from fedweave.training.worker import Worker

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
