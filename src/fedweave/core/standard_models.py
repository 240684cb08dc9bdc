"""The models that a party could train by itself with a few lines of scikit-learn, at a bounded cost."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from fedweave.core.standard_inputs import StandardInputs
from fedweave.store.result import ACROSS_ROWS
from fedweave.tasks import Task
from fedweave.tasks.classification import Classification, MultiLabel
from fedweave.tasks.regression import Regression

_FEW_ROWS = 100
"""Under which boosting, with its 20 rows to a leaf, is left out, and the forest is smaller."""
_LEAF_ROWS = 20
_MOST_ROWS = 50_000
"""For a forest or a linear model. Boosting takes ten times as many."""
_MOST_CELLS = 50_000_000
"""Of the training rows, over all labels."""
_MOST_HISTOGRAMS = 20_000
"""Columns times trees in a round, above which boosting is left out."""
_SCORED_CELLS = 10_000_000


@dataclass(frozen=True)
class _Problem:
    """One label, in the training rows that have it."""

    x: Any
    y: np.ndarray
    weights: np.ndarray
    """How many rows each stands for."""
    sample_weights: np.ndarray | None
    has_classes: bool
    seed: int
    threads: int


_Predict = Callable[[Any], np.ndarray]
"""Gives a column for each class that the training rows have, or one of values."""


def _fitted(model: Any, problem: _Problem, columns: np.ndarray) -> _Predict:
    """`columns` is a mask of those that the model gets."""
    if not columns.any():
        return _constant(problem)

    def given(x: Any) -> Any:
        x = x[:, np.flatnonzero(columns)]
        if not isinstance(x, np.ndarray):
            x.indices = x.indices.astype(np.int32)
            x.indptr = x.indptr.astype(np.int32)
        return x

    model.fit(given(problem.x), problem.y, sample_weight=problem.sample_weights)
    if not problem.has_classes:
        return lambda x: model.predict(given(x))[:, None]
    weights = np.array([problem.weights[problem.y == value].mean() for value in model.classes_])

    def probabilities(x: Any) -> np.ndarray:
        """With the classes as common as they were before the rows were sampled."""
        odds = model.predict_proba(given(x)) * weights
        return odds / odds.sum(axis=1, keepdims=True)

    return probabilities


def _nonzero(x: Any) -> np.ndarray:
    return (x != 0).sum(axis=0)


def _constant(problem: _Problem) -> _Predict:
    y = problem.y[:, None]
    weights = problem.weights if problem.sample_weights is None else problem.weights * problem.sample_weights
    mean = np.average(y == np.unique(y) if problem.has_classes else y, axis=0, weights=weights)
    return lambda x: np.tile(mean, (x.shape[0], 1))


def _forest(problem: _Problem) -> _Predict:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    columns = _nonzero(problem.x) > 0
    rows = len(problem.y)
    values = len(np.unique(problem.y)) if problem.has_classes else 1
    model = (RandomForestClassifier if problem.has_classes else RandomForestRegressor)(
        n_estimators=100 if rows >= _FEW_ROWS else 30,
        max_features="sqrt" if problem.has_classes else int(np.clip(columns.sum() // 3, 1, 256)),
        min_samples_leaf=1 + rows * values // _MOST_ROWS,
        n_jobs=problem.threads,
        random_state=problem.seed,
    )
    return _fitted(model, problem, columns)


def _boosting(problem: _Problem) -> _Predict:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    # Its own early stopping holds out rows of every class, so each needs two.
    can_stop = not problem.has_classes or np.unique(problem.y, return_counts=True)[1].min() > 1
    model = (HistGradientBoostingClassifier if problem.has_classes else HistGradientBoostingRegressor)(
        min_samples_leaf=_LEAF_ROWS, early_stopping="auto" if can_stop else False, random_state=problem.seed
    )
    return _fitted(model, problem, _nonzero(problem.x) >= _LEAF_ROWS)


def _linear(problem: _Problem) -> _Predict:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, Ridge

    model = LogisticRegression(C=0.1, max_iter=200) if problem.has_classes else Ridge(alpha=10.0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return _fitted(model, problem, _nonzero(problem.x) > 0)


@dataclass(frozen=True)
class StandardModel:
    name: str
    task: Task
    inputs: StandardInputs
    labels: list[tuple[np.ndarray, _Predict] | None]
    """For each label, the classes in its training rows and its model. None if no training row has it."""

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """In the form of the task's scores."""
        step = max(1, _SCORED_CELLS // self.inputs.width)
        parts = [self._scores(self.inputs.of(rows[start : start + step])) for start in range(0, len(rows), step)]
        return np.vstack([np.zeros((0, self.task.width)), *parts])

    def _scores(self, x: Any) -> np.ndarray:
        scores = np.tile(self.task.guess(), (x.shape[0], 1))
        for index, label in enumerate(self.labels):
            if label is None:
                continue
            classes, predict = label
            if not self.task.has_classes:
                scores[:, index] = predict(x)[:, 0]
            elif len(self.labels) > 1:
                scores[:, index] = predict(x)[:, classes == 1].sum(axis=1)
            else:
                scores[:] = 0
                scores[:, classes.astype(int)] = predict(x)
        return scores


def is_standard(task: Task) -> bool:
    return type(task) in (Classification, MultiLabel, Regression)


@cache
def _thread_pools() -> Any:
    """scikit-learn is imported first, since only the pools of loaded libraries are found."""
    import sklearn.ensemble  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def limited_to(threads: int) -> Iterator[None]:
    """For training and scoring. Checking the parameters of every tree would take much of a small forest's time."""
    import sklearn

    with _thread_pools().limit(limits=threads), sklearn.config_context(skip_parameter_validation=True):
        yield


def _sample(y: np.ndarray, most: int, task: Task, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of about `most` rows, and their weights. A rare class keeps more than its share."""
    if len(y) <= most:
        return np.arange(len(y)), np.ones(len(y))
    chance = np.full(len(y), most / len(y))
    for column in y.T if task.has_classes else ():
        known = ~np.isnan(column)
        _, classes, counts = np.unique(column[known], return_inverse=True, return_counts=True)
        chance[known] = np.clip(most / (5 * len(counts) * y.shape[1] * counts[classes]), chance[known], 1)
    kept = np.flatnonzero(np.random.default_rng(seed).random(len(y)) < chance)
    return kept, 1 / chance[kept]


def _recipes(task: Task, inputs: StandardInputs, y: np.ndarray) -> Iterator[tuple[str, Callable[..., _Predict], int]]:
    """The name of each model that suits these training labels, what trains it, and the most rows that it takes."""
    varies = any(len(np.unique(column[~np.isnan(column)])) > 1 for column in y.T)
    own = inputs.own
    row_cells = (1 + 10 * len(inputs.neighbours)) * own.size // own.shape[0] if inputs.has_words else inputs.width
    most = max(1000, _MOST_CELLS // max(1, row_cells * task.label_count))
    trees = task.width if task.width > 2 else task.label_count
    if varies and inputs.has_words:
        yield "logistic regression" if task.has_classes else "ridge regression", _linear, min(most, _MOST_ROWS)
    if varies:
        yield "random forest", _forest, min(most, _MOST_ROWS)
    if varies and not inputs.has_words and len(y) >= _FEW_ROWS and trees * inputs.width <= _MOST_HISTOGRAMS:
        yield "gradient boosting", _boosting, min(max(1000, most * task.label_count // trees), 10 * _MOST_ROWS)
    if not varies or task.metric not in ACROSS_ROWS:
        yield "constant guess", _constant, min(most, _MOST_ROWS)


def standard_models(
    task: Task, inputs: StandardInputs, rows: np.ndarray, y: np.ndarray, seed: int, threads: int
) -> Iterator[StandardModel]:
    """Trains one after another on these rows, whose targets are `y`. Every label has a model of its own."""
    seed %= 2**32
    given = task.apart(y)[1]
    y = y[:, : task.label_count]
    if task.has_classes:
        y = np.where(y < (task.width if task.label_count == 1 else 2), y, np.nan)
    for name, train, most in _recipes(task, inputs, y):
        kept, weights = _sample(y, most, task, seed)
        x = inputs.of(rows[kept])
        labels: list[tuple[np.ndarray, _Predict] | None] = []
        for column in y[kept].T:
            known = np.flatnonzero(~np.isnan(column))
            values = np.unique(column[known])
            sample_weights = None if given is None else given[kept][known] / given.mean()
            problem = _Problem(x[known], column[known], weights[known], sample_weights, task.has_classes, seed, threads)
            labels.append((values, (train if len(values) > 1 else _constant)(problem)) if len(known) else None)
        yield StandardModel(name, task, inputs, labels)
