"""The figures of a sweep, as `sweep.json` holds them."""

import json
from collections.abc import Mapping
from typing import Any

from fedweave.store.result import Record

SWEEP_FORMAT = 1
BASELINES = ("alone", "pooled")


def show_value(value: Any) -> str:
    """As `--grid` takes it."""
    if value is None:
        return "default"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def show_settings(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={show_value(value)}" for key, value in settings.items()) or "the job as it is"


class SweptRun(Record):
    seed: int
    folder: str
    """Relative to the sweep's."""
    figures: dict[str, float] = {}
    """By name: "validation", "headline" (the metric as the run's verdict has it), the same for
    "alone" and "pooled", "test METRIC" (over all test rows in one list), "epsilon UNIT", "attack NAME",
    "baseline NAME", "bytes sent", "seconds"."""
    error: str | None = None


class Spread(Record):
    mean: float
    deviation: float | None
    """The sample standard deviation over the seeds. None for one seed."""
    runs: int


class Point(Record):
    settings: dict[str, Any]
    """The grid's values. None leaves a key as the job has it."""
    runs: list[SweptRun]
    figures: dict[str, Spread]


class Sweep(Record):
    format: int = SWEEP_FORMAT
    version: str
    task: str
    metric: str | None = None
    """The headline metric, which "validation" is. None until a run has finished."""
    higher_is_better: bool = True
    has_headline: bool = False
    """Whether its test figure is "headline". In a sweep of 0.2.0 it is "test METRIC"."""
    grid: dict[str, list[Any]]
    seeds: list[int]
    complete: bool
    points: list[Point]
    selected: int | None = None
    """The place in `points` of the best mean on validation rows."""
    warnings: list[str] = []
