"""Deals the tables of an edge task out to several parties, and pools them again."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fedweave.core.node_feature import COPIED, among_first, deal_network
from fedweave.core.partition import Partition, Partitioner
from fedweave.data import cells, digests
from fedweave.data.cells import Words
from fedweave.data.edge_list import EdgeList, joined, texts
from fedweave.data.edges import NOBODY
from fedweave.data.network import Network
from fedweave.data.node_views import part_name
from fedweave.data.party import PartyData
from fedweave.data.pooling import stack, stack_words
from fedweave.data.splits import NONE, TRAIN
from fedweave.data.tables import Table, open_table
from fedweave.data.timeline import cut_keys
from fedweave.errors import InputError
from fedweave.features.links.data import id_columns
from fedweave.features.links.pairs import ASKED, EDGE, Marks, Nodes, Pairs, pairs_of
from fedweave.settings.tables import DataKeys


def common_kinds(data: PartyData) -> list[str]:
    """The kinds of node that have no columns while another has, such as the authors of papers. Nobody owns them."""
    kinds = {kind: data.parts.get(part_name(kind)) for kind in pairs_of(data).nodes.kind.names.to_pylist()}
    bare = [kind for kind, part in kinds.items() if not (part and part.columns.kinds())]
    return bare if len(bare) < len(kinds) else []


def owners_in_clear(parties: Sequence[Pairs], pairs: Pairs) -> np.ndarray:
    """`[num_parties, num_nodes]`: the node that each other party lists under the id of a far one, or -1."""
    found = np.full((len(parties), len(pairs.nodes)), -1)
    far = pairs.nodes.far
    for index, other in enumerate(parties):
        asked = far if pairs.nodes.owner is None else far & (pairs.nodes.owner == index)
        if other is not pairs and asked.any():
            there = cells.positions(pairs.nodes.ids.filter(asked), other.nodes.ids.filter(other.nodes.listed))
            found[index, asked] = np.append(np.flatnonzero(other.nodes.listed), -1)[there]
    return found


def _same_nodes(parties: Sequence[Pairs], every: Nodes, common: Collection[str]) -> np.ndarray:
    """For each of all parties' nodes, the one that stands for it.

    A far node is that of its sole owner. Nodes that no table lists, and those of the `common` kinds, are one if
    they have one id.
    """
    starts = np.cumsum([0, *(len(one.nodes) for one in parties)])
    same = np.arange(len(every))
    settled = every.listed & ~every.kind.translate(np.isin(every.kind.names.to_pylist(), list(common)), False)
    for start, one in zip(starts, parties, strict=False):
        found = owners_in_clear(parties, one)
        sole = np.flatnonzero((found >= 0).sum(axis=0) == 1)
        same[start + sole] = starts[found[:, sole].argmax(axis=0)] + found[:, sole].max(axis=0)
        settled[start + sole] = True
    rest = np.flatnonzero(~settled)
    rest = rest[np.argsort(every.far[rest], kind="stable")]
    same[rest] = rest[cells.positions(every.ids.take(rest), every.ids.take(rest))]
    return same[same]


def _all_nodes(parties: Sequence[Pairs]) -> tuple[Nodes, dict[str, pa.Array]]:
    own_ids: dict[str, list[pa.Array]] = {}
    places = []
    for one in parties:
        before = [sum(map(len, own_ids.get(kind, ()))) for kind in one.nodes.kind.names.to_pylist()]
        places.append(np.where(one.nodes.far, -1, one.nodes.place + one.nodes.kind.translate(np.array(before, int), 0)))
        for kind, ids in one.own_ids.items():
            own_ids.setdefault(kind, []).append(ids)
    nodes = [one.nodes for one in parties]
    every = Nodes(
        pa.concat_arrays([one.ids for one in nodes]),
        stack_words([one.kind for one in nodes]),
        np.concatenate(places),
        np.concatenate([one.listed for one in nodes]),
        None,
        np.concatenate([one.digest for one in nodes]),
    )
    return every, {kind: pa.concat_arrays(ids) for kind, ids in own_ids.items()}


def _with_copies(marks: Marks, sides: np.ndarray, data: PartyData, *, directed: bool) -> Marks:
    """An edge that two parties list m and n times is max(m, n) edges. If either trains on it, it tests at neither."""
    key = digests.of_pairs(*sides, directed=directed) + marks.digest
    has_label = np.any([label.codes >= 0 for label in data.labels if isinstance(label, Words)], axis=0)
    rows = np.flatnonzero(marks.role == EDGE)
    key = key[rows]
    key += digests.occurrence(key + digests.mix(marks.origin[rows]), ~has_label[rows]).astype(np.uint64)
    preference = 4 * data.rows(TRAIN)[rows] + 2 * has_label[rows] + marks.speaks[rows]
    first = marks.first.copy()
    copies = marks.copies.copy()
    first[rows] = digests.occurrence(key, -preference) == 0
    _, edge, counts = np.unique(key, return_inverse=True, return_counts=True)
    copies[rows] = counts[edge]
    return replace(marks, first=first[marks.parent], copies=copies[marks.parent])


def pool_pairs(parties: Mapping[str, PartyData]) -> PartyData:
    """Every party's rows are kept, so that each is measured on its own; `Marks.first` picks one of each edge."""
    each = [pairs_of(data) for data in parties.values()]
    whole = stack(list(parties.values()))
    every, own_ids = _all_nodes(each)
    same = _same_nodes(each, every, set.intersection(*(set(common_kinds(data)) for data in parties.values())))
    kept = np.unique(same)
    kept = kept[np.argsort(every.digest[kept], kind="stable")]
    number = np.full(len(every), NOBODY)
    number[kept] = np.arange(len(kept))
    numbers = np.split(number[same], np.cumsum([len(one.nodes) for one in each])[:-1])
    kind = Words(every.kind.codes[kept], every.kind.names)
    nodes = Nodes(every.ids.take(kept), kind, every.place[kept], every.listed[kept], None, every.digest[kept])
    lists: list[EdgeList] = []
    marks: list[Marks] = []
    holdings: dict[int, np.ndarray] = {}
    for one, own in zip(each, numbers, strict=True):
        marks.append(replace(one.marks, parent=one.marks.parent + sum(map(len, lists))))
        lists.append(replace(one.ends, source=own[one.ends.source], target=own[one.ends.target]))
        holdings |= {origin: np.isin(np.arange(len(kept)), own[held]) for origin, held in one.holdings.items()}
    ends = joined(lists)
    directed = each[0].directed
    shared = set.intersection(*(set(one.numbers) for one in each))
    columns = {name: np.concatenate([one.numbers[name] for one in each]) for name in sorted(shared)}
    counted = _with_copies(Marks.joined(marks), np.stack([ends.source, ends.target]), whole, directed=directed)
    return replace(whole, content=Pairs(nodes, own_ids, holdings, ends, counted, directed, columns), files=None)


def _column_of(tables: list[Table], partitioner: Partitioner) -> Table:
    """Of the tables' rows, one table after another, all that the dealer reads."""
    how, _, column = partitioner.by.partition(":")
    if len(tables) == 1:
        return tables[0]
    if how != "column" or not column:
        return Table(tables[0].name, pa.table({"row": np.arange(sum(map(len, tables)))}), ())
    for table in tables:
        table.require([column], "--by column:C")
    values = pa.concat_arrays([cells.as_text(table, column) for table in tables])
    return open_table(pa.table({column: values}), ", ".join(table.name for table in tables), DataKeys())


def _strata(data: PartyData, network: Network, *, links: bool) -> np.ndarray:
    """For each node: the rarest class among its edges or, for links, its own label if it has one."""
    edges = network.edges
    strata = np.full(len(network.ids), -1)
    label = data.labels[0]
    assert isinstance(label, Words)
    classes = edges.relation if links else replace(label, codes=label.codes[: len(edges)])
    for code in np.argsort(-classes.counts(), kind="stable"):
        ends = np.append(edges.source[classes.codes == code], edges.target[classes.codes == code])
        strata[ends[ends >= 0]] = code
    for one in network.types.values() if links else ():
        if one.table and data.keys.label[0] in one.table.columns:
            strata[one.rows] = cells.as_words(one.table, data.keys.label[0], cells.GAPS).codes
    return strata


def _with_node_tables(data: PartyData, network: Network, kinds: list[str]) -> tuple[Network, dict[str, Table]]:
    """A table of ids tells a party which ends are its own, so that an edge listed by two counts once."""
    types = dict(network.types)
    added = {}
    for kind in (kind for kind in kinds if types[kind].table is None):
        columns = id_columns(data.keys.id[0], types[kind].ids, data.keys.id, typed=False)
        table = pa.table({name: column.cast(pa.string()) for name, column in columns.items()})
        key = f"nodes.{kind}" if kind else "nodes"
        added[key] = open_table(table, key, data.keys)
        types[kind] = replace(types[kind], table=added[key])
    if added and data.keys.node_type:
        raise InputError(f"split needs the {next(iter(added))} in the node table; list them")
    return replace(network, types=types), added


def _by_nodes(
    data: PartyData, network: Network, tables: Mapping[str, Table], partitioner: Partitioner, *, links: bool
) -> tuple[Partition, np.ndarray]:
    """Also returns each node's owner."""
    kinds = [kind for kind in network.types if kind not in common_kinds(data)]
    network, added = _with_node_tables(data, network, kinds)
    dealt = np.concatenate([np.arange(len(network.ids))[network.types[kind].rows] for kind in kinds])
    adjacency = None
    if partitioner.by == "louvain":
        position = np.append(np.argsort(np.append(dealt, np.setdiff1d(np.arange(len(network.ids)), dealt))), -1)
        edges = replace(network.edges, source=position[network.edges.source], target=position[network.edges.target])
        adjacency = among_first(replace(network, edges=edges), len(dealt))
    table = _column_of([one for kind in kinds if (one := network.types[kind].table)], partitioner)
    owner = np.full(len(network.ids), COPIED)
    owner[dealt], names = partitioner.deal(table, _strata(data, network, links=links)[dealt], adjacency)
    return deal_network(
        network, {**tables, **added}, data.keys, owner, names, owner_column=partitioner.owner_column
    ), owner


def _by_edges(network: Network, partitioner: Partitioner) -> tuple[Partition, np.ndarray]:
    """Each edge goes to the one party that its column names. Also returns a party for each node."""
    if partitioner.owner_column:
        raise InputError("--owner-column: dividing by a column of the edges gives no node an owner; leave it out")
    tables = network.edge_tables
    edges = network.edges
    party, names = partitioner.deal(_column_of(list(tables.values()), partitioner), np.zeros(len(edges), int))
    parts = dict(zip(tables, np.split(party, np.cumsum([len(table) for table in tables.values()])[:-1]), strict=True))
    owner = np.zeros(len(network.ids), int)
    owner[edges.target] = party
    owner[edges.source] = party
    nodes = {
        name: len(np.union1d(edges.source[party == one], edges.target[party == one])) for one, name in enumerate(names)
    }
    return Partition(nodes, lambda one: {key: tables[key].arrow.filter(parts[key] == one) for key in tables}), owner


def deal_pairs(
    data: PartyData, network: Network, tables: Mapping[str, Table], partitioner: Partitioner, *, links: bool
) -> Partition:
    """The nodes are dealt, and an edge or a pair to score goes to the owners of both its ends."""
    pairs = pairs_of(data)
    keys = data.keys
    if partitioner.by.startswith("column:") and not pairs.nodes.listed.any():
        shares, owner = _by_edges(network, partitioner)
    else:
        shares, owner = _by_nodes(data, network, tables, partitioner, links=links)
    data_keys = dict(shares.data_keys)
    column = shares.data_keys.get("owner")
    if pairs.ends.time is not None and keys.split not in {
        name for one in network.edge_tables.values() for name in one.columns
    }:
        timed = np.isfinite(pairs.ends.time) & (data.split != NONE)
        data_keys |= cut_keys(pairs.ends.time[timed], data.split[timed])
    # The own nodes keep the network's numbers, and the far ones come after them.
    source, target = np.append(owner, COPIED)[np.minimum(pairs.sides[:, pairs.marks.role == ASKED], len(owner))]

    def tables_of(party: int) -> Mapping[str, pa.Table]:
        if "pairs" not in tables:
            return shares.tables(party)
        mine = (source == party) | (target == party) | ((np.maximum(source, target) == COPIED) & (party == 0))
        part = tables["pairs"].arrow.filter(mine)
        if column:
            far = np.where(source == party, target, source)[mine]
            part = part.append_column(column, texts(["", *shares.rows]).cast(pa.string()).take(far + 1))
        return {**shares.tables(party), "pairs": part}

    return replace(shares, tables=tables_of, data_keys=data_keys)
