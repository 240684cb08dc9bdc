"""One label with two or more classes, or several labels with two classes each."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional

from fedweave.data.schema import LabelSchema
from fedweave.job import Training
from fedweave.tasks.base import Metrics, Tally, Task, Totals, mean_of_defined
from fedweave.tasks.counting import class_metrics, class_tally, rank_metrics, rank_tally

_RARE = 0.2
"""A class is rare if it has less than this share of what it would have if all were equally common."""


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


class _Classes(Task):
    def __init__(self, labels: LabelSchema, training: Training) -> None:
        assert labels.classes is not None and labels.counts is not None
        self.classes = labels.classes
        self.label_count = len(self.classes)
        self.width = self.label_count if self.label_count > 1 else len(self.classes[0])
        self.ranked = len(self.classes[0]) == 2
        self.weights = torch.tensor(np.array([class_weights(count, training.class_weight) for count in labels.counts]))
        self.metric_names = (
            "accuracy",
            "macro_f1",
            *(("auc", "average_precision", "ks") if self.ranked else ()),
        )
        self.metric = training.metric or ("auc" if self.ranked else "accuracy")

    def _tallies(self, predicted: np.ndarray, positive: np.ndarray, y: np.ndarray, exact: bool) -> dict[str, Tally]:
        tallies = {"classes": class_tally(predicted, y, len(self.classes[0]), exact=exact)}
        return tallies | ({"ranks": rank_tally(positive, y, exact=exact)} if self.ranked else {})

    def measure(self, totals: Totals) -> Metrics:
        """With several labels, each metric is the mean over those for which it is defined."""
        by_label = [
            class_metrics(counts) | (rank_metrics(totals["ranks"][label]) if self.ranked else {})
            for label, counts in enumerate(totals["classes"])
        ]
        return {name: mean_of_defined(metrics[name] for metrics in by_label) for name in self.metric_names}


class Classification(_Classes):
    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, y[:, 0].long(), self.weights[0].to(outputs), reduction="sum")

    def scores(self, outputs: Tensor) -> np.ndarray:
        return outputs.detach().cpu().double().softmax(dim=1).numpy()

    def guess(self) -> np.ndarray:
        return np.full(self.width, 1 / self.width)

    def tallies(self, scores: np.ndarray, y: np.ndarray, *, exact: bool) -> dict[str, Tally]:
        return self._tallies(scores.argmax(axis=1)[:, None], scores[:, -1:], y, exact)

    def columns(self, scores: np.ndarray, labels: Sequence[str]) -> dict[str, pa.Array | np.ndarray]:
        names = self.classes[0]
        prediction = pa.array(names).take(scores.argmax(axis=1))
        return {"prediction": prediction} | {f"score_{name}": scores[:, index] for index, name in enumerate(names)}


class MultiLabel(_Classes):
    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        negative, positive = self.weights.to(outputs).T
        weight = torch.where(y == 1, positive, negative) * ~y.isnan()
        targets = (y == 1).to(outputs)
        return functional.binary_cross_entropy_with_logits(outputs, targets, weight, reduction="sum") / self.width

    def scores(self, outputs: Tensor) -> np.ndarray:
        return outputs.detach().cpu().double().sigmoid().numpy()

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
