"""One label with two or more classes, or several labels with two classes each."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import scipy

from fedweave.data.evening import evened_within_classes, without_rare_weights
from fedweave.data.schema import LabelSchema
from fedweave.settings.tables import Report, Training
from fedweave.tasks.base import MarginTask, Metrics, Tally, Task, Totals, mean_of_defined
from fedweave.tasks.counting import alert_metrics, class_metrics, class_tally, rank_curves, rank_metrics, rank_tally

if TYPE_CHECKING:
    from torch import Tensor

_RARE = 0.2
"""A class is rare if it has less than this share of what it would have if all were equally common."""
_ALERTS_BELOW = 0.2
"""Of two classes, one with less than this share of the training rows is measured at an alert budget unasked."""
_SOURCES: dict[str, tuple[str, Callable[[np.ndarray], Metrics]]] = {
    **dict.fromkeys(("accuracy", "macro_f1"), ("classes", class_metrics)),
    **dict.fromkeys(("auc", "average_precision", "ks"), ("ranks", rank_metrics)),
}
"""The tally from which each metric follows, and how."""
_USUAL_BUDGET = 0.05
_SHOWN_BUDGETS = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
_SHOWN_CLASSES = 30
_ALERT_METRICS = ("precision_at_budget", "recall_at_budget")


def _has_rare_class(counts: Sequence[float]) -> bool:
    return min(counts) < _ALERTS_BELOW * sum(counts)


def _class_of_alerts(counts: Sequence[float]) -> int:
    return int(np.argmin(counts)) if _has_rare_class(counts) else 1


_LACKING = 0.25
"""Validation rows that lack this share of the classes do not choose the round."""


def class_weights(counts: Sequence[int], rule: str) -> np.ndarray:
    """Weights that average 1 over the training rows.

    "balanced" gives every class the same total. "auto" takes the square root of that, and only where
    a class is rare: enough for it to be predicted, without drowning the others in false alarms.
    """
    present = np.array(counts) > 0
    shares = np.where(present, counts, 1) / max(sum(counts), 1)
    rare = present.any() and shares[present].min() < _RARE / present.sum()
    if not (rule == "balanced" or (rule == "auto" and rare)) or not present.any():
        return np.ones(len(counts))
    weights = np.where(present, shares ** (-1 if rule == "balanced" else -0.5), 1)
    return weights / np.sum(weights * shares * present)


def can_choose(classes: int, lacking: int) -> bool:
    """Whether validation rows that lack some of the training rows' classes still stand for them all."""
    return lacking < _LACKING * classes


class Classes(MarginTask):
    has_classes = True

    def __init__(self, labels: LabelSchema, training: Training) -> None:
        assert labels.classes is not None and labels.counts is not None
        self.classes = labels.classes
        self.label_count = len(self.classes)
        self.width = self.label_count if self.label_count > 1 else len(self.classes[0])
        self.counts = labels.counts
        self.ranked = len(self.classes[0]) == 2
        self.hides_rare_labels = self.ranked or labels.weighing is not None
        self.weighing = labels.weighing
        weighed = labels.weighed_counts or ()
        self.weights = np.array([class_weights(count, training.class_weight) for count in weighed])
        self.metric_names = (
            "accuracy",
            "macro_f1",
            *(("auc", "average_precision", "ks") if self.ranked else ()),
        )
        self.metric = training.metric or ("auc" if self.ranked else "accuracy")

    @abstractmethod
    def loss_with_slopes(self, outputs: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        """Also its derivative by each output."""

    def loss_of(self, outputs: np.ndarray, y: np.ndarray) -> float:
        return self.loss_with_slopes(outputs, y)[0]

    def _tallies(self, predicted: np.ndarray, positive: np.ndarray, y: np.ndarray, exact: bool) -> dict[str, Tally]:
        y, weights = self.apart(y)
        tallies = {"classes": class_tally(predicted, y, len(self.classes[0]), exact=exact)}
        tallies |= {"ranks": rank_tally(positive, y, exact=exact)} if self.ranked else {}
        column = None if weights is None else weights[:, None]
        return {name: replace(tally, weights=column) for name, tally in tallies.items()}

    def blurred_totals(self, scores: np.ndarray, y: np.ndarray, least: int) -> list[np.ndarray]:
        labels, weights = self.apart(y)
        if weights is None:
            return super().blurred_totals(scores, y, least)
        weights = without_rare_weights(weights, least)
        order = scores.T if self.label_count > 1 else [scores.argmax(axis=1) + scores[:, -1] / 2]
        evened = np.column_stack(
            [evened_within_classes(weights, *label, least) for label in zip(labels.T, order, strict=True)]
        )
        return [
            replace(tally, weights=np.tile(evened, tally.values.shape[1] // self.label_count)).blurred(least)
            for tally in self.tallies(scores, y, exact=False).values()
        ]

    def _label_metrics(self, totals: Totals, label: int) -> Metrics:
        return class_metrics(totals["classes"][label]) | (rank_metrics(totals["ranks"][label]) if self.ranked else {})

    def details(self, scores: np.ndarray, y: np.ndarray, report: Report) -> dict[str, Any]:
        if not (self.ranked and len(y)):
            return {}
        histograms = self.tallies(scores, y, exact=True)["ranks"].total()
        if self.label_count > 1:
            rows = np.count_nonzero(~np.isnan(self.apart(y)[0]), axis=0).tolist()
            return {"labels": [{"rows": n, **rank_metrics(one)} for n, one in zip(rows, histograms, strict=True)]}
        curves = rank_curves(histograms[0])
        return {"ranking": curves} if curves else {}

    def measure(self, totals: Totals) -> Metrics:
        """With several labels, each metric is the mean over those for which it is defined."""
        by_label = [self._label_metrics(totals, label) for label in range(len(totals["classes"]))]
        return {name: mean_of_defined(metrics[name] for metrics in by_label) for name in self.metric_names}

    def headline(self, tallies: Mapping[str, Tally], weights: np.ndarray | None) -> float | None:
        if self.metric not in _SOURCES:
            return super().headline(tallies, weights)
        name, metrics = _SOURCES[self.metric]
        return mean_of_defined(metrics(one)[self.metric] for one in tallies[name].total(weights))

    def validation_metric(self, totals: Totals) -> float | None:
        trained = np.array(self.counts) > 0
        validated = totals["classes"][:, 2, : trained.shape[1]] > 0
        lacking = (trained & ~validated).sum(axis=1)
        if not any(map(can_choose, trained.sum(axis=1), lacking)):
            return None
        return super().validation_metric(totals)


class Classification(Classes):
    alert_budget: float | None = None
    alert_class: int | None = 1
    """None where the training rows were not counted, so that the measured rows have to show which is rare."""

    def watch_alerts(self, budget: float | None) -> None:
        """Alerts are for the rare class if there is one, and else for the positive."""
        counts = self.counts[0]
        if self.ranked and (budget or _has_rare_class(counts)):
            self.alert_budget = budget or _USUAL_BUDGET
            self.alert_class = _class_of_alerts(counts)
            self.metric_names += _ALERT_METRICS

    def watch_alerts_uncounted(self, budget: float | None) -> None:
        """Where differential privacy hides whether a class is rare, alerts are measured in any case."""
        if self.ranked:
            self.alert_budget = budget or _USUAL_BUDGET
            self.alert_class = None
            self.metric_names = tuple(dict.fromkeys((*self.metric_names, *_ALERT_METRICS)))

    def _alerted(self, histogram: np.ndarray) -> int:
        return _class_of_alerts(histogram.sum(axis=1).tolist()) if self.alert_class is None else self.alert_class

    def _alerts(self, histogram: np.ndarray, budget: float) -> Metrics:
        return alert_metrics(histogram if self._alerted(histogram) else histogram[::-1, ::-1], budget)

    def _label_metrics(self, totals: Totals, label: int) -> Metrics:
        alerts = self._alerts(totals["ranks"][label], self.alert_budget) if self.alert_budget else {}
        return super()._label_metrics(totals, label) | alerts

    def details(self, scores: np.ndarray, y: np.ndarray, report: Report) -> dict[str, Any]:
        details = super().details(scores, y, report)
        names = self.classes[0]
        known = y[:, 0] < len(names)
        if known.any() and len(names) <= _SHOWN_CLASSES:
            cells = y[known, 0].astype(int) * len(names) + scores[known].argmax(axis=1)
            counts = np.bincount(cells, minlength=len(names) ** 2).reshape(len(names), -1)
            details["confusion"] = {"classes": names, "counts": counts.tolist()}
        if self.alert_budget and known.any():
            histogram = self.totals(scores, y)["ranks"][0]
            budgets = sorted({self.alert_budget, *(share for share in _SHOWN_BUDGETS if share * len(y) >= 5)})
            rows = [{"share": share, **self._alerts(histogram, share)} for share in budgets]
            alerted = names[self._alerted(histogram)]
            details["alerts"] = {"class": alerted, "budget": self.alert_budget, "budgets": rows}
        return details

    def loss(self, outputs: "Tensor", y: "Tensor") -> "Tensor":
        from fedweave.tasks.network_losses import of_classes

        y, weights = self.apart(y)
        if weights is None:
            return of_classes(outputs, y, self.weights, "sum")
        return self.weighed_sum(of_classes(outputs, y, self.weights, "none")[:, None], weights)

    def loss_with_slopes(self, outputs: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        classes = y[:, 0].astype(int)
        true = np.arange(len(y)), classes
        weights = self.weights[0, classes] * self.row_weights(y)
        logarithms = scipy.special.log_softmax(outputs, axis=1)
        errors = np.exp(logarithms)
        errors[true] -= 1
        return float(np.sum(weights * -logarithms[true])), errors * weights[:, None]

    def scores_of(self, outputs: np.ndarray) -> np.ndarray:
        return scipy.special.softmax(outputs, axis=1)

    def scores(self, outputs: "Tensor") -> np.ndarray:
        return outputs.detach().cpu().double().softmax(dim=1).numpy()

    def guess(self) -> np.ndarray:
        return np.full(self.width, 1 / self.width)

    def tallies(self, scores: np.ndarray, y: np.ndarray, *, exact: bool) -> dict[str, Tally]:
        return self._tallies(scores.argmax(axis=1)[:, None], scores[:, -1:], y, exact)

    def columns(self, scores: np.ndarray, labels: Sequence[str]) -> dict[str, pa.Array | np.ndarray]:
        names = self.classes[0]
        prediction = pa.array(names).take(scores.argmax(axis=1))
        return {"prediction": prediction} | {f"score_{name}": scores[:, index] for index, name in enumerate(names)}


class MultiLabel(Classes):
    def loss(self, outputs: "Tensor", y: "Tensor") -> "Tensor":
        from fedweave.tasks.network_losses import of_labels

        y, weights = self.apart(y)
        return self.weighed_sum(of_labels(outputs, y, self.weights), weights) / self.width

    def loss_with_slopes(self, outputs: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        labels = self.apart(y)[0]
        is_positive = labels == 1
        negative, positive = self.weights.T
        weights = np.where(is_positive, positive, negative) * ~np.isnan(labels)
        weights *= self.row_weights(y)[:, None] / self.width
        losses = np.logaddexp(0, np.where(is_positive, -outputs, outputs))
        return float(np.sum(weights * losses)), weights * (self.scores_of(outputs) - is_positive)

    def scores_of(self, outputs: np.ndarray) -> np.ndarray:
        return scipy.special.expit(outputs)

    def scores(self, outputs: "Tensor") -> np.ndarray:
        return outputs.detach().cpu().double().sigmoid().numpy()

    def outputs_of(self, scores: np.ndarray) -> np.ndarray:
        return scipy.special.logit(np.clip(scores, 1e-15, 1 - 1e-15, dtype=float))

    def guess(self) -> np.ndarray:
        return np.full(self.width, 0.5)

    def tallies(self, scores: np.ndarray, y: np.ndarray, *, exact: bool) -> dict[str, Tally]:
        return self._tallies((scores > 0.5).astype(int), scores, y, exact)

    def columns(self, scores: np.ndarray, labels: Sequence[str]) -> dict[str, pa.Array | np.ndarray]:
        columns = {}
        for label, names, column in zip(labels, self.classes, scores.T, strict=True):
            columns[f"prediction_{label}"] = pa.array(names).take((column > 0.5).astype(int))
            columns[f"score_{label}"] = column
        return columns


def classification(labels: LabelSchema, training: Training) -> Task:
    return (MultiLabel if len(labels.classes or ()) > 1 else Classification)(labels, training)
