"""What one member brings to a sealed model: its columns and its edges, over the common rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from fedweave.data.aggregates import listed_names, listed_values
from fedweave.data.columns import dense
from fedweave.data.monotone import own_signs
from fedweave.data.party import PartyData
from fedweave.data.schema import FeatureSchema
from fedweave.mpc import Mpc
from fedweave.mpc.edges import EdgeSums, rounded_up
from fedweave.training.sealed.means import Mean, plain_mean, weighted_mean, whole_weights
from fedweave.training.sealed.propagation import unit_words
from fedweave.trees.bins import ColumnValues

_EDGES = "rounded numbers of edges, and whether they have weights"
_FARTHEST = 8
"""In deviations from a column's mean."""

Table = tuple[PartyData, FeatureSchema, np.ndarray]


@dataclass(frozen=True)
class Own:
    count: int
    tables: Sequence[Table]
    """With their rows in the common order. A pooled baseline has every party's."""
    has_edges: bool = True
    asked: np.ndarray | None = None
    """At a holder with moments, a mask of the rows that get a prediction. The others only pass messages."""

    @property
    def context(self) -> int:
        return 0 if self.asked is None else int(np.sum(~self.asked))

    def absent(self, order: np.ndarray) -> "Own":
        """With its rows out of step with the others', and no edges, it tells nothing of any row."""
        return replace(
            self, tables=[(data, features, rows[order]) for data, features, rows in self.tables], has_edges=False
        )

    @property
    def names(self) -> list[str]:
        """Of the columns of `values`."""
        every = [features for _, features, _ in self.tables]
        numbers = [name for one in every for name in (*one.numbers, *one.sparse, *listed_names(one))]
        return [*numbers, *(name for one in every for name in one.categories)]

    def signs(self, monotone: Mapping[str, int]) -> np.ndarray:
        """Of the columns of `values`."""
        numbers = len(self.names) - sum(len(features.categories) for _, features, _ in self.tables)
        return np.array(own_signs(monotone, self.names), int) * (np.arange(len(self.names)) < numbers)

    def values(self) -> ColumnValues:
        numbers = []
        categories = []
        counts = []
        for data, features, rows in self.tables:
            written, places = features.as_written(data.columns)
            numbers += [column[rows] for column in (*written, *listed_values(features, data.columns))]
            categories += [column[rows] for column in places]
            counts += [len(names) for names in features.categories.values()]
        return ColumnValues(self.count, numbers, categories, counts)

    def blocks(self) -> list[Any]:
        """For a linear model: each table's standardised columns, and its words at length 1."""
        found = []
        for data, features, rows in self.tables:
            if features.numbers or features.categories:
                plain = features.model_copy(update={"sparse": {}, "listed": {}})
                found.append(dense(plain.encode(data.columns, "float64")[rows]).clip(-_FARTHEST, _FARTHEST))
            if features.sparse or features.listed:
                found.append(unit_words(features.words(data.columns)[rows]))
        return found

    def adjacency(self) -> Any:
        """COO, with every edge in both directions."""
        matrix = scipy.sparse.csr_array((self.count, self.count))
        for data, _, rows in self.tables if self.has_edges else ():
            among = data.edges.adjacency[rows][:, rows]
            matrix = matrix + (among + among.T if data.keys.directed else among)
        return matrix.tocoo()


def mean_over_all_edges(mpc: Mpc, count: int, own: Own | None, *, loops_at: str | None = None) -> Mean:
    """`loops_at` is the party that adds an edge from each node to itself."""
    edges = None
    sizes = None
    if own:
        edges = own.adjacency()
        edges = (edges + scipy.sparse.eye_array(count)).tocoo() if mpc.name == loops_at else edges
        sizes = [rounded_up(edges.nnz), any(data.weighting for data, _, _ in own.tables)]
    told = mpc.announce(_EDGES, sizes)
    counts = {party: size for party, (size, _) in told.items()}
    sums = EdgeSums(mpc, counts, count, dict.fromkeys(counts, count), None if edges is None else (edges.col, edges.row))
    if not any(has_weights for _, has_weights in told.values()):
        return plain_mean(sums, count, None if edges is None else edges.row)
    weights = None if edges is None else whole_weights(mpc, edges.data, edges.row, f"the edges of {mpc.name}")
    return weighted_mean(sums, sums.share(weights))
