"""Forecasts of many sensors. Errors are pooled over sensors and horizons, in the readings' own units."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from torch import Tensor

from fedweave.tasks.base import Metrics, Tally, Task, Totals


class Forecasting(Task):
    """A row may hold any number of forecasts, so that those whose errors go together are resampled together."""

    metric_names = ("rmse", "mae")
    width = 1
    label_count = 1

    def __init__(self, metric: str | None) -> None:
        self.metric = metric or "rmse"

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        errors = (outputs - y.nan_to_num()).masked_fill(y.isnan(), 0)
        return (errors.abs() if self.metric == "mae" else errors.square()).sum()

    def scores(self, outputs: Tensor) -> np.ndarray:
        return outputs.detach().cpu().double().numpy()

    def guess(self) -> np.ndarray:
        return np.full(1, np.nan)

    def tallies(self, scores: np.ndarray, y: np.ndarray, *, exact: bool) -> dict[str, Tally]:
        known = ~np.isnan(y)
        errors = np.where(known, scores - y, 0)
        values = np.stack([known.sum(axis=1), np.square(errors).sum(axis=1), abs(errors).sum(axis=1)], axis=1)
        return {"errors": Tally(np.broadcast_to(np.arange(3), values.shape), values, (3,))}

    def measure(self, totals: Totals) -> Metrics:
        count, squares, distances = totals["errors"].tolist()
        return (
            {"rmse": (squares / count) ** 0.5, "mae": distances / count} if count else dict.fromkeys(self.metric_names)
        )

    def columns(self, scores: np.ndarray, labels: Sequence[str]) -> dict[str, pa.Array | np.ndarray]:
        return {"prediction": scores[:, 0]}
