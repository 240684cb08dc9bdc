"""Many small graphs, stored end to end, and how they are read from a node table and an edge table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from fedweave.data import cells, chemistry
from fedweave.data.cells import ID_JOINER, Words
from fedweave.data.columns import Columns
from fedweave.data.party import PartyData
from fedweave.data.tables import Table
from fedweave.errors import InputError, Problems
from fedweave.settings.tables import DataKeys


def starts_of(counts: Any) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def spans(starts: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions from `starts[i]` up to `starts[i + 1]` for each chosen i, and how many each has."""
    counts = starts[chosen + 1] - starts[chosen]
    return np.arange(counts.sum()) + np.repeat(starts[chosen] - counts.cumsum() + counts, counts), counts


@dataclass(frozen=True)
class GraphSet:
    """Graph i has the nodes from `node_starts[i]` up to the next, and edges likewise. Without nodes it is unusable."""

    node_starts: np.ndarray
    edge_starts: np.ndarray
    ends: np.ndarray
    """`[num_edges, 2]`: source and target, counted within their graph. An edge without a direction is here once."""
    node_rows: np.ndarray
    edge_rows: np.ndarray
    """For each node and edge, its row among the features."""

    @classmethod
    def of(cls, sizes: Sequence[int], ends: Sequence[np.ndarray]) -> "GraphSet":
        """From each graph's number of nodes and its edges, with the features in the same order."""
        nodes = starts_of(sizes)
        edges = starts_of([len(one) for one in ends])
        return cls(nodes, edges, np.concatenate(ends).astype(np.int64), np.arange(nodes[-1]), np.arange(edges[-1]))

    @classmethod
    def joined(cls, sets: Sequence["GraphSet"], node_rows: Sequence[int], edge_rows: Sequence[int]) -> "GraphSet":
        """`node_rows` and `edge_rows` say how many rows of features each set has."""
        return cls(
            starts_of(np.concatenate([one.sizes for one in sets])),
            starts_of(np.concatenate([np.diff(one.edge_starts) for one in sets])),
            np.concatenate([one.ends for one in sets]),
            np.concatenate([one.node_rows + start for one, start in zip(sets, starts_of(node_rows), strict=False)]),
            np.concatenate([one.edge_rows + start for one, start in zip(sets, starts_of(edge_rows), strict=False)]),
        )

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.node_starts)

    def masks(self, graphs: np.ndarray, node_rows: int, edge_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """From a mask of graphs, those of the rows of their nodes' and their edges' features."""
        nodes = np.zeros(node_rows, bool)
        edges = np.zeros(edge_rows, bool)
        nodes[self.node_rows] = np.repeat(graphs, self.sizes)
        edges[self.edge_rows] = np.repeat(graphs, np.diff(self.edge_starts))
        return nodes, edges


@dataclass(frozen=True)
class Chemistry:
    """The fixed features of molecules; see `chemistry.Molecule`."""

    atoms: np.ndarray
    bonds: np.ndarray
    descriptors: np.ndarray
    environments: np.ndarray
    """`[2, k]`, with the molecules one after another."""
    environment_counts: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Chemistry"]) -> "Chemistry":
        return cls(
            np.concatenate([one.atoms for one in parts]),
            np.concatenate([one.bonds for one in parts]),
            np.concatenate([one.descriptors for one in parts]),
            np.concatenate([one.environments for one in parts], axis=1),
            np.concatenate([one.environment_counts for one in parts]),
        )

    def fingerprints(self, width: int) -> Any:
        """CSR, `[num_molecules, width]`: log(1 + count) of the environments, folded by their hash."""
        hashes, counts = self.environments
        rows = np.repeat(np.arange(len(self.environment_counts)), self.environment_counts)
        shape = (len(self.environment_counts), width)
        return scipy.sparse.csr_array((counts.astype(float), (rows, hashes % width)), shape).log1p()


@dataclass(frozen=True)
class Collection:
    """The `content` of a party that holds whole graphs."""

    graphs: GraphSet
    chemistry: Chemistry | None = None
    own_labels: Sequence[Sequence[str]] = ()
    """The names of label columns that are not shared: one list, or in pooled data one for each party."""
    party_sizes: Sequence[int] = ()
    """In pooled data, how many graphs came from each party."""


def _ids(table: Table, columns: Sequence[str], key: str, problems: Problems) -> pa.Array:
    ids, errors = cells.as_ids(table, columns, key)
    problems.errors += errors
    return ids


def _found(table: Table, named: pa.Array, among: pa.Array, what: str, problems: Problems) -> np.ndarray:
    """The position of each name, or -1. Rows that name nothing are left out with a warning."""
    places = cells.positions(named, among)
    strangers = np.flatnonzero(places < 0)
    if len(strangers):
        first = f"{table.locate(strangers[0])}: there is no {what} {cells.show_id(named, strangers[0])}"
        if len(strangers) == len(places):
            raise InputError(f"{first}, nor any other named here; write the ids alike in all tables, as 7 is not 007")
        problems.warn(f"{first}; {len(strangers):,} such rows are left out")
    return places


def _by_graph(graph: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that belong to a graph, in the order of the graphs, and where each graph's start."""
    rows = np.flatnonzero(graph >= 0)
    return rows[np.argsort(graph[rows], kind="stable")], starts_of(np.bincount(graph[rows], minlength=count))


def read_structure(ids: pa.Array, nodes: Table, edges: Table, keys: DataKeys, problems: Problems) -> GraphSet:
    """Node ids count within their graph. If they never repeat, the edge table needs no graph column."""
    graph = _found(nodes, _ids(nodes, [keys.graph], "data.graph", problems), ids, "graph", problems)
    scope = [keys.graph] if keys.graph in edges.columns else []
    names = _ids(nodes, [*scope, *keys.id], "data.id", problems)
    repeats = np.flatnonzero(cells.positions(names, names) != np.arange(len(names)))
    if len(repeats):
        remedy = "keep one row for each node" if scope else f"add the column {keys.graph!r} to {edges.name}"
        raise InputError(nodes.locate.each(repeats, lambda row: f"{cells.show_id(names, row)} repeats; {remedy}"))
    source, target = (
        _found(edges, _ids(edges, [*scope, *columns], key, problems), names, "node", problems)
        for columns, key in ((keys.source, "data.source"), (keys.target, "data.target"))
    )
    graph_of = np.append(graph, -1)
    edge_graph = np.where(target >= 0, graph_of[source], -1)
    across = np.flatnonzero((edge_graph >= 0) & (edge_graph != graph_of[target]))
    if len(across):
        raise InputError(edges.locate.each(across, lambda _: "the ends are in different graphs; remove the row"))
    if not keys.directed:
        forward = source.astype(np.int64) * len(nodes) + target
        backward = target.astype(np.int64) * len(nodes) + source
        mirrored = pc.is_in(pa.array(backward), pa.array(forward[edge_graph >= 0])).to_numpy(zero_copy_only=False)
        edge_graph[(source > target) & mirrored] = -1
    node_rows, node_starts = _by_graph(graph, len(ids))
    edge_rows, edge_starts = _by_graph(edge_graph, len(ids))
    place = np.zeros(len(nodes), np.int64)
    place[node_rows] = np.arange(len(node_rows)) - node_starts[graph[node_rows]]
    ends = place[np.stack([source[edge_rows], target[edge_rows]], axis=1)]
    return GraphSet(node_starts, edge_starts, ends, node_rows, edge_rows)


@dataclass(frozen=True)
class Sketch:
    nodes: Sequence[str]
    ends: np.ndarray
    edges: Sequence[str]


def as_one_column(columns: Columns) -> Columns:
    """The category columns joined, names and values alike, so that their combinations are the kinds."""
    names = sorted(columns.categories)
    if not names:
        return Columns(columns.count)
    words = (columns.categories[name] for name in names)
    texts = [pc.fill_null(one.names.take(pa.array(one.codes, mask=one.codes < 0)), "") for one in words]
    encoded = pc.binary_join_element_wise(*texts, pa.scalar(ID_JOINER, pa.large_string())).dictionary_encode()
    kinds = Words(np.asarray(encoded.indices), encoded.dictionary)
    return Columns(columns.count, categories={ID_JOINER.join(names): kinds})


def _names(columns: Columns, rows: np.ndarray) -> list[str]:
    words = next(iter(columns.categories.values()), None)
    return words.names.take(words.codes[rows]).to_pylist() if words else [""] * len(rows)


def sketches_of(data: PartyData) -> list[Sketch]:
    """Of all the party's graphs, without loops and repeated edges."""
    graphs: GraphSet = data.content.graphs
    nodes = _names(data.parts["nodes"].columns, graphs.node_rows)
    edges = _names(data.parts["edges"].columns, graphs.edge_rows)
    sketches = []
    for index, size in enumerate(graphs.sizes):
        first = graphs.node_starts[index]
        start = graphs.edge_starts[index]
        ends = np.sort(graphs.ends[start : graphs.edge_starts[index + 1]], axis=1)
        kept = np.unique(ends[:, 0] * size + ends[:, 1], return_index=True)[1]
        kept = kept[ends[kept, 0] < ends[kept, 1]]
        sketches.append(Sketch(nodes[first : first + size], ends[kept], [edges[start + edge] for edge in kept]))
    return sketches


def _columns(name: str | None, kinds: list[str]) -> dict[str, pa.Array]:
    parts = pc.split_pattern(pa.array(kinds, pa.string()), ID_JOINER)
    return {one: pc.list_element(parts, index) for index, one in enumerate(name.split(ID_JOINER))} if name else {}


def as_tables(
    sketches: Sequence[Sketch], keys: DataKeys, columns: Mapping[str, str], *, molecules: bool
) -> dict[str, pa.Table]:
    """Tables that a job with these keys can read. `columns` names the joined column of nodes and of edges."""
    numbers = np.arange(len(sketches))
    sizes = [len(one.nodes) for one in sketches]
    ends = np.concatenate([one.ends for one in sketches])
    graphs = {keys.graph: numbers}
    if molecules:
        graphs[keys.smiles] = pa.array(
            [chemistry.as_smiles(one.nodes, one.ends, one.edges) for one in sketches], pa.string()
        )
    nodes = {keys.graph: numbers.repeat(sizes), keys.id[0]: np.concatenate(list(map(np.arange, sizes)))}
    edges = {keys.graph: numbers.repeat([len(one.ends) for one in sketches])}
    edges |= {keys.source[0]: ends[:, 0], keys.target[0]: ends[:, 1]}
    nodes |= _columns(columns.get("nodes"), [kind for one in sketches for kind in one.nodes])
    edges |= _columns(columns.get("edges"), [kind for one in sketches for kind in one.edges])
    return {"graphs": pa.table(graphs), "nodes": pa.table(nodes), "edges": pa.table(edges)}


def from_tables(tables: Mapping[str, pa.Table]) -> list[Sketch]:
    """The reverse of `as_tables`."""

    def cut(table: pa.Table, keys: int) -> tuple[np.ndarray, list[str]]:
        kinds = zip(*(column.to_pylist() for column in table.columns[keys:]), strict=True)
        starts = starts_of(np.bincount(table.column(0), minlength=len(tables["graphs"])))
        return starts, list(map(ID_JOINER.join, kinds)) or [""] * len(table)

    node_starts, nodes = cut(tables["nodes"], 2)
    edge_starts, edges = cut(tables["edges"], 3)
    ends = np.stack([tables["edges"].column(index).to_numpy() for index in (1, 2)], axis=1)
    bounds = zip(node_starts, node_starts[1:], edge_starts, edge_starts[1:], strict=False)
    return [Sketch(nodes[a:b], ends[c:d], edges[c:d]) for a, b, c, d in bounds]
