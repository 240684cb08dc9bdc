"""A `History` as one graph that has a node for each id at each moment, and no edge from one moment to another.

A node's edges are those in the window before its moment. So any model reads the past alone, however many layers it has.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import cells
from fedweave.data.clock import ALWAYS
from fedweave.data.columns import Numbers
from fedweave.data.derived import derive
from fedweave.data.edge_list import EdgeList
from fedweave.data.history import MOST_EDGES, MOST_NODES, At, History, at_each, refuse_over, with_moments
from fedweave.data.network import Network, with_counterparties
from fedweave.data.node_views import NodeGraph, part_name, surrounded, take_rows
from fedweave.data.party import Part, PartyData
from fedweave.data.weights import in_unit
from fedweave.names import folded

SINCE = ("time elapsed", "age in days")
"""What the time from an edge to the moment is called, where times are plain numbers and where they are dates."""


class _Windows:
    """Finds the edges that a node has in the window before a moment. Far ends are numbered after the own nodes."""

    def __init__(self, network: Network, history: History) -> None:
        edges = with_counterparties(network).edges
        self._history = history
        self.ends = np.stack([edges.source, edges.target]).astype(np.int64)
        time = np.full(len(edges), ALWAYS) if edges.time is None else edges.time
        self._times, rank = np.unique(np.append(time, ALWAYS), return_inverse=True)
        keys = (self.ends * len(self._times) + rank[:-1]).ravel()
        self._order = np.argsort(keys, kind="stable")
        self._keys = keys[self._order]

    def of(self, at: At) -> tuple[np.ndarray, At]:
        """Each edge, and its other end at that moment."""
        history = self._history
        end = history.grain.ends(at.moment)
        first = at.node.astype(np.int64) * len(self._times)
        since = np.maximum(np.searchsorted(self._times, end - history.window), 1)
        # The edges without a time, which have rank 0, and then those in the window.
        starts = np.searchsorted(self._keys, np.append(first, first + since))
        stops = np.searchsorted(self._keys, np.append(first + 1, first + np.searchsorted(self._times, end)))
        counts = np.maximum(stops - starts, 0)
        refuse_over(counts.sum(), 2 * MOST_EDGES, "ends of edges")
        found = self._order[np.arange(counts.sum()) + np.repeat(starts - counts.cumsum() + counts, counts)]
        side, edge = np.divmod(found, max(self.ends.shape[1], 1))
        return edge, At(self.ends[1 - side, edge], np.repeat(np.tile(at.moment, 2), counts))


def _reached(windows: _Windows, start: At, hops: int, passes: Callable[[At], np.ndarray]) -> At:
    reached = start
    latest = start
    while hops and len(latest.node):
        near = windows.of(latest)[1].distinct().without(reached)
        latest = near.take(passes(near))
        reached = At.joined(reached, latest)
        refuse_over(len(reached.node), MOST_NODES, "nodes")
        hops -= 1
    return reached


def around(history: History, start: At, hops: int, *, counterparties: bool = False) -> At:
    """These nodes, and those up to so many edges away."""

    def passes(at: At) -> np.ndarray:
        return history.exists(at) | counterparties

    reached = _reached(_Windows(history.network, history), start, hops, passes)
    return reached.take(history.exists(reached))


def around_together(
    histories: Sequence[History], pooled: Network, hops: int, *, counterparties: bool = False
) -> list[At]:
    """For each party, its nodes near any party's rows. `pooled` is the parties' networks as one."""
    starts = np.cumsum([0, *(len(one.ids) for one in histories)]).tolist()
    rows = (At(one.rows.node + start, one.rows.moment) for one, start in zip(histories, starts, strict=False))
    windows = _Windows(pooled, histories[0])
    reached = _reached(windows, At.joined(*rows), hops, lambda at: (at.node < len(pooled.ids)) | counterparties)
    found = []
    for history, start in zip(histories, starts, strict=False):
        count = len(history.ids)
        own = np.full(len(pooled.ids) + 1, -1)
        own[start : start + count] = np.arange(count)
        others = cells.positions(pooled.ids[starts[-1] :], history.network.ids[count:])
        own[starts[-1] : -1] = np.where(others < 0, -1, others + count)
        held = At(own[np.minimum(reached.node, len(pooled.ids))], reached.moment)
        found.append(held.take(history.exists(held)))
    return found


def everyone(history: History, moments: np.ndarray) -> At:
    """All nodes at each of these moments. One that no table lists is there only if it has an edge."""
    listed = np.unique(np.concatenate([records.node for records in history.records.values()]))
    at = at_each(listed, np.unique(moments))
    return around(history, at.take(history.exists(at)), int(len(history.records) < len(history.network.types)))


def _in_order(history: History, wanted: At) -> At:
    """The rows, and then the others by type, moment and id. So no later row of any table bears on the order."""
    network = history.network
    more = wanted.distinct().without(history.rows)
    kind = np.searchsorted([nodes.start for nodes in network.types.values()], more.node, "right")
    rank = np.argsort(np.asarray(pc.sort_indices(network.ids)))
    return At.joined(history.rows, more.take(np.lexsort((rank[more.node], more.moment, kind))))


def _derived(history: History, edges: EdgeList, listed: At, count: int) -> dict[str, Numbers]:
    """`listed` has the row of each of the `edges` among the history's, and its moment."""
    numbers = {}
    for name, values in history.numbers.items():
        unit = history.edge_ages.get(folded(name))
        own = values[listed.node]
        if unit:  # A later date, such as that of a chargeback, was not yet known.
            is_past = history.clock.is_past(own, unit, history.grain.ends(listed.moment))
            own = np.where(is_past, history.clock.age(own, unit, listed.moment), np.nan)
        numbers[name] = own
    times = history.network.edges.time
    if times is not None and history.directions:
        since = np.where(times > ALWAYS, times, np.nan)[listed.node]
        per_day = history.clock.per_day
        numbers[SINCE[bool(per_day)]] = (listed.moment - since) / (per_day or 1)
    columns: dict[str, Numbers] = {}
    for directed in history.directions:
        columns |= derive(edges, numbers, count, directed=directed)
    return columns if history.derived is None else {name: columns[name] for name in history.derived if name in columns}


def _edges(history: History, nodes: At, count: int) -> tuple[EdgeList, dict[str, Numbers]]:
    """Those among `nodes` and to far ends; and for the first `count` nodes, the columns from all their edges."""
    windows = _Windows(history.network, history)
    edge, others = windows.of(nodes)
    listed = At(edge, others.moment).distinct()
    listed = listed.take(np.lexsort(listed))
    ends = [At(own[listed.node], listed.moment) for own in windows.ends]
    places = [end.places_in(nodes) for end in ends]
    edges = history.network.edges.take(listed.node)
    source, target = (np.where(at < 0, len(nodes.node) + end.node, at) for at, end in zip(places, ends, strict=True))
    derived = _derived(history, replace(edges, source=source, target=target), listed, count)

    is_left_out = [(at < 0) & history.exists(end) for at, end in zip(places, ends, strict=True)]
    edges = replace(edges, source=places[0], target=places[1], time=listed.moment)
    edges = edges.take(~(is_left_out[0] | is_left_out[1]))
    assert edges.time is not None
    texts = history.clock.texts(edges.time)
    named = {"source_ids": with_moments(edges.source_ids, texts), "target_ids": with_moments(edges.target_ids, texts)}
    return replace(edges, **named), derived


def _with_rows(data: PartyData, history: History, nodes: At) -> PartyData:
    """`nodes` are the party's rows, and then its context."""
    asked = len(history.rows.node)
    context = At(nodes.node[asked:], nodes.moment[asked:])
    key_columns = dict(data.key_columns or {})
    more = key_values(history, context, len(data.keys.id)) if key_columns else []
    return replace(
        take_rows(data, np.append(np.arange(asked), np.full(len(context.node), -1))),
        ids=history.row_ids(history.kind, nodes),
        columns=history.columns(history.kind, nodes),
        moments=nodes.moment,
        context=len(context.node),
        key_columns={
            name: pa.concat_arrays([column[:asked], added])
            for (name, column), added in zip(key_columns.items(), more, strict=True)
        },
        history=history,
    )


def key_values(history: History, at: At, id_parts: int) -> list[pa.Array]:
    """What names these rows in `predictions.csv`."""
    ids = history.ids.take(at.node)
    pieces = pc.split_pattern(ids, cells.ID_JOINER)
    parts = [pc.list_element(pieces, index) for index in range(id_parts)] if id_parts > 1 else [ids]
    return [*parts, history.clock.texts(at.moment)]


def as_table(data: PartyData, history: History) -> PartyData:
    """Just the rows of `history`, whose labels and split are the first of `data`."""
    return _with_rows(data, history, history.rows)


def unfolded(data: PartyData, wanted: At) -> PartyData:
    """The rows that `data` asks about, in a `NodeGraph` that also has the `wanted` nodes."""
    history: History = data.history
    nodes = _in_order(history, wanted)
    by_type: Mapping[str, At] = {
        kind: nodes.take((nodes.node >= one.start) & (nodes.node < one.rows.stop))
        for kind, one in history.network.types.items()
    }
    rows = _with_rows(data, history, by_type[history.kind])
    edges, derived = _edges(history, nodes, len(rows.ids))
    rows.columns.numbers |= {**derived, **history.streamed}
    network = Network.of({kind: history.row_ids(kind, at) for kind, at in by_type.items()}, edges)
    graph = NodeGraph(replace(network, time=nodes.moment), history.starts, is_unfolded=True)
    learnt_from = history.rows.moment[history.rows.moment <= data.learns_until]
    parts = {
        part_name(kind): Part(history.columns(kind, at), np.isin(at.moment, learnt_from))
        for kind, at in by_type.items()
        if kind != history.kind and len(history.network.types[kind].ids)
    }
    rows = surrounded(rows, graph, parts)
    if data.weighting is None:
        return rows
    return in_unit(replace(rows, weighting=replace(data.weighting, unit=1.0)), data.weighting.unit)
