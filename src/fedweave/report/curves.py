"""The learning curves, as SVG paths in a square of 100 by 100."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fedweave.report.axis import Axis, fitting_axis, linear_axis
from fedweave.report.figures import defined, metric_in_prose, metric_style
from fedweave.store.result import Curve, Result

TITLES = {"federated": "Federated", "refit": "Federated, refit", "pooled": "Pooled", "alone": "Alone"}
"""By a line's style, front to back."""
POINTS_PER_CHART = 6000


@dataclass(frozen=True)
class Training:
    style: str
    title: str
    curve: Curve

    @property
    def rounds(self) -> int:
        curve = self.curve
        return max(1, len(curve.train_loss), len(curve.validation_loss), len(curve.validation_metric)) - 1

    def at_best(self, series: str) -> float | None:
        values: list[float | None] = getattr(self.curve, series)
        return values[self.curve.best_round] if 0 <= self.curve.best_round < len(values) else None


@dataclass(frozen=True)
class Line:
    training: Training
    path: str
    best: tuple[float, float] | None


@dataclass(frozen=True)
class CurveChart:
    title: str
    hint: str
    lines: list[Line]
    """Back to front."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def trainings(result: Result) -> list[Training]:
    found = []
    for key, curve in result.curves.items():
        style, _, party = key.partition("/")
        title = TITLES.get(style, style) + (f": {party}" if party else "")
        found.append(Training(style if style in TITLES else "alone", title, curve))
    return sorted(found, key=lambda training: list(TITLES).index(training.style))


def curve_charts(result: Result) -> list[CurveChart]:
    """A chart for each series that has any value."""
    shown = trainings(result)
    charts = [
        _chart(
            shown,
            "validation_metric",
            f"Validation {metric_in_prose(result.metric)}",
            higher_is_better=result.higher_is_better,
            percent=metric_style(result.metric).scale == "percent",
        ),
        _chart(shown, "validation_loss", "Validation loss"),
        _chart(shown, "train_loss", "Training loss"),
    ]
    return [chart for chart in charts if chart]


def _chart(
    shown: list[Training], series: str, title: str, *, higher_is_better: bool = False, percent: bool = False
) -> CurveChart | None:
    values = [value for training in shown for value in getattr(training.curve, series) if defined(value)]
    if not values:
        return None
    last = max(1, *(training.rounds for training in shown))
    x = Axis(0, last, [tick for tick in linear_axis([0, last], steps=5, least_step=1).ticks if tick <= last])
    y = linear_axis(values, steps=5) if higher_is_better else fitting_axis(values)
    lines = []
    for training in reversed(shown):
        budget = max(40, POINTS_PER_CHART // len(shown)) if training.style == "alone" else POINTS_PER_CHART
        best_round = training.curve.best_round
        best = training.at_best(series)
        path = _path(getattr(training.curve, series), best_round, min(budget, 600), x, y)
        if path:
            mark = (x.place(best_round), round(100 - y.place(best), 2)) if defined(best) else None
            lines.append(Line(training, path, mark))
    hint = f"{'higher' if higher_is_better else 'lower'} is better" + (", log scale" if y.logarithmic else "")
    return CurveChart(title, hint, lines, x.labels(), y.labels(100, "%") if percent else y.labels())


def _path(values: Sequence[float | None], best_round: int, budget: int, x: Axis, y: Axis) -> str:
    """Thin a long curve to the extremes of each stretch, so spikes survive. A missing value leaves a gap."""
    width = max(1, math.ceil(2 * len(values) / budget))
    steps = []
    drawing = False
    for start in range(0, len(values), width):
        known = {i: value for i, value in enumerate(values[start : start + width], start) if defined(value)}
        if not known:
            drawing = False
            continue
        extremes = {min(known, key=known.__getitem__), max(known, key=known.__getitem__)}
        for index in sorted(extremes | (known.keys() & {0, best_round, len(values) - 1})):
            point = f"{x.place(index):g} {100 - y.place(known[index]):.1f}"
            steps.append(f"L{point}" if drawing else f"M{point}h0")  # h0 draws a lone point as a dot
            drawing = True
    return "".join(steps)
