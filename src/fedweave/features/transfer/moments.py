"""How the holder of a sealed job picks a lesson and calibrates it, from five sums over all the rows on trial.

A row's scores are taken to be its centred class times a slope, plus normal noise with the covariance of the classes.
Linear discriminant analysis then gives the probabilities, and the normal distribution each AUC.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.special

from fedweave.features.transfer import holder
from fedweave.features.transfer.messages import SETS

LARGEST_FACTOR = 2**12
_LEAST_NOISE = 0.01
"""As a share of a slope's square. It bounds how sure the scores can be."""
_FLAT = 1e-9
"""The variance under which a set of scores is rounding alone."""


@dataclass(frozen=True)
class Moments:
    """Of one trial: for each set of targets the slope, and between the sets the covariance of the noise."""

    slopes: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(cls, products: np.ndarray, squares: np.ndarray, shares: np.ndarray) -> "Moments":
        """From the mean products of the centred scores with the centred marks, and with each other."""
        variance = 1 - shares @ shares
        slopes = products / variance
        noise = (squares + squares.T) / (2 * variance) - np.outer(slopes, slopes)
        return cls(slopes, noise + np.diag(_LEAST_NOISE * slopes**2))

    def blend(self, sets: Sequence[int]) -> np.ndarray | None:
        """The best weights of the sets, with zero for any other. None unless each of these helps."""
        noise = self.noise[np.ix_(sets, sets)]
        if np.linalg.eigvalsh(noise)[0] < _FLAT:
            return None
        weights = np.zeros(SETS)
        weights[sets] = np.linalg.solve(noise, self.slopes[sets])
        return weights if (weights[sets] > 0).all() else None

    def auc(self, weights: np.ndarray, shares: np.ndarray) -> float:
        """The mean of each class's against the rest."""
        present = shares[shares > 0]
        variances = max(weights @ self.noise @ weights, 0) * present * (1 - present)
        return float(scipy.special.ndtr(weights @ self.slopes / np.sqrt(2 * variances + _FLAT**2)).mean())


@dataclass(frozen=True)
class Pick:
    """A row's evidence for each class is the sum of `factors` times the lesson's centred scores, plus `offsets`."""

    lesson: int
    factors: np.ndarray
    """`[sets, classes]`."""
    offsets: np.ndarray
    gain: float


def _discriminant(trial: Moments, weights: np.ndarray, shares: np.ndarray, prior: np.ndarray) -> list[np.ndarray]:
    separation = weights @ trial.slopes
    factors = weights[:, None] / prior
    offsets = separation * ((shares - prior) / prior - (1 / prior - 1) / 2)
    scale = np.minimum(1, LARGEST_FACTOR / factors.max(axis=0))
    return [factors * scale, offsets * scale]


def pick(
    left_out: Sequence[Moments],
    solved: Sequence[Moments],
    shares: np.ndarray,
    prior: np.ndarray,
    rows: int,
    *,
    labels_count: bool,
) -> Pick | None:
    """As `holder.choose`. `shares` are those of the classes among the `rows` that are marked."""
    best = None
    most = -np.inf
    for lesson, trial in enumerate(left_out):
        for sets in [[holder.BELIEFS], *([[holder.LABELS], [holder.LABELS, holder.BELIEFS]] if labels_count else [])]:
            weights = trial.blend(sets)
            if weights is None:
                continue
            saved = rows * (np.count_nonzero(shares) - 1) * np.log1p(weights @ trial.slopes) / 2
            if holder.LABELS in sets:
                saved -= holder.price_of_labels(rows)
            gain = max(one.auc(weights, shares) for one in solved[: lesson + 1]) - trial.auc(weights, shares)
            if saved > most and gain <= holder.MOST_GAIN:
                factors, offsets = _discriminant(trial, weights, shares, prior)
                best = Pick(lesson, factors, offsets, gain)
                most = saved
    return best
