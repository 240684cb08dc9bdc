"""Bins and tree growth, against numpy's quantiles, exhaustive search and scikit-learn."""

from itertools import product

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from fedweave.trees.bins import MOST_BINS, Bins, ColumnValues, common_categories, number_cuts
from fedweave.trees.growth import (
    SCALE,
    Forest,
    HistogramSource,
    Limits,
    Objective,
    at_roots,
    best_split,
    grow_trees,
    histograms,
)


class InMemory(HistogramSource):
    def __init__(self, forest, codes, objective, y):
        self.forest = forest
        self.codes = codes
        self.objective = objective
        self.y = y
        self.asked = []
        self.announced = []

    def start(self, number):
        self.terms = self.objective.terms(self.forest.margins(self.codes), self.y)
        self.nodes = at_roots(len(self.forest.base), len(self.codes))
        return self.forest.bins

    def histograms(self, nodes):
        self.asked.append(nodes.tolist())
        return histograms(self.forest.bins, self.codes, self.terms, self.nodes, nodes)

    def apply_splits(self, trees, next_nodes):
        self.announced.append(next_nodes.tolist())
        trees.descend(self.codes, self.nodes)


def cuts_of(values, bins=16):
    return number_cuts([np.array(values, float)], bins, 5, np.asarray)[0]


@pytest.mark.parametrize(("centre", "scale"), [(0, 1), (1.7e9, 1e-3), (-5, 1e-9), (0, 1e200)])
def test_bins_hold_even_shares_whatever_the_scale_and_the_outliers(centre, scale):
    values = np.append(centre + scale * np.random.default_rng(0).standard_cauchy(4000), [1e300, -1e300, np.nan])
    counts = np.bincount(np.searchsorted(cuts_of(values), values[:-1], "right"))
    assert len(counts) == 16
    # No cell holds more than half a bin, so no cut is further than that from its quantile.
    assert np.abs(np.cumsum(counts) / 4002 - np.arange(1, 17) / 16).max() <= 1 / 32


def test_few_values_each_get_a_bin_and_a_common_one_stands_alone():
    values = np.repeat([-2, -0.0, 0.0, 1, np.nextafter(1, 2)], 50)
    assert np.searchsorted(cuts_of(values), values[::50], "right").tolist() == [0, 1, 1, 2, 3]
    values = np.append(np.zeros(500), np.random.default_rng(0).normal(size=500))
    codes = np.searchsorted(cuts := cuts_of(values), values, "right")
    assert len(cuts) < 16 and codes[0] not in codes[500:]
    assert len(cuts_of([])) == len(cuts_of([np.nan])) == len(cuts_of([3] * 9)) == 0


def test_only_the_most_frequent_categories_get_a_bin():
    values = np.concatenate([np.arange(300), np.arange(300 - MOST_BINS, 300), [-1]])
    (kept,) = common_categories([values], [300], np.asarray)
    assert Bins([], [kept]).codes(4, [], [np.array([0, -1, 45, 299])]).ravel().tolist() == [0, 0, 1, 255]


@pytest.mark.parametrize("seed", range(5))
def test_the_split_of_categories_is_the_best_of_all_subsets(seed):
    rng, bins = np.random.default_rng(seed), Bins([], [np.arange(5)])
    counts, gradients = rng.integers(10, 50, 6), rng.integers(-9, 9, 6)
    histogram = np.stack([gradients * SCALE, counts * SCALE, counts]).astype(np.int64)
    sides = [np.array(mask) for mask in product([False, True], repeat=6) if 0 < sum(mask) < 6]

    def fall(mask):
        both = sum(gradients[side].sum() ** 2 / counts[side].sum() for side in (mask, ~mask))
        return (both - gradients.sum() ** 2 / counts.sum()) / 2

    split = best_split(histogram, bins, Limits(depth=1, leaf_rows=1, l2=0, rate=1))
    assert split.gain == pytest.approx(max(map(fall, sides))) == fall(split.left)


@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax"])
def test_trees_equal_scikit_learns_on_the_same_bins(loss):
    rng = np.random.default_rng(1)
    x = rng.integers(12, size=(600, 3)).astype(float)
    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] / 40 + rng.normal(size=600)
    x[rng.random(600) < 0.15, 0] = np.nan
    keys = {"max_iter": 5, "max_depth": 3, "l2_regularization": 1.0, "min_samples_leaf": 20}
    if loss == "squared":
        model, objective, base = HistGradientBoostingRegressor(**keys).fit(x, y), Objective(loss), [y.mean()]
        expected = model.predict(x)[None]
    else:
        y = np.digitize(y, [1] if loss == "logistic" else [0, 1.5])
        model, logs = HistGradientBoostingClassifier(**keys).fit(x, y), np.log(np.bincount(y))
        objective, base = (
            Objective(loss, np.ones((1, len(logs)))),
            np.diff(logs) if loss == "logistic" else logs - logs.mean(),
        )
        expected = np.atleast_2d(model.decision_function(x).T)

    bins = Bins(number_cuts(list(x.T), 32, 5, np.asarray), [])
    forest, codes = Forest(bins, np.array(base)), bins.codes(600, list(x.T), [])
    source = InMemory(forest, codes, objective, y[None].astype(float))
    for number in range(5):
        forest.batches.append(grow_trees(source, number, len(base), Limits(depth=3, leaf_rows=20, l2=1, rate=0.1)))
    assert Forest.from_arrays(forest.arrays()).margins(codes) == pytest.approx(expected, abs=1e-5)


def test_of_two_children_only_the_smaller_is_summed_and_the_source_is_told_beforehand():
    x = np.arange(100.0)
    y = np.select([x < 70, x < 90], [0.0, 10.0], 11.0)
    columns = ColumnValues(100, [x], [], [])
    bins = Bins([np.arange(9.5, 90, 10)], [])
    source = InMemory(Forest(bins, np.zeros(1)), columns.codes(bins), Objective("squared"), y[None])
    trees = grow_trees(source, 0, 1, Limits(depth=2, leaf_rows=5, l2=0, rate=1))
    assert source.asked == [[0], [2]]
    assert source.announced == [[2], []]
    assert trees.value[source.nodes[0]] == pytest.approx(y)
