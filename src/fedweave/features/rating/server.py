"""The learning server: from the sum of the devices' gradients to the next item table and weights.

Most items have few ratings and some have thousands, so no one step size suits all. Each number takes a Newton step,
with the curvature that its item's count implies, and is then shrunk to its prior by how uncertain it is. The prior of
each column is learned, which switches off the columns that the data cannot fill. Under noise the steps' targets are
averaged over the rounds, and what noise is left counts as uncertainty.
"""

from dataclasses import dataclass

import numpy as np
import torch

from fedweave.features.rating.model import FedGNN, popularity

_EMBEDDING_PRIOR = 0.02
_BIAS_PRIOR = 0.15
_SETTLING = 5
"""Rounds for which the embeddings keep their first prior, to find their directions."""
_MOMENTUM = 0.5
_ADAM_RATE = 0.05
_ADAM_DECAYS = (0.7, 0.95)
_WEIGHT_PRECISION = 10.0
_TREND_PRECISION = 100.0


@dataclass(frozen=True)
class Distortion:
    """What clipping and noise have done to a sum. Arrays have one number for each item."""

    slope: np.ndarray | float
    """The share of a gradient that clipping leaves."""
    fresh: np.ndarray | float
    """The variance of the noise that is drawn anew in each round."""
    lasting: np.ndarray | float = 0.0
    skewed: bool = False
    """Clipping each number aims at the median rating, and not at the mean."""
    padded: bool = False
    """Pseudo rows follow popularity, and what they have in common would pass for a trend in it."""


@dataclass(frozen=True)
class Summed:
    rows: np.ndarray
    weights: np.ndarray
    distortion: Distortion | None = None


def _column(values: np.ndarray | float) -> np.ndarray:
    return np.reshape(values, (-1, 1))


class Server:
    KEEPS = ("weights", "rows", "variances", "_priors", "_before", "_targets", "_moments", "_steps")
    """The attributes that a step changes."""

    def __init__(
        self,
        network: FedGNN,
        counts: np.ndarray,
        withheld: np.ndarray,
        rounds: int,
        rate: float,
        seed: int,
        *,
        noisy: bool,
    ) -> None:
        """The `withheld` items get no gradients, and keep their prior."""
        self.counts = np.append(counts, 0.0)
        self._rounds = rounds
        self._rate = rate
        self._heard = np.append(np.where(withheld, 0, counts), 0.0)
        self.weights = network.initial_weights(torch.float64).numpy()
        prior = _EMBEDDING_PRIOR / 2 if noisy else _EMBEDDING_PRIOR
        self._priors = np.append(np.full(network.width - 1, prior), _BIAS_PRIOR)
        self.rows = np.random.default_rng(seed).normal(size=(len(self.counts), network.width)) * np.sqrt(self._priors)
        self.rows *= np.where(self._heard[:, None] > 0, 0.1 if noisy else 1.0, 0.0)
        self.rows[:, -1] = 0
        self.variances = 1 / (1 / self._priors + self._heard[:, None] / self.noise)
        self._trend = np.stack([np.ones(len(self.counts)), popularity(torch.tensor(self.counts)).numpy()], axis=1)
        self._before = self.rows
        self._targets = np.zeros_like(self.rows)
        self._moments = np.zeros((2, network.size))
        self._steps = 0

    @property
    def noise(self) -> float:
        """The variance of a rating's error."""
        return float(np.exp(self.weights[0]))

    def step(self, summed: Summed) -> None:
        self._steps += 1
        self._step_items(summed.rows, summed.distortion)
        self._step_weights(summed.weights, summed.distortion)

    def _aim(self, gradient: np.ndarray, distortion: Distortion | None) -> np.ndarray:
        """Notes where the ratings alone would put each number, and returns the precision of that."""
        information = np.maximum(self._heard[:-1, None], 1e-6) / self.noise
        if distortion is None:
            self._targets[:-1] = self.rows[:-1] - gradient / information
            return np.vstack([information, [0]])
        curvature = information * _column(distortion.slope)
        self._targets[:-1] += (self.rows[:-1] - gradient / curvature - self._targets[:-1]) / self._steps
        left = _column(distortion.fresh) / self._steps + _column(distortion.lasting)
        return np.vstack([1 / (1 / information + left / curvature**2), [0]])

    def _step_items(self, gradient: np.ndarray, distortion: Distortion | None) -> None:
        precision = self._aim(gradient, distortion)
        self.variances = 1 / (1 / self._priors + precision)
        trust = self.variances * precision
        # The prior mean of a bias follows the item's popularity. It is all that is known of a new item.
        weighed = self._trend.T * trust[:, -1] / self._priors[-1]
        usual = np.zeros_like(self.rows)
        ridge = np.diag([1.0, 1e12 if distortion and distortion.padded else _TREND_PRECISION])
        usual[:, -1] = self._trend @ np.linalg.solve(weighed @ self._trend + ridge, weighed @ self._targets[:, -1])
        own = trust * (self._targets - usual)
        if distortion and distortion.skewed:  # The ratings are centred, so the biases should be.
            usual[:, -1] -= self.counts @ (usual + own)[:, -1] / self.counts.sum()
        rated = self._heard > 0
        if self._steps > _SETTLING and rated.any():
            self._priors[:-1] = (own**2 + self.variances)[rated, :-1].mean(axis=0)
        self._priors[-1] = (own[:, -1] @ own[:, -1] + 3 * _BIAS_PRIOR) / (trust[:, -1].sum() + 3)
        carried = 0 if distortion else _MOMENTUM * (self.rows - self._before)
        self._before = self.rows
        self.rows = self.rows + self._rate * (usual + own - self.rows) + carried

    def _step_weights(self, gradient: np.ndarray, distortion: Distortion | None) -> None:
        """By Adam. A clipped gradient would mislead the two variances, so then they stay as they are."""
        gradient = gradient.astype(np.float64)
        gradient[2:] += _WEIGHT_PRECISION * self.weights[2:]
        if distortion:
            gradient[:2] = 0
        decays = np.array(_ADAM_DECAYS)[:, None]
        self._moments = decays * self._moments + (1 - decays) * np.stack([gradient, gradient**2])
        mean, square = self._moments / (1 - decays**self._steps)
        rate = self._rate * _ADAM_RATE * (1 - (self._steps - 1) / self._rounds) * (0.2 if distortion else 1.0)
        self.weights = self.weights - rate * mean / (np.sqrt(square) + 1e-3)
