"""Noise on rows that are released again and again: embeddings, and the gradients that answer them."""

import numpy as np

from fedweave.errors import FedweaveError
from fedweave.privacy.accounting import Spend, epsilon_of
from fedweave.privacy.noise import SIGMA_BITS, Gaussian, clipped, discrete_gaussian


class RowMechanism:
    """Clips each row and adds Gaussian noise. Replacing a row moves it by up to twice the bound.

    Args:
        noise: the deviation over that sensitivity.
        most: the releases of any one row that the budget pays for.
        shrink: apply the James-Stein estimator, which lowers the squared error and costs no privacy.
    """

    def __init__(self, rows: int, bound: float, noise: float, most: int, *, shrink: bool) -> None:
        self.bound = bound
        self.noise = noise
        self.most = most
        self.shrink = shrink
        self.counts = np.zeros(rows, int)

    def __call__(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        if len(np.unique(rows)) < len(rows) or self.counts[rows].max(initial=0) >= self.most:
            raise FedweaveError("a row was asked for more often than the privacy budget pays for; it was not released")
        self.counts[rows] += 1
        # One row's rounding counts in the sensitivity, though the noise for all is drawn at once.
        deviation = Gaussian(2 * self.bound, self.noise, values.shape[1]).deviation
        steps = np.rint(clipped(values, self.bound) * (2**SIGMA_BITS / deviation)).astype(np.int64)
        noisy = (steps + discrete_gaussian(values.size).reshape(values.shape)) * (deviation / 2**SIGMA_BITS)
        if self.shrink and values.shape[1] >= 3:
            squares = np.maximum(np.square(noisy).sum(axis=1, keepdims=True), 1e-300)
            noisy *= np.maximum(1 - (values.shape[1] - 2) * deviation**2 / squares, 0)
        return noisy.astype(values.dtype)

    def spent(self, delta: float) -> dict[str, float]:
        """For the row that was released most often."""
        releases = int(self.counts.max(initial=0))
        total = epsilon_of([Spend(self.noise, steps=releases)], delta)
        single = epsilon_of([Spend(self.noise, steps=1)], delta)
        return {"epsilon": total, "delta": delta, "release_epsilon": single, "releases": releases}


def to_max_norm(gradients: np.ndarray) -> np.ndarray:
    """Lifts each row's expected squared length to the largest, by noise along the row (Li et al., 2022).

    It blunts the attack by length, and guarantees nothing.
    """
    squares = np.square(gradients.astype(float)).sum(axis=1, keepdims=True)
    deviation = np.sqrt(squares.max(initial=0) / np.maximum(squares, 1e-300) - (squares > 0))
    draws = discrete_gaussian(len(gradients))[:, None] / 2**SIGMA_BITS
    return (gradients * (1 + deviation * draws)).astype(gradients.dtype)
