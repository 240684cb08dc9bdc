"""Deals the tables of an edge task out to several parties."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fedweave.core.network_partition import COPIED, among_first, deal_network
from fedweave.core.partition import Partition, Partitioner
from fedweave.data import cells
from fedweave.data.cells import Words
from fedweave.data.edge_list import texts
from fedweave.data.network import Network
from fedweave.data.party import PartyData
from fedweave.data.splits import NONE
from fedweave.data.tables import Table, open_table
from fedweave.data.timeline import cut_keys
from fedweave.errors import InputError
from fedweave.features.links.data import id_columns
from fedweave.features.links.pairs import ASKED, pairs_of
from fedweave.features.links.pooling import common_kinds
from fedweave.settings.tables import DataKeys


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
