"""Ratings, and the ranking of items that a user has not rated."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fedweave.settings.tables import Report
from fedweave.tasks.base import Metrics, Tally, Totals
from fedweave.tasks.regression import Regression

TOP = 10
_DISCOUNTS = 1 / np.log2(np.arange(TOP) + 2)


def ranking_terms(best: np.ndarray, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """For each pair of a user and a relevant item: its part of that user, of their recall, and of their NDCG.

    Args:
        best: for each user, the items that are recommended, best first.
    """
    hits = best[users, :TOP] == items[:, None]
    relevant = np.bincount(users)[users]
    gains = hits @ _DISCOUNTS[: hits.shape[1]] / _DISCOUNTS.cumsum()[np.minimum(relevant, TOP) - 1]
    return np.stack([1 / relevant, hits.any(axis=1) / relevant, gains], axis=1)


def ranking_metrics(total: np.ndarray) -> Metrics:
    """From the sum of `ranking_terms`."""
    users, recall, ndcg = map(float, total)
    found = users > 0.5
    return {"recall_at_10": recall / users if found else None, "ndcg_at_10": ndcg / users if found else None}


class Rating(Regression):
    """A row's scores are its predicted rating, and then its `ranking_terms` or zeros."""

    metric_names = ("rmse", "mae", "recall_at_10", "ndcg_at_10")

    def __init__(self, *terms: Any) -> None:
        super().__init__(*terms)
        self._errors = Regression(*terms)
        self.width = 4

    def guess(self) -> np.ndarray:
        return np.append(self.means, np.zeros(3))

    def tallies(self, scores: np.ndarray, y: np.ndarray, *, exact: bool) -> dict[str, Tally]:
        ranks = Tally(np.broadcast_to(np.arange(3), (len(y), 3)), scores[:, 1:], (3,))
        return self._errors.tallies(scores[:, :1], y, exact=exact) | {"ranks": ranks}

    def measure(self, totals: Totals) -> Metrics:
        return super().measure(totals) | ranking_metrics(totals["ranks"])

    def details(self, scores: np.ndarray, y: np.ndarray, report: Report) -> dict[str, Any]:
        return super().details(scores[:, :1], y, report)

    def columns(self, scores: np.ndarray, labels: Sequence[str]) -> dict[str, pa.Array | np.ndarray]:
        return {"prediction": scores[:, 0]}
