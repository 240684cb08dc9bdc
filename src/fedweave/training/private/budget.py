"""Holds one role to a job's privacy budget, by DP-SGD or by clipped updates, and says what was spent.

Protects all of a party's data: clipped updates, with the noise shared among the parties (McMahan et al., 2018).

DP-SGD at one party (Abadi et al., 2016). Its own noise is enough, whoever sees the result.
"""

import math
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.crypto.rings import RING64
from fedweave.data.layout import Layout, Sizes
from fedweave.errors import PartyGoneError, ProtocolError, RefusalError
from fedweave.names import COORDINATOR
from fedweave.nn.nodeformer import NodeFormerLayer
from fedweave.privacy.accounting import Spend, epsilon_of, noise_for, require_accountant
from fedweave.privacy.clipping import Clipper
from fedweave.privacy.models import mixes_records, moved_buffers, stateful_layers
from fedweave.privacy.noise import Gaussian, clipped, poisson_sample
from fedweave.settings.base import Settings
from fedweave.settings.dp import WHOLE_UNITS, is_pure
from fedweave.settings.rounds import cohort_threshold
from fedweave.store.account import Account
from fedweave.store.checkpoint import Checkpoint
from fedweave.store.model import StoredModel
from fedweave.training.batches import BatchTrainer
from fedweave.training.config import Arrays, Protection, Stage, TrainingConfig
from fedweave.training.fit import PartyFit
from fedweave.training.networks import seed_torch
from fedweave.training.private.coverage import not_covered
from fedweave.training.trainer import LocalTrainer

_TRIAL_ROWS = 5

_ROUNDS = "rounds that the budget allows"
EVERYONE = "everyone"
SUMS_ONLY = "anyone who sees only the sums"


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


def sharers(job: Settings, sizes: Mapping[str, Sizes]) -> int:
    """The fewest draws of noise in an opened sum that are unknown to an observer, who may be one of the parties.

    A party without training rows adds none, and may be among those who stay.
    """
    if not job.privacy.secure_aggregation:
        return 1
    idle = sum(not one.train for one in sizes.values())
    cohort = job.training.parties_per_round
    if cohort and cohort < len(sizes) - idle:  # Only parties with training rows are selected.
        return max(1, (cohort_threshold(job, cohort) or cohort) - 1)
    return max(1, (job.threshold or len(sizes)) - idle - 1)


def noisy_update(update: np.ndarray, bound: float, noise: float, shared_by: int) -> np.ndarray:
    """On the grid of the secure sum, whose rounding would otherwise tell of single parties' terms."""
    return Gaussian(bound, noise, len(update), shared_by, 2.0**-RING64.fraction_bits)(clipped(update, bound))


class WithoutLoss:
    """A run that stopped on a party's growing loss would tell of its data."""

    def __init__(self, plain: LocalTrainer) -> None:
        self.model = plain.model
        self.steps = plain.steps
        self.begin = plain.begin
        self.validate = plain.validate
        self._plain = plain

    def backward(self, factor: float) -> float:
        self._plain.backward(factor)
        return 0.0


def require_accountant_for(job: Settings) -> None:
    if not is_pure(job):
        require_accountant()


def spent(job: Settings, account: Account) -> tuple[float, float]:
    """The epsilon and delta of what a party has paid for in this run."""
    assert job.privacy.epsilon is not None
    if is_pure(job):
        return job.privacy.epsilon * len(account.spent), 0.0
    spends = [Spend(*one) for one in account.spent.values()]
    delta = job.privacy.delta
    if job.spec.releases_disjoint_rows:
        return max((epsilon_of([one], delta) for one in spends), default=0.0), delta
    return epsilon_of(spends, delta), delta


def earlier_guarantee(job: Settings, name: str, previous: StoredModel | None) -> dict[str, Any] | None:
    """Of the model that a run goes on from. Raises if that model has seen this party's data without one."""
    if previous and job.spec.releases_disjoint_rows:
        raise RefusalError(
            f'--from: under privacy.epsilon, "{job.model.title}" starts with an empty last layer; train afresh'
        )
    if previous is None or name not in previous.parties:
        return None
    found = [one for one in previous.own_notes.get("dp", ()) if one["unit"] == job.privacy.unit]
    if not found:
        raise RefusalError(
            f'--from: the earlier model learned from {name} without privacy.unit = "{job.privacy.unit}", '
            "so no epsilon would hold for the new one; train afresh"
        )
    return found[0]


class Budget(Protection):
    """The coordinator's has no account, and only learns how many rounds the parties can pay for."""

    def __init__(
        self, job: Settings, name: str, layout: Layout, account: Account | None, previous: StoredModel | None = None
    ) -> None:
        assert job.privacy.epsilon is not None
        self.job = job
        self.layout = layout
        self.account = account or Account()
        self.unit = job.privacy.unit
        self.epsilon = job.privacy.epsilon
        self.delta = job.privacy.delta
        self._trains = name in layout.trainers
        self._earlier = earlier_guarantee(job, name, previous)
        self._inherited = previous is not None
        self.hides_loss = self.unit in WHOLE_UNITS
        self._shared_by = sharers(job, layout.sizes) if self.unit == "party" else 1
        self._updates: tuple[str, Spend] | None = None
        """Under `party`: the stage that is running, and what it may spend."""
        self._rounds_lost = 0

    def _single_release(self) -> Spend:
        """Under `node`, the aggregation has the noise of half the epsilon, and DP-SGD takes what is left."""
        steps = max(self.job.spec.noisy_hops, 1)
        epsilon = self.epsilon / (2 if self.unit == "node" else 1)
        return Spend(0.0 if is_pure(self.job) else noise_for(epsilon, self.delta, steps=steps), 1.0, steps)

    def once(self, name: str, draw: Callable[[float], Arrays]) -> Arrays:
        if name in self.account.spent:
            return self.account.kept(name)
        spend = self._single_release()
        arrays = draw(spend.noise)
        self.account.keep(name, arrays)
        self.account.pay(name, *spend)
        return arrays

    def _pay(self, name: str, planned: Spend, steps: int) -> None:
        if self.account.steps(name) + steps > planned.steps:
            raise ProtocolError("another step would overspend privacy.epsilon, so it is not taken")
        self.account.pay(name, planned.noise, planned.rate, steps)

    def _plan(self, config: TrainingConfig, stage: Stage, trainer: LocalTrainer) -> tuple[Spend, int]:
        """What a stage may spend, and the steps of one round."""
        aggregates = self.unit == "node" and self.job.spec.noisy_hops > 0
        if stage.number > (1 if aggregates else 0):
            raise RefusalError(f'privacy.unit = "{self.unit}" does not cover the stage "{stage.title}" of this job')
        if self.unit == "party":
            refuse_stateful(config, trainer.model)
            return Spend(noise_for(self.epsilon, self.delta, steps=stage.rounds), 1.0, stage.rounds), 1
        assert isinstance(trainer, BatchTrainer)
        refuse_unsound(trainer)
        rate = sampling_rate(trainer)
        each = steps_in_a_round(trainer)
        steps = stage.rounds * each
        beside = self._single_release() if aggregates else None
        noise = noise_for(self.epsilon, self.delta, rate=rate, steps=2 * steps if aggregates else steps, beside=beside)
        return Spend(noise, rate, steps), each

    def join(
        self, link: Link, config: TrainingConfig, stage: Stage, trainer: LocalTrainer
    ) -> tuple[Stage, LocalTrainer]:
        if self.unit not in WHOLE_UNITS:
            return stage, trainer
        left = stage.rounds
        if self._trains:
            planned, each = self._plan(config, stage, trainer)
            left = (planned.steps - self.account.steps(stage.title)) // each
            if isinstance(trainer, BatchTrainer) and self.unit != "party":
                trainer = PrivateTrainer(trainer, planned.noise, partial(self._pay, stage.title, planned), each)
            else:
                self._updates = (stage.title, planned)
                trainer = WithoutLoss(trainer)
        link.send(
            COORDINATOR, Kind.SCHEMA, _ROUNDS, {"rounds": left}, onward=[(Kind.SCHEMA, one) for one in link.peers]
        )
        rounds = min(link.recv(COORDINATOR, _ROUNDS)["rounds"], stage.rounds)
        self._rounds_lost += stage.rounds - rounds
        return replace(stage, rounds=rounds), trainer

    def limit(self, link: Link, stage: Stage, checkpoint: Checkpoint) -> Stage:
        """Rounds that a crash has lost were paid for, so a resumed run ends that much earlier."""
        if self.unit not in WHOLE_UNITS:
            return stage
        left = {}
        for party in link.parties:
            with suppress(PartyGoneError):  # The round that follows knows whether it can do without.
                left[party] = link.recv(party, _ROUNDS)["rounds"]
        state = checkpoint.stages.get(stage.number)
        done = state.round if state else 0
        if state and state.finished:
            done -= 1  # The last round only validates.
        rounds = min(stage.rounds, done + min(left.values(), default=0))
        for party in left:
            link.send(party, Kind.SCHEMA, _ROUNDS, {"rounds": rounds})
        return replace(stage, rounds=rounds)

    def release(self, update: np.ndarray, moved: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
        if self.hides_loss and not self._trains:  # NodeFormer would learn from its edges, with no noise.
            update = np.zeros_like(update)
        elif self.unit == "party":
            assert self._updates is not None
            self._pay(*self._updates, 1)
            update = noisy_update(update / share, self.job.privacy.clip, self._updates[1].noise, self._shared_by)
        # A model's buffers follow the data with no noise, so their change never leaves.
        return update, np.zeros_like(moved) if self.hides_loss else moved

    def mean(self, total: np.ndarray, members: Collection[str], share: float) -> np.ndarray:
        """Under `party` all count the same, so that no weight depends on the data."""
        return total / (len(set(members) & set(self.layout.trainers)) if self.unit == "party" else share)

    def guarantee(self) -> dict[str, Any]:
        job = self.job
        earlier = self._earlier or {}
        epsilon, delta = spent(job, self.account)
        uncovered = [*not_covered(job, self.layout, inherited=self._inherited), *earlier.get("not_covered", ())]
        if self._inherited and not earlier:
            uncovered.append("whatever the earlier model had learned of this data before the party joined")
        return {
            "unit": self.unit,
            "observer": SUMS_ONLY if self._shared_by > 1 else earlier.get("observer", EVERYONE),
            "epsilon": epsilon + earlier.get("epsilon", 0.0),
            "delta": delta + earlier.get("delta", 0.0),
            "earlier_epsilon": earlier.get("epsilon", 0.0),
            "noise_shared_by": self._shared_by,
            "rounds_lost": self._rounds_lost,
            "releases": {name: Spend(*one)._asdict() for name, one in self.account.spent.items() if one[0]},
            "not_covered": list(dict.fromkeys(uncovered)),
        }

    def close(self, config: TrainingConfig, fit: PartyFit) -> PartyFit:
        guarantees = [self.guarantee()]
        config.findings["dp"] = guarantees
        return replace(fit, own_notes={**fit.own_notes, "dp": guarantees})
