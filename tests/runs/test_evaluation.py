"""Paired intervals against a direct bootstrap with scikit-learn's metrics."""

import numpy as np
import pytest
from sklearn import metrics

from fedweave.core import evaluation
from fedweave.data.schema import LabelSchema, Scaling
from fedweave.settings.tables import Training
from fedweave.store.result import Comparison, Difference
from fedweave.tasks.classification import classification
from fedweave.tasks.regression import Regression

ROWS = 120


def classifier(metric):
    return classification(LabelSchema(classes=[["no", "yes"]], counts=[[5, 5]]), Training(metric=metric))


REGRESSOR = Regression(LabelSchema(scalings=[Scaling(mean=0, deviation=2)]), Training())


def auc(y, scores):
    """By ranks, which is quicker than scikit-learn for a thousand resamples."""
    positives, negatives = scores[y == 1, -1], scores[y == 0, -1]
    return (np.sign(positives[:, None] - negatives).mean() + 1) / 2


@pytest.mark.parametrize(
    ("task", "direct", "library"),
    [
        (classifier("auc"), auc, metrics.roc_auc_score),
        (
            classifier("accuracy"),
            lambda y, scores: np.mean(scores.argmax(axis=1) == y),
            lambda y, score: metrics.accuracy_score(y, score > 0.5),
        ),
        (REGRESSOR, lambda y, scores: np.mean((scores[:, 0] - y) ** 2) ** 0.5, metrics.root_mean_squared_error),
    ],
)
def test_intervals_are_those_of_a_paired_bootstrap(task, direct, library):
    rng = np.random.default_rng(0)
    y, noise = rng.integers(2, size=ROWS).astype(float), rng.normal(size=ROWS)
    positive = {arm: y + noise * size for arm, size in [("alone", 2), ("federated", 0.6), ("pooled", 0.3)]}
    positive["previous"] = positive["federated"]
    scores = {arm: np.stack([1 - one, one], axis=1)[:, -task.width :] for arm, one in positive.items()}
    comparison = evaluation.TestRows(y[:, None], scores).compare(task, seed=0)
    draws = rng.integers(ROWS, size=(2000, ROWS))
    for arm, outcome in [("alone", "better"), ("pooled", "worse"), ("previous", "unclear")]:
        gaps = [direct(y[rows], scores["federated"][rows]) - direct(y[rows], scores[arm][rows]) for rows in draws]
        found, (low, high) = getattr(comparison, f"against_{arm}"), np.quantile(gaps, [0.025, 0.975])
        assert found.value == pytest.approx(library(y, positive["federated"]) - library(y, positive[arm]))
        assert (found.low, found.high) == pytest.approx((low, high), abs=0.1 * (high - low))
        assert found.outcome == outcome


@pytest.mark.parametrize("y", [[], [0, 0, 0]])
def test_an_undefined_metric_has_no_interval(y):
    scores = dict.fromkeys(["alone", "federated"], np.full((len(y), 2), 0.5))
    assert evaluation.TestRows(np.array(y, float)[:, None], scores).compare(classifier("auc"), 0) == Comparison()


@pytest.mark.parametrize(
    ("task", "gap", "declared", "expected"),
    [
        (classifier("auc"), (-0.01, -0.015, 0.01), None, (0.02, True, True)),
        (classifier("auc"), (-0.01, -0.03, 0.01), None, (0.02, True, False)),
        (classifier("auc"), (-0.01, -0.03, -0.005), 0.0, (0.0, False, True)),
        (REGRESSOR, (0.6, 0.4, 0.8), None, (0.5, False, False)),
        (REGRESSOR, (-3.0, -4.0, -2.0), 0.1, (0.1, True, True)),
    ],
)
def test_the_gap_to_pooled_is_judged_in_the_direction_of_the_metric(task, gap, declared, expected):
    value, low, high = gap
    found = evaluation.judge_gap(task, Difference(value=value, low=low, high=high, outcome="unclear"), 10.0, declared)
    assert (found.value, found.met, found.certain) == expected


def test_rounding_that_always_leans_one_way_is_no_difference():
    y, errors = np.zeros((ROWS, 1)), np.random.default_rng(0).normal(size=(ROWS, 1))
    for factor, outcome in ((1 + 1e-9, "unclear"), (1.001, "worse")):
        rows = evaluation.TestRows(y, {"federated": errors * factor, "pooled": errors})
        assert rows.compare(REGRESSOR, 0).against_pooled.outcome == outcome
