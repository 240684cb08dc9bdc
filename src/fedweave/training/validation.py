"""Metrics over all parties' rows, from one secure sum that only the coordinator sees."""

import math
from collections.abc import Collection

import numpy as np

from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.crypto.rings import WIDE, Ring64
from fedweave.tasks import Task
from fedweave.tasks.base import MarginTask, Metrics, Totals
from fedweave.training.config import TrainingConfig
from fedweave.training.loop import Validation


def _joined(task: Task, y: np.ndarray, loss: float, tables: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([[task.row_weights(y).sum(), loss], *(table.ravel() for table in tables)])


class ValidationTotals:
    """Rank metrics come from histograms on a fixed grid, so they are approximate.

    Among several parties, each blurs its tallies first, so that no cell shows the score or error of a few rows.
    """

    def __init__(self, config: TrainingConfig, holders: Collection[str], tag: str = "validation totals") -> None:
        task = config.task
        self._task = task
        self._least = config.privacy.min_count if len(config.job.parties) > 1 else 1
        no_rows = task.tallies(np.zeros((0, task.width)), np.zeros((0, task.label_count)), exact=False)
        self._shapes = {name: tally.shape for name, tally in no_rows.items()}
        # Long tables hold counts. Short ones may hold errors of any size, and can afford the wide ring.
        ring = WIDE if sum(map(math.prod, self._shapes.values())) <= 64 else Ring64(fraction_bits=28)
        self.sum = SecureSum(tag, holders, ring, masked=config.privacy.secure_aggregation, shared=False)

    def vector(self, scores: np.ndarray, y: np.ndarray, loss: float = 0.0) -> np.ndarray:
        """Party: the tallies of its rows, and their summed loss."""
        task = self._task
        if self._least == 1:
            tables = [tally.total() for tally in task.tallies(scores, y, exact=False).values()]
            return _joined(task, y, loss, tables)
        rare = self._rare_labels(y)
        if len(rare) == task.label_count:
            return np.zeros(2 + sum(map(math.prod, self._shapes.values())))
        if len(rare):
            y = y.copy()
            y[:, rare] = np.nan
            loss = loss and self.loss(task.outputs_of(scores), y)
        return _joined(task, y, loss, task.blurred_totals(scores, y, self._least))

    def loss(self, outputs: np.ndarray, y: np.ndarray) -> float:
        """That of a network, which a user's task may have changed."""
        import torch

        return self._task.loss(torch.from_numpy(outputs), torch.from_numpy(y)).item()

    def _rare_labels(self, y: np.ndarray) -> np.ndarray:
        """Those to leave out of every table and of the loss, or the difference of two would show their few rows."""
        task = self._task
        if not task.hides_rare_labels:
            return np.zeros(0, int)
        return np.flatnonzero(np.count_nonzero(~np.isnan(y[:, : task.label_count]), axis=0) < self._least)

    def _tables(self, total: np.ndarray) -> Totals:
        tables = np.split(total[2:], np.cumsum([*map(math.prod, self._shapes.values())])[:-1])
        shaped = zip(self._shapes.items(), tables, strict=True)
        return {name: table.reshape(shape) for (name, shape), table in shaped}

    def metrics(self, total: np.ndarray) -> Metrics:
        return self._task.measure(self._tables(total))

    def measure(self, total: np.ndarray) -> Validation:
        """The metric is the headline one, if it may choose a round."""
        return Validation(self._task.validation_metric(self._tables(total)), float(total[1] / (total[0] or 1)))

    def collect(self, link: Link) -> Validation:
        return self.measure(self.sum.collect(link))


class MarginTotals(ValidationTotals):
    """Of trees."""

    def loss(self, outputs: np.ndarray, y: np.ndarray) -> float:
        assert isinstance(self._task, MarginTask)
        return self._task.loss_of(outputs, y)


def validate_scores(task: Task, scores: np.ndarray, y: np.ndarray, loss: float) -> Validation:
    """Where one role has all the labels."""
    return Validation(task.validation_metric(task.totals(scores, y)), loss / float(task.row_weights(y).sum()))
