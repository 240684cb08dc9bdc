"""Local noise on the scores that a party spreads. Each node's are drawn once, and sent again ever after."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from fedweave.data import cells
from fedweave.privacy.noise import Gaussian, randomised_response
from fedweave.store.model import ScoreStage
from fedweave.tasks.classification import MultiLabel
from fedweave.tasks.regression import Regression
from fedweave.training.config import TrainingConfig

_DEVIATIONS = 1.5
"""A predicted number is cut to so many of the label's deviations around its mean."""


def _noisy(config: TrainingConfig, scores: np.ndarray, noise: float) -> np.ndarray:
    task = config.task
    epsilon = config.privacy.epsilon
    assert epsilon is not None
    if isinstance(task, Regression):
        standard = np.nan_to_num((scores - task.means) / task.deviations).clip(-_DEVIATIONS, _DEVIATIONS)
        return Gaussian(2 * _DEVIATIONS * task.width**0.5, noise, scores.size)(standard) * task.deviations + task.means
    # At one epsilon, an answer for the likeliest class keeps far more than noise on each probability would.
    if isinstance(task, MultiLabel):
        answers = randomised_response((scores > 0.5).astype(int).ravel(), 2, epsilon / task.width)
        return answers.reshape(scores.shape).astype(float)
    return np.eye(task.width)[randomised_response(scores.argmax(axis=1), task.width, epsilon)]


def with_noise(config: TrainingConfig, stored: ScoreStage, ids: pa.Array, safe: np.ndarray) -> ScoreStage:
    """The stage with noisy scores for every node, in place of the training nodes' exact ones."""
    drawn = config.protection.once("scores", lambda noise: {"scores": _noisy(config, safe, noise)})
    return replace(stored, ids=ids, out_of_fold=drawn["scores"], folds=np.zeros(len(ids), int))


def drawn_scores(config: TrainingConfig, stored: ScoreStage, ids: pa.Array) -> np.ndarray:
    """A new node has not been paid for, so it sends a guess that is the same for all."""
    rows = cells.positions(ids, stored.ids)
    return np.vstack([stored.out_of_fold, config.task.guess()])[rows]
