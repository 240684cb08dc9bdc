"""What a sealed model reads of an edge: what its own party sees of it, and each end's columns as their owner has them.

The labels among it are the party's own, from other folds or earlier periods. No other party's label is an input.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from fedweave.data.columns import Columns, Numbers
from fedweave.data.derived import source_columns
from fedweave.data.network import RELATIONS
from fedweave.data.party import PartyData
from fedweave.data.schema import FeatureSchema, Schema
from fedweave.features.links.pairs import (
    EDGE,
    Memory,
    Pairs,
    Plan,
    by_node,
    by_pair,
    history,
    one_hot,
    order_by_content,
    pairs_of,
)
from fedweave.features.links.trees import history_names, node_column_names, node_columns, relation_names
from fedweave.mpc import Mpc, Shared, concatenate
from fedweave.mpc.edges import EdgeSums, rounded_up
from fedweave.protocols.places import agree_places
from fedweave.training.config import Arrays
from fedweave.training.sealed.ranks import Ranks, codes
from fedweave.training.sealed.statistics import UNSCALED

_SIZES = "numbers of edges, and rounded numbers of far ends"
_MOST_COMPARED = 3
_NO_FEATURES = FeatureSchema(numbers={}, categories={}, sparse={}, listed={})


def _mean(nodes: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    edges = np.bincount(nodes, minlength=count)
    return np.bincount(nodes, values, count) / np.where(edges, edges, np.nan)


def _extreme(pick: np.ufunc, nodes: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    found = np.full(count, np.nan)
    pick.at(found, nodes, values)
    return found


_STATISTICS: dict[str, Callable[..., np.ndarray]] = {
    "mean": _mean,
    "least": partial(_extreme, np.fmin),
    "most": partial(_extreme, np.fmax),
}


def _ordered_ends(pairs: Pairs) -> np.ndarray:
    """Without a direction the own end comes first, and of two own ends the less busy. So writing changes nothing."""
    sides = pairs.sides
    if pairs.directed:
        return sides
    busy = np.bincount(sides.ravel(), minlength=len(pairs.nodes)) * (pairs.ends.time is None)
    rank = np.argsort(np.lexsort((pairs.nodes.digest, busy, pairs.nodes.far)))
    return np.where(rank[sides[0]] <= rank[sides[1]], sides, sides[::-1])


def _with_numbers(columns: Columns, names: list[str], values: list[np.ndarray]) -> Columns:
    added = {name: Numbers(np.asarray(one, float)) for name, one in zip(names, values, strict=True)}
    return replace(columns, numbers=columns.numbers | added)


@dataclass(frozen=True)
class EdgeView:
    """The columns that a party makes in the clear. The notes have the job's keys that decide which those are."""

    schema: Schema
    notes: Mapping[str, Any]

    @property
    def ends(self) -> tuple[str, str]:
        return ("the source", "the target") if self.notes["directed"] else ("the near end", "the other end")

    @property
    def _end_groups(self) -> list[str]:
        return [
            f"{way} {end}" for way in (("out of", "into") if self.notes["directed"] else ("of",)) for end in self.ends
        ]

    @property
    def _pair_groups(self) -> list[str]:
        return ["of the pair", "of the pair reversed"][: 1 + self.notes["directed"]]

    @property
    def _groups(self) -> list[str]:
        """Of the edges whose labels are counted."""
        return [*self._end_groups, *self._pair_groups]

    @property
    def _compared(self) -> list[str]:
        """The columns in which an edge is compared with the other edges of its ends."""
        return source_columns(node_column_names(self.schema, timed=False))[:_MOST_COMPARED]

    @property
    def _context_names(self) -> list[str]:
        if self.notes["timed"]:
            return list(dict.fromkeys(history_names(directed=self.notes["directed"])))
        gaps = [
            f"{name} less the {statistic} of the edges {group}"
            for name in self._compared
            for statistic in _STATISTICS
            for group in self._end_groups
        ]
        return [*(f"number of edges {group}" for group in self._pair_groups), *gaps]

    @property
    def _classes(self) -> dict[str, int]:
        """Those whose shares are inputs, each with its column among all labels' classes."""
        every = self.schema.labels.classes or []
        return {
            f"{name} in {label}": place * len(names) + index
            for place, (label, names) in enumerate(zip(self.notes["labels"], every, strict=True))
            for index, name in enumerate(names)
            if self.notes["own labels"] and (index or len(names) > 2)
        }

    @property
    def _derived_names(self) -> list[str]:
        relations = relation_names(self.schema)
        measures = ["number", *(f"share of {name}" for name in self._classes)]
        return [
            *(relations if len(relations) > 1 else ()),
            *(f"being at another party of {end}" for end in self.ends),
            *self._context_names,
            *(f"{measure} of own labelled edges {group}" for group in self._groups for measure in measures),
        ]

    @property
    def edge_features(self) -> FeatureSchema:
        features = self.schema.features
        return features.model_copy(update={"numbers": features.numbers | dict.fromkeys(self._derived_names, UNSCALED)})

    @property
    def node_features(self) -> FeatureSchema:
        names = node_column_names(self.schema, timed=self.notes["timed"])
        return _NO_FEATURES.model_copy(update={"numbers": dict.fromkeys(names, UNSCALED)})

    def _evidence(self, data: PartyData, memory: Memory) -> Iterator[np.ndarray]:
        """For each group of edges, their number and their classes' shares, drawn a little towards all parties'."""
        pairs = pairs_of(data)
        sides = _ordered_ends(pairs)
        prior = np.array(self.schema.labels.counts) + 1.0
        prior = (prior / prior.sum(axis=1, keepdims=True)).ravel()
        taught = np.any(memory.classes >= 0, axis=1) & pairs.marks.first
        shown = pairs.marks.role == EDGE
        plan = Plan(pairs, shown, taught, memory.starts, self.notes["seed"], False, order_by_content(data))
        counts = np.zeros((len(self._groups), sides.shape[1], 1 + len(prior)))
        for view in plan.views(np.ones(sides.shape[1], bool)):
            answers = one_hot(memory.classes[view.answers], len(prior) // memory.classes.shape[1])
            answers = scipy.sparse.hstack([scipy.sparse.csr_array(np.ones((len(view.answers), 1))), answers], "csr")
            known = sides[:, view.answers]
            asked = sides[:, view.rows]
            of_nodes = by_node(known, answers, len(pairs.nodes), directed=pairs.directed)
            of_pairs = by_pair(known, answers, asked, directed=pairs.directed)
            counts[:, view.rows] = [*(one[end] for one in of_nodes for end in asked), *of_pairs]
        for group in counts:
            yield group[:, 0]
            yield from ((group[:, 1 + place] + prior[place]) / (group[:, 0] + 1) for place in self._classes.values())

    def _context(self, pairs: Pairs) -> Iterator[np.ndarray]:
        """What the party's other edges say of each, their labels aside. With a time, only the earlier ones count."""
        seen = (pairs.marks.role == EDGE) & pairs.marks.first
        if pairs.ends.time is not None:
            earlier = history(pairs.sides, pairs.ends.time, seen, directed=pairs.directed).T
            yield from dict(zip(history_names(directed=pairs.directed), earlier, strict=True)).values()
            return
        sides = _ordered_ends(pairs)
        ones = scipy.sparse.csr_array(np.ones((int(seen.sum()), 1)))
        yield from (counts[:, 0] for counts in by_pair(sides[:, seen], ones, sides, directed=pairs.directed))
        for name in self._compared:
            values = pairs.numbers.get(name, np.full(len(seen), np.nan))
            known = seen & ~np.isnan(values)
            ways = [sides[:1], sides[1:]] if pairs.directed else [sides]
            for statistic in _STATISTICS.values():
                for way in ways:
                    own = np.tile(values[known], len(way))
                    of_nodes = statistic(way[:, known].ravel(), own, len(pairs.nodes))
                    yield from (values - of_nodes[end] for end in sides)

    def _derived(self, data: PartyData, memory: Memory) -> Iterator[np.ndarray]:
        pairs = pairs_of(data)
        relations = self.schema.facts[RELATIONS]
        if len(relations) > 1:
            yield from np.arange(len(relations))[:, None] == pairs.ends.numbered(relations)
        yield from pairs.nodes.far[_ordered_ends(pairs)]
        yield from self._context(pairs)
        yield from self._evidence(data, memory)

    def of_edges(self, data: PartyData, memory: Memory) -> Columns:
        return _with_numbers(data.columns, self._derived_names, list(self._derived(data, memory)))

    def of_nodes(self, data: PartyData) -> Columns:
        empty = Columns(len(pairs_of(data).nodes))
        return _with_numbers(empty, list(self.node_features.numbers), list(node_columns(self.schema, data)))


@dataclass(frozen=True)
class EdgeColumns:
    view: EdgeView
    of_edges: Ranks
    of_nodes: Ranks

    @classmethod
    def agreed(
        cls, mpc: Mpc, view: EdgeView, data: PartyData | None, memory: Memory | None, train: Any, rows: int, least: int
    ) -> "EdgeColumns":
        """From each party's edges under its mask `train`, which are `rows` in all, and from their own ends."""
        edges = view.of_edges(data, memory) if data and memory else None
        of_edges = Ranks.agreed(mpc, view.edge_features, edges, train, rows, least, with_words=True)
        nodes = None
        touched = None
        if data:
            pairs = pairs_of(data)
            nodes = view.of_nodes(data)
            touched = np.isin(np.arange(nodes.count), pairs.sides[:, train]) & ~pairs.nodes.far
        return cls(
            view, of_edges, Ranks.agreed(mpc, view.node_features, nodes, touched, 2 * rows, least, with_words=True)
        )

    @classmethod
    def stored(cls, view: EdgeView, arrays: Arrays) -> "EdgeColumns":
        of_edges = Ranks.stored(view.edge_features, arrays, "edges")
        return cls(view, of_edges, Ranks.stored(view.node_features, arrays, "nodes"))

    def arrays(self) -> Arrays:
        return self.of_edges.arrays("edges") | self.of_nodes.arrays("nodes")

    @property
    def names(self) -> list[str]:
        return [*self.of_edges.names, *(f"{name} of {end}" for name in self.of_nodes.names for end in self.view.ends)]

    def _codes(self, ranks: np.ndarray) -> np.ndarray:
        """A linear model takes a gap for the middle."""
        return codes(np.nan_to_num(ranks, nan=0.5) if self.view.notes["linear"] else ranks)

    def shared(self, mpc: Mpc, data: PartyData | None, memory: Memory | None) -> tuple[Shared, dict[str, int]]:
        """`[columns, rows]`, and how many of the rows each party has.

        An end that no other party holds is read as the edge's own party sees it.
        """
        width = len(self.of_nodes)
        own = None
        of_held = None
        fetched = None
        if data is None or memory is None:
            places = agree_places(mpc, None, 0, None)
        else:
            pairs = pairs_of(data)
            held = np.flatnonzero(pairs.nodes.listed)
            places = agree_places(mpc, pairs.nodes.ids.take(held), len(held), pairs.far_nodes())
            elsewhere = np.full(len(pairs.nodes), -1)
            elsewhere[pairs.nodes.far] = places.far_place
            ends = _ordered_ends(pairs).ravel()
            slots = np.flatnonzero(elsewhere[ends] >= 0)
            fetched = elsewhere[ends[slots]], slots
            of_nodes = self._codes(self.of_nodes.of(self.view.of_nodes(data)))
            of_held = of_nodes[:, held]
            of_ends = np.where(elsewhere[ends] < 0, of_nodes[:, ends], 0).reshape(2 * width, len(data.ids))
            own = np.vstack([self._codes(self.of_edges.of(self.view.of_edges(data, memory))), of_ends])
        told = mpc.announce(_SIZES, [len(data.ids), rounded_up(len(fetched[1]))] if data and fetched else None)
        counts = {party: count for party, (count, _) in told.items()}
        first = len(self.of_edges)
        tables = mpc.share_each({party: (first + 2 * width, count) for party, count in counts.items()}, own)
        if width and places.count and len(counts) > 1:
            targets = {party: 2 * count for party, count in counts.items()}
            sums = EdgeSums(mpc, {party: far for party, (_, far) in told.items()}, places.count, targets, fetched)
            ones = mpc.mask(*sums.share(np.ones(len(fetched[1]), int) if fetched else None))
            far = sums.forward(places.share(mpc, width, of_held), ones)
            tables = [
                concatenate([table[:first], table[first:] + ends.reshape(2 * width, table.shape[1])])
                for table, ends in zip(tables, far, strict=True)
            ]
        return concatenate(tables, 1), counts
