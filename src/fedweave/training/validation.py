"""Metrics over all parties' rows, from one secure sum that only the coordinator sees."""

import math
from collections.abc import Collection

import numpy as np

from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.crypto.rings import WIDE, Ring64
from fedweave.store.checkpoint import LoopState
from fedweave.tasks.base import Metrics, Totals
from fedweave.training.config import TrainingConfig


class Validation:
    """Rank metrics come from histograms on a fixed grid, so they are approximate."""

    def __init__(self, config: TrainingConfig, holders: Collection[str], tag: str = "validation totals") -> None:
        self._task = task = config.task
        no_rows = task.tallies(np.zeros((0, task.width)), np.zeros((0, task.label_count)), exact=False)
        self._shapes = {name: tally.shape for name, tally in no_rows.items()}
        # Long tables hold counts. Short ones may hold errors of any size, and can afford the wide ring.
        ring = WIDE if sum(map(math.prod, self._shapes.values())) <= 64 else Ring64(fraction_bits=28)
        self.sum = SecureSum(tag, holders, ring, masked=config.privacy.secure_aggregation, shared=False)

    def vector(self, scores: np.ndarray, y: np.ndarray, loss: float = 0.0) -> np.ndarray:
        """Party: the tallies of its rows, and their summed loss."""
        tallies = self._task.tallies(scores, y, exact=False).values()
        return np.concatenate([[len(y), loss], *(tally.total().ravel() for tally in tallies)])

    def _tables(self, total: np.ndarray) -> Totals:
        tables = np.split(total[2:], np.cumsum([*map(math.prod, self._shapes.values())])[:-1])
        shaped = zip(self._shapes.items(), tables, strict=True)
        return {name: table.reshape(shape) for (name, shape), table in shaped}

    def metrics(self, total: np.ndarray) -> Metrics:
        return self._task.measure(self._tables(total))

    def measure(self, total: np.ndarray) -> tuple[float | None, float]:
        """The headline metric, if it may choose a round, and the mean loss."""
        return self._task.validation_metric(self._tables(total)), float(total[1] / total[0])

    def collect(self, link: Link) -> tuple[float | None, float]:
        return self.measure(self.sum.collect(link))


def is_best(state: LoopState, config: TrainingConfig, metric: float | None, loss: float) -> bool:
    """Whether the current round is the best so far, by the metric and then the loss. Notes any improvement.

    If the validation rows lack classes, each round counts as the best, as it does where there are no such rows.
    """
    if metric is None and config.task.has_classes:
        state.improved_in = state.round
        return True
    rank = [0.0 if metric is None else config.task.sign * metric, -loss]
    if rank[0] > state.best[0] or loss < state.lowest_loss * (1 - 1e-4):
        state.improved_in = state.round
        state.lowest_loss = min(loss, state.lowest_loss)
    beaten = rank > state.best
    state.best = max(rank, state.best)
    return beaten
