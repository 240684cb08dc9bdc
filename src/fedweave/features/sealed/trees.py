"""Boosted trees on a node's own columns and on means over its neighbours, at whichever party those are."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedweave.core.sealed_roles import ColumnRoles, Fitted, Margins, OpenModel
from fedweave.data.aggregates import near_hops
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.features.sealed.graph import Graph
from fedweave.features.sealed.roles import GraphRoles, later_view, notes_of
from fedweave.features.sealed.tables import NodeTables, labelled_kind
from fedweave.mpc import Mpc, Shared, concatenate
from fedweave.store.model import StoredModel
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import TrainingConfig
from fedweave.training.monotone import column_signs
from fedweave.training.sealed.boosting import opening_state
from fedweave.training.sealed.means import SHARE_BITS
from fedweave.training.sealed.open_trees import splits_by_column
from fedweave.training.sealed.ranks import codes
from fedweave.training.sealed.shared_columns import OwnLabels, boost_on_columns


def _sixth(x: np.ndarray) -> np.ndarray:
    cube = x * x * x
    return cube * cube


# A mean is all that can be had cheaply on shares. That of a high power of the rank stands in for an extreme.
_STATISTICS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean rank": lambda ranks: np.nan_to_num(ranks, nan=0.5),
    "high end": lambda ranks: np.nan_to_num(_sixth(ranks)),
    "low end": lambda ranks: np.nan_to_num(_sixth(1 - ranks)),
}
_FEW_COLUMNS = 40
_MANY_COLUMNS = 100
"""Of all neighbours together. Up to the first they get all statistics, and up to the second both ends."""


@dataclass(frozen=True)
class NodeColumns:
    """What the trees read. No label is among it."""

    tables: NodeTables
    notes: Mapping[str, Any]

    @classmethod
    def stored(cls, model: OpenModel) -> "NodeColumns":
        return cls(NodeTables.stored(model.schema, model.arrays), model.notes)

    def _near(self) -> Iterator[tuple[str, str, tuple[int, ...], list[str]]]:
        """Each set of neighbours: its title, their type, its relations and its statistics."""
        ranks = self.tables.ranks
        hops = near_hops(self.tables.schema, directed=self.notes["directed"])
        hops = {title: hop for title, hop in hops.items() if len(ranks.get(hop.sender, ()))}
        width = sum(len(ranks[hop.sender]) for hop in hops.values())
        statistics = list(_STATISTICS)
        if width > _FEW_COLUMNS:
            statistics = statistics[1:] if width <= _MANY_COLUMNS else statistics[:1]
        return ((title, hop.sender, hop.relations, statistics) for title, hop in hops.items())

    @property
    def own_names(self) -> list[str]:
        return self.tables.ranks[labelled_kind(self.tables.schema)].names

    @property
    def names(self) -> list[str]:
        ranks = self.tables.ranks
        near = [
            f"{statistic} of {name} over {title}"
            for title, kind, _, statistics in self._near()
            for statistic in statistics
            for name in ranks[kind].names
        ]
        far = [
            f"mean rank of {name} {f'over {kind} ' if kind else ''}two edges away"
            for kind in (ranks if self.notes["layers"] > 1 else ())
            for name in ranks[kind].names
        ]
        return [*self.own_names, *near, *far]

    def shared(self, graph: Graph, data: PartyData | None) -> Shared:
        """`[columns, rows]`."""
        mpc = graph.mpc
        ranks = self.tables.ranks
        rows = graph.places.row_count
        values = self.tables.values(data) if data else None
        kind = labelled_kind(self.tables.schema)
        found = [graph.places.share(mpc, len(ranks[kind]), codes(values[kind]) if values else None)[:, :rows]]
        for _, sender, relations, statistics in self._near():
            own = codes(np.vstack([_STATISTICS[one](values[sender]) for one in statistics])) if values else None
            found.append(graph.means(relations, len(statistics) * len(ranks[sender]), own, rows))
        width = sum(map(len, ranks.values()))
        if self.notes["layers"] > 1 and width:
            own = codes(_STATISTICS["mean rank"](np.vstack(list(values.values())))) if values else None
            sums = graph.mean().of(graph.means(None, width, own, graph.places.count))
            found.append(mpc.rescale(sums[:, :rows], SHARE_BITS, exact=True))
        return concatenate(found)


def _by_party(graph: Graph, columns: Shared) -> Margins:
    places = graph.places
    return Margins(columns, places.rows, places.slot[: places.rows.get(graph.mpc.name, 0)])


class TreeRoles(GraphRoles, ColumnRoles):
    def train(
        self,
        mpc: Mpc,
        config: TrainingConfig,
        layout: Layout,
        callbacks: Callbacks,
        data: PartyData | None,
        previous: StoredModel | None,
    ) -> Fitted:
        schema = config.schema
        state = opening_state(mpc, callbacks, OpenModel.of(previous).arrays if previous else {})
        notes = notes_of(config) | {"layers": previous.notes["layers"] if previous else config.model.layers}
        callbacks.progress("summing over neighbours on shares", 0, 1)
        if state.arrays:
            tables = NodeTables.stored(schema, state.arrays)
        else:
            tables = NodeTables.agreed(mpc, schema, layout, data, config.privacy.min_count, with_words=True)
        graph = Graph(mpc, schema, notes, data, loops=False)
        design = NodeColumns(tables, notes)
        columns = design.shared(graph, data)
        assert config.model.bins is not None
        own_count = len(design.own_names)
        bins = [config.model.bins] * own_count + [max(2, config.model.bins // 2)] * (len(columns) - own_count)
        own = OwnLabels.of(config, data, graph.places.slot) if data else None
        inputs = tables.arrays()
        signs = column_signs(config, design.own_names, design.names[own_count:], len(columns))
        forest = boost_on_columns(
            mpc, config, layout, callbacks, state, inputs, columns, graph.places.rows, bins, own, signs, own_count
        )
        callbacks.progress("scoring on shares", 0, 1)
        is_other, later = later_view(schema, graph, data)
        model = OpenModel(schema, inputs | forest.arrays(), notes)
        margins = self.applied(mpc, model, _by_party(graph, design.shared(graph, later) if is_other else columns))
        return Fitted(model, state, margins, splits_by_column(forest, design.names))

    def columns(self, mpc: Mpc, model: OpenModel, data: PartyData | None, own_notes: Mapping[str, Any]) -> Margins:
        graph = Graph(mpc, model.schema, model.notes, data, loops=False)
        _, later = later_view(model.schema, graph, data)
        return _by_party(graph, NodeColumns.stored(model).shared(graph, later))

    def column_names(self, model: OpenModel) -> list[str]:
        return NodeColumns.stored(model).names
