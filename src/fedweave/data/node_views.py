"""What a model sees of a node task's graph: the features of each type of node, and the edges that are in view."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy

from fedweave.data.cells import Words
from fedweave.data.columns import Columns, Listed, Numbers, read_columns
from fedweave.data.derived import is_derived
from fedweave.data.edge_list import relation_parts, written
from fedweave.data.edges import Edges, divide_edges
from fedweave.data.labels import Label
from fedweave.data.network import (
    COUNTERPARTY,
    LABELLED_TYPE,
    NODE_TYPES,
    RELATIONS,
    Network,
    with_counterparties,
    with_counterparty_relations,
)
from fedweave.data.party import Known, Part, PartyData
from fedweave.data.rows import feature_columns
from fedweave.data.schema import FeatureSchema, Schema
from fedweave.data.splits import TRAIN, VAL
from fedweave.data.tables import INDEX_COLUMN
from fedweave.data.timeline import dated
from fedweave.errors import Problems
from fedweave.names import respelt
from fedweave.settings.tables import DataKeys, Party


def part_name(kind: str) -> str:
    return f"nodes.{kind}" if kind else "nodes"


def node_parts(
    network: Network, keys: Party, problems: Problems, known: Known | None, leave: Collection[str] = ()
) -> dict[str, Part]:
    """For each type but those to `leave`, by `part_name`. Derived columns are for the caller to add."""
    parts = {}
    for kind, nodes in network.types.items():
        name = part_name(kind)
        table = nodes.table
        columns = Columns(len(nodes.ids))
        if kind in leave or (not len(nodes.ids) and kind != COUNTERPARTY):
            continue
        source = table.name if table else "the edge tables"
        if known and name not in known.parts:
            problems.error(f"{source}: the model knows no nodes of the type {kind!r}; remove them, or train afresh")
            continue
        kinds = {one: how for one, how in known.parts[name].items() if not is_derived(one)} if known else None
        held = [one for one in table.columns if not INDEX_COLUMN.fullmatch(one)] if table else []
        held = list(respelt(held, kinds or ()).values())
        for absent in sorted((kinds or {}).keys() - set(held))[:20]:
            problems.error(f"{source}: {name} has no column {absent!r}, which the model was trained with; add it")
        if table:
            names = feature_columns(table, keys) if kinds is None else [one for one in held if one in kinds]
            columns = read_columns(table, names, keys, problems, kinds)
        parts[name] = Part(columns, np.ones(len(nodes.ids), bool))
    return parts


def _schemas(schema: Schema) -> dict[str, FeatureSchema]:
    return {name: schema.parts[name] for name in sorted(schema.parts) if name.partition(".")[0] == "nodes"}


def _is_marked(name: str, features: FeatureSchema) -> bool:
    """Whether a column of ones tells this type from the others. A type without features has only that."""
    return name != part_name("") and bool(features.kinds or features.listed)


def nodes_width(schema: Schema) -> int:
    return sum(features.width + _is_marked(name, features) for name, features in _schemas(schema).items())


def encode_balanced(features: FeatureSchema, columns: Columns, dtype: str) -> Any:
    """Words, which sum to 1 in a row, are scaled up. They would else drown among the other types' columns."""
    x = features.encode(columns, dtype)
    words = len(features.sparse) + len(features.listed)
    if not words:
        return x
    gains = np.where(np.arange(features.width) < features.width - words, 1, np.sqrt(words)).astype(dtype)
    return x * gains if isinstance(x, np.ndarray) else scipy.sparse.csr_array(x * gains)


def encode_nodes(
    parts: Mapping[str, Part], network: Network, schema: Schema, dtype: str, first: Columns | None = None
) -> Any:
    """`[num_nodes, nodes_width(schema)]`, as a numpy array or a CSR matrix. Each type has its own columns.

    Args:
        first: the columns of the first type, if `schema.features` describes them. They add to the width.
    """
    starts = {part_name(kind): nodes.start for kind, nodes in network.types.items()}
    blocks = [(0, encode_balanced(schema.features, first, dtype))] if first else []
    for name, features in _schemas(schema).items():
        if name not in parts or not parts[name].columns.count:
            blocks.append((0, np.zeros((0, features.width + _is_marked(name, features)), dtype)))
            continue
        blocks.append((starts[name], encode_balanced(features, parts[name].columns, dtype)))
        if _is_marked(name, features):
            blocks.append((starts[name], np.ones((parts[name].columns.count, 1), dtype)))
    count = len(network.ids)
    if len(blocks) == 1 and blocks[0][1].shape[0] == count:
        return blocks[0][1]
    placed = []
    for start, block in blocks:
        entries = scipy.sparse.coo_array(block)
        placed.append(
            scipy.sparse.csr_array((entries.data, (entries.row + start, entries.col)), (count, block.shape[1]))
        )
    matrix = scipy.sparse.hstack(placed, "csr", dtype)
    return matrix.toarray() if 4 * matrix.nnz > count * matrix.shape[1] else matrix


@dataclass(frozen=True)
class NodeGraph:
    """The `content` of a node task whose graph is more than its rows and the edges among them."""

    network: Network
    """The rows are its first nodes."""
    starts: tuple[float, float] | None = None
    """Of validation and of testing, where the party cut its time into periods."""
    latest: Mapping[str, Numbers] | None = None
    """Where only edges have a time: the derived columns from all of them, with which later nodes are scored."""
    untimed: float = -np.inf
    """The horizon of counterparties."""
    is_unfolded: bool = field(default=False, compare=False)
    """Whether each node is an id at a moment, its time, and has edges only to nodes at the same moment."""
    first_rows: Sequence[int] = field(default=(), compare=False)
    """In pooled data, where each party's rows start."""


@dataclass(frozen=True)
class Messages:
    """The `content` of `whole`. The arrays have an entry for each direction of each edge."""

    network: Network
    source: np.ndarray
    target: np.ndarray
    relation: np.ndarray
    """Below `relation_count`."""
    weight: np.ndarray


def edges_among_rows(network: Network, *, directed: bool) -> Edges:
    """Those between nodes of the first type."""
    kind, nodes = next(iter(network.types.items()))
    edges = network.edges
    if network.typed:
        alike = [relation_parts(key)[::2] == (kind, kind) for key in edges.relation.names.to_pylist()]
        edges = edges.take(np.array(alike, bool)[edges.relation.codes])
        edges = replace(edges, source_ids=written(edges.source_ids), target_ids=written(edges.target_ids))
    return divide_edges(edges, len(nodes.ids), directed=directed)


def _take_words(words: Words, rows: np.ndarray) -> Words:
    held = words.counts(rows) > 0
    return Words(np.append(held.cumsum() - 1, -1)[words.codes[rows]], words.names.filter(held))


def take_columns(columns: Columns, rows: np.ndarray) -> Columns:
    """`rows` are positions. Nothing is left of the others, not even their categories' names."""
    numbers = {
        name: Numbers(one.values[rows]) if one.rows is None else Numbers.of(one.dense(columns.count)[rows])
        for name, one in columns.numbers.items()
    }
    categories = {name: _take_words(words, rows) for name, words in columns.categories.items()}
    listed = columns.listed and Listed(columns.listed.names, scipy.sparse.csc_array(columns.listed.matrix[rows]))
    return Columns(len(rows), numbers, categories, listed, None if columns.subjects is None else columns.subjects[rows])


def take_rows(data: PartyData, rows: np.ndarray) -> PartyData:
    """With the labels, the split and the weights of these rows. At -1 there is a row that has none."""

    def label(one: Label) -> Label:
        padded = _padded(one, 1)
        return _take_words(padded, rows) if isinstance(padded, Words) else padded[rows]

    return replace(
        data,
        labels=list(map(label, data.labels)),
        sides=None if data.sides is None else np.pad(data.sides, ((0, 1), (0, 0)))[rows],
        sample_weights=None if data.sample_weights is None else np.append(data.sample_weights, 0)[rows],
        split=np.pad(data.split, (0, 1))[rows],
    )


def only(data: PartyData, rows: np.ndarray) -> PartyData:
    """These rows, by position. The edges and the content are for the caller to cut."""
    return replace(
        take_rows(data, rows),
        ids=data.ids.take(rows),
        columns=take_columns(data.columns, rows),
        moments=None if data.moments is None else data.moments[rows],
        context=int(np.count_nonzero(~data.asked[rows])),
        key_columns=data.key_columns and {name: column.take(rows) for name, column in data.key_columns.items()},
    )


def in_the_past(data: PartyData) -> np.ndarray:
    """A mask of the nodes up to the last row that trains or validates. Those of other types need an edge by then."""
    network = data.content.network
    count = len(data.ids)
    edges = network.edges
    own = network.time[:count]
    limit = own[data.rows(TRAIN) | data.rows(VAL)].max(initial=max(own.min(initial=np.inf), data.learns_until))
    early = np.append(network.time <= limit, True)
    if data.content.is_unfolded:
        return early[:-1]
    kept = early[edges.source] & early[edges.target] & (True if edges.time is None else edges.time <= limit)
    named = np.zeros(len(early), bool)
    named[:count] = True
    named[edges.source[kept]] = True
    named[edges.target[kept]] = True
    return (early & named)[:-1]


def past(data: PartyData) -> PartyData:
    """Without the later nodes and edges, so that not even their number has a part in training."""
    graph: NodeGraph = data.content
    network = graph.network
    edges = graph.network.edges
    assert network.time is not None
    kept = in_the_past(data)
    rows = np.flatnonzero(kept[: len(data.ids)])
    limit = network.time[kept].max()
    allowed = np.append(kept, True)
    position = np.append(kept.cumsum() - 1, -1)
    edges = edges.take(
        allowed[edges.source] & allowed[edges.target] & (True if edges.time is None else edges.time <= limit)
    )
    edges = replace(edges, source=position[edges.source], target=position[edges.target])
    early = Network.of({kind: nodes.ids.filter(kept[nodes.rows]) for kind, nodes in network.types.items()}, edges)
    graph = replace(graph, network=replace(early, time=network.time[kept]), latest=None)
    parts = dict(data.parts)
    for kind, nodes in network.types.items():
        part = parts.get(part_name(kind))
        if part:
            own = np.flatnonzero(kept[nodes.rows])
            parts[part_name(kind)] = Part(take_columns(part.columns, own), part.train[own])
    relations = sorted({*edges.relations(), *messages_network(graph, data.keys).edges.relations()})
    return replace(only(data, rows), parts=parts, facts={**data.facts, RELATIONS: relations}, content=graph)


def surrounded(data: PartyData, graph: NodeGraph, parts: Mapping[str, Part]) -> PartyData:
    """With the graph, its other types of node, and all that the parties must agree on about them."""
    network = graph.network
    kind = next(iter(network.types))
    parts = dict(parts)
    if data.keys.counterparties:
        parts[part_name(COUNTERPARTY)] = Part(Columns(0), np.zeros(0, bool))
    relations = sorted({*network.edges.relations(), *messages_network(graph, data.keys).edges.relations()})
    facts = {NODE_TYPES: sorted(network.types), RELATIONS: relations} | ({LABELLED_TYPE: kind} if kind else {})
    data = replace(data, parts=parts, facts=facts, content=replace(graph, network=network.without_tables()))
    if network.time is None or graph.is_unfolded:
        return data
    early = in_the_past(data)
    masks = {part_name(kind): early[nodes.rows] for kind, nodes in network.types.items()}
    return replace(data, parts={name: replace(one, train=masks.get(name, one.train)) for name, one in parts.items()})


def present(data: PartyData) -> PartyData:
    """As `predict` would read the same files."""
    graph: NodeGraph = data.content
    if graph.latest is None:
        return data
    columns = replace(data.columns, numbers={**data.columns.numbers, **graph.latest})
    return replace(data, columns=columns, content=NodeGraph(replace(graph.network, time=None)))


def messages_network(graph: NodeGraph, keys: DataKeys) -> Network:
    """With its counterparties, if they are kept."""
    time = None if graph.is_unfolded else graph.network.time
    network = replace(graph.network, edges=dated(graph.network.edges, time), time=time)
    if not keys.counterparties:
        return network
    network = with_counterparty_relations(with_counterparties(network, owned=False))
    if network.time is not None:
        network.time[network.types[COUNTERPARTY].rows] = graph.untimed
    return network


def reverse_relations(relations: list[str], *, directed: bool) -> np.ndarray:
    """For each relation, the number of its reverse: its own where the two cannot be told apart."""
    differs = np.array([directed or source != target for source, _, target in map(relation_parts, relations)], bool)
    return np.where(differs, len(relations) + differs.cumsum() - 1, np.arange(len(relations)))


def relation_count(schema: Schema, *, directed: bool) -> int:
    """Reverses included."""
    return int(reverse_relations(schema.facts.get(RELATIONS, []), directed=directed).max(initial=0)) + 1


def _padded(label: Label, more: int) -> Label:
    if isinstance(label, Words):
        return Words(np.append(label.codes, np.full(more, -1)), label.names)
    return np.append(label, np.full(more, np.nan))


def whole(data: PartyData, schema: Schema) -> PartyData:
    """With a row for every node, the given rows first. `columns` and `parts` stay apart.

    With a time, a node hears only from nodes and along edges that are no later than itself. So do
    those nodes in turn, and no number of layers reaches anything later.
    """
    network = messages_network(data.content, data.keys)
    directed = data.keys.directed
    edges = network.edges
    count = len(network.ids)
    relations = schema.facts.get(RELATIONS, [])
    relation = edges.numbered(relations)
    weight = np.ones(len(edges)) if edges.weight is None else edges.weight
    ahead = np.flatnonzero((edges.source >= 0) & (edges.target >= 0) & (relation >= 0) & (weight > 0))
    back = ahead if directed else ahead[edges.source[ahead] != edges.target[ahead]]
    rows = np.append(ahead, back)
    is_ahead = np.arange(len(ahead) + len(back)) < len(ahead)
    source = np.append(edges.source[ahead], edges.target[back])
    target = np.append(edges.target[ahead], edges.source[back])
    relation = np.append(relation[ahead], reverse_relations(relations, directed=directed)[relation[back]])
    heard = np.ones(len(rows), bool)
    if network.time is not None and edges.time is not None:
        heard = np.maximum(edges.time[rows], network.time[source]) <= network.time[target]
    plain = heard & (is_ahead | (not directed))
    adjacency = scipy.sparse.csr_array((weight[rows[plain]], (target[plain], source[plain])), (count, count))

    more = count - len(data.ids)
    parts = dict(data.parts)
    if COUNTERPARTY in network.types:
        outside = len(network.types[COUNTERPARTY].ids)
        parts[part_name(COUNTERPARTY)] = Part(Columns(outside), np.ones(outside, bool))
    return replace(
        data,
        ids=pa.concat_arrays([data.ids, network.ids[len(data.ids) :]]),
        labels=[_padded(label, more) for label in data.labels],
        sides=None if data.sides is None else np.pad(data.sides, ((0, more), (0, 0))),
        sample_weights=None if data.sample_weights is None else np.pad(data.sample_weights, (0, more)),
        moments=None,
        split=np.append(data.split, np.zeros(more, data.split.dtype)),
        edges=replace(data.edges, adjacency=adjacency),
        parts=parts,
        content=Messages(network, source[heard], target[heard], relation[heard], weight[rows[heard]]),
    )
