"""Everything that the roles need to know of a job, once the schema has settled its defaults."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fedweave.comm.link import Link
from fedweave.data.layout import Sizes
from fedweave.data.schema import Schema
from fedweave.settings.base import Settings
from fedweave.settings.tables import Model, Privacy, Training
from fedweave.store.checkpoint import Checkpoint
from fedweave.tasks import Task
from fedweave.tasks.base import MarginTask
from fedweave.training.device import pick_device
from fedweave.training.fit import PartyFit
from fedweave.training.resuming import Resumption
from fedweave.training.trainer import LocalTrainer

if TYPE_CHECKING:
    import torch
    from torch import nn

Arrays = dict[str, np.ndarray]


class Protection:
    """The places at which differential privacy enters training. This base class protects nothing."""

    hides_loss = False
    """Whether the parties send zero in place of their training loss."""

    def join(
        self, link: Link, config: "TrainingConfig", stage: "Stage", trainer: LocalTrainer
    ) -> tuple["Stage", LocalTrainer]:
        """Party, before a stage: the stage cut to the rounds that all can pay for, and the trainer to use."""
        return stage, trainer

    def limit(self, link: Link, stage: "Stage", checkpoint: Checkpoint) -> "Stage":
        """The coordinator's side of `join`."""
        return stage

    def release(self, update: np.ndarray, moved: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
        """Party: what may be summed in place of its update and its buffers' change, both weighted by `share`."""
        return update, moved

    def mean(self, total: np.ndarray, members: Collection[str], share: float) -> np.ndarray:
        """Coordinator: from the sum over `members`, who hold this share of the rows, the mean."""
        return total / share

    def once(self, name: str, draw: Callable[[float], Arrays]) -> Arrays:
        """Party: a release that is paid for and drawn once, with the noise that `draw` is given."""
        return draw(0.0)

    def close(self, config: "TrainingConfig", fit: PartyFit) -> PartyFit:
        """Party, after training: note its guarantees in the findings and in the model."""
        return fit


@dataclass(frozen=True)
class TrainingConfig:
    """Each role has its own."""

    job: Settings
    """With every default filled in."""
    schema: Schema
    task: Task
    build: Callable[[int], "nn.Module"]
    """Makes the model for a number of features, drawing on torch's random state."""
    threshold: int | None = None
    """The fewest parties with which training goes on. None if it needs them all."""
    findings: dict[str, Any] = field(default_factory=dict)
    """What this role notes for the result, as JSON by topic. A party's "dp" is the list of its guarantees."""
    protection: Protection = field(default_factory=Protection)
    resumption: Resumption = field(default_factory=Resumption)
    shares: dict[int, float] = field(default_factory=dict)
    """A party's share of the training rows, by the number of each stage that it has begun."""
    personal: Arrays = field(default_factory=dict)
    """A party's whole state, where the rounds gave it one of its own beside the shared one."""
    versions: dict[int, Arrays] = field(default_factory=dict)
    """A party's copy of the shared state after each of `training.keep_rounds`."""

    @property
    def model(self) -> Model:
        return self.job.model

    @property
    def training(self) -> Training:
        return self.job.training

    @property
    def privacy(self) -> Privacy:
        return self.job.privacy

    @property
    def seed(self) -> int:
        return self.job.seed

    @property
    def device(self) -> "torch.device":
        return pick_device(self.training.device)

    @property
    def dtype(self) -> "torch.dtype":
        import torch

        return getattr(torch, self.training.dtype)

    @property
    def learns_without_labels(self) -> bool:
        """Whether a party without training labels still has a part in the gradient."""
        return self.privacy.cross_edges == "exact" or self.job.spec.network.attends

    def seed_for(self, *purpose: int) -> int:
        return int(np.random.SeedSequence([self.seed, len(purpose), *purpose]).generate_state(1)[0])

    @property
    def margin_task(self) -> MarginTask:
        """The task of trees or of a linear model."""
        assert isinstance(self.task, MarginTask)
        return self.task

    def outputs_of(self, margins: np.ndarray) -> np.ndarray:
        """The margins of trees or of a linear model, as a network would give them. Two classes have only one."""
        outputs = np.zeros((margins.shape[1], self.task.width))
        outputs[:, self.task.width - len(margins) :] = margins.T
        return outputs

    def scores_of(self, margins: np.ndarray) -> np.ndarray:
        return self.margin_task.scores_of(self.outputs_of(margins))

    def network(self, width: int, seed: int, weights: Mapping[str, np.ndarray] | None = None) -> "nn.Module":
        from fedweave.training.networks import load_weights, seed_torch

        seed_torch(seed)
        network = self.build(width).to(self.device, self.dtype)
        if weights is not None:
            load_weights(network, weights, self.model.title)
        return network


@dataclass(frozen=True)
class Stage:
    """One training. A job has several under `scores`."""

    title: str
    number: int
    """Gives each stage its own initial weights, so that no two open a sum at the same weights."""
    width: int
    """Of the features."""
    sizes: Mapping[str, Sizes]
    rounds: int
    batches: int = 1
    """Into which each party cuts its nodes. A round takes one, and validation comes after them all."""
    start: Mapping[str, np.ndarray] | None = None
    """An earlier model's weights to go on from."""
    spacing: int = 1
    """Validation is this many times rarer."""
    hiders: Sequence[str] | None = None
    """The trainers whose updates can be counted on to hide another's in a sum, if not all."""
    first_weights: str | None = None
    """Without a `start`: the file from which a user's own module starts."""

    @property
    def trainers(self) -> list[str]:
        return [party for party, sizes in self.sizes.items() if sizes.train]

    @property
    def validators(self) -> list[str]:
        return [party for party, sizes in self.sizes.items() if sizes.val]

    @cached_property
    def train_rows(self) -> int:
        return sum(sizes.train for sizes in self.sizes.values())

    @cached_property
    def _shares(self) -> dict[str, float]:
        masses = {party: one.mass.train if one.mass and one.train else one.train for party, one in self.sizes.items()}
        total = sum(masses.values())
        return {party: mass / total for party, mass in masses.items()}

    def share(self, party: str) -> float:
        """Of the training rows, each counted by its sample weight."""
        return self._shares[party]

    @property
    def interval(self) -> int:
        """The rounds between two validations."""
        return self.batches * self.spacing

    def validates(self, number: int) -> bool:
        """Whether the weights after this many rounds are validated. Random initial weights are not."""
        due = number % self.interval == 0 or number == self.rounds
        return bool(self.validators) and due and (number > 0 or self.start is not None or bool(self.first_weights))

    def initial_model(self, config: TrainingConfig) -> "nn.Module":
        """The same at every role."""
        from fedweave.training.first_weights import start_from_file

        network = config.network(self.width, config.seed_for(self.number), self.start)
        if self.first_weights:
            start_from_file(network, self.first_weights, exactly=len(self.sizes) > 1)
        return network
