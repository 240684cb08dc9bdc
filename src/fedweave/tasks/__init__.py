"""Per task: the loss, the metrics and the form of a prediction."""

from collections.abc import Callable

from fedweave.data.schema import LabelSchema
from fedweave.settings.tables import Training
from fedweave.tasks.base import Task
from fedweave.tasks.classification import classification
from fedweave.tasks.regression import Regression

TASKS: dict[str, Callable[[LabelSchema, Training], Task]] = {
    **dict.fromkeys(
        ("node-classification", "edge-classification", "graph-classification", "classification"), classification
    ),
    **dict.fromkeys(("node-regression", "graph-regression", "regression"), Regression),
}

__all__ = ["TASKS", "Task"]
