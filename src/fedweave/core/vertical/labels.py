"""A holder's labels, and those that it lets its messages depend on."""

from dataclasses import dataclass

import numpy as np

from fedweave.privacy.noise import randomised_response
from fedweave.training.config import TrainingConfig


@dataclass(frozen=True)
class Labels:
    """The holder's, for the common rows. Only what follows from `randomised` may leave."""

    y: np.ndarray
    randomised: np.ndarray
    train: np.ndarray
    val: np.ndarray


def randomised_labels(config: TrainingConfig, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`y` itself, or a copy with these rows randomised. Draw it once. Several labels divide the budget among them.

    Randomised classes are numbered by name, since the schema's order can depend on which class is the rarer.
    """
    classes = config.schema.labels.classes
    epsilon = config.privacy.epsilon
    if not (classes and epsilon):
        return y
    randomised = np.full_like(y, np.nan)
    for column, truth, names in zip(randomised.T, y.T, classes, strict=True):
        known = rows[~np.isnan(truth[rows])]
        by_name = np.argsort(np.argsort(names))
        column[known] = randomised_response(by_name[truth[known].astype(int)], len(names), epsilon / len(classes))
    return randomised
