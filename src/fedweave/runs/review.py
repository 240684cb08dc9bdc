"""What is found out about a trained model at each party, from that party's own rows. Nothing is sent."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fedweave.core.alerts import REASONS
from fedweave.core.attribution.base import Attributing, evenly, on_scale
from fedweave.core.card.figures import Figures, leading_score
from fedweave.core.intervals import calibrated, fewest_rows
from fedweave.core.outcome import RunOutcome
from fedweave.core.play import Predictor
from fedweave.core.whole_models import tree_inputs
from fedweave.data.drift import drift, profile
from fedweave.data.node_views import take_columns
from fedweave.data.party import PartyData, labelled_rows
from fedweave.data.splits import TEST, TRAIN
from fedweave.data.weights import in_unit
from fedweave.job.registry import feature_of
from fedweave.runs.alerts import about_reasons, attributed, queue_of, wording_of
from fedweave.runs.monitoring import labels_digest
from fedweave.runs.predict import reasoner
from fedweave.settings.base import Settings
from fedweave.store.card import Input, ModelCard, PartyCard
from fedweave.store.model import StoredModel
from fedweave.store.reference import Intervals, Reference, ScoreBands
from fedweave.store.result import PartyResult
from fedweave.tasks import Task
from fedweave.tasks.counting import band_counts, score_bands

_SHOWN_INPUTS = 12
_SHOWN_DRIFT = 5
_ROWS_TAKEN_APART = 300
"""Of all parties together."""
_MOST_OUTPUTS = 12
_DRIFT_ROWS = 10_000


def intervals_of(
    job: Settings, task: Task, model: StoredModel, data: PartyData, scores: np.ndarray
) -> Intervals | None:
    if not job.spec.labels_rows or job.extensions.task:
        return None
    return calibrated(feature_of(job).columns(task, model, data, scores), data, job.report.coverage)


def _about_intervals(name: str, intervals: Intervals | None) -> Iterator[str]:
    if intervals and None in intervals.half_widths.values():
        yield (
            f"{name} gets no intervals, since a coverage of {intervals.coverage:g} takes "
            f"{fewest_rows(intervals.coverage)} validation rows with an exact label, and it has "
            f"{min(intervals.rows.values())}; raise training.validation, or lower report.coverage"
        )


def _bands(task: Task, data: PartyData, scores: np.ndarray) -> ScoreBands | None:
    scored = leading_score(task, scores[data.asked & ~np.isnan(scores).any(axis=1)])
    if not len(scored):
        return None
    edges = score_bands(scored)
    return ScoreBands(edges=edges.tolist(), rows=band_counts(edges, scored).tolist())


def _leading(weights: Mapping[str, float], total: float, count: int) -> list[Input]:
    ordered = sorted((title for title in weights if weights[title] > 0), key=weights.__getitem__, reverse=True)
    return [Input(title=title, weight=weights[title] / total) for title in ordered[:count]]


class _Review:
    def __init__(self, run: RunOutcome) -> None:
        self.run = run
        self.feature = feature_of(run.job)
        self.columns: dict[str, Mapping[str, Any]] = {}
        self.cards: dict[str, PartyCard] = {}
        self.sizes = dict[str, Counter[str]]()
        """By party and input, the summed sizes of its contributions."""
        self.only: str | None = None

    def _weigh(self, predictor: Predictor, data: PartyData, scores: np.ndarray) -> list[int] | None:
        """Notes the `sizes`, and returns the background of trees."""
        trees = tree_inputs(predictor, in_unit(data, predictor.model.schema.weight_unit))
        background = trees.background().tolist() if trees else None
        scored = data.asked & ~np.isnan(scores).any(axis=1)
        rows = np.flatnonzero(scored & (data.split == TEST) if np.any(scored & (data.split == TEST)) else scored)
        rows = evenly(rows, max(_ROWS_TAKEN_APART // len(self.run.parties), 30))
        task = predictor.config.task
        if len(rows) < self.run.job.privacy.min_count or not (trees or isinstance(predictor.roles, Attributing)):
            return background
        sizes = self.sizes.setdefault(data.name, Counter())
        is_binary = task.has_classes and (task.label_count, task.width) == (1, 2)
        for column in [1] if is_binary else range(task.width)[:_MOST_OUTPUTS]:
            found = trees.attribution(background, rows, column) if trees else attributed(predictor, data, rows, column)
            if found and found.only:
                self.only = found.only
            elif found and found.scale != "logit":
                found = found.with_rest(on_scale(predictor.config, scores[rows], column))
            if found:
                sizes.update(dict(zip(found.names, np.abs(found.parts).sum(axis=0).tolist(), strict=True)))
        return background

    def party(self, name: str, measured: PartyResult) -> None:
        run = self.run
        data = run.parties[name]
        trained = run.trained[name]
        task = trained.config.task
        scores = trained.fit.prediction.scores
        self.columns[name] = self.feature.columns(task, trained.model, data, scores)
        if not self.columns[name]:
            return
        predictor = Predictor(trained.model, trained.config, self.feature.roles)
        reference = Reference(
            intervals=intervals_of(run.job, task, trained.model, data, scores),
            leaf_rows=self._weigh(predictor, data, scores),
            test=measured.test["federated"],
            test_rows=measured.counts.test,
            labels=labels_digest(trained.model, data),
            bands=_bands(task, data, scores),
        )
        model = replace(trained.model, reference=reference)
        run.trained = {**run.trained, name: replace(trained, model=model)}
        predictor = replace(predictor, model=model)
        queue = queue_of(predictor, reasoner, data, trained.fit.prediction)
        if queue:
            run.queues[name] = queue
        run.warnings += about_reasons(name, queue)
        if run.job.report.changes("coverage"):
            run.warnings += _about_intervals(name, reference.intervals)
        widths = reference.intervals.half_widths if reference.intervals else {}
        self.cards[name] = PartyCard(
            unlabelled=int(np.sum(data.asked & ~labelled_rows(data.labels)) if data.labels else data.asked.sum()),
            unscored=int(np.sum(data.asked & np.isnan(scores).any(axis=1))),
            alerts=len(queue.rows) if queue else None,
            half_widths={column: width and float(f"{width:.2g}") for column, width in widths.items()},
        )

    def _inputs(self, names: list[str]) -> dict[str, Any]:
        run = self.run
        sizes = sum((self.sizes.get(name, Counter()) for name in names), Counter[str]())
        queues = [run.queues[name] for name in names if name in run.queues]
        alerts = [reasons[:REASONS] for queue in queues for reasons in queue.reasons]
        if sizes:
            found = _leading(sizes, sizes.total(), _SHOWN_INPUTS)
        elif any(alerts) and len(alerts) >= run.job.privacy.min_count:
            found = _leading(Counter(one for reasons in alerts for one in reasons), len(alerts), _SHOWN_INPUTS)
        else:
            return {}
        largest = max(names, key=lambda name: len(run.parties[name].ids))
        wording = wording_of(run.trained[largest].config, run.parties[largest], None)
        inputs = [Input(title=wording.title(one.title), weight=one.weight) for one in found]
        return {"inputs": inputs, "inputs_by": "contribution" if sizes else "alerts", "inputs_of": self.only}

    def _drift(self, names: list[str]) -> list[Input]:
        largest = dict[str, float]()
        for name in names:
            data = self.run.parties[name]
            trained = self.run.trained[name]
            features = trained.model.schema.features
            rows = [evenly(np.flatnonzero(data.rows(split)), _DRIFT_ROWS) for split in (TRAIN, TEST)]
            if min(map(len, rows)) >= self.run.job.privacy.min_count:
                before, now = (take_columns(data.columns, one) for one in rows)
                wording = wording_of(trained.config, data, None)
                for column, index in drift(profile(before, features), now, features).items():
                    largest[wording.title(column)] = max(index, largest.get(wording.title(column), 0))
        return _leading(largest, 1, _SHOWN_DRIFT)

    def card(self) -> ModelCard:
        """Where each party has a task of its own, the figures are the first one's."""
        run = self.run
        spec = run.job.spec
        names = [name for name in self.cards if run.parties[name].labels and not spec.own_labels]
        names = names if spec.shares_model else names[:1]
        if not names:
            return ModelCard(parties=self.cards)
        parties = [(run.parties[name], run.trained[name], self.columns[name]) for name in names]
        figures = Figures.of(parties, run.job.privacy.min_count)
        return ModelCard(
            parties=self.cards,
            measured_at=names,
            outcome=figures.outcome,
            splits=list(figures.splits()),
            periods=list(figures.periods()),
            groups=list(figures.by_column()) if run.job.report.by else [],
            calibration=list(figures.calibration()),
            drift=self._drift(names),
            **self._inputs(names),
        )


def review(run: RunOutcome, measured: Mapping[str, PartyResult]) -> ModelCard | None:
    """Also gives each model of the run its `Reference`, and the run its queues of alerts."""
    if not run.job.spec.labels_rows:
        return None
    found = _Review(run)
    for name, party in measured.items():
        found.party(name, party)
    return found.card()
