"""How well an attack's guesses match the truth."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize

_SAME = 0.99
"""A guess whose cosine with the truth is higher counts as that row."""
SIMILARITY = "similarity to the true features"


def _labelled(positives: np.ndarray, negatives: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    y = np.repeat([1, 0], [len(positives), len(negatives)])
    return y, np.nan_to_num(np.concatenate([positives, negatives]))


def auc(positives: np.ndarray, negatives: np.ndarray) -> float:
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(*_labelled(positives, negatives))) if len(positives) and len(negatives) else 0.0


def auc_interval(value: float, positives: int, negatives: int) -> tuple[float, float]:
    """The 95% score interval of Newcombe (2006), which also holds for a few positives and an AUC near 1."""
    size = (positives + negatives) / 2

    def excess(true: float) -> float:
        spread = 1 + (size - 1) * ((1 - true) / (2 - true) + true / (1 + true))
        return abs(true - value) - 1.96 * math.sqrt(true * (1 - true) * spread / (positives * negatives))

    inside = min(max(value, 1e-12), 1 - 1e-12)
    low = scipy.optimize.brentq(excess, 0, inside) if value > 0 else 0.0
    high = scipy.optimize.brentq(excess, inside, 1) if value < 1 else 1.0
    return low, high


class _Estimate(NamedTuple):
    value: float
    below: float
    above: float
    """How far its interval reaches to each side."""


_COIN = _Estimate(0.5, 0.0, 0.0)


def _estimate(value: float, positives: int, negatives: int) -> _Estimate:
    low, high = auc_interval(value, positives, negatives)
    return _Estimate(value, value - low, high - value)


def _fields(measure: str, found: _Estimate, baseline: _Estimate, cases: int) -> dict[str, Any]:
    return {
        "measure": measure,
        "value": found.value,
        "interval": (max(found.value - found.below, 0.0), min(found.value + found.above, 1.0)),
        "baseline": baseline.value,
        "margin": math.hypot(found.below, baseline.above),
        "cases": cases,
    }


def auc_marks(value: float, positives: int, negatives: int, baseline: float = 0.5) -> dict[str, Any]:
    """The fields of a `Finding` that follow from an AUC. No attacker with no messages does worse than a coin."""
    unaided = _estimate(baseline, positives, negatives) if baseline > 0.5 else _COIN
    return _fields("AUC", _estimate(value, positives, negatives), unaided, positives + negatives)


def _mean_auc(scores: np.ndarray, y: np.ndarray) -> _Estimate:
    """Of each class in `y` against the rest."""
    each = []
    for one in np.unique(y).astype(int):
        positives = scores[y == one, one]
        negatives = scores[y != one, one]
        each.append(_estimate(auc(positives, negatives), len(positives), len(negatives)))
    values, below, above = np.array(each).T
    # The classes share their rows, so that n of them vary as n - 1 independent ones do.
    scale = math.sqrt(len(each) * (len(each) - 1))
    return _Estimate(float(values.mean()), math.hypot(*below) / scale, math.hypot(*above) / scale)


def class_marks(scores: np.ndarray, y: np.ndarray, without: np.ndarray | None = None) -> dict[str, Any]:
    """The fields of a `Finding` for guesses of a class, which a rare class weighs in as much as a common one.

    Args:
        scores: a column for each class.
        y: the true classes, of which there are at least two.
        without: the scores of the attacker with no messages, if it has more than a coin.
    """
    unaided = _COIN if without is None else _mean_auc(without, y)
    measure = "AUC" if len(np.unique(y)) == 2 else "mean AUC of the classes"
    return _fields(measure, _mean_auc(scores, y), unaided if unaided.value > 0.5 else _COIN, len(y))


def found_at(positives: np.ndarray, negatives: np.ndarray, false_alarms: float) -> float:
    """The share of positives that a threshold finds, if it may pass this share of the negatives."""
    from sklearn.metrics import roc_curve

    wrong, right, _ = roc_curve(*_labelled(positives, negatives), drop_intermediate=False)
    return float(right[wrong <= false_alarms].max(initial=0))


def unit_rows(rows: np.ndarray) -> np.ndarray:
    rows = np.nan_to_num(rows, posinf=0, neginf=0)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)


def cosines(guesses: np.ndarray, truth: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Row by row, around `centre`: a guess of the average row scores 0."""
    return np.sum(unit_rows(guesses - centre) * unit_rows(truth - centre), axis=1)


def best_cosines(guesses: np.ndarray, truth: Any, centre: np.ndarray) -> np.ndarray:
    """Of each guess with the true row most like it, where the attacker cannot tell which row it has found.

    `truth` may be a sparse matrix, which is never made dense.
    """
    guesses = unit_rows(guesses - centre)
    lengths = np.sqrt(np.maximum((truth * truth).sum(axis=1) - 2 * (truth @ centre) + centre @ centre, 1e-12))
    return ((truth @ guesses.T - guesses @ centre) / lengths[:, None]).max(axis=0)


def compared(marks: np.ndarray, baseline: np.ndarray) -> dict[str, Any]:
    """The fields of a `Finding` that follow from the marks of single guesses."""
    variance = sum(np.var(one, dtype=float) / len(one) for one in (marks, baseline))
    return {
        "value": float(np.mean(marks)),
        "baseline": float(np.mean(baseline)),
        "margin": 1.96 * math.sqrt(variance),
        "cases": len(marks),
    }


def recovered(marks: np.ndarray, baseline: np.ndarray) -> dict[str, Any]:
    """`compared` for cosines, with the share of rows that were found whole."""
    whole = float(np.mean(marks > _SAME)), float(np.mean(baseline > _SAME))
    return compared(marks, baseline) | {"measure": SIMILARITY, "whole": whole}


def ridge(inputs: np.ndarray, targets: np.ndarray, penalty: float = 1e-3) -> Any:
    """A linear map with an intercept, as a function. The penalty is relative to the inputs' variance."""
    from sklearn.linear_model import Ridge

    if not inputs.shape[1]:
        return lambda rows: np.tile(targets.mean(axis=0), (len(rows), 1))
    inputs = inputs.astype(float)
    model = Ridge(penalty * len(inputs) * inputs.var(axis=0).mean() + 1e-12).fit(inputs, targets)
    return lambda rows: rows @ np.atleast_2d(model.coef_).T + model.intercept_
