"""Classification and credit-risk metrics from counts, so that they add up over parties and resamples."""

from typing import Any

import numpy as np

from fedweave.data.pool import in_runs
from fedweave.tasks.base import Metrics, Tally

_BANDS = 10

GRID_BINS = 1024
_GRID_EDGES = 1 / (1 + np.exp(-np.sinh(np.linspace(-3.5, 3.5, GRID_BINS - 1))))
"""Finest near one half, where an untrained model's scores lie, and reaching logits of ±16."""


def score_bands(scores: np.ndarray) -> np.ndarray:
    """The scores at which the second and each later tenth starts. Equal scores share a band."""
    edges = np.unique(np.quantile(scores, np.arange(1, _BANDS) / _BANDS, method="higher"))
    return edges[edges > scores.min()]


def band_counts(edges: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    return np.bincount(np.searchsorted(edges, scores, "right"), weights, len(edges) + 1)


def stability_terms(before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """For counts by band. They add up to the population stability index."""
    old, new = (np.maximum(counts, 0.5) / max(counts.sum(), 1) for counts in (before, now))
    return (new - old) * np.log(new / old)


def risk_table(
    scores: np.ndarray, y: np.ndarray, trained: np.ndarray, weights: np.ndarray | None = None
) -> dict[str, Any]:
    """Of test rows with both classes, the riskiest band first. `trained` has the training rows' scores.

    Bands are tenths of the rows. Their shares of bad rows are under the `weights`.
    """
    edges = score_bands(scores)
    weights = np.ones(len(y)) if weights is None else weights
    mass, bad, expected = (band_counts(edges, scores, weights * values)[::-1] for values in (1, y, scores))
    caught = bad.cumsum() / bad.sum()
    passed = (mass - bad).cumsum() / (mass - bad).sum()
    columns = {
        "from": np.append(scores.min(), edges)[::-1],
        "rows": band_counts(edges, scores)[::-1],
        "predicted": expected / mass,
        "observed": bad / mass,
        "lift": bad / mass / np.average(y, weights=weights),
        "caught": caught,
        "ks": np.abs(caught - passed),
    }
    before, now = (band_counts(score_bands(trained), one) for one in (trained, scores))
    return {
        "bands": [
            dict(zip(columns, band, strict=True))
            for band in zip(*(one.tolist() for one in columns.values()), strict=True)
        ],
        "brier": float(np.average(np.square(scores - y), weights=weights)),
        "calibration_error": float(np.abs(expected - bad).sum() / mass.sum()),
        "stability": float(stability_terms(before, now).sum()),
        "shares": {"train": (before / before.sum())[::-1].tolist(), "test": (now / now.sum())[::-1].tolist()},
    }


def class_tally(predicted: np.ndarray, y: np.ndarray, classes: int, *, exact: bool) -> Tally:
    """`[num_labels, 3, classes]`: the rows that are right in, predicted as, and truly of each class."""
    known = ~np.isnan(y)
    truth = np.where(known, y, 0).astype(int)
    # Classes that the model cannot predict each get a column, or share one where the shape must be fixed.
    classes = max(classes, int(truth.max(initial=0)) + 1) if exact else classes + 1
    truth = np.minimum(truth, classes - 1)
    start = np.arange(y.shape[1]) * 3 * classes
    cells = np.hstack([start + truth, start + classes + predicted, start + 2 * classes + truth])
    return Tally(cells, np.hstack([known & (predicted == truth), known, known]).astype(float), (y.shape[1], 3, classes))


def class_metrics(counts: np.ndarray) -> Metrics:
    right, predicted, true = counts
    if not true.sum():
        return {"accuracy": None, "macro_f1": None}
    seen = predicted + true > 0
    return {
        "accuracy": float(right.sum() / true.sum()),
        "macro_f1": float((2 * right[seen] / (predicted + true)[seen]).sum() / np.count_nonzero(seen)),
    }


def merged_bins(histograms: np.ndarray, least: int, unweighted: np.ndarray | None = None) -> np.ndarray:
    """Of `[labels, 2, bins]`. Each run of `least` rows moves to its mean bin, and fewer rows in all are left out."""
    merged = np.zeros_like(histograms)
    counts = (histograms if unweighted is None else unweighted).sum(axis=1)
    for histogram, rows, target in zip(histograms, counts, merged, strict=True):
        for run in in_runs(rows, least):
            target[:, round(run @ rows[run] / rows[run].sum())] = histogram[:, run].sum(axis=1)
    return merged


def rank_tally(scores: np.ndarray, y: np.ndarray, *, exact: bool) -> Tally:
    """`[num_labels, 2, bins]`: negatives and positives by score, on the grid or with a bin for each score."""
    if exact:
        bins = np.stack([np.unique(column, return_inverse=True)[1] for column in scores.T], axis=1)
        size = int(bins.max(initial=0)) + 1
    else:
        bins = np.searchsorted(_GRID_EDGES, scores)
        size = GRID_BINS
    cells = (2 * np.arange(y.shape[1]) + (y == 1)) * size + bins
    return Tally(cells, (~np.isnan(y)).astype(float), (y.shape[1], 2, size), merged_bins)


def rank_metrics(histogram: np.ndarray) -> Metrics:
    """Rows in one bin are ties. Undefined without both negatives and positives."""
    negatives, positives = histogram[:, ::-1]
    if not (negatives.sum() and positives.sum()):
        return {"auc": None, "average_precision": None, "ks": None}
    false_alarms = negatives.cumsum()
    hits = positives.cumsum()
    alerts = hits + false_alarms
    return {
        "auc": float(np.sum(negatives * (hits - positives / 2)) / (hits[-1] * false_alarms[-1])),
        "average_precision": float(np.sum(positives * hits / np.where(alerts > 0, alerts, 1)) / hits[-1]),
        "ks": float(np.abs(hits / hits[-1] - false_alarms / false_alarms[-1]).max()),
    }


def alert_metrics(histogram: np.ndarray, budget: float) -> Metrics:
    """When this share of the rows, at least one, raises an alert. Of rows that tie, each is as likely to.

    Under sample weights it is a share of their sum.
    """
    negatives, positives = histogram[:, ::-1]
    if not positives.sum():
        return {"precision_at_budget": None, "recall_at_budget": None}
    rows = np.append(0, negatives + positives).cumsum()
    hits = np.append(0, positives).cumsum()
    alerts = float(budget * rows[-1]) if np.any(rows % 1) else max(1, round(budget * rows[-1]))
    found = float(np.interp(alerts, rows, hits))
    return {"precision_at_budget": found / alerts, "recall_at_budget": float(found / hits[-1])}


def rank_curves(histogram: np.ndarray, points: int = 120) -> dict[str, list[list[float]]]:
    """The ROC and the precision-recall curve, thinned out. Empty without both negatives and positives."""
    negatives, positives = histogram[:, ::-1]
    if not (negatives.sum() and positives.sum()):
        return {}
    false_alarms = negatives.cumsum()
    hits = positives.cumsum()
    fallout = false_alarms / false_alarms[-1]
    recall = hits / hits[-1]
    kept = np.unique(np.searchsorted(fallout + recall, np.linspace(1e-12, 2 - 1e-12, points)))
    precision = hits[kept] / (hits + false_alarms)[kept]
    return {
        "roc": [[0.0, 0.0], *np.stack([fallout[kept], recall[kept]], axis=1).round(4).tolist()],
        "precision_recall": np.stack([recall[kept], precision], axis=1).round(4).tolist(),
    }
