"""From a model's outputs to the columns of `predictions.csv`, as the built-in tasks make them."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedweave.runs.exporting.graph import DOUBLE, INT64, STRING, Graph
from fedweave.store.model import StoredModel
from fedweave.tasks import Task
from fedweave.tasks.classification import Classification, MultiLabel
from fedweave.tasks.regression import Regression


def _columns(graph: Graph, task: Task, outputs: str) -> Iterator[tuple[int, str]]:
    """The type and the value of each of `task.columns`, in their order."""
    op = graph.op
    if isinstance(task, Classification):
        scores = op("Softmax", outputs, axis=1)
        yield STRING, op("Gather", np.array(task.classes[0], object), op("ArgMax", scores, axis=1, keepdims=0))
        yield from ((DOUBLE, op("Gather", scores, place, axis=1)) for place in range(task.width))
    elif isinstance(task, MultiLabel):
        for place, classes in enumerate(task.classes):
            score = op("Sigmoid", op("Gather", outputs, place, axis=1))
            yield STRING, op("Gather", np.array(classes, object), op("Cast", op("Greater", score, 0.5), to=INT64))
            yield DOUBLE, score
    else:
        assert isinstance(task, Regression)
        values = op("Add", op("Mul", outputs, task.deviations), task.means)
        yield from ((DOUBLE, op("Gather", values, place, axis=1)) for place in range(task.width))


def add_outputs(graph: Graph, task: Task, model: StoredModel, labels: Sequence[str], outputs: str) -> None:
    """`outputs` are `[rows, task.width]` of doubles."""
    names = task.columns(task.guess()[None], labels)
    columns = dict(zip(names, _columns(graph, task, outputs), strict=True))
    for name, (kind, value) in columns.items():
        graph.output(name, kind, value)
    intervals = model.reference.intervals
    for name, width in intervals.half_widths.items() if intervals else ():
        for end, operator in (("lower", "Sub"), ("upper", "Add")):
            value = graph.op(operator, columns[name][1], np.nan if width is None else float(width))
            graph.output(name.replace("prediction", end, 1), DOUBLE, value)
