"""Validation metrics over all parties' rows, from one secure sum that only the coordinator sees."""

import math
from collections.abc import Collection

import numpy as np

from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.crypto.rings import WIDE, Ring64
from fedweave.tasks import Task


class Validation:
    def __init__(self, task: Task, validators: Collection[str], *, masked: bool) -> None:
        self._task = task
        no_rows = task.tallies(np.zeros((0, task.width)), np.zeros((0, task.label_count)), exact=False)
        self._shapes = {name: tally.shape for name, tally in no_rows.items()}
        # Long tables hold counts. Short ones may hold errors of any size, and can afford the wide ring.
        ring = WIDE if sum(map(math.prod, self._shapes.values())) <= 64 else Ring64(fraction_bits=28)
        self._sum = SecureSum("validation totals", validators, ring, masked=masked, shared=False)

    def contribute(self, link: Link, scores: np.ndarray, y: np.ndarray, loss: float = 0.0) -> None:
        """Party: send the tallies of its validation rows, and their summed loss."""
        tallies = self._task.tallies(scores, y, exact=False)
        self._sum.contribute(
            link, np.concatenate([[len(y), loss], *(tally.total().ravel() for tally in tallies.values())])
        )

    def collect(self, link: Link) -> tuple[float | None, float]:
        """Coordinator: the headline metric, if defined, and the mean loss."""
        total = self._sum.collect(link)
        (rows, loss), *tables = np.split(total, np.cumsum([2, *map(math.prod, self._shapes.values())])[:-1])
        totals = {name: table.reshape(shape) for (name, shape), table in zip(self._shapes.items(), tables, strict=True)}
        return self._task.measure(totals)[self._task.metric], float(loss / rows)
