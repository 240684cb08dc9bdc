"""A party's graph in one numbering of its nodes, whether or not it has types and node tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import cells
from fedweave.data.cells import ID_JOINER, Words
from fedweave.data.edge_list import (
    EdgeList,
    is_free_text,
    joined,
    read_types,
    relation_key,
    relation_parts,
    texts,
    typed_ends,
    with_type,
    written,
)
from fedweave.data.edges import place_edges, read_bounded_ends, warn_of_mirrored
from fedweave.data.party import Known, bounds_cells
from fedweave.data.rows import unique_ids
from fedweave.data.tables import Table
from fedweave.data.timeline import checked_times
from fedweave.errors import InputError, Problems
from fedweave.settings.messages import suggestion
from fedweave.settings.tables import Party

COUNTERPARTY = "(counterparty)"
LABELLED_TYPE = "labelled node type"
NODE_TYPES = "node types"
RELATIONS = "relations"
"""The names of the facts."""


@dataclass(frozen=True)
class NodeType:
    ids: pa.Array
    """As they are written."""
    start: int
    """The position of its first node among all."""
    table: Table | None = None
    """None where the nodes are known from the edges alone."""

    @property
    def rows(self) -> slice:
        return slice(self.start, self.start + len(self.ids))


@dataclass(frozen=True)
class Network:
    types: dict[str, NodeType]
    """In the order of their nodes. A graph without node types has one, ""."""
    ids: pa.Array
    """Of all nodes; `with_type` where there are types."""
    edges: EdgeList
    edge_tables: dict[str, Table] = field(default_factory=dict)
    """By their key in the job. Their rows, one table after another, are the `edges`."""
    time: np.ndarray | None = None
    """For each node, the moment up to which it may know of the others and of its edges."""

    @classmethod
    def of(cls, ids: Mapping[str, pa.Array], edges: EdgeList, tables: Mapping[str, Table] | None = None) -> "Network":
        starts = np.cumsum([0, *map(len, ids.values())]).tolist()
        types = {
            kind: NodeType(ids[kind], start, (tables or {}).get(kind)) for kind, start in zip(ids, starts, strict=False)
        }
        every = [with_type(kind, own) if kind else own for kind, own in ids.items()]
        return cls(types, pa.concat_arrays([texts([]), *every]), edges)

    @property
    def typed(self) -> bool:
        """Whether the nodes have types."""
        return "" not in self.types

    @property
    def facts(self) -> dict[str, Any]:
        return {NODE_TYPES: sorted(self.types), RELATIONS: self.edges.relations()}

    def without_tables(self) -> "Network":
        types = {kind: replace(one, table=None) for kind, one in self.types.items()}
        return replace(self, types=types, edge_tables={})


def tables_under(key: str, tables: Mapping[str, Table]) -> dict[str, Table]:
    """Those of "nodes" or of "edges", by type. A table that the job gives no type has ""."""
    return {path.partition(".")[2]: tables[path] for path in sorted(tables) if path.partition(".")[0] == key}


def node_tables(keys: Party, tables: Mapping[str, Table]) -> dict[str, Table]:
    """By type. A table with a type column is cut into one for each type."""
    found = tables_under("nodes", tables)
    if keys.node_type and found.get(""):
        table = found[""]
        kinds = read_types(table, keys.node_type, "data.node_type")
        found = {
            kind: table.take(np.flatnonzero(kinds.codes == code)) for code, kind in enumerate(kinds.names.tolist())
        }
    odd = [kind for kind in found if kind == COUNTERPARTY or ID_JOINER in kind]
    if odd:
        raise InputError(f"{found[odd[0]].name}: {odd[0]!r} cannot be the name of a type; rename it")
    return dict(sorted(found.items()))


def _unlisted(ends: Sequence[tuple[pa.Array, pa.Array, Words]], listed: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """By type, the nodes of the types that have no table."""
    named: dict[str, list[pa.Array]] = {}
    for source, target, relation in ends:
        for ids, side in ((source, 0), (target, 2)):
            kinds = np.array([relation_parts(key)[side] for key in relation.names.to_pylist()], object)
            for kind in set(kinds) - listed.keys():
                own = ids.filter((kinds == kind)[relation.codes])
                named.setdefault(kind, []).append(written(own) if kind else own)
    return {kind: pc.unique(pa.chunked_array(parts)).sort() for kind, parts in named.items()}


def read_network(
    name: str,
    keys: Party,
    tables: Mapping[str, Table],
    parties: Sequence[str],
    problems: Problems,
    known: Known | None = None,
    first: str | None = None,
) -> Network:
    """Raises `InputError` if the edges cannot be placed; other errors are added to `problems`.

    Args:
        first: the type whose nodes come first, and of which other parties hold further nodes.
    """
    nodes = node_tables(keys, tables)
    edge_tables = tables_under("edges", tables)
    ids = {kind: unique_ids(table, keys, problems) for kind, table in nodes.items()}
    if keys.ends and "" in ids:
        raise InputError("data.ends: the nodes have no types; name a table for each type, or set data.node_type")
    is_plain = not ids and not keys.ends
    trained = known.facts.get(RELATIONS, ()) if known else ()
    elsewhere = first if len(parties) > 1 else None
    found = Problems()
    ends = []
    weights = []
    for kind, table in edge_tables.items():
        with found.gathering():
            own = _keys_for(table, keys, edge_tables)
            source, target, weight = read_bounded_ends(table, own, problems, bounded=bounds_cells(known))
            listed = {"": texts([])} if is_plain else ids
            ends.append(typed_ends(table, kind, (source, target), listed, keys, trained, elsewhere))
            weights.append(weight)
    found.raise_errors()
    unlisted = _unlisted(ends, ids)
    for kind in unlisted if ids else ():
        problems.warn(f"{name} has no table of {kind!r} nodes, so they are taken from the edges{suggestion(kind, ids)}")
    ids = dict(sorted((ids | unlisted).items(), key=lambda item: (item[0] != first, item[0])))
    network = Network.of(ids or {"": texts([])}, joined([]), nodes)
    lists = []
    for table, (source, target, relation), weight in zip(edge_tables.values(), ends, weights, strict=True):
        own = _keys_for(table, keys, edge_tables)
        edges = place_edges(table, (source, target, weight), network.ids, own, name, parties, problems)
        if len(relation.names) == 1:
            warn_of_mirrored(table, edges, keys, problems)
        elif is_free_text(len(relation.names), len(table)):
            problems.warn(
                f"{table.name}: {keys.edge_type!r} gives {len(relation.names):,} relations to {len(table):,} edges, "
                "too few edges each to learn from; if it holds free text or ids, remove data.edge_type"
            )
        time = checked_times(table, keys, problems) if keys.time in table.columns else None
        lists.append(replace(edges, relation=relation, time=time))
    by_key = {f"edges.{kind}" if kind else "edges": table for kind, table in edge_tables.items()}
    return replace(network, edges=joined(lists), edge_tables=by_key)


def first_rows(table: Table, keys: Party) -> Table:
    """The first of each id."""
    ids, _ = cells.as_ids(table, keys.id, "data.id")
    return table.take(np.flatnonzero(cells.positions(ids, ids) == np.arange(len(ids))))


def read_network_once(
    name: str,
    keys: Party,
    tables: Mapping[str, Table],
    parties: Sequence[str],
    problems: Problems,
    known: Known | None = None,
    first: str | None = None,
) -> Network:
    """`read_network` where an id can have several rows. No weight is bounded, or later edges would set the bound."""
    once = {key: table for key, table in tables.items() if key.startswith("edges")}
    for kind, table in node_tables(keys, tables).items():
        once[f"nodes.{kind}" if kind else "nodes"] = first_rows(table, keys)
    unbounded = Known(kinds={}, facts=known.facts if known else {}, bounded=False)
    return read_network(name, keys.model_copy(update={"node_type": None}), once, parties, problems, unbounded, first)


def _keys_for(table: Table, keys: Party, edge_tables: Mapping[str, Table]) -> Party:
    """One type of edge may lack the weight or the owner column that another has."""

    def only_others_have(column: str | None) -> bool:
        return column not in table.columns and any(column in other.columns for other in edge_tables.values())

    changes: dict[str, Any] = {"weight": None} if only_others_have(keys.weight) else {}
    return keys.model_copy(update=changes | ({"owner": []} if any(map(only_others_have, keys.owner)) else {}))


def with_counterparties(network: Network, *, owned: bool = True) -> Network:
    """Each far end becomes a node of the type `COUNTERPARTY`, after all others.

    Args:
        owned: False leaves those ends far for which an owner column names a party.
    """
    edges = network.edges
    rows, names = edges.far_ends(owned or edges.owner is None or edges.owner < 0)
    if edges.owner is not None:
        names = with_type(pa.array(edges.owner[rows]).cast(pa.large_string()), names)
    distinct = pc.unique(names).sort()
    position = len(network.ids) + cells.positions(names, distinct)
    outgoing = edges.source[rows] >= 0
    source = edges.source.copy()
    target = edges.target.copy()
    source[rows[~outgoing]] = position[~outgoing]
    target[rows[outgoing]] = position[outgoing]
    ids = pa.concat_arrays([network.ids, with_type(COUNTERPARTY, distinct)])
    types = network.types | {COUNTERPARTY: NodeType(distinct, len(network.ids))}
    time = None if network.time is None else np.append(network.time, np.full(len(distinct), -np.inf))
    return replace(network, types=types, ids=ids, edges=replace(edges, source=source, target=target), time=time)


def with_counterparty_relations(network: Network) -> Network:
    """Edges from and to counterparties get relations of their own."""
    edges = network.edges
    start = network.types[COUNTERPARTY].start
    parts = [relation_parts(key) for key in edges.relation.names.to_pylist()]
    names = [relation_key(*one) for one in parts]
    names += [relation_key(COUNTERPARTY, name, target) for _, name, target in parts]
    names += [relation_key(source, name, COUNTERPARTY) for source, name, _ in parts]
    codes = edges.relation.codes + len(parts) * ((edges.source >= start) + 2 * (edges.target >= start))
    distinct, codes_of = np.unique(np.array(names, object), return_inverse=True)
    return replace(network, edges=replace(edges, relation=Words(codes_of[codes], texts(distinct.tolist()))))
