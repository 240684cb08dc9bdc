"""Metrics and losses against scikit-learn and SciPy."""

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from sklearn import metrics
from sklearn.utils.class_weight import compute_class_weight

from fedweave.data.schema import LabelSchema, Scaling
from fedweave.settings.tables import Report, Training
from fedweave.tasks.classification import class_weights, classification
from fedweave.tasks.regression import Regression


def classifier(*counts, **training):
    labels = LabelSchema(classes=[list("pqrs")[: len(count)] for count in counts], counts=list(counts))
    return classification(labels, Training(**training))


def regressor(*deviations):
    scalings = [Scaling(mean=5.0, deviation=deviation) for deviation in deviations]
    return Regression(LabelSchema(scalings=scalings), Training())


def two_classes(rows, seed, decimals=12):
    rng = np.random.default_rng(seed)
    y = (rng.random(rows) < 0.3).astype(float)
    return (1 / (1 + np.exp(0.5 - y - rng.normal(size=rows)))).round(decimals), y


def reference(score, y):
    return {
        "accuracy": metrics.accuracy_score(y, score > 0.5),
        "macro_f1": metrics.f1_score(y, score > 0.5, average="macro"),
        "auc": metrics.roc_auc_score(y, score),
        "average_precision": metrics.average_precision_score(y, score),
        "ks": ks_2samp(score[y == 0], score[y == 1]).statistic,
    }


@pytest.mark.parametrize("decimals", [1, 12])
def test_two_classes_with_and_without_ties(decimals):
    score, y = two_classes(300, 0, decimals)
    found = classifier([7, 3]).metrics(np.stack([1 - score, score], axis=1), y[:, None])
    assert found == pytest.approx(reference(score, y))


def test_many_classes_with_one_that_is_absent_and_one_that_the_model_lacks():
    rng = np.random.default_rng(0)
    scores, y = rng.random((200, 4)) * [1, 1, 1, 0], rng.choice([0.0, 1, 2, 4, 5], 200)
    predicted = scores.argmax(axis=1)
    assert classifier([1] * 4).metrics(scores, y[:, None]) == pytest.approx(
        {"accuracy": metrics.accuracy_score(y, predicted), "macro_f1": metrics.f1_score(y, predicted, average="macro")}
    )


def test_several_labels_are_each_measured_on_their_known_rows():
    scores, y = np.transpose([two_classes(200, seed) for seed in (1, 2)], (1, 2, 0))
    y[::3, 1] = np.nan
    each = [reference(score[~np.isnan(one)], one[~np.isnan(one)]) for score, one in zip(scores.T, y.T, strict=True)]
    expected = {name: (each[0][name] + each[1][name]) / 2 for name in each[0]}
    assert classifier([7, 3], [7, 3]).metrics(scores, y) == pytest.approx(expected)


def test_metrics_are_undefined_without_rows_and_ranks_with_one_class():
    task = classifier([7, 3])
    found = task.metrics(np.array([[0.9, 0.1], [0.2, 0.8]]), np.zeros((2, 1)))
    assert (found["accuracy"], found["auc"], found["average_precision"], found["ks"]) == (0.5, None, None, None)
    for one in (task, regressor(1.0)):
        assert set(one.metrics(np.zeros((0, one.width)), np.zeros((0, 1))).values()) == {None}


def test_histograms_summed_over_parties_come_close_to_the_exact_metrics():
    task, (score, y) = classifier([7, 3]), two_classes(3000, 0)
    scores = np.stack([1 - score, score], axis=1)
    parts = [task.tallies(scores[rows], y[rows, None], exact=False) for rows in np.split(np.arange(3000), [0, 1, 900])]
    totals = {name: sum(part[name].total() for part in parts) for name in parts[0]}
    assert task.measure(totals) == pytest.approx(reference(score, y), abs=3e-3)


def test_regression_errors_are_in_the_units_of_the_labels():
    scores, y = np.random.default_rng(0).normal(5, [2, 300], (2, 100, 2))
    y[::4, 0] = np.nan
    known = [(one[~np.isnan(one)], score[~np.isnan(one)]) for score, one in zip(scores.T, y.T, strict=True)]
    assert regressor(2.0, 300.0).metrics(scores, y) == pytest.approx(
        {
            "rmse": np.mean([metrics.root_mean_squared_error(*pair) for pair in known]),
            "mae": np.mean([metrics.mean_absolute_error(*pair) for pair in known]),
        }
    )


def test_a_prediction_that_is_not_a_number_does_not_count_as_right():
    assert np.isnan(regressor(1.0).metrics(np.array([[np.nan], [2.0]]), np.array([[1.0], [2.0]]))["rmse"])


def test_the_balanced_loss_is_the_weighted_log_loss():
    y = np.repeat([0, 1, 2], [50, 9, 1])
    task = classifier([50, 9, 1], class_weight="balanced")
    weights = compute_class_weight("balanced", classes=np.arange(3), y=y)
    outputs = torch.from_numpy(np.random.default_rng(0).normal(size=(60, 3)))
    expected = metrics.log_loss(y, task.scores(outputs), sample_weight=weights[y], normalize=False)
    assert task.loss(outputs, torch.tensor(y[:, None], dtype=float)).item() == pytest.approx(expected)


def test_automatic_weights_act_only_where_a_class_is_rare():
    assert class_weights([60, 40], "auto").tolist() == class_weights([99, 1], "none").tolist() == [1, 1]
    weights = class_weights([99, 1], "auto")
    assert (weights[1] / weights[0], weights @ [0.99, 0.01]) == pytest.approx((99**0.5, 1))


@pytest.mark.parametrize("task", [classifier([5, 5], [5, 5]), regressor(1.0, 2.0)])
def test_a_gap_in_the_labels_has_no_gradient(task):
    outputs, y = torch.full((2, 2), 0.3, requires_grad=True), torch.tensor([[1, np.nan], [np.nan, 0]])
    task.loss(outputs, y).backward()
    assert (outputs.grad != 0).tolist() == [[True, False], [False, True]]


@pytest.mark.parametrize("rare", [0, 1])
@pytest.mark.parametrize("exact", [True, False])
def test_alerts_are_the_rows_most_likely_to_be_of_the_rare_class(rare, exact):
    score, y = two_classes(2000, 5)
    task = classifier([10, 90] if rare == 0 else [90, 10])
    task.watch_alerts(0.1)
    tallies = task.tallies(np.stack([1 - score, score], axis=1), y[:, None], exact=exact)
    measured = task.measure({name: tally.total() for name, tally in tallies.items()})
    alerted = np.isin(np.arange(2000), np.argsort(-score if rare else score)[:200])
    expected = metrics.precision_score(y == rare, alerted), metrics.recall_score(y == rare, alerted)
    found = measured["precision_at_budget"], measured["recall_at_budget"]
    assert found == pytest.approx(expected, abs=1e-12 if exact else 0.01)


def test_even_classes_get_alert_metrics_only_on_request():
    task = classifier([50, 50])
    task.watch_alerts(None)
    assert "recall_at_budget" not in task.metric_names
    task.watch_alerts(0.01)
    assert "recall_at_budget" in task.metric_names


def test_the_plotted_curves_lie_on_scikit_learns():
    score, y = two_classes(500, 6)
    details = classifier([70, 30]).details(np.stack([1 - score, score], axis=1), y[:, None], Report())
    whole = np.stack(metrics.roc_curve(y, score, drop_intermediate=False)[:2], axis=1).round(4).tolist()
    assert len(details["ranking"]["roc"]) > 100
    assert all(point in whole for point in details["ranking"]["roc"])
    assert details["confusion"]["counts"] == metrics.confusion_matrix(y, score > 0.5).tolist()
