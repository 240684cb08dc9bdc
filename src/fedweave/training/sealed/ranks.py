"""A table's columns as ranks between 0 and 1. That bounds every value on shares, and no outlier can spoil a mean."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedweave.data.aggregates import listed_names, listed_values
from fedweave.data.columns import Columns
from fedweave.data.schema import FeatureSchema
from fedweave.mpc import Mpc
from fedweave.training.config import Arrays
from fedweave.training.sealed.shared_columns import CODE_BITS
from fedweave.training.sealed.statistics import sealed_bins
from fedweave.trees.bins import Bins, ColumnValues

_LEVELS = 48
_CATEGORIES = 32
"""Of one column, at most this many become inputs."""


def _values(features: FeatureSchema, columns: Columns | None, *, with_words: bool) -> ColumnValues:
    counts = [len(names) for names in features.categories.values()]
    count = len(features.numbers) + (len(features.sparse) + len(features.listed) if with_words else 0)
    if columns is None or not columns.count:
        return ColumnValues.without_rows(count, counts)
    dense = features if with_words else features.model_copy(update={"sparse": {}, "listed": {}})
    numbers, categories = dense.as_written(columns)
    return ColumnValues(columns.count, [*numbers, *listed_values(dense, columns)], categories, counts)


@dataclass(frozen=True)
class Ranks:
    features: FeatureSchema
    bins: Bins

    @classmethod
    def agreed(
        cls,
        mpc: Mpc,
        features: FeatureSchema,
        columns: Columns | None,
        train: np.ndarray | None,
        rows: int,
        least: int,
        *,
        with_words: bool,
    ) -> "Ranks":
        """From each party's rows under its mask `train`, which are `rows` in all."""
        values = _values(features, columns, with_words=with_words)
        values = values if train is None else values.at(np.flatnonzero(train))
        return cls(features, sealed_bins(mpc, values, rows, _LEVELS, least, categories=_CATEGORIES))

    @classmethod
    def stored(cls, features: FeatureSchema, arrays: Mapping[str, np.ndarray], table: str) -> "Ranks":
        prefix = f"ranks of {table}: "
        own = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
        return cls(features, Bins.from_arrays(own))

    def arrays(self, table: str) -> Arrays:
        return {f"ranks of {table}: {name}": array for name, array in self.bins.arrays().items()}

    @property
    def names(self) -> list[str]:
        features = self.features
        numbers = [*features.numbers, *features.sparse, *listed_names(features)][: len(self.bins.cuts)]
        kept = zip(features.categories.items(), self.bins.categories, strict=True)
        return [*numbers, *(f"{name} = {words[place]}" for (name, words), places in kept for place in places)]

    def __len__(self) -> int:
        return len(self.bins.cuts) + sum(map(len, self.bins.categories))

    def of(self, columns: Columns | None) -> np.ndarray:
        """`[len(self), num_rows]`, with NaN for a gap. A category is 1 or 0."""
        values = _values(self.features, columns, with_words=len(self.bins.cuts) > len(self.features.numbers))
        found = [
            np.where(np.isnan(column), np.nan, np.searchsorted(cuts, column, "right") / max(len(cuts), 1))
            for cuts, column in zip(self.bins.cuts, values.numbers, strict=True)
        ]
        found += [
            column == place
            for kept, column in zip(self.bins.categories, values.categories, strict=True)
            for place in kept
        ]
        return np.array(found, float).reshape(len(self), values.count)


def codes(ranks: np.ndarray) -> np.ndarray:
    """For a shared column: from 1 up, and 0 for a gap."""
    return np.where(np.isnan(ranks), 0, 1 + np.rint(np.nan_to_num(ranks) * (2**CODE_BITS - 64))).astype(np.int64)
