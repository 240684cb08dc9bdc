"""What a risk team asks of a probability: lift, calibration and stability, by tenths of the score."""

from typing import Any

import numpy as np

_BANDS = 10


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


def risk_table(scores: np.ndarray, y: np.ndarray, trained: np.ndarray) -> dict[str, Any]:
    """Of test rows with both classes, the riskiest band first. `trained` has the training rows' scores."""
    edges = score_bands(scores)
    rows, bad, expected = (band_counts(edges, scores, weights)[::-1] for weights in (None, y, scores))
    caught = bad.cumsum() / bad.sum()
    passed = (rows - bad).cumsum() / (rows - bad).sum()
    columns = {
        "from": np.append(scores.min(), edges)[::-1],
        "rows": rows,
        "predicted": expected / rows,
        "observed": bad / rows,
        "lift": bad / rows / y.mean(),
        "caught": caught,
        "ks": np.abs(caught - passed),
    }
    before, now = (band_counts(score_bands(trained), one) for one in (trained, scores))
    return {
        "bands": [
            dict(zip(columns, band, strict=True))
            for band in zip(*(one.tolist() for one in columns.values()), strict=True)
        ],
        "brier": float(np.mean(np.square(scores - y))),
        "calibration_error": float(np.abs(expected - bad).sum() / len(y)),
        "stability": float(stability_terms(before, now).sum()),
        "shares": {"train": (before / before.sum())[::-1].tolist(), "test": (now / now.sum())[::-1].tolist()},
    }
