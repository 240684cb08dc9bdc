"""Measures forecasts against the truth: overall, in blocks of time, and by horizon.

Errors are pooled over sensors and horizons, in the readings' own units.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor

from fedweave.core.evaluation import TestRows
from fedweave.core.outcome import RunOutcome
from fedweave.data.splits import TEST
from fedweave.features.forecasting.data import Series
from fedweave.features.forecasting.settings import STEP
from fedweave.tasks.base import Metrics, Tally, Task, Totals

_FEWEST_BLOCKS = 20
_PLOTTED_STEPS = 300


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


def _tested(series: Series) -> np.ndarray:
    """A mask of the origins with a forecast for a test step."""
    return np.any(series.span.splits(series.predicted) == TEST, axis=1)


def _blocks(series: Series, values: np.ndarray) -> np.ndarray:
    """A row for each stretch of test steps. Errors close in time go together, so only whole stretches are resampled."""
    tested = values.reshape(series.shape)[_tested(series)].reshape(-1, series.shape[1] * series.horizon)
    length = int(np.clip(len(tested) // _FEWEST_BLOCKS, 1, series.history + series.horizon))
    padded = np.pad(tested, ((0, -len(tested) % length), (0, 0)), constant_values=np.nan)
    return padded.reshape(-1, length * tested.shape[1])


def test_blocks(run: RunOutcome) -> tuple[dict[str, TestRows], TestRows]:
    """Of each party, and of all together."""
    each = {}
    for name, data in run.parties.items():
        scores = {arm: _blocks(data.content, one[name]) for arm, one in run.scores.items()}
        each[name] = TestRows(_blocks(data.content, data.content.truth(TEST)), scores)
    together = {arm: np.hstack([rows.scores[arm] for rows in each.values()]) for arm in run.scores}
    return each, TestRows(np.hstack([rows.y for rows in each.values()]), together)


def _listed(values: np.ndarray) -> list[float | None]:
    return [None if math.isnan(value) else float(f"{value:.6g}") for value in values.tolist()]


def _errors(metric: str, forecasts: np.ndarray, truth: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    power = 1 if metric == "mae" else 2
    counts = np.isfinite(truth).sum(axis=axes)
    sums = np.nansum(abs(forecasts - truth) ** power, axis=axes)
    return np.divide(sums, counts, np.full(sums.shape, np.nan), where=counts > 0) ** (1 / power)


def details(run: RunOutcome) -> dict[str, Any]:
    """The models are the arms and, by their titles, the variants."""
    first = next(iter(run.parties.values()))
    metric = run.ending.config.task.metric
    series = first.content
    tested = _tested(first.content)
    found: dict[str, Any] = {"period": run.ending.model.notes["period"], "steps": str(series.span)}

    def joined(scores: dict[str, np.ndarray]) -> np.ndarray:
        return np.hstack([scores[name].reshape(data.content.shape)[tested] for name, data in run.parties.items()])

    truth = joined({name: data.content.truth(TEST) for name, data in run.parties.items()})
    if np.isnan(truth).all():
        return found
    models: dict[str, np.ndarray] = {arm: joined(scores) for arm, scores in run.scores.items()}
    for title in run.ending.fit.variants:
        models[title] = joined({name: one.fit.variants[title] for name, one in run.trained.items()})
    sensors = [sensor for data in run.parties.values() for sensor in data.ids.to_pylist()]
    by_sensor = {name: _errors(metric, forecasts, truth, (0, 2)) for name, forecasts in models.items()}
    ranked = np.argsort(by_sensor["federated"])[: np.isfinite(by_sensor["federated"]).sum()]
    shown = np.flatnonzero(series.predicted[tested, -1] < len(series.readings))[-_PLOTTED_STEPS:]
    labels = first.key_columns[STEP].dictionary.take(series.predicted[tested, -1][shown])  # type: ignore[index]
    return found | {
        "by_horizon": {name: _listed(_errors(metric, one, truth, (0, 1))) for name, one in models.items()},
        "sensors": sensors,
        "by_sensor": {name: _listed(errors) for name, errors in by_sensor.items()},
        "plotted": [labels[0].as_py(), labels[-1].as_py()] if len(labels) else [],
        "examples": {
            kind: {
                "sensor": sensors[index],
                "truth": _listed(truth[shown, index, -1]),
                "forecast": _listed(models["federated"][shown, index, -1]),
            }
            for index, kind in {ranked[-1]: "worst", ranked[(len(ranked) - 1) // 2]: "median"}.items()
        },
    }
