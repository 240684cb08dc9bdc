"""Exact test metrics and paired intervals. A local run computes them outside the roles."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedweave.data.cells import Words
from fedweave.data.labels import class_key, merge_classes
from fedweave.data.party import PartyData
from fedweave.data.schema import LabelSchema
from fedweave.data.splits import TEST
from fedweave.runs.finished import Finished
from fedweave.store.result import ARMS, Arm, Comparison, Difference, Metrics, Tolerance
from fedweave.tasks import Task

DEFAULT_TOLERANCE = 0.02
DEFAULT_ERROR_TOLERANCE = 0.05
"""For an error, as a share of the pooled one."""


@dataclass(frozen=True)
class TestRows:
    """Labelled test rows, and each arm's scores for them."""

    y: np.ndarray
    scores: dict[Arm, np.ndarray]

    def metrics(self, task: Task) -> dict[Arm, Metrics]:
        return {arm: task.metrics(self.scores[arm], self.y) for arm in ARMS if arm in self.scores}

    def compare(self, task: Task, seed: int) -> Comparison | None:
        """Federated against each baseline, every arm being measured on the same resamples of the rows."""
        baselines: list[Arm] = [arm for arm in self.scores if arm != "federated"]
        if not baselines:
            return None
        count, rng = len(self.y), np.random.default_rng(seed)
        tallies = [task.tallies(self.scores[arm], self.y, exact=True) for arm in baselines]
        tallies.append(task.tallies(self.scores["federated"], self.y, exact=True))

        def differences(weights: np.ndarray | None) -> np.ndarray:
            totals = ({name: tally.total(weights) for name, tally in arm.items()} for arm in tallies)
            metrics = np.array([task.measure(total)[task.metric] for total in totals], float)
            # Rounding can lean the same way in every resample, and is still no difference.
            return np.where(np.isclose(metrics[-1], metrics[:-1], rtol=1e-6, atol=0), 0, metrics[-1] - metrics[:-1])

        observed = differences(None)
        if np.isnan(observed).any():
            return Comparison()
        draws = range(1000 if count <= 20_000 else 200)
        resampled = np.array(
            [differences(np.bincount(rng.integers(count, size=count), minlength=count)) for _ in draws]
        )
        found = zip(baselines, observed, resampled.T, strict=True)
        return Comparison(**{f"against_{arm}": _difference(value, drawn, task.sign) for arm, value, drawn in found})


def _difference(value: float, resampled: np.ndarray, sign: int) -> Difference:
    low, high = np.nanquantile(resampled, [0.025, 0.975])
    if low <= 0 <= high:
        return Difference(value=value, low=low, high=high, outcome="unclear")
    return Difference(value=value, low=low, high=high, outcome="better" if sign * low > 0 else "worse")


def rows_to_test(
    parties: Mapping[str, PartyData], labels: LabelSchema, scores: Mapping[Arm, Mapping[str, np.ndarray]]
) -> tuple[dict[str, TestRows], TestRows]:
    """Of each party, and of all together."""
    if labels.classes is not None:
        # Classes that only test rows have count as misses, under one numbering for all parties.
        classes = []
        for index, known in enumerate(labels.classes):
            columns = (data.labels[index] for data in parties.values())
            names = merge_classes(name for one in columns if isinstance(one, Words) for name in one.names.to_pylist())
            keys = set(map(class_key, known))
            classes.append([*known, *(name for name in names if class_key(name) not in keys)])
        labels = LabelSchema(classes=classes)
    each = {}
    for name, data in parties.items():
        rows = data.rows(TEST)
        each[name] = TestRows(labels.encode(data.labels)[rows], {arm: scores[arm][name][rows] for arm in scores})
    return each, stacked(each.values())


def stacked(parts: Collection[TestRows]) -> TestRows:
    scores = {arm: np.vstack([rows.scores[arm] for rows in parts]) for arm in next(iter(parts)).scores}
    return TestRows(np.vstack([rows.y for rows in parts]), scores)


def judge_gap(task: Task, gap: Difference, pooled: float, declared: float | None) -> Tolerance:
    default = DEFAULT_TOLERANCE if task.sign > 0 else DEFAULT_ERROR_TOLERANCE * pooled
    allowed = default if declared is None else declared
    met, *ends = (task.sign * value >= -allowed - 1e-12 for value in (gap.value, gap.low, gap.high))
    return Tolerance(value=allowed, declared=declared is not None, met=met, certain=ends == [met, met])


@dataclass(frozen=True)
class Verdict:
    """The test metrics of some rows, and how the arms compare on them."""

    test: dict[Arm, Metrics]
    comparison: Comparison | None = None
    rows: int | None = None
    """How many those are, if not all of the party's test rows."""


@dataclass(frozen=True)
class Measured:
    overall: Verdict
    parties: dict[str, Verdict]
    details: dict[str, Any] = field(default_factory=dict)
    """For the result, by topic."""
    variants: dict[str, Metrics] = field(default_factory=dict)
    """Of baselines that no role trains, by a readable name."""


def measure(run: Finished, each: Mapping[str, TestRows], together: TestRows) -> Measured:
    task, seed = run.ending.recipe.task, run.job.seed
    overall = Verdict(together.metrics(task), together.compare(task, seed))
    parties = {
        name: Verdict(rows.metrics(task), rows.compare(task, seed) if len(each) > 1 else overall.comparison)
        for name, rows in each.items()
    }
    return Measured(overall, parties, task.details(together.scores["federated"], together.y, run.job.report))
