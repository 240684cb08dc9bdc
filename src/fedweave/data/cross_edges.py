"""The edges between two parties: each side's listing of them, and the border that both agree on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from fedweave.data import cells
from fedweave.data.edges import CrossEdges
from fedweave.errors import InputError


@dataclass(frozen=True)
class Links:
    """Distinct pairs of an own and a far node, with how often each is listed and its summed weight."""

    own: np.ndarray
    far: np.ndarray
    count: np.ndarray
    weight: np.ndarray | None


@dataclass(frozen=True)
class Listing:
    """One side's edges with one peer. All is sorted by id, so that it shows nothing of a table's order."""

    own_ids: pa.Array
    far_ids: pa.Array
    outgoing: Links
    incoming: Links
    """The same object as `outgoing` where edges have no direction."""


@dataclass(frozen=True)
class Border:
    """The agreed edges with one peer. Nodes are in the order of their ids, at both parties."""

    senders: np.ndarray
    """The own rows with an edge into the peer's nodes."""
    receivers: np.ndarray
    """The own rows with an edge from the peer's nodes."""
    outgoing: Any
    """CSR, `[the peer's receivers, senders]`."""
    incoming: Any
    """CSR, `[receivers, the peer's senders]`."""


def refuse_ambiguous(cross: CrossEdges, held: Mapping[str, np.ndarray]) -> None:
    """Raise if several peers hold one far end. `held` has, by peer, a boolean for each far id."""
    holders = sum(held.values(), np.zeros(len(cross.far_ids), int))
    ends = np.flatnonzero(holders > 1)
    if len(ends):
        names = " and ".join(peer for peer, holds in held.items() if holds[ends[0]])
        raise InputError(
            f"{cross.locate(cross.far_row[ends[0]])}: both {names} hold the id {cells.show_id(cross.far_ids, ends[0])} "
            f"({len(ends):,} such ids); add a column that names the far end's party, and set data.owner to it"
        )


def _sorted_subset(ids: pa.Array, used: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """The ids that `used` points at, sorted, and `used` as positions among those."""
    rows = np.flatnonzero(np.bincount(used, minlength=len(ids)))
    rows = rows[np.asarray(pc.sort_indices(ids.take(rows)))]
    position = np.zeros(len(ids), np.int32)
    position[rows] = np.arange(len(rows))
    return ids.take(rows), position[used]


def list_edges(cross: CrossEdges, ids: pa.Array, held: np.ndarray) -> Listing:
    """The edges whose far end one peer holds. `held` has a boolean for each far id."""
    chosen = np.flatnonzero(held[cross.far])
    own_ids, own = _sorted_subset(ids, cross.own[chosen])
    far_ids, far = _sorted_subset(cross.far_ids, cross.far[chosen])

    def links(edges: np.ndarray | slice) -> Links:
        pairs = (own[edges], far[edges])
        shape = (len(own_ids), len(far_ids))
        counts = scipy.sparse.csr_array((np.ones(len(pairs[0]), np.int32), pairs), shape).tocoo()
        weight = (
            None if cross.weight is None else scipy.sparse.csr_array((cross.weight[chosen][edges], pairs), shape).data
        )
        return Links(counts.row, counts.col, counts.data, weight)

    if cross.outgoing is None:
        both_ways = links(slice(None))
        return Listing(own_ids, far_ids, both_ways, both_ways)
    return Listing(own_ids, far_ids, links(cross.outgoing[chosen]), links(~cross.outgoing[chosen]))


def _union(first: pa.Array, second: pa.Array) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The sorted union, and the positions in it of the ids of each."""
    encoded = pa.concat_arrays([first, second]).dictionary_encode()
    union, position = _sorted_subset(encoded.dictionary, np.asarray(encoded.indices))
    return union, position[: len(first)], position[len(first) :]


def _used(matrix: Any) -> tuple[np.ndarray, Any]:
    """The rows that have entries, and the matrix without its empty rows and columns."""
    rows = np.flatnonzero(np.diff(matrix.indptr))
    has_column = np.bincount(matrix.indices, minlength=matrix.shape[1]) > 0
    columns = (has_column.cumsum() - 1).astype(matrix.indices.dtype)[matrix.indices]
    offsets = np.append(matrix.indptr[rows], matrix.indptr[-1:])
    return rows, scipy.sparse.csr_array((matrix.data, columns, offsets), (len(rows), int(has_column.sum())))


def reconcile(mine: Listing, theirs: Listing, ids: pa.Array) -> Border:
    """Merge the two sides' listings. A pair that they list m and n times counts max(m, n) times.

    It takes its weight from the side that lists it more often; on a tie, the larger weight.
    """
    own_ids, my_own, their_far = _union(mine.own_ids, theirs.far_ids)
    far_ids, my_far, their_own = _union(mine.far_ids, theirs.own_ids)
    shape = len(own_ids), len(far_ids)

    def agree(my_links: Links, their_links: Links) -> tuple[np.ndarray, Any]:
        sides = [
            (my_links, (my_own[my_links.own], my_far[my_links.far])),
            (their_links, (their_far[their_links.far], their_own[their_links.own])),
        ]
        counts = [scipy.sparse.csr_array((links.count, pairs), shape, np.float64) for links, pairs in sides]
        weights = counts
        if my_links.weight is not None or their_links.weight is not None:
            weights = [
                count if links.weight is None else scipy.sparse.csr_array((links.weight, pairs), shape)
                for (links, pairs), count in zip(sides, counts, strict=True)
            ]
            outnumbered = counts[1] > counts[0], counts[0] > counts[1]
            weights = [weight - weight.multiply(lost) for weight, lost in zip(weights, outnumbered, strict=True)]
        return _used(scipy.sparse.csr_array(weights[0].maximum(weights[1])))

    own_rows = cells.positions(own_ids, ids)
    senders, outgoing = agree(mine.outgoing, theirs.incoming)
    undirected = mine.outgoing is mine.incoming and theirs.outgoing is theirs.incoming
    receivers, incoming = (senders, outgoing) if undirected else agree(mine.incoming, theirs.outgoing)
    return Border(own_rows[senders], own_rows[receivers], outgoing.T.tocsr(), incoming)


def incoming_rows(border: Border, nodes: int) -> Any:
    """`incoming` with a row for every own node: `[num_nodes, the peer's senders]`."""
    edges = border.incoming.tocoo()
    return scipy.sparse.csr_array((edges.data, (border.receivers[edges.row], edges.col)), (nodes, edges.shape[1]))
