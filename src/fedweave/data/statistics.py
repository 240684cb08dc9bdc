"""Column statistics of training rows, as sums that parties can add up, and the schema they give."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from fedweave.data.columns import Columns, Numbers
from fedweave.data.labels import Label, class_key, class_value, no_label
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.schema import FeatureSchema, LabelSchema, Scaling, Schema
from fedweave.data.splits import TRAIN

Total = Callable[[np.ndarray], np.ndarray]
"""Adds an array up over the parties."""

_WIDE = 64
"""A table is wide and sparse if this many of its columns are at least nine tenths zero."""


@dataclass(frozen=True)
class Declared:
    """What a job states, so that it need not be summed."""

    bounds: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """By column, its lowest and highest value. "*" stands for every other feature."""
    labels: Sequence[str] = ()
    """The names of the label columns."""
    equal_classes: bool = False

    def feature(self, name: str) -> Sequence[float] | None:
        return self.bounds.get(name, self.bounds.get("*"))

    @property
    def targets(self) -> list[Sequence[float]] | None:
        """None unless every label has bounds."""
        known = [self.bounds[name] for name in self.labels if name in self.bounds]
        return known if known and len(known) == len(self.labels) else None


def _from_bounds(bounds: Sequence[float]) -> Scaling:
    return Scaling(mean=(bounds[0] + bounds[1]) / 2, deviation=(bounds[1] - bounds[0]) / 4)


@dataclass(frozen=True)
class TrainingRows:
    columns: Columns
    labels: list[Label]
    mask: np.ndarray

    @classmethod
    def of(cls, data: PartyData) -> "TrainingRows":
        return cls(data.columns, data.labels, data.rows(TRAIN))

    @classmethod
    def none(cls, layout: Layout) -> "TrainingRows":
        """For the coordinator, which follows the same sums without any rows."""
        numbers = dict.fromkeys(layout.numbers, Numbers(np.zeros(0)))
        labels = [no_label(0, numeric=layout.classes is None)] * layout.label_count
        return cls(Columns(0, numbers), labels, np.zeros(0, bool))


def _moments(values: np.ndarray) -> tuple[float, ...]:
    """Gaps, non-zero values, their sum, and the sum of their squares."""
    known = values[~np.isnan(values)]
    return len(values) - len(known), int(np.count_nonzero(known)), known.sum(), np.square(known).sum()


def _sparse_columns(moments: np.ndarray, rows: int) -> np.ndarray:
    """In a wide sparse table: the columns that are at least half zero, or 0 and 1 alone."""
    gaps, nonzero, sums, squares = moments.T
    if np.count_nonzero(gaps + nonzero <= 0.1 * rows) < _WIDE:
        return np.zeros(len(moments), bool)
    return (gaps + nonzero <= 0.5 * rows) | ((gaps == 0) & (sums == nonzero) & (squares == nonzero))


def _usual_size(nonzero: np.ndarray, squares: np.ndarray) -> list[float]:
    return np.sqrt(np.where(squares > 0, squares / np.maximum(nonzero, 1), 1)).tolist()


def _positive_last(names: list[str], counts: np.ndarray, positive: str | None) -> slice:
    """Of two classes the positive is the one named, else the larger number, else the rarer word."""
    if len(names) != 2:
        return slice(None)
    if positive is not None:
        swap = class_key(names[0]) == class_key(positive)
    else:
        swap = None in map(class_value, names) and counts[0] < counts[1]
    return slice(None, None, -1 if swap else 1)


def _class_schema(rows: TrainingRows, classes: list[list[str]], positive: str | None, total: Total) -> LabelSchema:
    numbers = LabelSchema(classes=classes).encode(rows.labels)[rows.mask].T
    own = [np.bincount(column[~np.isnan(column)].astype(int), minlength=len(classes[0])) for column in numbers]
    counts = total(np.array(own, float)).astype(int).reshape(len(classes), -1)
    orders = [_positive_last(names, count, positive) for names, count in zip(classes, counts, strict=True)]
    return LabelSchema(
        classes=[names[order] for names, order in zip(classes, orders, strict=True)],
        counts=[count[order].tolist() for count, order in zip(counts, orders, strict=True)],
    )


def fit_schema(own_rows: TrainingRows, layout: Layout, total: Total, of_labels: Total | None = None) -> Schema:
    """Every role calls this with its own rows, and gets the same schema.

    Args:
        of_labels: adds up the class counts, if fewer parties have those than have rows.
    """
    train, columns = own_rows.mask, own_rows.columns
    rows = sum(sizes.train + sizes.unlabelled for sizes in layout.sizes.values())
    targets = [label[train] for label in own_rows.labels if isinstance(label, np.ndarray)]

    own = [_moments(columns.numbers[name].stored(train)) for name in layout.numbers] + list(map(_moments, targets))
    own_listed = np.zeros((len(layout.listed), 2))
    if columns.listed and layout.listed:
        matrix = columns.listed.select(layout.listed)[train]
        own_listed = np.stack([(matrix != 0).sum(axis=0), matrix.power(2).sum(axis=0)], axis=1)
    totals = total(np.concatenate([np.ravel(own), own_listed.ravel()]))
    moments, listed = totals[: 4 * len(own)].reshape(-1, 4), totals[4 * len(own) :].reshape(-1, 2)

    # Deviations take a second pass: from raw squares they would drown in the rounding of a large mean.
    sparse = _sparse_columns(moments[: len(layout.numbers)], rows)
    dense_names = [name for name, is_sparse in zip(layout.numbers, sparse, strict=True) if not is_sparse]
    gaps, _, sums, _ = moments[np.append(~sparse, np.ones(len(targets), bool))].T
    known = np.maximum(rows - gaps, 1)
    means = sums / known
    values = chain((columns.numbers[name].dense(columns.count)[train] for name in dense_names), targets)
    squares = total(np.array([np.nansum(np.square(column - mean)) for column, mean in zip(values, means, strict=True)]))
    deviations = np.sqrt(squares / known)
    deviations[deviations <= 1e-13 * np.abs(means)] = 0
    scalings = [
        Scaling(mean=mean, deviation=deviation, has_gaps=0 < gap < rows)
        for mean, deviation, gap in zip(means.tolist(), deviations.tolist(), gaps.tolist(), strict=True)
    ]

    sparse_names = [name for name, is_sparse in zip(layout.numbers, sparse, strict=True) if is_sparse]
    _, nonzero, _, sparse_squares = moments[: len(layout.numbers)][sparse].T
    features = FeatureSchema(
        numbers=dict(zip(dense_names, scalings, strict=False)),
        categories=layout.categories,
        sparse=dict(zip(sparse_names, _usual_size(nonzero, sparse_squares), strict=True)),
        listed=dict(zip(layout.listed, _usual_size(*listed.T), strict=True)),
    )
    if layout.classes is None:
        return Schema(features=features, labels=LabelSchema(scalings=scalings[len(dense_names) :]))
    return Schema(
        features=features, labels=_class_schema(own_rows, layout.classes, layout.positive, of_labels or total)
    )


def _fit_undeclared(
    rows: TrainingRows, layout: Layout, total: Total, declared: Declared, of_labels: Total | None = None
) -> Schema:
    """`fit_schema` for what is not declared, and the rest from the declaration."""
    stated = {name: _from_bounds(bounds) for name in layout.numbers if (bounds := declared.feature(name))}
    listed = {name: max(map(abs, bounds)) for name in layout.listed if (bounds := declared.feature(name))}
    rest: dict[str, Any] = {
        "numbers": [name for name in layout.numbers if name not in stated],
        "listed": [name for name in layout.listed if name not in listed],
    }
    labels = None
    if layout.classes and declared.equal_classes:
        labels = _class_schema(rows, layout.classes, layout.positive, np.ones_like)
    elif layout.label_count and not layout.classes and declared.targets:
        labels = LabelSchema(scalings=list(map(_from_bounds, declared.targets)))
    if labels:
        rows, rest = replace(rows, labels=[]), rest | {"classes": None}
    schema = fit_schema(rows, layout.model_copy(update=rest), total, of_labels)
    features = {"numbers": schema.features.numbers | stated, "listed": schema.features.listed | listed}
    return Schema(features=schema.features.model_copy(update=features), labels=labels or schema.labels)


def agree_schema(
    data: PartyData | None, layout: Layout, total_among: Callable[[list[str]], Total], declared: Declared | None = None
) -> Schema:
    """`fit_schema` for the rows and for each part. The coordinator has no `data`.

    Args:
        total_among: gives the sum to which these parties contribute.
    """
    rows, declared = TrainingRows.of(data) if data else TrainingRows.none(layout), declared or Declared()
    rows = rows if layout.label_count else replace(rows, labels=[])
    if data and any(sizes.unlabelled for sizes in layout.sizes.values()):
        rows = replace(rows, mask=rows.mask | data.unlabelled())
    holders = [party for party, sizes in layout.sizes.items() if sizes.train or sizes.unlabelled]
    schema, parts = _fit_undeclared(rows, layout, total_among(holders), declared, total_among(layout.trainers)), {}
    for name, one in layout.parts.items():
        part = data.parts.get(name) if data else None
        rows = TrainingRows(part.columns, [], part.train) if part else TrainingRows.none(one)
        total = total_among(one.trainers) if one.numbers or one.listed else np.asarray
        parts[name] = _fit_undeclared(rows, one, total, declared).features
    return schema.model_copy(update={"parts": parts, "facts": layout.facts})
