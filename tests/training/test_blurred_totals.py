"""No total, and no difference of two, shows the label, error or weight of a few rows."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score, roc_auc_score

from fedweave.data.evening import without_rare_weights
from fedweave.data.layout import Sizes
from fedweave.data.masses import Mass, Weighing
from fedweave.data.pool import Pool
from fedweave.data.schema import LabelSchema, Scaling
from fedweave.data.weighing import pooled_weighing, weighed_classes, weighed_labels
from fedweave.errors import InputError
from fedweave.settings.tables import Privacy, Training
from fedweave.tasks.classification import Classification, MultiLabel
from fedweave.tasks.regression import Regression
from fedweave.training.validation import ValidationTotals

REPEATS = Weighing(whole=True, pooled=True)
TWO = LabelSchema(classes=[["0", "1"]], counts=[[50, 50]])


def totals(task):
    return ValidationTotals(SimpleNamespace(task=task, privacy=Privacy(), job=SimpleNamespace(parties="abc")), "abc")


def weighted_classes():
    return totals(Classification(TWO.model_copy(update={"weighing": REPEATS}), Training()))


def scored(positive):
    return np.column_stack([1 - positive, positive])


def test_a_party_with_too_few_rows_for_the_ranks_adds_nothing():
    summed = totals(Classification(TWO, Training()))
    assert not summed.vector(scored(np.full(4, 0.4)), np.ones((4, 1)), 3.0).any()
    assert summed.vector(scored(np.full(5, 0.4)), np.ones((5, 1)), 3.0)[:2].tolist() == [5, 3]
    assert summed.measure(summed.vector(scored(np.full(4, 0.4)), np.ones((4, 1)), 3.0)).metric is None


@pytest.mark.parametrize(
    "task",
    [
        Regression(LabelSchema(scalings=[Scaling(mean=1, deviation=2)] * 2), Training()),
        MultiLabel(LabelSchema(classes=[["0", "1"]] * 2, counts=[[50, 50]] * 2), Training()),
    ],
)
def test_a_label_with_few_rows_is_in_no_table_and_not_in_the_loss(task):
    rng = np.random.default_rng(0)
    outputs = torch.from_numpy(rng.normal(size=(40, 2)))
    y = rng.integers(2, size=(40, 2)).astype(float)
    y[4:, 1] = np.nan
    without = np.column_stack([y[:, 0], np.full(40, np.nan)])
    losses = [task.loss(outputs, torch.from_numpy(one)).item() for one in (y, without)]
    told = totals(task).vector(task.scores(outputs), y, losses[0])
    np.testing.assert_allclose(told, totals(task).vector(task.scores(outputs), without, losses[1]))
    assert told[1] == pytest.approx(losses[1])


def test_no_cell_of_a_tally_is_the_weight_of_a_lone_row_of_its_class():
    rng = np.random.default_rng(0)
    y = np.column_stack([rng.random(200) < 0.06, rng.uniform(1, 100, 200)])
    told = weighted_classes().vector(scored(rng.random(200)), y)
    assert np.abs(told[:, None] - y[:, 1]).min() > 1e-6
    assert told[2:11].reshape(3, 3)[2].sum() == pytest.approx(y[:, 1].sum())


def test_the_tallies_do_not_show_which_row_weighs_unlike_the_rest():
    rng = np.random.default_rng(0)
    scores, labels = scored(rng.random(60)), np.arange(60) % 2
    one, other = (weighted_classes().vector(scores, np.column_stack([labels, 1 + np.eye(60)[row]])) for row in (0, 1))
    np.testing.assert_allclose(one, other)


def test_blurred_metrics_stay_near_the_weighted_ones():
    rng = np.random.default_rng(0)
    labels = rng.random(2000) < 0.3
    positive = 1 / (1 + np.exp(1 - 2 * labels + rng.normal(size=2000)))
    weights = rng.lognormal(size=2000) * np.where(labels, 1, 20) * (0.1 + positive)
    summed = weighted_classes()
    found = summed.metrics(summed.vector(scored(positive), np.column_stack([labels, weights])))
    assert found["auc"] == pytest.approx(roc_auc_score(labels, positive, sample_weight=weights), abs=0.002)
    assert found["accuracy"] == pytest.approx(accuracy_score(labels, positive > 0.5, sample_weight=weights), abs=0.005)


@pytest.mark.parametrize("seed", range(20))
def test_every_evened_weight_is_shared_and_their_sum_is_kept(seed):
    rng = np.random.default_rng(seed)
    weights = np.ceil(rng.lognormal(sigma=rng.uniform(0.1, 2), size=rng.integers(5, 200)))
    evened = without_rare_weights(weights, 5)
    assert np.unique(evened, return_counts=True)[1].min() >= 5
    assert evened.sum() == pytest.approx(weights.sum())
    np.testing.assert_array_equal(without_rare_weights(weights.repeat(5), 5), weights.repeat(5))


def test_the_weighted_mean_does_not_show_the_label_of_a_row_that_weighs_unlike_the_rest():
    y = np.random.default_rng(0).normal(50, 10, 300)
    labels = LabelSchema(scalings=[Scaling(mean=y.mean(), deviation=y.std())], weighing=REPEATS)
    weights = 1 + np.eye(300)[3]
    (found,) = weighed_labels(labels, [y], np.ones(300, bool), weights, Pool(np.asarray, 5, 300)).scalings
    assert (found.mean, found.deviation) == pytest.approx((y.mean(), y.std()))


def test_a_class_that_is_told_as_the_least_count_weighs_the_mean():
    labels = TWO.model_copy(update={"counts": [[99, 5]], "weighing": REPEATS})
    y = np.eye(100)[:, :1]
    assert weighed_classes(labels, y, 1 + 39 * y[:, 0], 5, np.asarray).weighing.classes == [[99, 5]]


def test_only_the_sum_of_the_weights_is_opened_for_their_mean():
    opened = []
    sizes = dict.fromkeys("abc", Sizes(nodes=10, train=10, val=0, mass=Mass(train=26, val=0, whole=False)))
    weighing = pooled_weighing(sizes, np.full(10, 2.5), Pool(lambda own: opened.append(own) or 3 * own, 5, 30))
    assert weighing.unit == pytest.approx(2.5)
    assert [one.size for one in opened] == [1]


def test_a_party_tells_nothing_of_the_weights_of_a_few_rows():
    assert Mass.of(np.full(9, 2.0), np.array([7.0]), 5) == Mass.of(np.full(9, 2.0), np.array([0.3]), 5)
    assert Mass.of(np.full(9, 2.0), np.full(5, 7.0), 5) == Mass(train=18, val=35)
    with pytest.raises(InputError, match=r"fewer than privacy\.min_count = 5 training rows"):
        Mass.of(np.array([7.0]), np.zeros(0), 5)
