"""Several parties' networks as one. Nodes of the first type stay distinct; copies of the others are merged."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import cells
from fedweave.data.columns import Columns
from fedweave.data.edge_list import EdgeList, joined, relation_parts, texts
from fedweave.data.network import Network
from fedweave.data.node_views import NodeGraph, part_name, take_columns
from fedweave.data.party import Part, PartyData
from fedweave.data.pooling import stack_columns


def _far_positions(edges: EdgeList, party: int, rows: Sequence[pa.Array], others: pa.Array) -> np.ndarray:
    """For each edge, where its far end is among the pooled nodes. -1 if it has none, or no single party holds it."""
    far, names = edges.far_ends()
    starts = np.cumsum([0, *map(len, rows)])
    position = cells.positions(names, others)
    holders = (position >= 0).astype(int)
    position = position + starts[-1]
    for peer in set(range(len(rows))) - {party}:
        found = cells.positions(names, rows[peer])
        held = (found >= 0) & (True if edges.owner is None else edges.owner[far] == peer)
        holders = holders + held
        position = np.where(held, found + starts[peer], position)
    placed = np.full(len(edges), -1)
    placed[far] = np.where(holders == 1, position, -1)
    return placed


def _once(edges: EdgeList, party: np.ndarray, *, directed: bool) -> EdgeList:
    """An edge that parties list m and n times counts max(m, n) times."""
    far = np.zeros(len(edges), int)
    rows, names = edges.far_ends()
    far[rows] = -1 - np.asarray(names.dictionary_encode().indices)
    source, target = (np.where(ends >= 0, ends, far) for ends in (edges.source, edges.target))
    if not directed:
        alike = [parts[0] == parts[2] for parts in map(relation_parts, edges.relation.names.to_pylist())]
        turned = np.array(alike, bool)[edges.relation.codes] & (source > target)
        source, target = np.where(turned, [target, source], [source, target])
    pair = np.stack([edges.relation.codes, source, target])
    order = np.lexsort([*(() if edges.time is None else [edges.time]), party, *pair])
    listing = np.vstack([pair, party])[:, order]
    is_first = np.append(True, (listing[:, 1:] != listing[:, :-1]).any(axis=0))[: len(order)]
    repeat = np.arange(len(order)) - np.maximum.accumulate(np.where(is_first, np.arange(len(order)), 0))
    _, first = np.unique(np.vstack([listing[:3], repeat]), axis=1, return_index=True)
    return edges.take(np.sort(order[first]))


def pool_networks(networks: Sequence[Network], *, directed: bool) -> tuple[Network, dict[str, np.ndarray]]:
    """`networks` are in the job's order. Also gives, by merged type, which of the parties' stacked nodes are kept."""
    first = next(iter(networks[0].types))
    ids = {first: pa.concat_arrays([one.types[first].ids for one in networks])}
    kept = {}
    for kind in sorted({kind for one in networks for kind in one.types} - {first}):
        stacked = pa.concat_arrays([texts([]), *(one.types[kind].ids for one in networks if kind in one.types)])
        ids[kind] = pc.unique(stacked)
        kept[kind] = cells.positions(ids[kind], stacked)
    pooled = Network.of(ids, joined([]))
    lists = []
    start = 0
    rows = [one.ids[one.types[first].rows] for one in networks]
    others = pooled.ids[len(ids[first]) :]
    time = None if networks[0].time is None else np.full(len(pooled.ids), np.inf)
    for party, one in enumerate(networks):
        count = len(rows[party])
        edges = one.edges
        position = np.append(start + np.arange(count), len(ids[first]) + cells.positions(one.ids[count:], others))
        if time is not None and one.time is not None:
            np.minimum.at(time, position, one.time)
        far = _far_positions(edges, party, rows, others)
        start = start + count
        source, target = (np.where(ends >= 0, position[ends], far) for ends in (edges.source, edges.target))
        lists.append(replace(edges, source=source, target=target).take((source >= 0) | (target >= 0)))
    listed_by = np.repeat(np.arange(len(lists)), list(map(len, lists)))
    return replace(pooled, edges=_once(joined(lists), listed_by, directed=directed), time=time), kept


def with_pooled_graph(stacked: PartyData, parties: Mapping[str, PartyData]) -> PartyData:
    """Give the parties' stacked rows their `NodeGraph`. A copied node has its first holder's columns."""
    graphs: list[NodeGraph] = [data.content for data in parties.values()]
    network, kept = pool_networks([one.network for one in graphs], directed=stacked.keys.directed)
    parts = dict(stacked.parts)
    latest = None
    for kind, rows in kept.items():
        part = parts.get(part_name(kind))
        if part:
            parts[part_name(kind)] = Part(take_columns(part.columns, rows), part.train[rows])
    if graphs[0].latest is not None:
        columns = [Columns(len(data.ids), dict(data.content.latest)) for data in parties.values()]
        latest = stack_columns(columns).numbers
    first_rows = np.cumsum([0, *(len(data.ids) for data in parties.values())]).tolist()[:-1]
    graph = NodeGraph(network, None, latest, min(one.untimed for one in graphs), graphs[0].is_unfolded, first_rows)
    return replace(stacked, parts=parts, content=graph)
