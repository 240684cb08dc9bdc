"""How well an attack's guesses match the truth."""

import math
from typing import Any

import numpy as np

from fedweave.tasks.counting import rank_metrics, rank_tally

_SAME = 0.99
"""A guess whose cosine with the truth is higher counts as that row."""
SIMILARITY = "similarity to the true features"


def _histogram(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    scores, y = np.concatenate([positives, negatives]), np.repeat([1.0, 0.0], [len(positives), len(negatives)])
    return rank_tally(np.nan_to_num(scores)[:, None], y[:, None], exact=True).total()[0]


def auc(positives: np.ndarray, negatives: np.ndarray) -> float:
    return rank_metrics(_histogram(positives, negatives))["auc"] or 0.0


def auc_margin(positives: int, negatives: int) -> float:
    """For the difference of two AUCs, from the variance of one between two samples of one distribution."""
    return 1.96 * math.sqrt((positives + negatives + 1) / (6 * positives * negatives))


def found_at(positives: np.ndarray, negatives: np.ndarray, false_alarms: float) -> float:
    """The share of positives that a threshold finds, if it may pass this share of the negatives."""
    wrong, right = _histogram(positives, negatives)[:, ::-1].cumsum(axis=1)
    return float(right[wrong <= false_alarms * wrong[-1]].max(initial=0) / right[-1])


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
    middle, mean = inputs.mean(axis=0), targets.mean(axis=0)
    gram = (inputs - middle).T @ (inputs - middle)
    gram += np.eye(len(gram)) * (penalty * np.trace(gram) / len(gram) + 1e-12)
    weights = np.linalg.solve(gram, (inputs - middle).T @ (targets - mean))
    return lambda rows: (rows - middle) @ weights + mean
