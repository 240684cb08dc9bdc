"""k-means on the unit sphere, from sums over all parties' points.

No sum singles a point out. The first centres are random directions, shaped by the summed covariance,
and not points. Membership is soft: with hard membership, two steps' sums differ by just the point that
changed its cluster. And a cluster's weight is summed first: its points are summed only if it weighs
at least `min_count`, and otherwise they go to the other clusters.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

Total = Callable[[np.ndarray], np.ndarray]
"""Adds an array up over the parties."""

_STEPS = 25
_TRIES = 3
_SHARPNESS = 30.0
"""Times a cosine, the logit of belonging to a centre."""
_AS_GOOD = 0.02
"""Silhouettes this close to the best count as a tie, which the larger number of clusters wins."""


@dataclass(frozen=True)
class Clusters:
    """From the largest to the smallest."""

    centres: np.ndarray
    weights: np.ndarray
    """About the number of points in each."""
    silhouettes: dict[int, float]
    """By the number of clusters that was tried."""


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)


def _summed(parts: Sequence[np.ndarray], total: Total) -> list[np.ndarray]:
    """Several arrays in one sum."""
    flat = np.split(total(np.concatenate([part.ravel() for part in parts])), np.cumsum([part.size for part in parts]))
    return [values.reshape(part.shape) for values, part in zip(flat, parts, strict=False)]


def _membership(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return softmax(_SHARPNESS * centres @ points.T, axis=0)


def _silhouette_sum(points: np.ndarray, centres: np.ndarray) -> float:
    """The simplified silhouette: 1 less the distance to the nearest centre over that to the next."""
    if len(centres) < 2:
        return 0.0
    nearest, second = np.partition(1 - centres @ points.T, 1, axis=0)[:2] + 1e-6
    return float(np.sum(1 - nearest / second))


def _refilled(centres: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """In place of centres that were too light, split the heaviest."""
    parents = np.resize(np.argsort(-weights), count - len(centres))
    return np.vstack([centres, unit(centres[parents] + 0.2 * unit(rng.normal(size=centres[parents].shape)))])


def fit_clusters(points: np.ndarray, total: Total, counts: Sequence[int], min_count: int, seed: int) -> Clusters:
    """Every role calls this at once and gets the same; the coordinator has no points.

    Args:
        points: unit rows.
        counts: the numbers of clusters to try. The silhouette chooses among them.
    """
    spread, (size,) = _summed([points.T @ points, np.array([len(points)])], total)
    # Of more centres than the points can fill, all would be too light at once, and only one would be left.
    most = max(2, round(size) // max(min_count, 1))
    rng = np.random.default_rng(seed)
    asked = np.repeat(np.minimum(counts, most), _TRIES)
    tries = [unit(rng.normal(size=(count, len(spread))) @ spread) for count in asked]
    for step in range(_STEPS):
        weights = _summed([_membership(points, centres).sum(axis=1) for centres in tries], total)
        heavy = [(weight >= min_count) | (np.arange(len(weight)) == weight.argmax()) for weight in weights]
        sums = _summed([_membership(points, one[kept]) @ points for one, kept in zip(tries, heavy, strict=True)], total)
        tries = list(map(unit, sums))
        weights = [weight[kept] for weight, kept in zip(weights, heavy, strict=True)]
        if step < _STEPS // 2:
            tries = [_refilled(*one, rng) for one in zip(tries, weights, asked, strict=True)]

    own = [[(centres @ points.T).max(axis=0).sum(), _silhouette_sum(points, centres)] for centres in tries]
    closeness, silhouettes = total(np.array(own)).reshape(-1, 2).T / size
    best = closeness.reshape(-1, _TRIES).argmax(axis=1) + _TRIES * np.arange(len(counts))
    chosen = best[silhouettes[best] >= silhouettes[best].max() - _AS_GOOD][-1]
    order = np.argsort(-weights[chosen], kind="stable")
    return Clusters(
        tries[chosen][order], weights[chosen][order], dict(zip(counts, silhouettes[best].tolist(), strict=True))
    )
