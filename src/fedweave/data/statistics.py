"""Column statistics of training rows, as sums that parties can add up, and the schema they give."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from fedweave.data.columns import WIDE, Columns, Numbers
from fedweave.data.labels import Label, class_key, class_value, no_label
from fedweave.data.layout import Layout
from fedweave.data.outliers import Spread, pooled_fences, spreads
from fedweave.data.party import PartyData
from fedweave.data.pool import Pool, Total, as_pool
from fedweave.data.schema import FeatureSchema, LabelSchema, Scaling, Schema
from fedweave.data.splits import TRAIN
from fedweave.data.weighing import pooled_weighing, weighed_labels
from fedweave.data.weights import in_unit, typical_weight
from fedweave.settings.base import Settings
from fedweave.settings.dp import WHOLE_UNITS

_DECLARED_REACH = 5
"""A value is an outlier if it lies this many widths of its declared range from the middle of that."""


@dataclass(frozen=True)
class Declared:
    """What a job states, so that it need not be summed."""

    bounds: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """By column, its lowest and highest value. "*" stands for every other feature."""
    labels: Sequence[str] = ()
    """The names of the label columns."""
    equal_classes: bool = False
    weights_as_written: bool = False

    def feature(self, name: str) -> Sequence[float] | None:
        return self.bounds.get(name, self.bounds.get("*"))

    @property
    def targets(self) -> list[Sequence[float]] | None:
        """None unless every label has bounds."""
        known = [self.bounds[name] for name in self.labels if name in self.bounds]
        return known if known and len(known) == len(self.labels) else None


def declared_in(job: Settings) -> Declared:
    if job.privacy.unit not in WHOLE_UNITS:
        return Declared()
    labels = job.party(next(iter(job.parties))).label
    return Declared(
        job.privacy.bounds, labels, equal_classes=job.training.class_weight != "balanced", weights_as_written=True
    )


def _from_bounds(bounds: Sequence[float]) -> Scaling:
    middle = (bounds[0] + bounds[1]) / 2
    width = bounds[1] - bounds[0]
    reach = _DECLARED_REACH * width
    return Scaling(mean=middle, deviation=width / 4, low=middle - reach, high=middle + reach)


def _scaling(spread: Spread, *, has_gaps: bool) -> Scaling:
    fences = asdict(spread.fences) if np.isfinite(spread.fences.high) else {}
    return Scaling(mean=spread.mean, deviation=spread.deviation, has_gaps=has_gaps, **fences)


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


def _counts(values: np.ndarray) -> np.ndarray:
    """Against each of `_limits`."""
    gaps = np.count_nonzero(np.isnan(values))
    filled = np.count_nonzero(values)
    return np.array([gaps, gaps, filled, filled, filled - np.count_nonzero(values == 1)])


def _limits(rows: int) -> np.ndarray:
    """A gap; only gaps; over a tenth not zero; over half not zero; a cell that is neither 0 nor 1."""
    return np.array([1, rows, rows // 10 + 1, rows // 2 + 1, 1])


def _sparse_columns(reached: np.ndarray) -> np.ndarray:
    """In a wide sparse table: the columns that are at least half zero, or 0 and 1 alone."""
    over_a_tenth, over_half, is_no_flag = reached.T[2:]
    if np.count_nonzero(~over_a_tenth) < WIDE:
        return np.zeros(len(reached), bool)
    return ~(over_half & is_no_flag)


def _usual_sizes(own_rows: TrainingRows, sparse: list[str], listed: list[str], pool: Pool) -> dict[str, Any]:
    """The fields of a `FeatureSchema` for sparse columns: the root mean square of each one's non-zero values.

    A column with too few of those takes the median of the others.
    """
    if not sparse and not listed:
        return {"sparse": {}, "listed": {}}
    columns = own_rows.columns
    stored = [columns.numbers[name].stored(own_rows.mask) for name in sparse]
    values = np.concatenate([np.zeros(0), *stored])
    places = np.repeat(np.arange(len(sparse)), [len(one) for one in stored])
    if columns.listed and listed:
        matrix = columns.listed.select(listed)[own_rows.mask].tocoo()
        values = np.append(values, matrix.data)
        places = np.append(places, len(sparse) + matrix.col)

    reach = pooled_fences(values, pool).high
    usual = (values != 0) & (np.abs(values) <= reach)
    width = len(sparse) + len(listed)
    nonzero = np.bincount(places[usual], minlength=width)
    is_common = pool.reach(nonzero, pool.least)
    squares = np.bincount(places[usual], np.square(values[usual]), width)
    found = pool.root_mean_squares(nonzero * is_common, squares * is_common)
    typical = np.median(found[found > 0]) if found.any() and pool.least > 1 else 1.0
    sizes = np.where(found > 0, found, typical).tolist()
    return {
        "sparse": dict(zip(sparse, sizes[: len(sparse)], strict=True)),
        "listed": dict(zip(listed, sizes[len(sparse) :], strict=True)),
        "sparse_reach": reach if np.isfinite(reach) else None,
    }


def _positive_last(names: list[str], counts: np.ndarray, positive: str | None) -> slice:
    """Of two classes the positive is the one named, else the larger number, else the rarer word."""
    if len(names) != 2:
        return slice(None)
    if positive is not None:
        swap = class_key(names[0]) == class_key(positive)
    else:
        swap = None in map(class_value, names) and counts[0] < counts[1]
    return slice(None, None, -1 if swap else 1)


def class_schema(rows: TrainingRows, classes: list[list[str]], positive: str | None, total: Total) -> LabelSchema:
    numbers = LabelSchema(classes=classes).encode(rows.labels)[rows.mask].T
    own = [np.bincount(column[~np.isnan(column)].astype(int), minlength=len(classes[0])) for column in numbers]
    counts = as_pool(total).counts(np.array(own, float)).astype(int).reshape(len(classes), -1)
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
    train = own_rows.mask
    columns = own_rows.columns
    rows = sum(sizes.train + sizes.unlabelled for sizes in layout.sizes.values())
    targets = [label[train] for label in own_rows.labels if isinstance(label, np.ndarray)]

    own = [_counts(columns.numbers[name].stored(train)) for name in layout.numbers] + list(map(_counts, targets))
    pool = as_pool(total)
    reached = pool.reach(np.array(own, np.int64).reshape(-1, 5), _limits(rows))
    sparse = _sparse_columns(reached[: len(layout.numbers)])
    dense_names = [name for name, is_sparse in zip(layout.numbers, sparse, strict=True) if not is_sparse]
    sparse_names = [name for name, is_sparse in zip(layout.numbers, sparse, strict=True) if is_sparse]

    def dense_column(index: int) -> np.ndarray:
        if index < len(dense_names):
            return columns.numbers[dense_names[index]].dense(columns.count)[train]
        return targets[index - len(dense_names)]

    gaps = (reached[:, 0] & ~reached[:, 1])[np.append(~sparse, np.ones(len(targets), bool))].tolist()
    found = zip(spreads(dense_column, len(gaps), pool), gaps, strict=True)
    scalings = [_scaling(spread, has_gaps=has_gaps) for spread, has_gaps in found]
    features = FeatureSchema(
        numbers=dict(zip(dense_names, scalings, strict=False)),
        categories=layout.categories,
        any_spelling=True,
        **_usual_sizes(own_rows, sparse_names, layout.listed, pool),
    )
    if layout.classes is None:
        return Schema(features=features, labels=LabelSchema(scalings=scalings[len(dense_names) :]))
    return Schema(features=features, labels=class_schema(own_rows, layout.classes, layout.positive, of_labels or total))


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
        labels = class_schema(rows, layout.classes, layout.positive, np.ones_like)
    elif layout.label_count and not layout.classes and declared.targets:
        labels = LabelSchema(scalings=list(map(_from_bounds, declared.targets)))
    if labels:
        rows = replace(rows, labels=[])
        rest = rest | {"classes": None}
    schema = fit_schema(rows, layout.model_copy(update=rest), total, of_labels)
    features = {"numbers": schema.features.numbers | stated, "listed": schema.features.listed | listed}
    return Schema(features=schema.features.model_copy(update=features), labels=labels or schema.labels)


def training_weights(data: PartyData | None) -> np.ndarray:
    return data.row_weights()[data.rows(TRAIN)] if data else np.zeros(0)


def _with_weights(labels: LabelSchema, data: PartyData | None, layout: Layout, pool: Pool) -> LabelSchema:
    weights = training_weights(data)
    weighing = pooled_weighing(layout.sizes, weights, pool) if layout.label_count else None
    if weighing is None:
        return labels
    rows = TrainingRows.of(data) if data else TrainingRows.none(layout)
    return weighed_labels(labels.model_copy(update={"weighing": weighing}), rows.labels, rows.mask, weights, pool)


def agree_schema(
    data: PartyData | None, layout: Layout, total_among: Callable[[list[str]], Total], declared: Declared | None = None
) -> Schema:
    """`fit_schema` for the rows and for each part. The coordinator has no `data`.

    Args:
        total_among: gives the sum, or the `Pool`, to which these parties contribute.
    """
    declared = declared or Declared()
    holders = [party for party, sizes in layout.sizes.items() if sizes.train or sizes.unlabelled]
    is_scaled = layout.weighted and not declared.weights_as_written
    unit = typical_weight(data, total_among(list(layout.sizes))) if is_scaled else None
    data = data and in_unit(data, unit)
    rows = TrainingRows.of(data) if data else TrainingRows.none(layout)
    rows = rows if layout.label_count else replace(rows, labels=[])
    if data and any(sizes.unlabelled for sizes in layout.sizes.values()):
        rows = replace(rows, mask=rows.mask | data.unlabelled())
    schema = _fit_undeclared(rows, layout, total_among(holders), declared, total_among(layout.trainers))
    labels = _with_weights(schema.labels, data, layout, as_pool(total_among(layout.trainers)))
    parts = {}
    for name, one in layout.parts.items():
        part = data.parts.get(name) if data else None
        rows = TrainingRows(part.columns, [], part.train) if part else TrainingRows.none(one)
        total = total_among(one.trainers) if one.numbers or one.listed else np.asarray
        parts[name] = _fit_undeclared(rows, one, total, declared).features
    count = sum(sizes.nodes for sizes in layout.sizes.values())
    agreed = {"parts": parts, "facts": layout.facts, "times": layout.times, "rows": count, "weight_unit": unit}
    return schema.model_copy(update=agreed | {"labels": labels, "bounded": True})
