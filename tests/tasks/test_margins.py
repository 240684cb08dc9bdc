"""Trees and linear models get from arrays what a network gets from tensors."""

import numpy as np
import pytest
import torch

from fedweave.data.masses import Weighing
from fedweave.data.schema import LabelSchema, Scaling
from fedweave.settings.tables import Training
from fedweave.tasks import standard_task

ROWS = 40


def _classes(rng):
    return LabelSchema(classes=[list("abc")], counts=[[70, 25, 5]]), rng.integers(3, size=(ROWS, 1)).astype(float)


def _labels(rng):
    return LabelSchema(classes=[list("ab")] * 2, counts=[[95, 5], [50, 50]]), rng.choice([0, 1, np.nan], (ROWS, 2))


def _bounds(rng):
    values = np.where(rng.random((ROWS, 2)) < 0.2, np.nan, rng.normal(3, 2, (ROWS, 2)))
    sides = np.where(np.isnan(values), np.nan, rng.integers(-1, 2, values.shape))
    scalings = [Scaling(mean=3, deviation=2), Scaling(mean=-1, deviation=0.5)]
    return LabelSchema(scalings=scalings), np.hstack([values, sides])


@pytest.mark.parametrize("weighed", [False, True])
@pytest.mark.parametrize("case", [_classes, _labels, _bounds])
def test_losses_slopes_and_scores_are_those_of_a_network(case, weighed):
    rng = np.random.default_rng(0)
    labels, y = case(rng)
    if weighed:
        labels = labels.model_copy(update={"weighing": Weighing(mean=1.7)})
        y = np.column_stack([y, rng.uniform(0.1, 4, ROWS)])
    task = standard_task(labels, Training(class_weight="balanced"), regression=case is _bounds)
    outputs = rng.normal(0, 8, (ROWS, task.width))
    tensor = torch.tensor(outputs, requires_grad=True)
    loss = task.loss(tensor, torch.from_numpy(y))
    assert task.loss_of(outputs, y) == pytest.approx(loss.item(), rel=1e-12)
    assert task.loss_of(outputs[:0], y[:0]) == 0
    np.testing.assert_allclose(task.scores_of(outputs), task.scores(tensor), rtol=1e-12)
    if task.has_classes:
        slopes = torch.autograd.grad(loss, tensor)[0]
        np.testing.assert_allclose(task.loss_with_slopes(outputs, y)[1], slopes, atol=1e-12)
