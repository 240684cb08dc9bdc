"""Small graphs whose nodes and edges have names and nothing else: what is generated, and how it is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import chemistry
from fedweave.data.cells import ID_JOINER, Words
from fedweave.data.columns import Columns
from fedweave.data.graphs import GraphSet, starts_of
from fedweave.data.party import PartyData
from fedweave.settings.tables import DataKeys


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
