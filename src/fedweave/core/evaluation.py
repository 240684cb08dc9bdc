"""Exact test metrics and paired intervals. A local run computes them outside the roles."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any

import numpy as np

from fedweave.core.outcome import RunOutcome
from fedweave.data.cells import Words
from fedweave.data.labels import class_key, merge_classes
from fedweave.data.party import PartyData
from fedweave.data.schema import LabelSchema
from fedweave.data.splits import TEST
from fedweave.store.result import ACROSS_ROWS, ARMS, Arm, Comparison, Difference, Metrics, PartyVerdict, Tolerance
from fedweave.tasks import Task

DEFAULT_TOLERANCE = 0.02
DEFAULT_ERROR_TOLERANCE = 0.05
"""For an error, as a share of the pooled one."""


@dataclass(frozen=True)
class Resampled:
    """Federated minus each baseline in the headline metric. NaN where that is undefined."""

    baselines: list[Arm]
    observed: np.ndarray
    draws: np.ndarray
    """`[num_resamples, num_baselines]`."""

    def comparison(self, sign: int) -> Comparison | None:
        if not self.baselines:
            return None
        if np.isnan(self.observed).any():
            return Comparison()
        found = zip(self.baselines, self.observed, self.draws.T, strict=True)
        return Comparison(**{f"against_{arm}": _difference(value, drawn, sign) for arm, value, drawn in found})


@dataclass(frozen=True)
class TestRows:
    """Labelled test rows, and each arm's scores for them."""

    y: np.ndarray
    scores: dict[Arm, np.ndarray]
    party: np.ndarray | None = None
    """For the rows of several parties, the number of each row's."""

    def some(self, chosen: np.ndarray) -> "TestRows":
        scores = {arm: one[chosen] for arm, one in self.scores.items()}
        return TestRows(self.y[chosen], scores, None if self.party is None else self.party[chosen])

    def by_party(self) -> list["TestRows"]:
        """Without the parties that have no row."""
        return [self] if self.party is None else [self.some(self.party == one) for one in np.unique(self.party)]

    def metrics(self, task: Task) -> dict[Arm, Metrics]:
        return {arm: task.metrics(self.scores[arm], self.y) for arm in ARMS if arm in self.scores}

    def resampled(self, task: Task, seed: int) -> Resampled:
        """Every arm is measured on the same resamples of the rows."""
        baselines: list[Arm] = [arm for arm in self.scores if arm != "federated"]
        no_draws = np.zeros((0, len(baselines)))
        if not baselines:
            return Resampled(baselines, np.zeros(0), no_draws)
        count = len(self.y)
        rng = np.random.default_rng(seed)
        tallies = [task.tallies(self.scores[arm], self.y, exact=True) for arm in baselines]
        tallies.append(task.tallies(self.scores["federated"], self.y, exact=True))

        def differences(resamples: Iterable[np.ndarray | None]) -> np.ndarray:
            metrics = np.array([[task.headline(arm, weights) for arm in tallies] for weights in resamples], float)
            federated = metrics[:, -1:]
            others = metrics[:, :-1]
            # Rounding can lean the same way in every resample, and is still no difference.
            return np.where(np.isclose(federated, others, rtol=1e-6, atol=0), 0, federated - others)

        (observed,) = differences([None])
        if np.isnan(observed).any():
            return Resampled(baselines, observed, no_draws)
        draws = range(1000 if count <= 20_000 else 200)
        resamples = (np.bincount(rng.integers(count, size=count), minlength=count) for _ in draws)
        return Resampled(baselines, observed, differences(resamples))

    def compare(self, task: Task, seed: int) -> Comparison | None:
        """Federated against each baseline, with no row ranked against another party's."""
        parts = self.by_party()
        if task.metric not in ACROSS_ROWS or len(parts) < 2:
            return self.resampled(task, seed).comparison(task.sign)
        return _mean_resampled(parts, [rows.resampled(task, seed) for rows in parts], task).comparison(task.sign)


def _weighed_mean(values: np.ndarray, parts: Sequence[TestRows], task: Task) -> np.ndarray:
    """Over the last axis, which has an entry for each of `parts`, and without the entries that are NaN."""
    weights = np.where(np.isnan(values), 0, [task.row_weights(rows.y).sum() for rows in parts])
    with np.errstate(invalid="ignore"):
        return np.nansum(values * weights, axis=-1) / weights.sum(axis=-1)


def _mean_resampled(parts: Sequence[TestRows], each: Sequence[Resampled], task: Task) -> Resampled:
    """Each party's rows were resampled among themselves."""
    defined = [(rows, one) for rows, one in zip(parts, each, strict=True) if len(one.draws)]
    if not defined:
        return each[0]
    parts = [rows for rows, _ in defined]
    count = min(len(one.draws) for _, one in defined)
    observed = np.stack([one.observed for _, one in defined], axis=-1)
    # Parties of one size drew the same resamples, which the shift pairs anew.
    draws = np.stack([np.roll(one.draws[:count], shift, axis=0) for shift, (_, one) in enumerate(defined)], axis=-1)
    return Resampled(each[0].baselines, _weighed_mean(observed, parts, task), _weighed_mean(draws, parts, task))


def _difference(value: float, resampled: np.ndarray, sign: int) -> Difference:
    low, high = np.nanquantile(resampled, [0.025, 0.975])
    if low <= 0 <= high:
        return Difference(value=value, low=low, high=high, outcome="unclear")
    return Difference(value=value, low=low, high=high, outcome="better" if sign * low > 0 else "worse")


def party_verdict(gain: Difference, sign: int, verdicts: int) -> PartyVerdict:
    """Among many parties one would gain by chance, so each interval is widened by Bonferroni's rule.

    The bootstrap has too few draws for so far a tail, so its interval is stretched as a normal one would be.
    """
    level = 1 - (1 - gain.level) / verdicts
    wide, usual = (NormalDist().inv_cdf((1 + one) / 2) for one in (level, gain.level))
    low, high = (end + (end - gain.value) * (wide / usual - 1) for end in (gain.low, gain.high))
    if low <= 0 <= high:
        unclear = Difference(value=gain.value, low=low, high=high, outcome="unclear", level=level)
        return PartyVerdict(outcome="no clear gain", difference=unclear)
    is_gain = sign * low > 0
    clear = Difference(value=gain.value, low=low, high=high, outcome="better" if is_gain else "worse", level=level)
    return PartyVerdict(outcome="worth it" if is_gain else "worse", difference=clear)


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
        labels = LabelSchema(classes=classes, weighing=labels.weighing)
    each = {}
    has_bounds = any(data.sides is not None for data in parties.values())
    for name, data in parties.items():
        rows = data.rows(TEST)
        y = labels.targets(data, with_sides=has_bounds)
        each[name] = TestRows(y[rows], {arm: scores[arm][name][rows] for arm in scores})
    return each, stacked(each.values())


def stacked(parts: Collection[TestRows]) -> TestRows:
    scores = {arm: np.vstack([rows.scores[arm] for rows in parts]) for arm in next(iter(parts)).scores}
    party = np.repeat(np.arange(len(parts)), [len(rows.y) for rows in parts])
    return TestRows(np.vstack([rows.y for rows in parts]), scores, party)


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
    within: Verdict | None = None
    """As `overall`, with each party's rows ranked among themselves. None where that is the same."""


def tolerance_of(run: RunOutcome, verdict: Verdict) -> Tolerance | None:
    task = run.ending.config.task
    if not (verdict.comparison and verdict.comparison.against_pooled):
        return None
    pooled = verdict.test["pooled"][task.metric] or 0.0
    return judge_gap(task, verdict.comparison.against_pooled, pooled, run.job.report.tolerance)


def _ranked_within(overall: dict[Arm, Metrics], parts: Sequence[TestRows], task: Task) -> dict[Arm, Metrics]:
    own = [rows.metrics(task) for rows in parts]
    test = {arm: dict(metrics) for arm, metrics in overall.items()}
    for arm, metrics in test.items():
        for name in metrics.keys() & ACROSS_ROWS:
            mean = float(_weighed_mean(np.array([one[arm][name] for one in own], float), parts, task))
            metrics[name] = None if np.isnan(mean) else mean
    return test


def measure(run: RunOutcome, each: Mapping[str, TestRows], together: TestRows) -> Measured:
    task = run.ending.config.task
    seed = run.job.seed
    all_resampled = together.resampled(task, seed)
    overall = Verdict(together.metrics(task), all_resampled.comparison(task.sign))
    resampled = {name: rows.resampled(task, seed) if len(each) > 1 else all_resampled for name, rows in each.items()}
    parties = {name: Verdict(rows.metrics(task), resampled[name].comparison(task.sign)) for name, rows in each.items()}
    details = task.details(together.scores["federated"], together.y, run.job.report)
    if len(each) < 2 or set(task.metric_names).isdisjoint(ACROSS_ROWS):
        return Measured(overall, parties, details)
    if task.metric not in ACROSS_ROWS:
        comparison = overall.comparison
    elif len(together.y) < sum(len(rows.y) for rows in each.values()):  # A row that two parties hold counts once.
        comparison = together.compare(task, seed)
    else:
        comparison = _mean_resampled(list(each.values()), list(resampled.values()), task).comparison(task.sign)
    within = Verdict(_ranked_within(overall.test, together.by_party(), task), comparison)
    return Measured(overall, parties, details, within=within)
