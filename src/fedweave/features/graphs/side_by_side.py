"""Several tasks as one, each with labels and outputs of its own."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from fedweave.tasks.base import Metrics, Tally, Task, Totals, mean_of_defined


class SideBySide(Task):
    """A row counts in each task of which it has a label. Each metric is the mean over the tasks that define it."""

    def __init__(self, tasks: Sequence[Task], metric: str) -> None:
        self.tasks = tasks
        self.metric = metric
        self.width = sum(task.width for task in tasks)
        self.label_count = sum(task.label_count for task in tasks)
        self.has_classes = all(task.has_classes for task in tasks)
        self.metric_names = tuple(dict.fromkeys([*(name for task in tasks for name in task.metric_names), metric]))

    def blocks(self) -> Iterator[tuple[Task, slice, slice]]:
        """Each task, with its outputs and its labels."""
        output = 0
        label = 0
        for task in self.tasks:
            yield task, slice(output, output + task.width), slice(label, label + task.label_count)
            output = output + task.width
            label = label + task.label_count

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        losses = []
        for task, own, labels in self.blocks():
            rows = ~y[:, labels].isnan().all(dim=1)
            losses.append(task.loss(outputs[rows, own], y[rows, labels]))
        return torch.stack(losses).sum()

    def scores(self, outputs: Tensor) -> np.ndarray:
        return np.hstack([task.scores(outputs[:, own]) for task, own, _ in self.blocks()])

    def guess(self) -> np.ndarray:
        return np.concatenate([task.guess() for task in self.tasks])

    def tallies(self, scores: np.ndarray, y: np.ndarray, *, exact: bool) -> dict[str, Tally]:
        return {
            f"{index} {name}": tally
            for index, (task, own, labels) in enumerate(self.blocks())
            for name, tally in task.tallies(scores[:, own], y[:, labels], exact=exact).items()
        }

    def measure(self, totals: Totals) -> Metrics:
        each = [
            task.measure({key.partition(" ")[2]: one for key, one in totals.items() if key.startswith(f"{index} ")})
            for index, task in enumerate(self.tasks)
        ]
        return {name: mean_of_defined(metrics.get(name) for metrics in each) for name in self.metric_names}

    def columns(self, scores: np.ndarray, labels: Sequence[str]) -> dict[str, pa.Array | np.ndarray]:
        each = (task.columns(scores[:, own], labels[names]) for task, own, names in self.blocks())
        return {name: column for columns in each for name, column in columns.items()}
