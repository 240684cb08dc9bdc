"""The interval charts: federated minus a baseline, overall and for each party."""

from dataclasses import dataclass

from fedweave.report.axis import Axis, linear_axis
from fedweave.report.figures import defined, metric_style
from fedweave.report.scope import Baseline, against, lacks_alone, solitary
from fedweave.store.result import Difference, PartyResult, Result

SHOWN_PARTIES = 12
"""A list of parties that is longer than this is folded."""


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
