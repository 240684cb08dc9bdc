"""What the tasks on a graph's nodes share: reading, pooling and dividing."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from fedweave.core.feature import Feature
from fedweave.core.moments import period_keys, strata_by_id
from fedweave.core.partition import Partition, Partitioner
from fedweave.core.standard_inputs import StandardInputs, network_inputs, node_inputs
from fedweave.data import cells, large_files
from fedweave.data.columns import listed_node_columns
from fedweave.data.edge_list import relation_parts, type_columns
from fedweave.data.edges import divide_edges
from fedweave.data.large_files import rows_under
from fedweave.data.network import LABELLED_TYPE, Network, node_tables, read_network, read_network_once
from fedweave.data.network_pooling import with_pooled_graph
from fedweave.data.node_graph import meeting, read_node_graph
from fedweave.data.party import Known, PartyData, PartyFiles, open_tables
from fedweave.data.pooling import Holders, pooled_adjacency
from fedweave.data.schema import Schema
from fedweave.data.tables import Table
from fedweave.data.timeline import start_keys
from fedweave.errors import InputError, Problems
from fedweave.settings.keys import STREAM
from fedweave.settings.moments import has_moments
from fedweave.settings.networks import beyond_plain, obstacles_to_streaming
from fedweave.settings.tables import Party
from fedweave.store.result import Counts

COPIED = -1
"""In place of an owner: the node goes to every party whose edges touch it."""


def among_first(network: Network, count: int) -> Any:
    """For communities among the first `count` nodes: their edges, and a chain through those that share another node."""
    adjacency = divide_edges(network.edges, len(network.ids), directed=False).adjacency
    shared = scipy.sparse.csr_array(adjacency[count:, :count]).tocoo()
    pairs = np.flatnonzero(shared.row[1:] == shared.row[:-1])
    chain = scipy.sparse.csr_array((np.ones(len(pairs)), (shared.col[pairs], shared.col[pairs + 1])), (count, count))
    return scipy.sparse.csr_array(adjacency[:count, :count] + chain + chain.T)


def _holdings(network: Network, owner: np.ndarray, parties: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each party, masks of its nodes and of its edges. Edges among copied nodes go to those nearest to them."""
    source = network.edges.source
    target = network.edges.target
    owner = np.append(owner, COPIED)
    copied = owner == COPIED
    given = np.zeros(len(source), bool)
    copied[-1] = False
    nodes = [owner == party for party in range(parties)]
    edges = [given.copy() for _ in range(parties)]
    while (reached := [(own[source] | own[target]) & ~given for own in nodes]) and any(map(np.any, reached)):
        for own, held, new in zip(nodes, edges, reached, strict=True):
            held |= new
            given |= new
            touched = np.append(source[new], target[new])
            own[touched[copied[touched]]] = True
    return [(own[:-1], held) for own, held in zip(nodes, edges, strict=True)]


def _ends(network: Network) -> dict[str, list[str]] | None:
    """`data.ends`, since a part of the graph may not tell the types of its ends. None if that key cannot."""
    relations = [relation_parts(key) for key in network.edges.relations()]
    ends = {name: [source, target] for source, name, target in relations}
    return ends if len(ends) == len(relations) and "" not in ends else None


def deal_network(
    network: Network,
    tables: Mapping[str, Table],
    keys: Party,
    owner: np.ndarray,
    names: list[str],
    *,
    owner_column: bool,
) -> Partition:
    """An edge goes to the owners of both its ends. `labels` and `features` follow the nodes of the first type.

    Args:
        owner: for each node, the position of its party among `names`, or `COPIED`.
        owner_column: add a column to the edges that names the far end's party.
    """
    edges = network.edges
    first = next(iter(network.types.values()))
    column = None
    source, target = (np.append(owner, COPIED)[ends] for ends in (edges.source, edges.target))
    holdings = _holdings(network, owner, len(names))
    ends = _ends(network) if network.typed else {}
    if owner_column and network.edge_tables:
        column = "owner"
        while any(column in table.columns for table in network.edge_tables.values()):
            column += "_"
    more: dict[str, pa.Array] = {}
    for name, side in zip(type_columns(keys), (0, 2), strict=True) if ends is None else ():
        more[name] = pa.array([relation_parts(key)[side] for key in edges.relation.names.to_pylist()], pa.string())
    side_rows = {}
    for key in tables.keys() & {"labels", "features"}:
        columns = keys.id if key == "labels" else listed_node_columns(tables[key], keys)
        side_rows[key] = cells.positions(cells.as_ids(tables[key], columns, key)[0], first.ids)

    listed = {
        kind: (one.table, one.start + np.arange(len(one.ids))) for kind, one in network.types.items() if one.table
    }
    for kind, table in node_tables(keys, tables).items() if keys.as_of else ():
        nodes = network.types[kind]
        listed[kind] = table, nodes.start + cells.positions(cells.as_ids(table, keys.id, "data.id")[0], nodes.ids)

    def tables_of(party: int) -> dict[str, pa.Table]:
        nodes, held = holdings[party]
        found = {kind: table.arrow.filter(nodes[rows]) for kind, (table, rows) in listed.items()}
        own = {f"nodes.{kind}": table for kind, table in found.items()}
        own = {"nodes": pa.concat_tables(found.values())} if "nodes" in tables else own
        start = 0
        for key, table in network.edge_tables.items():
            rows = start + np.flatnonzero(held[start : start + len(table)])
            part = table.arrow.take(rows - start)
            start = start + len(table)
            for name in more.keys() - table.columns.keys():
                part = part.append_column(name, more[name].take(edges.relation.codes[rows]))
            far = np.where(source[rows] == party, target[rows], source[rows])
            own[key] = part.append_column(column, pa.array(["", *names]).take(far + 1)) if column else part
        is_own = np.append(nodes[first.rows], False)
        return own | {key: tables[key].arrow.filter(is_own[side_rows[key]]) for key in sorted(side_rows)}

    return Partition(
        rows=dict(zip(names, np.bincount(owner[owner >= 0], minlength=len(names)).tolist(), strict=True)),
        tables=tables_of,
        data_keys={"owner": column} | ({"ends": ends} if ends else {}),
        edges=int(np.any([held for _, held in holdings], axis=0).sum()),
        cut_edges=int(np.sum((source != target) & (source >= 0) & (target >= 0))),
    )


class NodeFeature(Feature):
    unit = "nodes"

    def open(self, name: str, problems: Problems) -> PartyFiles:
        job = self.job
        keys = job.party(name)
        may_stream = keys.stream is None and len(job.parties) == 1 and job.spec.keys() >= STREAM
        rows = rows_under(keys.edges) if may_stream or keys.stream else None
        if keys.stream and keys.edges is not None and rows is None:
            problems.error(f"parties.{name}.edges: data.stream reads only Parquet files; export them so")
            return PartyFiles(name, keys, {})
        if may_stream and (rows or 0) > large_files.MOST_LOADED and not any(obstacles_to_streaming(job).values()):
            problems.warn(
                f"{name} has {rows:,} edges, so they are streamed, and the model reads their summaries and no "
                "neighbour's columns; data.stream = false loads them all"
            )
            job = job.changed({"data.stream": True})
        return open_tables(job, name, problems)

    def read(self, files: PartyFiles, problems: Problems, known: Known | None, *, labelled: bool) -> PartyData | None:
        return read_node_graph(self.job, files, problems, known, labelled=labelled)

    def try_own_model(self) -> None:
        from fedweave.core import node_models

        node_models.try_own_model(
            self.job.model, weighted=any(self.job.party(name).weight for name in self.job.parties)
        )

    def counts(self, data: PartyData) -> Counts:
        counts = super().counts(data).model_copy(update={"nodes": len(data.ids) - data.context})
        if data.keys.stream:
            return counts.model_copy(update={"edges": rows_under(data.keys.edges) or 0})
        if data.content is None:
            return counts
        edges = (data.history or data.content).network.edges
        return counts.model_copy(update={"edges": int(np.sum((edges.source >= 0) & (edges.target >= 0)))})

    def pool(self, parties: Mapping[str, PartyData], matches: Mapping[str, Holders]) -> PartyData:
        parties = meeting(self.job, parties) if has_moments(self.job) else parties
        whole = super().pool(parties, matches)
        if beyond_plain(self.job):
            return with_pooled_graph(whole, parties)
        return replace(whole, edges=replace(whole.edges, adjacency=pooled_adjacency(parties, matches)))

    def unpool(self, parties: Mapping[str, PartyData], pooled: PartyData, scores: np.ndarray) -> dict[str, np.ndarray]:
        """With moments, a party has more context among the pooled rows than by itself."""
        if not has_moments(self.job):
            return super().unpool(parties, pooled, scores)
        starts = zip(parties.items(), pooled.content.first_rows, strict=True)
        return {name: scores[start : start + len(data.ids)] for (name, data), start in starts}

    def standard_inputs(self, data: PartyData, schema: Schema) -> StandardInputs | None:
        return network_inputs(data, schema) if beyond_plain(self.job) else node_inputs(data, schema)

    def edges_left_out(self, data: PartyData) -> float | None:
        if self.job.cross_edges != "drop":
            return None
        if not beyond_plain(self.job):
            left_out = len(data.edges.cross.own)
            return left_out / max(1, left_out + data.edges.count)
        edges = data.content.network.edges
        kept = data.keys.counterparties and (edges.owner is None or edges.owner < 0)
        left_out = len(edges.far_ends(np.logical_not(kept))[0])
        return left_out / max(1, int(np.sum((edges.source >= 0) | (edges.target >= 0))))

    def divide(self, data: PartyData, tables: Mapping[str, Table], partitioner: Partitioner) -> Partition:
        """The labelled type is dealt out. A party gets those nodes of the other types that its edges touch."""
        if data.keys.stream:
            raise InputError("data.stream: `split` needs all edges in memory; set it to false")
        kind = data.facts.get(LABELLED_TYPE, "")
        history = data.history
        if history:
            network = read_network_once(data.name, data.keys, tables, [data.name], Problems(), first=kind)
        else:
            network = read_network(data.name, data.keys, tables, [data.name], Problems(), first=kind)
        count = len(network.types[kind].ids)
        table = network.types[kind].table
        is_projected = network.typed and partitioner.by == "louvain"
        assert table is not None
        adjacency = among_first(network, count) if is_projected else data.edges.adjacency
        owner, names = partitioner.deal(table, strata_by_id(data), adjacency)
        owner = np.append(owner, np.full(len(network.ids) - count, COPIED))
        shares = deal_network(network, tables, data.keys, owner, names, owner_column=partitioner.owner_column)
        keys = {"label_type": kind} if kind else {}
        keys |= period_keys(data) if history else {}
        keys |= start_keys(data.content.starts) if data.content and data.content.starts and not history else {}
        return replace(shares, data_keys=shares.data_keys | keys)
