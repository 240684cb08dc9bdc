"""How columns become the features and targets of a model. It is stored with the model."""

from itertools import count
from typing import Any

import numpy as np
import scipy
from pydantic import BaseModel

from fedweave.data.cells import Words
from fedweave.data.columns import LISTED, Columns
from fedweave.data.labels import Label, class_key
from fedweave.data.masses import Weighing
from fedweave.data.outliers import ABSURD_INPUT, Fences
from fedweave.data.party import Known, PartyData
from fedweave.data.special import is_code_column
from fedweave.names import value_key

_BLOCK = 16
"""Columns that are written to the feature matrix together, which is far kinder to the cache than one."""
_OUTLIER = 3
"""The deviations from the mean at which a model takes an outlier to lie."""


class Scaling(BaseModel, frozen=True):
    mean: float
    deviation: float
    """Zero for a column that is constant in the training rows."""
    has_gaps: bool = False
    low: float | None = None
    high: float | None = None
    """A value beyond these is an outlier."""

    @property
    def fences(self) -> Fences:
        return Fences() if self.low is None or self.high is None else Fences(self.low, self.high)

    def standardise(self, values: np.ndarray) -> None:
        """In place. An outlier keeps only its side of the mean; an absurd one, like a gap, becomes the mean."""
        outliers = np.flatnonzero(self.fences.outside(values))
        absurd = outliers[self.fences.outside(values[outliers], ABSURD_INPUT)]
        gaps = np.isnan(values)
        values -= self.mean
        values *= 1 / self.deviation if self.deviation else 0
        values[outliers] = _OUTLIER * np.sign(values[outliers])
        values[absurd] = 0
        values[gaps] = 0


class LabelSchema(BaseModel, frozen=True):
    """Per label column. With two classes, the positive one comes last."""

    classes: list[list[str]] | None = None
    counts: list[list[int]] | None = None
    """Of each class in the training rows."""
    scalings: list[Scaling] | None = None
    weighing: Weighing | None = None
    """Of a model that is trained with sample weights."""

    @property
    def weighed_counts(self) -> list[list[int]] | None:
        """`counts`, with each row counted by its weight."""
        return (self.weighing and self.weighing.classes) or self.counts

    def repeated(self, rows: int) -> int:
        """How many rows so many training rows stand for."""
        return round(rows * self.weighing.mean) if self.weighing else rows

    def encode(self, labels: list[Label]) -> np.ndarray:
        """`[num_nodes, num_labels]`: class numbers or values, NaN for a gap.

        A class that the model has never seen gets a number beyond those that it can predict.
        """
        columns = []
        for index, label in enumerate(labels):
            if isinstance(label, Words):
                assert self.classes is not None
                known = self.classes[index]
                number = {class_key(name): number for number, name in enumerate(known)}
                unused = count(len(known))
                names = label.names.to_pylist()
                number |= {key: next(unused) for key in dict.fromkeys(map(class_key, names)) if key not in number}
                numbers = [number[class_key(name)] for name in names]
                columns.append(label.translate(np.array(numbers, float), np.nan))
            else:
                columns.append(label)
        return np.stack(columns, axis=1)

    def targets(self, data: PartyData, *, with_sides: bool = False) -> np.ndarray:
        """What a `Task` takes: `encode`, then a column of `PartyData.sides` for each label, and last the weights.

        Numbers have sides if any is a bound, if they are asked for, or if weights follow.
        """
        y = self.encode(data.labels)
        if data.sides is not None or with_sides or (self.weighing and self.classes is None):
            y = np.hstack([y, np.where(np.isnan(y), np.nan, 0 if data.sides is None else data.sides)])
        return np.column_stack([y, data.row_weights() / self.weighing.unit]) if self.weighing else y


class FeatureSchema(BaseModel, frozen=True):
    """The features, in this order: `numbers`, their gap flags, `categories`, `sparse`, `listed`."""

    numbers: dict[str, Scaling]
    """Standardised; a gap becomes the mean."""
    categories: dict[str, list[str]]
    """One-hot; a gap or any other category is all zeros."""
    sparse: dict[str, float]
    """Mostly zero columns of a wide table, each with the size of its usual non-zero value."""
    listed: dict[str, float]
    """The same for the long table. Each row of `sparse` and `listed` is divided by its sum."""
    sparse_reach: float | None = None
    """A value of `sparse` or `listed` that is larger in size is an outlier, and counts as a usual one."""
    any_spelling: bool = False
    """Whether a category also matches its other spellings, which it does not in a model of 0.2.0."""

    @property
    def fences(self) -> dict[str, Fences]:
        """By column."""
        pooled = Fences(-self.sparse_reach, self.sparse_reach) if self.sparse_reach else Fences()
        dense = {name: scaling.fences for name, scaling in self.numbers.items()}
        return dense | dict.fromkeys([*self.sparse, LISTED], pooled)

    @property
    def kinds(self) -> dict[str, str]:
        """The columns that a node table must have."""
        categories = (name for name in self.categories if not is_code_column(name))
        return dict.fromkeys([*self.numbers, *self.sparse], "number") | dict.fromkeys(categories, "category")

    @property
    def dense_width(self) -> int:
        return sum(1 + scaling.has_gaps for scaling in self.numbers.values())

    @property
    def width(self) -> int:
        """At least 1: nodes without features get a constant one."""
        return max(
            1,
            self.dense_width + sum(map(len, self.categories.values())) + len(self.sparse) + len(self.listed),
        )

    @property
    def mostly_sparse(self) -> bool:
        return 2 * (len(self.sparse) + len(self.listed)) > self.width

    def places(self, columns: Columns, name: str) -> np.ndarray:
        """For each row, the place of its category in the schema, or -1."""
        words = columns.categories[name]
        known = self.categories[name]
        names = words.names.to_pylist()
        place_of = {word: place for place, word in enumerate(known)}
        others = [word for word in names if word not in place_of]
        if self.any_spelling and others:
            by_key = {value_key(word): place for place, word in enumerate(known)}
            place_of |= {word: by_key.get(value_key(word), -1) for word in others}
        return words.translate(np.array([place_of.get(word, -1) for word in names], np.int64), -1)

    def as_written(self, columns: Columns) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """`numbers` and then `sparse`, not scaled; and each category's place in the schema, or -1."""
        numbers = [columns.numbers[name].dense(columns.count) for name in (*self.numbers, *self.sparse)]
        return numbers, [self.places(columns, name) for name in self.categories]

    def encode(self, columns: Columns, dtype: str) -> Any:
        """`[num_nodes, width]`, as a numpy array or, where that saves much, a CSR matrix."""
        dense = self._standardised(columns, dtype)
        blocks = [self._one_hot(columns)] if self.categories else []
        if self.sparse or self.listed:
            blocks.append(self._row_normalised(columns))
        if not blocks:
            return dense if self.numbers else np.ones((columns.count, 1), dtype)
        rest = scipy.sparse.hstack(blocks, "csr", dtype)
        if 4 * (dense.size + rest.nnz) > columns.count * self.width:
            return np.hstack([dense, rest.toarray()])
        return scipy.sparse.hstack([scipy.sparse.csr_array(dense), rest], "csr")

    def _standardised(self, columns: Columns, dtype: str) -> np.ndarray:
        matrix = np.empty((columns.count, self.dense_width), dtype)
        names = list(self.numbers)
        flag = len(self.numbers)
        for start in range(0, len(names), _BLOCK):
            block = np.stack([columns.numbers[name].dense(columns.count) for name in names[start : start + _BLOCK]])
            for name, values in zip(names[start:], block, strict=False):
                scaling = self.numbers[name]
                if scaling.has_gaps:
                    matrix[:, flag] = np.isnan(values)
                    flag += 1
                scaling.standardise(values)
            matrix[:, start : start + len(block)] = block.T
        return matrix

    def _one_hot(self, columns: Columns) -> Any:
        places = np.stack([self.places(columns, name) for name in self.categories], axis=1)
        starts = np.cumsum([0, *map(len, self.categories.values())])
        held = places >= 0
        ends = np.append(0, held.sum(axis=1).cumsum())
        parts = np.ones(ends[-1]), (places + starts[:-1])[held], ends
        return scipy.sparse.csr_array(parts, (columns.count, starts[-1]))

    def words(self, columns: Columns) -> Any:
        """CSR: the values of `sparse` and `listed` as they are written."""
        blocks = []
        if self.sparse:
            rows, values = zip(*(columns.numbers[name].nonzero() for name in self.sparse), strict=True)
            parts = (
                np.nan_to_num(np.concatenate(values, dtype=float)),
                np.concatenate(rows),
                np.cumsum([0, *map(len, rows)]),
            )
            blocks.append(scipy.sparse.csc_array(parts, (columns.count, len(self.sparse))))
        if self.listed:
            assert columns.listed is not None
            blocks.append(columns.listed.select(list(self.listed)))
        matrix = scipy.sparse.hstack(blocks, "csr", float)
        matrix.eliminate_zeros()
        return matrix

    def _row_normalised(self, columns: Columns) -> Any:
        matrix = self.words(columns)
        outliers = np.abs(matrix.data) > (self.sparse_reach or np.inf)
        matrix.data /= np.array([*self.sparse.values(), *self.listed.values()])[matrix.indices]
        matrix.data[outliers] = np.sign(matrix.data[outliers])
        matrix.data /= np.repeat(abs(matrix).sum(axis=1), np.diff(matrix.indptr))
        return matrix


class Schema(BaseModel, frozen=True):
    features: FeatureSchema
    labels: LabelSchema
    parts: dict[str, FeatureSchema] = {}
    facts: dict[str, Any] = {}
    bounded: bool = False
    """Whether outliers among edge weights, edge columns and ratings are bounded as they are read."""
    rows: int | None = None
    """Of all parties together, with a label or without."""
    weight_unit: float | None = None
    """The typical weight of an edge, which counts as 1. None takes weights as they are written."""
    times: dict[str, str] | None = None

    @property
    def known(self) -> Known:
        parts = {name: part.kinds for name, part in self.parts.items()}
        fences = {name: part.fences for name, part in self.parts.items()} | {None: self.features.fences}
        return Known(
            kinds=self.features.kinds,
            parts=parts,
            facts=self.facts,
            bounded=self.bounded,
            weight_unit=self.weight_unit,
            times=self.times,
            fences=fences,
        )
