"""A task from another package, held to its contract before any training."""

import numpy as np

from fedweave.data.schema import LabelSchema
from fedweave.errors import InputError
from fedweave.job import Training
from fedweave.own_code import made
from fedweave.tasks.base import Task


def own_task(code: str, labels: LabelSchema, training: Training) -> Task:
    task: Task = made(code, "extensions.task", Task, labels, training)
    try:
        measured = task.metrics(np.tile(task.guess(), (2, 1)), np.zeros((2, task.label_count)))
        if task.metric not in measured or set(measured) != set(task.metric_names):
            raise ValueError("measure() must give each of metric_names, and metric must be one of them")
        task.tallies(np.zeros((0, task.width)), np.zeros((0, task.label_count)), exact=False)
    except Exception as error:
        raise InputError(f"extensions.task: {code} fails on made-up rows ({type(error).__name__}: {error})") from error
    return task
