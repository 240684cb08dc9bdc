"""A task from a user's own package."""

import numpy as np
import pyarrow as pa
import torch

from fedweave.data.schema import LabelSchema
from fedweave.errors import InputError
from fedweave.own_code import made
from fedweave.settings.tables import Training
from fedweave.tasks.base import Task


def _try(task: Task) -> None:
    outputs = torch.zeros(2, task.width, requires_grad=True)
    y = np.zeros((2, task.label_count))
    loss = task.loss(outputs, torch.from_numpy(y))
    if loss.ndim or not loss.requires_grad:
        raise ValueError("loss() must give one number, the sum over the rows, as a function of the outputs")
    scores = task.scores(outputs.detach())
    if not isinstance(scores, np.ndarray) or scores.shape[0] != 2:
        raise ValueError("scores() must give a NumPy array with a row for each")
    pa.table(task.columns(scores, [f"label {number}" for number in range(task.label_count)]))
    measured = task.metrics(np.tile(task.guess(), (2, 1)), y)
    if task.metric not in measured or set(measured) != set(task.metric_names):
        raise ValueError("measure() must give each of metric_names, and metric must be one of them")
    none, two = (task.tallies(scores[:rows], y[:rows], exact=False) for rows in (0, 2))
    if [one.total().shape for one in none.values()] != [one.total().shape for one in two.values()]:
        raise ValueError("unless exact, the shapes of tallies() must not depend on the rows")


def own_task(code: str, labels: LabelSchema, training: Training) -> Task:
    task: Task = made(code, "extensions.task", Task, labels, training)
    try:
        with torch.enable_grad():
            _try(task)
    except Exception as error:
        raise InputError(f"extensions.task: {code} fails on made-up rows ({type(error).__name__}: {error})") from error
    return task
