"""Attacks that guess a class are measured by AUC, with an interval."""

import numpy as np
import pytest
from scipy.stats import norm

from fedweave.audit.marks import auc, auc_interval, auc_marks, class_marks
from fedweave.store.result import Finding


def finding(marks):
    return Finding(attack="label inference", source="scores", role="a", victim="b", baseline_is="a coin", **marks)


@pytest.mark.parametrize("shares", [(0.97, 0.03), (0.94, 0.03, 0.03)])
def test_scores_that_rank_a_rare_class_succeed_although_they_never_predict_it(shares):
    rng = np.random.default_rng(0)
    y = rng.choice(len(shares), 400, p=shares)
    odds = shares * np.exp(1.5 * np.eye(len(shares))[y] + 0.3 * rng.normal(size=(400, len(shares))))
    scores = odds / odds.sum(axis=1, keepdims=True)
    assert (scores.argmax(axis=1) == 0).all()
    found = finding(class_marks(scores, y))
    won = [np.mean(column[y == one, None] > column[y != one]) for one, column in enumerate(scores.T)]
    assert found.value == pytest.approx(np.mean(won))
    assert 0.5 < found.interval[0] < found.value <= found.interval[1]
    assert found.succeeded
    assert not finding(class_marks(scores, y, without=scores)).succeeded


def test_guesses_at_random_seldom_succeed():
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1, 2], [90, 5, 5])
    wins = [finding(class_marks(rng.dirichlet([1, 1, 1], 100), y)).succeeded for _ in range(200)]
    assert np.mean(wins) < 0.05


@pytest.mark.parametrize("true", [0.5, 0.8, 0.98])
def test_the_interval_of_an_auc_covers_the_true_one_with_few_positives(true):
    rng = np.random.default_rng(0)
    shift = np.sqrt(2) * norm.ppf(true)
    values = [auc(rng.normal(shift, size=7), rng.normal(size=200)) for _ in range(300)]
    low, high = np.array([auc_interval(value, 7, 200) for value in values]).T
    assert np.mean((low <= true) & (true <= high)) > 0.93
    assert np.mean(high - low) < 0.45


def test_a_perfect_ranking_of_four_rows_may_be_chance():
    found = finding(auc_marks(1.0, 1, 3))
    assert found.is_notable
    assert not found.succeeded
