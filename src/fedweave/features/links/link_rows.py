"""The rows of link prediction: the edges, a non-edge for each that is held out, and the pairs to score."""

from dataclasses import replace

import numpy as np

from fedweave.data import cells, digests
from fedweave.data.cells import Words
from fedweave.data.columns import Columns
from fedweave.data.digests import id_order
from fedweave.data.edge_list import EdgeList, joined, read_types, relation_name, relation_parts, texts, with_type
from fedweave.data.edges import place_edges, read_ends
from fedweave.data.network import RELATIONS
from fedweave.data.party import PartyData
from fedweave.data.splits import NONE, TEST, TRAIN, VAL
from fedweave.data.tables import Table
from fedweave.errors import InputError, Problems
from fedweave.features.links.data import PairReader, relation_digests
from fedweave.features.links.pairs import ASKED, EDGE, NON_EDGE, Marks, Nodes, number_nodes

CLASSES = ["0", "1"]
LINKS_FILE = "links.csv"
"""Takes the edges and non-edges where `predictions.csv` has the pairs."""
_DRAWS = 30
_ON_BOTH_SIDES = 0.05
"""The share of linked nodes that may be both a source and a target in a graph that has two sides."""


def _asked_relations(reader: PairReader, table: Table) -> Words:
    known = reader.known.facts[RELATIONS] if reader.known else reader.network.edges.relations()
    column = reader.keys.edge_type or "relation"
    if len(known) == 1 and (column not in table.columns or not relation_name(known[0])):
        return Words(np.zeros(len(table), int), texts(known))
    words = read_types(table, column, "data.edge_type")
    names = [relation_name(key) for key in known]
    found = np.array([names.index(word) if names.count(word) == 1 else -1 for word in words.names.to_pylist()], int)
    odd = np.flatnonzero(found[words.codes] < 0)
    if len(odd):
        remedy = f"names no single type of edge; write one of {', '.join(sorted(set(names))[:20])}"
        raise InputError(table.locate.each(odd, lambda row: f"{words.names[words.codes[row]].as_py()!r:.60} {remedy}"))
    return Words(found[words.codes], texts(known))


def _asked(reader: PairReader, table: Table) -> EdgeList:
    keys = reader.keys.model_copy(update={"weight": None})
    relation = _asked_relations(reader, table)
    source, target, _ = read_ends(table, keys)
    if reader.network.typed:
        kinds = [relation_parts(key) for key in relation.names.to_pylist()]
        source = with_type(texts([one[0] for one in kinds]).take(relation.codes), source)
        target = with_type(texts([one[2] for one in kinds]).take(relation.codes), target)
    ends = source, target, None
    asked = place_edges(table, ends, reader.network.ids, keys, reader.name, list(reader.job.parties), Problems())
    strays = np.flatnonzero((asked.source < 0) & (asked.target < 0))
    if len(strays):
        reader.problems.warn(
            f"{table.locate(strays[0])}: neither {cells.show_id(source, strays[0])} nor its other end is a node of "
            f"{reader.name}; {len(strays):,} such pairs are scored on little or nothing"
        )
    time = None if reader.network.edges.time is None else np.full(len(table), np.inf)
    return replace(asked, relation=relation, time=time)


def _triples(sides: np.ndarray, relation: np.ndarray, *, directed: bool) -> np.ndarray:
    return digests.of_pairs(sides[0], sides[1], directed=directed) + relation


def _pools(nodes: Nodes, sides: np.ndarray, *, timed: bool) -> list[np.ndarray]:
    """The own nodes that may be a non-edge's source, and those that may be its target, given the edges' `sides`.

    Buyers and goods may share a table without types. A pair of two buyers would be told from a link at a glance.
    """
    is_source, is_target = (np.bincount(side, minlength=len(nodes)) > 0 for side in sides)
    linked = is_source | is_target
    idle = nodes.listed & ~linked & (not timed)  # With a time, a node without edges may be yet to come.
    own = ~nodes.far
    masks = [linked, linked]
    if not any(nodes.kind.names.to_pylist()) and np.sum(is_source & is_target) <= _ON_BOTH_SIDES * np.sum(linked & own):
        masks = [is_source, is_target]
    pools = [np.flatnonzero((mask | idle) & own) for mask in masks]
    return [pool[np.lexsort((nodes.digest[pool], nodes.kind.codes[pool]))] for pool in pools]


def _non_edges(
    nodes: Nodes, ends: EdgeList, rows: np.ndarray, known: np.ndarray, seed: int, used: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """For each of `rows`, a pair that is not among the `known` edges either way round. Returns the rows that got one.

    Each own end is replaced by an own node of its kind. A far end stays: a party may know of it through this
    very edge alone, which would give the edge away.

    Args:
        used: the triples of the non-edges drawn so far. None lets a pair be drawn twice, as the first edition did.
    """
    sides = np.stack([ends.source, ends.target])
    relation = relation_digests(ends)
    taken = np.unique(_triples(sides[:, known], relation[known], directed=False))
    pools = _pools(nodes, sides[:, known], timed=ends.time is not None)
    kinds = nodes.kind.codes[sides[:, rows]]
    own = ~nodes.far[sides[:, rows]]
    digest = _triples(nodes.digest[sides[:, rows]], relation[rows], directed=True)
    drawn = sides[:, rows]
    open_ = np.arange(len(rows))
    for attempt in range(_DRAWS):
        for side, pool in enumerate(pools):
            sizes = np.bincount(nodes.kind.codes[pool], minlength=len(nodes.kind.names))
            chosen = open_[own[side, open_]]
            kind = kinds[side, chosen]
            lots = digests.lots(digest[chosen], "non-edge", seed, attempt, side)
            drawn[side, chosen] = pool[(sizes.cumsum() - sizes)[kind] + (lots * sizes[kind]).astype(int)]
        triples = _triples(drawn[:, open_], relation[rows[open_]], directed=False)
        is_edge = digests.find(triples, taken) >= 0
        fails = is_edge | (drawn[0, open_] == drawn[1, open_])
        if used is not None:
            # Of two edges that draw one pair, that with the lower digest keeps it, in any order of the rows.
            order = np.argsort(digest[open_], kind="stable")
            fails |= np.isin(triples, used) | (digests.occurrence(triples, np.argsort(order)) > 0)
            used = np.append(used, triples[~fails])
        open_ = open_[fails]
        if not len(open_):
            break
    return np.delete(rows, open_), np.delete(drawn, open_, axis=1)


def _self_loops(reader: PairReader, ends: EdgeList, edges: np.ndarray) -> np.ndarray:
    """Among a mask of `edges`. Any model scores a node high with itself, and no non-edge is such a pair."""
    loops = edges & (ends.source == ends.target)
    if loops.any():
        reader.problems.warn(
            f"{ends.locate(int(loops.argmax()))}: links a node to itself; "
            f"{loops.sum():,} such self-loops are neither learned nor measured"
        )
    return loops


def _repeats(triple: np.ndarray, ends: EdgeList, split: np.ndarray) -> np.ndarray:
    """Of rows for one link only one counts: the earliest, since a later one is no new link.

    Then the held-out, the heaviest and that from the lower id go first, so that the order of the rows has no say.
    """
    time = np.zeros(len(ends)) if ends.time is None else ends.time
    weight = np.zeros(len(ends)) if ends.weight is None else ends.weight
    order = np.lexsort((np.argsort(id_order(ends.source_ids)), -weight, -split, time))
    return digests.occurrence(triple, np.argsort(order)) > 0


def read_links(reader: PairReader, *, labelled: bool) -> PartyData:
    """All edges between two nodes, in either direction and of any type, draw the same split."""
    edges = reader.network.edges
    table = reader.tables.get("pairs")
    seed = reader.job.seed
    nodes, ends = number_nodes(reader.network, joined([edges, _asked(reader, table)]) if table else edges)
    count = len(edges)
    asked = len(ends) - len(edges)
    roles = np.append(reader.roles, np.full(asked, ASKED))
    relation = relation_digests(ends)
    pair = digests.of_pairs(nodes.digest[ends.source], nodes.digest[ends.target], directed=False)
    digest = pair + relation
    usable = roles == EDGE
    loops = _self_loops(reader, ends, usable & labelled)
    usable &= ~loops
    split = np.append(reader.split(pair[:count], usable[:count] if labelled else None), np.full(asked, NONE, np.int8))
    split[loops] = NONE
    if ends.time is None and labelled:
        usable &= ~reader.twins(digest, split)
    triple = _triples(np.stack([ends.source, ends.target]), relation, directed=reader.keys.directed)
    rows = np.flatnonzero(usable & ((split != NONE) | (not split.any())))
    repeats = _repeats(triple[rows], ends.take(rows), split[rows])
    linked = np.isin(np.arange(len(roles)), rows[~repeats])

    # Validation picks the round, so its non-edges must not depend on the test rows.
    listed = (roles == EDGE) & ~loops
    found = []
    used = np.zeros(0, np.uint64) if reader.job.edition > 1 else None
    for held, known in ((VAL, np.isin(split, (TRAIN, VAL))), (TEST, listed)):
        rows, sides = _non_edges(
            nodes, ends, np.flatnonzero(linked & (split == held) & labelled), listed & known, seed, used
        )
        found.append((rows, sides))
        used = None if used is None else np.append(used, _triples(sides, relation[rows], directed=False))
    parents, (source, target) = (np.concatenate(part, axis=-1) for part in zip(*found, strict=True))
    drawn = replace(ends.take(parents), source=source, target=target)
    drawn = replace(drawn, source_ids=nodes.ids.take(source), target_ids=nodes.ids.take(target))
    marks = Marks.of(roles, digest, ends, nodes, reader.origin)
    theirs = _triples(nodes.digest[np.stack([source, target])], relation[parents], directed=False)
    marks = Marks.joined([marks, replace(marks.take(parents), role=np.full(len(parents), NON_EDGE), digest=theirs)])

    codes = np.append(np.where(linked, 1, -1), np.zeros(len(parents), int))
    split = np.append(split, split[parents])
    return reader.data(
        reader.pairs(nodes, joined([ends, drawn]), marks, {}),
        (codes == 1) & (split == TRAIN),
        np.append(np.arange(asked), np.full(len(parents), -1)),
        columns=Columns(len(codes)),
        labels=[Words(codes, texts(CLASSES))],
        split=split,
        files={"predictions.csv": marks.role == ASKED, LINKS_FILE: marks.role != ASKED} if table else None,
    )
