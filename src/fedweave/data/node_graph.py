"""Reads the graph of a node task. Its rows are the nodes of the labelled type."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fedweave.data import cells, timeline
from fedweave.data.columns import Columns, Numbers
from fedweave.data.derived import DERIVED, derive, derived_name, edge_numbers, further_columns, is_derived
from fedweave.data.edge_list import PLAIN, EdgeList, relation_parts
from fedweave.data.history import MOST_NODES, At, History
from fedweave.data.layout import is_identifier
from fedweave.data.moments import mind_short_windows, read_history, refuse_rare_moments
from fedweave.data.network import COUNTERPARTY, LABELLED_TYPE, RELATIONS, Network, node_tables, read_network
from fedweave.data.network_pooling import pool_networks
from fedweave.data.node_views import NodeGraph, edges_among_rows, node_parts, surrounded
from fedweave.data.party import Known, PartyData, PartyFiles, bounds_cells, labelled_rows
from fedweave.data.rows import read_party
from fedweave.data.splits import TRAIN, VAL
from fedweave.data.streaming import Stream, Times
from fedweave.data.tables import Table
from fedweave.data.unfolding import around, around_together, everyone, unfolded
from fedweave.data.weights import weighting_of
from fedweave.errors import InputError, Problems
from fedweave.settings.base import Settings
from fedweave.settings.messages import suggestion
from fedweave.settings.networks import beyond_plain, hides_edges
from fedweave.settings.tables import Party

_FEW_RELATIONS = 32
"""Up to which derived features count the edges of each relation apart."""


def labelled_type(name: str, keys: Party, nodes: Mapping[str, Table], known: Known | None = None) -> str:
    """The type whose nodes are predicted."""
    chosen = keys.label_type or (known.facts.get(LABELLED_TYPE) if known else None)
    if chosen:
        if chosen not in nodes:
            hint = suggestion(chosen, nodes)
            raise InputError(f"parties.{name}: no nodes of the type {chosen!r}, which is to be predicted{hint}")
        return chosen
    if len(nodes) == 1:
        return next(iter(nodes))
    for columns in (keys.label, [keys.split]):
        held = [
            kind
            for kind, table in nodes.items()
            if any(
                len(cells.as_words(table, one, cells.gap_words(keys)).names) for one in table.columns.keys() & columns
            )
        ]
        if len(held) == 1:
            return held[0]
    raise InputError(
        f"parties.{name}: cannot tell which type of node to predict, among {', '.join(nodes) or 'none'}; "
        f"give one type the column {keys.label[0]!r}, or name it as data.label_type"
    )


def _is_featureless(columns: Columns) -> bool:
    words = (one for one in columns.categories.values() if len(one.names))
    return "number" not in columns.kinds().values() and not columns.listed and all(map(is_identifier, words))


def _has_quantities(keys: Party, tables: Mapping[str, Table]) -> bool:
    edge_tables = (table for key, table in tables.items() if key.startswith("edges"))
    return any(set(further_columns(table, keys)) - {keys.weight} for table in edge_tables)


def _repeats_pairs(edges: EdgeList) -> bool:
    inside = (edges.source >= 0) & (edges.target >= 0)
    source, target = (ends[inside].astype(np.int64) for ends in (edges.source, edges.target))
    pairs = np.sort(source * (target.max(initial=0) + 1) + target)
    return bool(np.any(pairs[1:] == pairs[:-1]))


def _without_edges(network: Network) -> Network:
    return replace(network, edges=network.edges.take(np.zeros(0, int)), edge_tables={})


def reach(job: Settings) -> int | None:
    """How many edges away a node can be and still bear on a row. None where any node may be needed."""
    if job.cross_edges == "sealed":
        return None
    if not job.model.built_in:
        return MOST_NODES
    # A network scales by the degrees of the furthest nodes that it reads.
    return job.model.layers + (not job.spec.network.derives)


def meeting(job: Settings, parties: Mapping[str, PartyData]) -> dict[str, PartyData]:
    """Parties with moments, each with those of its nodes too that the others' rows would read if all were pooled."""
    histories: list[History] = [data.history for data in parties.values()]
    keys = next(iter(parties.values())).keys
    hops = reach(job)
    if hops is None:
        moments = np.concatenate([one.rows.moment for one in histories])
        wanted = [everyone(one, moments) for one in histories]
    else:
        pooled, _ = pool_networks([one.network for one in histories], directed=keys.directed)
        wanted = around_together(histories, pooled, hops, counterparties=keys.counterparties)
    return {
        name: unfolded(data, At.joined(_needed(job, data), more))
        for (name, data), more in zip(parties.items(), wanted, strict=True)
    }


def _needed(job: Settings, data: PartyData) -> At:
    history: History = data.history
    hops = reach(job)
    if hops is None:
        return everyone(history, history.rows.moment)
    return around(history, history.rows, hops, counterparties=data.keys.counterparties)


class _Reader:
    def __init__(self, job: Settings, files: PartyFiles, problems: Problems, known: Known | None) -> None:
        name = files.name
        keys = files.keys
        self.job = job
        self.name = name
        self.keys = keys
        self.tables = files.tables
        self.problems = problems
        self.known = known
        self.wanted: list[str] | None = list(known.facts.get(DERIVED, ())) if known else None
        nodes = node_tables(keys, files.tables)
        self.kind = labelled_type(name, keys, nodes, known)
        self.nodes = nodes[self.kind]
        if known and bool(self.kind) != (LABELLED_TYPE in known.facts):
            trained = "without" if self.kind else "with"
            raise InputError(f"parties.{name}: the model was trained {trained} node types; give the nodes in that form")

    def rows(self, *, labelled: bool) -> PartyData | None:
        """Without edges. With a time, the split is left as the tables give it."""
        keys = self.keys
        known = self.known
        job = self.job
        kinds = {name: kind for name, kind in known.kinds.items() if name not in (self.wanted or ())} if known else None
        tables = {key: table for key, table in self.tables.items() if key in ("labels", "features")}
        own = keys.model_copy(update={"ignore": [*keys.ignore, *filter(None, (keys.node_type, keys.time))]})
        job = job.changed({"training.validation": 0.0, "training.test": 0.0}) if keys.time else job
        data = read_party(
            job, PartyFiles(self.name, own, tables | {"nodes": self.nodes}), self.problems, kinds, labelled=labelled
        )
        names = frozenset(column for table in self.tables.values() for column in table.columns)
        return data and replace(data, keys=keys, column_names=names)

    def derives(self, data: PartyData, network: Network) -> bool:
        """By default: where nodes have no features, and where edges look like transactions."""
        keys = self.keys
        if self.wanted is not None:
            return bool(self.wanted)
        if keys.derive is not None or hides_edges(self.job) or self.job.format == 1:
            return bool(keys.derive)
        if self.job.spec.network.derives or _is_featureless(data.columns):
            return any(party.edges is not None for party in (keys, *self.job.parties.values()))
        return _has_quantities(keys, self.tables) and (
            keys.directed or bool(keys.time) or _repeats_pairs(network.edges)
        )

    def adds_directions(self) -> bool:
        """Edges with quantities are mostly transfers, written from payer to payee, unless the job says otherwise."""
        is_open = "directed" not in self.keys.model_fields_set
        return is_open and self.job.spec.network.derives and _has_quantities(self.keys, self.tables)

    def derived(self, network: Network) -> dict[str, Numbers]:
        keys = self.keys
        count = len(network.types[self.kind].ids)
        edges = timeline.dated(network.edges, network.time)
        known = self.known.facts.get(RELATIONS) if self.known else None
        listed = [key for key in known or edges.relations() if COUNTERPARTY not in relation_parts(key)]
        apart = {key: " ".join(filter(None, relation_parts(key))) for key in listed}
        apart = {key: name for key, name in apart.items() if name} if known or len(apart) <= _FEW_RELATIONS else {}
        apart = {} if keys.time else apart  # A relation that only later edges have would add a column.
        numbers = edge_numbers(network, keys, self.problems, bounded=bounds_cells(self.known))
        summaries = partial(derive, edges, numbers, count, horizon=network.time, relations=apart)
        columns = summaries(directed=keys.directed)
        if not keys.directed and (self.adds_directions() if self.wanted is None else set(self.wanted) - set(columns)):
            columns |= summaries(directed=True)
        if self.wanted is None:
            return columns
        self.require_derived(columns)
        return {name: columns[name] for name in self.wanted}

    def in_time(self, data: PartyData, network: Network, *, labelled: bool) -> tuple[PartyData, NodeGraph]:
        """Split the rows by time, and give each node its horizon."""
        keys = self.keys
        edges = network.edges
        count = len(data.ids)
        time = np.full(len(network.ids), -np.inf)
        for nodes in network.types.values():
            if nodes.table and keys.time in nodes.table.columns:
                time[nodes.rows] = timeline.checked_times(nodes.table, keys, self.problems)
        on_nodes = keys.time in self.nodes.columns
        if not on_nodes and edges.time is None:
            self.nodes.require([str(keys.time)], "data.time")
        if not labelled:
            return data, NodeGraph(replace(network, time=time if on_nodes else None))

        shares = {"validation": self.job.training.validation, "test": self.job.training.test}
        has_label = labelled_rows(data.labels)
        moments = time[:count] if on_nodes else timeline.debuts(edges, count)
        is_given = any(keys.split in table.columns for table in (self.nodes, self.tables.get("labels")) if table)
        if not is_given:
            starts = timeline.cuts(moments[has_label], keys, **shares)
            split = timeline.split_by_time(moments, has_label, None, keys, **shares)
        else:
            free = keys if on_nodes else keys.model_copy(update={"val_from": None, "test_from": None})
            split = timeline.split_by_time(moments, has_label, data.split, free, **shares)
            starts = None
        if on_nodes:
            timeline.refuse_learning_late(self.nodes, moments, split, keys)
            return replace(data, split=split), NodeGraph(replace(network, time=time), starts)

        # A node without a time of its own is seen as it was at the end of its period.
        assert edges.time is not None
        starts = starts or timeline.cuts(edges.time[np.isfinite(edges.time)], keys, **shares)
        period = np.where(split > 0, split, timeline.periods(moments, starts))
        train_end, val_end = np.nextafter(starts, -np.inf)
        time = np.maximum(time, train_end)
        time[:count] = np.select([period == TRAIN, period == VAL], [train_end, val_end], np.inf)
        return replace(data, split=split), NodeGraph(replace(network, time=time), starts, {}, train_end)

    def warn_of_new_relations(self, edges: EdgeList) -> None:
        trained = self.known.facts.get(RELATIONS) if self.known else None
        new = np.zeros(0, int) if trained is None else np.flatnonzero(edges.numbered(trained) < 0)
        if len(new):
            self.problems.warn(
                f"{edges.locate(new[0])}: the model knows no such type of edge; {len(new):,} are left out"
            )

    def directions(self) -> tuple[bool, ...]:
        """Whether to derive features with directions, without, or both."""
        directed = self.keys.directed
        if self.wanted is None:
            return (directed, True) if self.adds_directions() and not directed else (directed,)
        counts = {False: "edges", True: "edges in"}
        return tuple(way for way, name in counts.items() if derived_name(name) in self.wanted) or (directed,)

    @property
    def streams(self) -> bool:
        return bool(self.keys.stream) and "edges" in self.tables

    def stream(self, names: Sequence[str]) -> Stream:
        if self.known and self.known.facts.get(RELATIONS):
            raise InputError(f"parties.{self.name}: the model reads its nodes' neighbours; set data.stream = false")
        return Stream(self.tables["edges"], self.keys, names, self.problems)

    def as_wanted(self, columns: dict[str, Numbers]) -> dict[str, Numbers]:
        self.require_derived(columns)
        return columns if self.wanted is None else {name: columns[name] for name in self.wanted}

    def streamed_history(self, history: History) -> History:
        stream = self.stream(list(history.numbers))
        times = Times(history.clock, history.grain, history.window, history.edge_ages)
        columns = stream.derive(history.ids, history.rows, self.directions(), times)
        if self.keys.time and history.window < np.inf:
            mind_short_windows(history, self.tables["edges"].name, stream.span(), self.problems, trains=not self.known)
        return replace(history, network=_without_edges(history.network), numbers={}, streamed=self.as_wanted(columns))

    def streamed(self, data: PartyData, network: Network) -> dict[str, Numbers]:
        """`network` has the top of the edge table."""
        stream = self.stream(list(edge_numbers(network, self.keys, Problems(), bounded=False)))
        rows = At(np.arange(len(data.ids)), np.zeros(len(data.ids)))
        return self.as_wanted(stream.derive(data.ids, rows, self.directions()))

    def at_moments(self, *, labelled: bool) -> PartyData:
        files = PartyFiles(self.name, self.keys, self.tables)
        data, _ = read_history(self.job, files, self.problems, self.known, self.kind, labelled=labelled)
        history: History = data.history
        network = history.network
        self.keys = data.keys
        if self.streams:
            history = self.streamed_history(history)
            network = history.network
        self.warn_of_new_relations(network.edges)
        if self.job.cross_edges == "sealed" and self.job.on_shares:
            refuse_rare_moments(data, self.job.privacy.min_count)
        if not self.streams and self.derives(data, network):
            wanted = None if self.wanted is None else tuple(self.wanted)
            history = replace(history, derived=wanted, directions=self.directions())
        data = replace(data, history=history, edges=edges_among_rows(network, directed=self.keys.directed))
        data = unfolded(data, _needed(self.job, data))
        self.require_derived(data.columns.numbers)
        return data

    def require_derived(self, columns: Mapping[str, Numbers]) -> None:
        absent = [name for name in self.wanted or () if name not in columns]
        if absent:
            raise InputError(
                f"parties.{self.name}.edges: the model was trained with {absent[0]!r}; give the edges the column "
                "that this comes from, with numbers alone in it, and do not list it under data.ignore"
            )

    def read(self, *, labelled: bool) -> PartyData | None:
        keys = self.keys
        problems = self.problems
        data = self.rows(labelled=labelled)
        if data is None:
            return None
        with problems.gathering():
            taken = next(filter(is_derived, data.columns.kinds()), None)
            if self.known is None and taken:
                raise InputError(f"{self.nodes.name}: the name {taken!r} is kept for derived features; rename it")
            found = Problems()
            try:
                network = read_network(
                    self.name, keys, self.tables, list(self.job.parties), found, self.known, self.kind
                )
            finally:
                problems.errors += [error for error in found.errors if error not in problems.errors]
                problems.warnings += found.warnings
            if self.streams:
                data.columns.numbers |= self.streamed(data, network)
                network = _without_edges(network)
            data = replace(data, edges=edges_among_rows(network, directed=keys.directed))
            data = replace(data, weighting=weighting_of(network, keys.weight))
            graph = NodeGraph(network)
            if keys.time:
                data, graph = self.in_time(data, network, labelled=labelled)
            if not self.streams and self.derives(data, network):
                data.columns.numbers |= self.derived(graph.network)
                if graph.latest is not None:
                    graph = replace(graph, latest=self.derived(network))
            if beyond_plain(self.job):
                self.warn_of_new_relations(network.edges)
                data = surrounded(data, graph, node_parts(graph.network, keys, problems, self.known, [self.kind]))
            elif network.edges.relations() not in ([], [PLAIN]):
                raise InputError(f"parties.{self.name}: give the listed files of each type a suffix such as .csv")
        return None if data.content is None and beyond_plain(self.job) else data


def read_node_graph(
    job: Settings, files: PartyFiles, problems: Problems, known: Known | None, *, labelled: bool
) -> PartyData | None:
    """As `read_party`, with types, derived features, counterparties, and time or moments."""
    if not any(key.startswith("nodes") for key in files.tables):
        return None
    with problems.gathering():
        reader = _Reader(job, files, problems, known)
        return reader.at_moments(labelled=labelled) if files.keys.as_of else reader.read(labelled=labelled)
    return None
