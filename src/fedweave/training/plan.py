"""What the coordinator and the parties each work out from the job, before a stage's first round."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from fedweave.comm.disclosure import Kind, Learner
from fedweave.comm.quorum import among
from fedweave.comm.sums import SecureSum
from fedweave.settings.rounds import cohort_threshold, goes_on_without, single_updates
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.strategies.base import strategy_of
from fedweave.training.strategies.fedbuff import FedBuff
from fedweave.training.validation import ValidationTotals

WEIGHTS = "model weights"
UPDATES = "model updates"
REPORTS = "own loss and load"
DECISION = "whether to keep and to stop"
VERSION = "kept after round "
"""Starts the names of the arrays of each of `training.keep_rounds`."""


def update_sum(config: TrainingConfig, stage: Stage) -> SecureSum:
    hiders = stage.hiders or stage.trainers
    others_add = len(hiders) < len(stage.sizes if config.learns_without_labels else stage.trainers)
    kind = Kind.UPDATE if config.job.spec.networks_differ else Kind.TOTALS
    return SecureSum(UPDATES, hiders, masked=config.privacy.secure_aggregation, kind=kind, others_add=others_add)


class Plan:
    """Each role has its own.

    Attributes:
        cohort: how many parties are selected for a round. None if all take part.
        uneven: whether the members of a round can differ from those that the job and its number foretell.
        single: whether the updates arrive one by one, in place of a sum.
        together: whether the validation totals and the updates are opened at once, over the same parties.
        threshold: the fewest updates from which a step is made. None if all that were asked for.
    """

    def __init__(self, config: TrainingConfig, stage: Stage) -> None:
        job = config.job
        training = config.training
        self.trainers = stage.trainers
        self.config = config
        self.strategy = strategy_of(training)
        wanted = training.parties_per_round
        self.cohort = wanted if wanted and wanted < len(self.trainers) else None
        self.selection = training.selection if self.cohort else "uniform"
        self.uneven = bool(goes_on_without(job)) or self.selection != "uniform"
        self.threshold = cohort_threshold(job, self.cohort) if self.cohort else config.threshold
        # Without masks fixed point only doubles the bytes. Plain rounds keep it, to equal masked ones exactly.
        unmasked = not config.privacy.secure_aggregation and training.compression == "none"
        self.single = bool(single_updates(job) or (unmasked and (self.cohort or self.uneven)))
        self.together = not (self.single or self.cohort)
        self.buffered = self.strategy if isinstance(self.strategy, FedBuff) else None
        in_a_step = self.buffered.buffer_size(len(self.trainers)) if self.buffered else self.cohort
        # By default a party is asked to validate about as often as to train.
        spacing = training.validate_every or (math.ceil(len(self.trainers) / in_a_step) if in_a_step else 1)
        self.stage = replace(stage, spacing=spacing)
        self.updates = update_sum(config, stage)
        self.validation = ValidationTotals(config, stage.validators)
        if self.buffered:
            self.validation.sum = replace(self.validation.sum, masked=False)

    def weight(self, party: str) -> float:
        """Power-of-choice draws parties by their rows already, so there each counts the same."""
        share = self.stage.share(party)
        return 1 / len(self.trainers) if share and self.selection == "power-of-choice" else share

    @property
    def _shows_one(self) -> bool:
        """Whether a step can be, in part, one party's own update."""
        training = self.config.training
        singly = bool(self.buffered) or training.strategy == "sfl" or "update" in self.config.job.extensions.discloses
        return singly or training.aggregation != "mean" or training.compression == "top-k"

    def learners(self, parties: Sequence[str], members: Collection[str], *, foreseen: bool = False) -> list[Learner]:
        """What the weights tell each of these parties, after a step by these members.

        Args:
            foreseen: the members are those who were asked, and fewer may come.
        """
        if self._shows_one or (foreseen and self.threshold is not None and self.threshold < 3):
            return [(Kind.UPDATE, party) for party in parties]
        summed = among(self.updates, members)
        return [(summed.kind_for(party), party) for party in parties]
