"""Sample weights as they enter a total that others see. Each is shared by enough rows, and their sum is kept."""

import numpy as np


def _run_means(weights: np.ndarray, keys: np.ndarray, least: int) -> np.ndarray:
    """In the order of `keys`, each run of `least` rows gets its mean weight. The last takes the remainder."""
    ranks = np.argsort(np.argsort(keys, kind="stable"))
    runs = np.minimum(ranks // least, max(len(keys) // least - 1, 0))
    return (np.bincount(runs, weights) / np.bincount(runs))[runs]


def without_rare_weights(weights: np.ndarray, least: int) -> np.ndarray:
    """If few rows weighed unlike the rest, a weighted total less the plain one would be theirs alone."""
    _, value, counts = np.unique(weights, return_inverse=True, return_counts=True)
    rare = counts[value] < least
    if not rare.any():
        return weights
    if rare.sum() < least:
        rare |= value == counts.argmax()
        least = len(weights)
    evened = weights.astype(float)
    evened[rare] = _run_means(weights[rare], weights[rare], least)
    return evened


def evened_within_classes(weights: np.ndarray, classes: np.ndarray, scores: np.ndarray, least: int) -> np.ndarray:
    """A cell of a tally can hold a single row of its class. A class of too few rows goes with the largest."""
    _, groups, counts = np.unique(classes, return_inverse=True, return_counts=True)
    groups = np.where(counts[groups] < least, counts.argmax(), groups)
    evened = np.empty(len(weights))
    for group in np.unique(groups):
        rows = groups == group
        evened[rows] = _run_means(weights[rows], scores[rows], least)
    return evened
