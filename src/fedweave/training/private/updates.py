"""Protects all of a party's data: clipped updates, with the noise shared among the parties (McMahan et al., 2018)."""

from collections.abc import Mapping

import numpy as np

from fedweave.crypto.rings import RING64
from fedweave.data.layout import Sizes
from fedweave.privacy.noise import Gaussian, clipped
from fedweave.settings.base import Settings
from fedweave.settings.rounds import cohort_threshold
from fedweave.training.trainer import LocalTrainer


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
