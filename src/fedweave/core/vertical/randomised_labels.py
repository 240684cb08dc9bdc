"""Label DP: the labels that a holder lets its messages depend on."""

import numpy as np

from fedweave.privacy.noise import randomised_response
from fedweave.training.config import Recipe


def told_labels(recipe: Recipe, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`y` itself, or a copy with these rows randomised. Draw it once. Several labels divide the budget among them.

    Randomised classes are numbered by name, since the schema's order can depend on which class is the rarer.
    """
    classes, epsilon = recipe.schema.labels.classes, recipe.privacy.epsilon
    if not (classes and epsilon):
        return y
    told = np.full_like(y, np.nan)
    for column, truth, names in zip(told.T, y.T, classes, strict=True):
        known, by_name = rows[~np.isnan(truth[rows])], np.argsort(np.argsort(names))
        column[known] = randomised_response(by_name[truth[known].astype(int)], len(names), epsilon / len(classes))
    return told
