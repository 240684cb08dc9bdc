"""Protects all of a party's data: clipped updates, with the noise shared among the parties (McMahan et al., 2018)."""

from collections.abc import Callable, Mapping

import numpy as np

from fedweave.crypto.rings import RING64
from fedweave.data.layout import Sizes
from fedweave.job import Job
from fedweave.privacy.noise import Gaussian, clipped
from fedweave.protocols.horizontal.guard import Guard
from fedweave.protocols.horizontal.training import Learner


def sharers(job: Job, sizes: Mapping[str, Sizes]) -> int:
    """The fewest draws of noise in an opened sum that are unknown to an observer, who may be one of the parties.

    A party without training rows adds none, and may be among those who stay.
    """
    if not job.privacy.secure_aggregation:
        return 1
    idle = sum(not one.train for one in sizes.values())
    return max(1, (job.threshold or len(sizes)) - idle - 1)


class Silent(Guard):
    hides_statistics = True


class Even(Silent):
    """No weight and no divisor depends on the data."""

    equal_weights = True

    def divisor(self, weight: float) -> float:
        return 1.0


class ClippedUpdates(Even):
    """Sampling of parties is not counted on, since the coordinator knows who took part."""

    protects = True

    def __init__(self, job: Job, sizes: Mapping[str, Sizes], noise: float, pay: Callable[[int], None]) -> None:
        self._bound, self._noise, self._pay, self._sharers = job.privacy.clip, noise, pay, sharers(job, sizes)
        self._quantum = sum(bool(one.train) for one in sizes.values()) * 2.0**-RING64.fraction_bits

    def protect(self, update: np.ndarray, number: int) -> np.ndarray:
        self._pay(1)
        noisy = Gaussian(self._bound, self._noise, len(update), self._sharers, self._quantum)
        return noisy(clipped(update, self._bound))


class WithoutLoss:
    """A run that stopped on a party's growing loss would tell of its data."""

    def __init__(self, plain: Learner) -> None:
        self.model, self.steps, self.begin, self.validate = plain.model, plain.steps, plain.begin, plain.validate
        self._plain = plain

    def backward(self, factor: float) -> float:
        self._plain.backward(factor)
        return 0.0
