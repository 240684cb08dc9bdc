"""The page's charts: learning curves, and intervals of federated minus a baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fedweave.report.figures import defined, metric_in_prose, metric_style
from fedweave.report.panels import Axis, fitting_axis, linear_axis
from fedweave.report.scope import Baseline, against, lacks_alone, solitary
from fedweave.store.result import Curve, Difference, PartyResult, Result

SHOWN_PARTIES = 12
"""A list of parties that is longer than this is folded."""

TITLES = {"federated": "Federated", "refit": "Federated, refit", "pooled": "Pooled", "alone": "Alone"}
"""By a line's style, front to back."""
POINTS_PER_CHART = 6000


@dataclass(frozen=True)
class IntervalRow:
    name: str
    baseline: float | None
    federated: float | None
    difference: Difference | None
    note: str


@dataclass(frozen=True)
class IntervalChart:
    baseline: Baseline
    overall: IntervalRow | None
    """None where the result holds one party, whose row says the same."""
    parties: list[IntervalRow]
    """In the job's order; or, in a list long enough to be folded, with those that were hurt first."""
    axis: Axis
    ticks: list[tuple[float, str]]
    limit: float | None
    """The difference at which the tolerance is used up."""


def interval_chart(result: Result, baseline: Baseline) -> IntervalChart | None:
    """None where there is no interval to draw."""
    overall = _row("All parties", result, result, baseline) if len(result.parties) > 1 else None
    parties = [_row(name, party, result, baseline) for name, party in result.parties.items() if baseline in party.test]
    differences = [row.difference for row in [overall, *parties] if row and row.difference]
    if not differences or (solitary(result) and baseline != "previous"):
        return None
    direction = 1 if result.higher_is_better else -1
    if len(parties) > SHOWN_PARTIES:
        parties.sort(key=lambda row: _urgency(row.difference, direction))
    limit = -direction * result.tolerance.value if baseline == "pooled" and result.tolerance else None
    ends = [end for each in differences for end in (each.low, each.value, each.high)]
    axis = linear_axis([0, limit or 0, *ends])
    ticks = axis.labels(100 if metric_style(result.metric).scale == "percent" else 1)
    if max(len(label) for _, label in ticks) * len(ticks) > 24:  # too wide: keep zero and every other tick
        ticks = ticks[axis.ticks.index(0) % 2 :: 2]
    return IntervalChart(baseline, overall, parties, axis, ticks, limit)


def _urgency(difference: Difference | None, direction: int) -> tuple[int, float]:
    if difference is None:
        return 2, 0
    return int(difference.outcome != "worse"), direction * difference.value


def _row(name: str, scope: Result | PartyResult, result: Result, baseline: Baseline) -> IntervalRow:
    difference = against(scope, baseline)
    if difference and not all(map(defined, (difference.low, difference.value, difference.high))):
        difference = None
    note = ""
    if isinstance(scope, PartyResult):
        if not scope.counts.test:
            note = "no labelled test rows"
        elif baseline == "alone" and scope.trained_alone is False:
            note = f"no {lacks_alone(result)} to train alone"
    before = scope.test.get(baseline, {})
    after = scope.test.get("federated", {})
    return IntervalRow(name, before.get(result.metric), after.get(result.metric), difference, note)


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
