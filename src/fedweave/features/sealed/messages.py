"""Which party speaks for each direction of each edge: the one that has the sender's columns.

A party hands the others of its edges to that party, so an edge counts even if only one side lists it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.data.edge_list import EdgeList
from fedweave.data.edges import CrossEdges
from fedweave.data.node_views import reverse_relations
from fedweave.errors import ProtocolError
from fedweave.mpc import Mpc
from fedweave.protocols.places import Places

_EDGES = "cross-party edges"


@dataclass(frozen=True)
class Messages:
    """An entry for each. Nodes are given by their places."""

    source: np.ndarray
    target: np.ndarray
    relation: np.ndarray
    """As `reverse_relations` numbers them."""
    weight: np.ndarray
    time: np.ndarray
    """Minus infinity for an edge that has none."""

    def __len__(self) -> int:
        return len(self.source)

    def take(self, chosen: np.ndarray) -> "Messages":
        return Messages(*(getattr(self, one.name)[chosen] for one in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence["Messages"]) -> "Messages":
        return cls(*(np.concatenate([getattr(part, one.name) for part in parts]) for one in fields(cls)))

    def keys(self, nodes: int) -> np.ndarray:
        return (self.relation * nodes + self.source) * nodes + self.target


def usable(edges: EdgeList, relations: Sequence[str]) -> EdgeList:
    has_weight = True if edges.weight is None else edges.weight > 0
    return edges.take(has_weight & (edges.numbered(relations) >= 0) & ((edges.source >= 0) | (edges.target >= 0)))


def _listed(
    mpc: Mpc, places: Places, edges: EdgeList, cross: CrossEdges, relations: list[str], *, directed: bool
) -> tuple[Messages, np.ndarray]:
    """Both directions of the party's own list, each with the position of its speaker among the parties."""
    rows, _ = edges.far_ends()
    ends = np.stack([edges.source, edges.target])
    place = np.append(places.place, -1)[ends]
    speaker = np.full(ends.shape, mpc.parties.index(mpc.name))
    far_side = (edges.source[rows] >= 0).astype(int)
    holder = places.far_holder[cross.far]
    place[far_side, rows] = places.far_place[cross.far]
    speaker[far_side, rows] = holder
    for peer, holds_too in places.copies.items():
        is_theirs = (holder == mpc.parties.index(peer)) & holds_too[cross.own]
        speaker[1 - far_side[is_theirs], rows[is_theirs]] = holder[is_theirs]
    relation = edges.numbered(relations).astype(np.int64)
    weight = np.ones(len(edges)) if edges.weight is None else edges.weight.astype(float)
    time = np.full(len(edges), -np.inf) if edges.time is None else edges.time
    is_placed = (place >= 0).all(axis=0)
    has_back = is_placed & (directed | (place[0] != place[1]))
    ahead = Messages(place[0], place[1], relation, weight, time).take(is_placed)
    back = Messages(place[1], place[0], reverse_relations(relations, directed=directed)[relation], weight, time)
    return Messages.joined([ahead, back.take(has_back)]), np.append(speaker[0, is_placed], speaker[1, has_back])


def _once(listings: Sequence[Messages], nodes: int) -> Messages:
    """A pair counts as the party has it that lists it most often; of several, that with the most weight."""
    every = Messages.joined(listings)
    lister = np.repeat(np.arange(len(listings)), [len(one) for one in listings])
    _, pair = np.unique(every.keys(nodes), return_inverse=True)
    listed, listing, counts = np.unique(pair * len(listings) + lister, return_inverse=True, return_counts=True)
    order = np.lexsort((np.bincount(listing, every.weight, len(listed)), counts, listed // len(listings)))
    is_best = np.zeros(len(listed), bool)
    is_best[order[np.flatnonzero(np.diff(listed[order] // len(listings), append=-1))]] = True
    return every.take(is_best[listing])


def spoken_for(
    mpc: Mpc, places: Places, edges: EdgeList, cross: CrossEdges, relations: list[str], *, directed: bool
) -> Messages:
    """Every party calls this at once."""
    listed, speaker = _listed(mpc, places, edges, cross, relations, directed=directed)
    own = listed.take(speaker == mpc.parties.index(mpc.name))
    peers = [party for party in mpc.parties if party != mpc.name]
    for peer in peers:
        theirs = listed.take(speaker == mpc.parties.index(peer))
        # Sorted, so that it shows nothing of a table's order.
        order = np.lexsort((theirs.weight, theirs.time, theirs.keys(places.count)))
        mpc.link.send(peer, Kind.OVERLAP, _EDGES, vars(theirs.take(order)))
    handed = [Messages(**mpc.link.recv(peer, _EDGES)) for peer in peers]
    for peer, one in zip(peers, handed, strict=True):
        if not np.isin(one.source, places.place).all():
            raise ProtocolError(f"{peer} listed an edge from a node that {mpc.name} does not hold")
    return _once([own, *handed], places.count) if peers else own
