"""Per task: the loss, the metrics and the form of a prediction."""

from fedweave.data.schema import LabelSchema
from fedweave.settings.tables import Training
from fedweave.tasks.base import Task
from fedweave.tasks.classification import classification
from fedweave.tasks.regression import Regression

__all__ = ["Task", "standard_task"]


def standard_task(labels: LabelSchema, training: Training, *, regression: bool) -> Task:
    return Regression(labels, training) if regression else classification(labels, training)
