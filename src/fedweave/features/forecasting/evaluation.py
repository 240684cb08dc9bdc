"""Forecasts against the truth: in blocks of time for the intervals, and by horizon and sensor for the report."""

import math
from typing import Any

import numpy as np

from fedweave.core.evaluation import TestRows
from fedweave.core.outcome import RunOutcome
from fedweave.data.splits import TEST
from fedweave.features.forecasting.data import Series
from fedweave.features.forecasting.settings import STEP

_FEWEST_BLOCKS = 20
_PLOTTED_STEPS = 300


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
