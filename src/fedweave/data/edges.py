"""A party's edge table, divided into edges among its own nodes and edges that leave them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from fedweave.data import cells
from fedweave.data.cells import Words
from fedweave.data.edge_list import PLAIN, EdgeList
from fedweave.data.headers import NAME_THEM
from fedweave.data.outliers import bounded_weights
from fedweave.data.tables import Locator, Table
from fedweave.errors import InputError, Problems
from fedweave.names import some
from fedweave.settings.tables import BIC, DataKeys, bank_code

NOBODY = -1
_HERE = -2


@dataclass(frozen=True)
class CrossEdges:
    """The edges with exactly one end in the party's node table.

    `far_ids`, `far_owner` and `far_row` have an entry for each distinct far end, the rest for each edge.
    """

    own: np.ndarray
    """The row of the own end."""
    far: np.ndarray
    """The position of the far end in `far_ids`."""
    outgoing: np.ndarray | None
    """Whether the own end is the source. None where edges have no direction."""
    weight: np.ndarray | None
    far_ids: pa.Array
    far_owner: np.ndarray | None
    """The position among the job's parties of the owner that the table names, or `NOBODY`. None
    without an owner column."""
    far_row: np.ndarray
    """The first row of the table that names each far end."""
    locate: Callable[[int], str]


@dataclass(frozen=True)
class Edges:
    adjacency: Any
    """CSR, `[num_nodes, num_nodes]`: entry (v, u) is the summed weight of the own edges u -> v."""
    count: int
    """Of the table's rows that join two own nodes."""
    cross: CrossEdges


def no_edges(nodes: int) -> Edges:
    none = np.zeros(0, np.int32)
    cross = CrossEdges(none, none, None, None, pa.array([], pa.large_string()), None, none, Locator(()))
    return Edges(scipy.sparse.csr_array((nodes, nodes)), 0, cross)


def _weights(table: Table, keys: DataKeys) -> np.ndarray | None:
    if keys.weight is None:
        return None
    table.require([keys.weight], "data.weight")
    weight = cells.as_numbers(table, keys.weight, cells.GAPS, "").astype(np.float64)
    odd = np.flatnonzero(~(weight >= 0))
    if len(odd):
        cause = f"the weight in {keys.weight!r} is missing or negative; make it 0 or more"
        raise InputError(table.locate.each(odd, lambda _: cause))
    return weight


def _owners(table: Table, column: str, keys: DataKeys, name: str, parties: Sequence[str]) -> np.ndarray:
    """A bank's BIC also stands for those of its branches that no party lists."""
    words = cells.as_words(table, column)
    places = {party.casefold(): index for index, party in enumerate(parties)} | {name.casefold(): _HERE}
    codes = {
        bank_code(code): places.get(party.casefold(), NOBODY) for party, own in keys.owner_codes.items() for code in own
    }

    def owner(word: str) -> int:
        code = bank_code(word)
        of_bank = codes.get(code[:8], NOBODY) if BIC.fullmatch(code) else NOBODY
        return places.get(word.casefold(), codes.get(code, of_bank))

    return words.translate(np.array(list(map(owner, words.names.to_pylist())), int), _HERE)


def _report_outsiders(
    table: Table, owners: Sequence[np.ndarray], keys: DataKeys, problems: Problems, *, has_own_pairs: bool
) -> None:
    """An error where the party's own edges would all be taken for an outsider's."""
    for column, owner in zip(keys.owner, owners, strict=True):
        rows = np.flatnonzero(owner == NOBODY)
        if not len(rows):
            continue
        words = cells.as_words(table, column)
        counts = words.counts(rows)
        names = words.names.take(np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]).to_pylist()
        message = (
            f"{table.locate(rows[0])}: in {len(rows):,} of {len(table):,} edges, {column!r} names an owner that is no "
            f"party of this job: {some(names)}; if a code is a party's, say so, as in "
            f'data.owner_codes = {{ PARTY = ["{names[0]:.40}"] }}'
        )
        if len(rows) == len(table) and has_own_pairs and not keys.owner_codes:
            problems.error(message)
        elif len(rows) == len(table) or not keys.counterparties:
            problems.warn(message)


def _apply_owners(
    table: Table,
    source: np.ndarray,
    target: np.ndarray,
    keys: DataKeys,
    name: str,
    parties: Sequence[str],
    problems: Problems,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Make an end foreign where its owner is another, whatever its id. Also gives the far end's owner."""
    owners = [_owners(table, column, keys, name, parties) for column in keys.owner]
    _report_outsiders(table, owners, keys, problems, has_own_pairs=bool(np.any((source >= 0) & (target >= 0))))
    if len(owners) == 2:
        source = np.where(owners[0] == _HERE, source, -1)
        target = np.where(owners[1] == _HERE, target, -1)
        owner = np.where(source < 0, owners[0], owners[1])
    else:
        owner = owners[0]
        lists_incoming = np.any((owner >= 0) & (source < 0) & (target >= 0))
        unclear = np.flatnonzero((owner >= 0) & (source >= 0) & (target >= 0))
        if lists_incoming and len(unclear):
            cause = (
                f"both ends are also ids at {name}, so either could be the far one; "
                "give each end an owner column, and list the two under data.owner"
            )
            raise InputError(table.locate.each(unclear, lambda _: cause))
        target = np.where((owner != _HERE) & (source >= 0), -1, target)
    return source, target, np.maximum(owner, NOBODY)


def _distinct(far_names: pa.Array, owner: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Number the far ends in order of appearance. Returns each edge's number, and each end's first edge."""
    far = np.asarray(far_names.dictionary_encode().indices)
    if owner is not None:
        far = np.asarray(
            pa.array(far.astype(np.int64) * (owner.max(initial=0) + 2) + owner + 1).dictionary_encode().indices
        )
    return far, np.flatnonzero(np.diff(np.maximum.accumulate(far), prepend=-1))


def read_ends(table: Table, keys: DataKeys) -> tuple[pa.Array, pa.Array, np.ndarray | None]:
    """The ids of each edge's source and target as they are written, and its weight."""
    found = Problems()
    weight = None
    if keys.source == keys.target:
        found.error(f"{table.name}: data.source and data.target name the same column; name one for each end")
    ends = []
    for columns, key in ((keys.source, "data.source"), (keys.target, "data.target")):
        with found.gathering():
            names, errors = cells.as_ids(table, columns, key)
            ends.append(names)
            found.errors += errors
    with found.gathering():
        weight = _weights(table, keys)
    with found.gathering():
        table.require(keys.owner, "data.owner")
    found.raise_errors()
    return ends[0], ends[1], weight


def read_bounded_ends(
    table: Table, keys: DataKeys, problems: Problems, *, bounded: bool
) -> tuple[pa.Array, pa.Array, np.ndarray | None]:
    """`read_ends`, after which no weight outweighs all others."""
    source, target, weight = read_ends(table, keys)
    if keys.weight is not None and weight is not None:
        weight = bounded_weights(table, keys.weight, weight, problems, bounded=bounded)
    return source, target, weight


def place_edges(
    table: Table,
    ends: tuple[pa.Array, pa.Array, np.ndarray | None],
    ids: pa.Array,
    keys: DataKeys,
    name: str,
    parties: Sequence[str],
    problems: Problems,
) -> EdgeList:
    """Find the `ends` of a table's edges among a party's nodes."""
    source_ids, target_ids, weight = ends
    source, target = np.split(cells.positions(pa.chunked_array([source_ids, target_ids]), ids), 2)
    if keys.changes("source") and all(pc.index(ids, end[0]).as_py() >= 0 for end in (keys.source, keys.target)):
        problems.warn(
            f"{table.name}: its columns {keys.source[0]!r} and {keys.target[0]!r} are named like nodes; if the first "
            f"row is an edge, {NAME_THEM}"
        )
    owner = None
    if keys.owner:
        source, target, owner = _apply_owners(table, source, target, keys, name, parties, problems)
    strays = np.flatnonzero((source < 0) & (target < 0))
    if len(strays):
        pair = f"{cells.show_id(source_ids, strays[0])} and {cells.show_id(target_ids, strays[0])}"
        first = f"{table.locate(strays[0])}: neither of {pair} is a node of {name}"
        if len(strays) == len(table):
            problems.error(
                f"{first}, nor is any other end; write the ids as the node table does, as 7 is not 007 or 7.0"
            )
        else:
            problems.warn(f"{first}; {len(strays):,} such edges are dropped")
    relation = Words(np.zeros(len(table), np.int8), pa.array([PLAIN], pa.large_string()))
    return EdgeList(source, target, source_ids, target_ids, relation, weight, owner, None, table.locate.__call__)


def divide_edges(edges: EdgeList, count: int, *, directed: bool) -> Edges:
    """Repeated edges add up. Without `directed`, each row stands for both directions."""
    source = edges.source
    target = edges.target
    weight = edges.weight
    owner = edges.owner
    counted = np.ones(len(edges), bool) if weight is None else weight > 0
    inside = counted & (source >= 0) & (target >= 0)
    values = np.ones(inside.sum()) if weight is None else weight[inside]
    adjacency = scipy.sparse.csr_array((values, (target[inside], source[inside])), (count, count))
    if not directed:
        adjacency = adjacency + adjacency.T.tocsr() - scipy.sparse.diags_array(adjacency.diagonal())

    rows, far_names = edges.far_ends(counted)
    far, first_edge = _distinct(far_names, None if owner is None else owner[rows])
    cross = CrossEdges(
        own=np.maximum(source[rows], target[rows]),
        far=far,
        outgoing=source[rows] >= 0 if directed else None,
        weight=None if weight is None else weight[rows],
        far_ids=far_names.take(first_edge),
        far_owner=None if owner is None else owner[rows[first_edge]],
        far_row=rows[first_edge],
        locate=edges.locate,
    )
    return Edges(scipy.sparse.csr_array(adjacency), len(values), cross)


def warn_of_mirrored(table: Table, edges: EdgeList, keys: DataKeys, problems: Problems) -> None:
    inside = (edges.source >= 0) & (edges.target >= 0) & (edges.source != edges.target)
    source = edges.source[inside]
    target = edges.target[inside]
    values = np.ones(len(source)) if edges.weight is None else edges.weight[inside]
    # The sums tell most tables apart without a matrix.
    if keys.directed or not values.any() or source[values > 0].sum() != target[values > 0].sum():
        return
    matrix = scipy.sparse.csr_array((values, (target, source)), (max(source.max(), target.max()) + 1,) * 2)
    if not (matrix != matrix.T).nnz:
        problems.warn(
            f"{table.name}: lists every edge both ways, so each counts twice; "
            "list each once, or set data.directed = true"
        )


def read_edges(
    table: Table,
    ids: pa.Array,
    keys: DataKeys,
    name: str,
    parties: Sequence[str],
    problems: Problems,
    *,
    bounded: bool = True,
) -> Edges:
    """For a graph with one type of node and of edge."""
    ends = read_bounded_ends(table, keys, problems, bounded=bounded)
    edges = place_edges(table, ends, ids, keys, name, parties, problems)
    warn_of_mirrored(table, edges, keys, problems)
    return divide_edges(edges, len(ids), directed=keys.directed)
