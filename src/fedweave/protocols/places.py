"""Gives each node of a graph that several parties hold a secret place in one shared array.

A party shuffles its nodes afresh for each run. It tells a peer the places of just those nodes that the peer names: the
far ends of its edges, and the nodes of further types that both hold. That tells nothing beyond the `overlap`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.data import cells
from fedweave.data.cross_edges import refuse_ambiguous
from fedweave.data.edges import CrossEdges
from fedweave.errors import ProtocolError
from fedweave.mpc import Mpc, Shared, concatenate
from fedweave.protocols.cross_edges import find_owners
from fedweave.protocols.psi import find_holders

COUNTS = "numbers of nodes"
NAMED = "ids of far ends"
PLACES = "random places of nodes"
_NONE = np.zeros(0, int)


@dataclass(frozen=True)
class Places:
    """The rows of all parties come first, party by party, and then their nodes of the other types.

    The arrays are a party's own, and are empty at the coordinator.
    """

    rows: Mapping[str, int]
    others: Mapping[str, int]
    slot: np.ndarray = field(default_factory=_NONE.copy)
    """For each node, its place among the party's own. Rows come first there too."""
    place: np.ndarray = field(default_factory=_NONE.copy)
    """Likewise among all. A node that several parties hold has the place of the first one's copy."""
    copies: Mapping[str, np.ndarray] = field(default_factory=dict)
    """By peer, a mask of the nodes that it holds too."""
    far_place: np.ndarray = field(default_factory=_NONE.copy)
    far_holder: np.ndarray = field(default_factory=_NONE.copy)
    """For each far end: its place, and its first holder's position among the parties. -1 if nobody holds it."""

    @property
    def row_count(self) -> int:
        return sum(self.rows.values())

    @property
    def count(self) -> int:
        return self.row_count + sum(self.others.values())

    @property
    def sizes(self) -> dict[str, int]:
        return {party: self.rows[party] + self.others[party] for party in self.rows}

    def joined(self, by_party: Sequence[Shared]) -> Shared:
        """From each party's nodes in the order of their slots, on the last axis."""
        pairs = list(zip(by_party, self.rows.values(), strict=True))
        return concatenate([*(x[..., :rows] for x, rows in pairs), *(x[..., rows:] for x, rows in pairs)], -1)

    def by_party(self, x: Shared) -> list[Shared]:
        ends = np.cumsum([0, *self.rows.values(), *self.others.values()]).tolist()
        parts = [x[..., start:end] for start, end in pairwise(ends)]
        return [concatenate(parts[index :: len(self.rows)], -1) for index in range(len(self.rows))]

    def share(self, mpc: Mpc, width: int, values: np.ndarray | None) -> Shared:
        """Each party gives `[width, its nodes]`."""
        own = None if values is None else values[:, np.argsort(self.slot)]
        return self.joined(mpc.share_each({party: (width, size) for party, size in self.sizes.items()}, own))


def _received(link: Link, peer: str, count: int) -> np.ndarray:
    places = link.recv(peer, PLACES)["places"]
    if len(places) != count:
        raise ProtocolError(f"{peer} did not give a place for every node that {link.name} named")
    return places


def _with_copies(link: Link, places: Places, ids: pa.Array, parties: Sequence[str]) -> Places:
    rows = places.rows[link.name]
    by_id = rows + np.asarray(pc.sort_indices(ids[rows:]), int)
    texts = ids.take(by_id).to_pylist()
    common = {peer: by_id[held] for peer, held in find_holders(link, texts, texts).items()}
    position = parties.index(link.name)
    for peer in parties[position + 1 :]:
        link.send(peer, Kind.OVERLAP, PLACES, {"places": places.place[common[peer]]})
    place = places.place.copy()
    for peer in reversed(parties[:position]):
        place[common[peer]] = _received(link, peer, len(common[peer]))
    copies = {peer: np.isin(np.arange(len(ids)), nodes) for peer, nodes in common.items()}
    return replace(places, place=place, copies=copies)


def _with_far_ends(link: Link, places: Places, ids: pa.Array, cross: CrossEdges, parties: Sequence[str]) -> Places:
    held = find_owners(link, cross, ids)
    by_id = np.asarray(pc.sort_indices(cross.far_ids), int)
    named = {peer: by_id[held[peer][by_id]] for peer in link.peers}
    for peer, ends in named.items():
        link.send(peer, Kind.OVERLAP, NAMED, {"ids": cross.far_ids.take(ends)})
    for peer in link.peers:
        nodes = cells.positions(link.recv(peer, NAMED)["ids"], ids)
        link.send(peer, Kind.OVERLAP, PLACES, {"places": np.append(places.place, -1)[nodes]})
    place = places.far_place.copy()
    holder = places.far_holder.copy()
    differs = np.zeros(len(place), bool)
    for peer in (party for party in reversed(parties) if party != link.name):
        ends = named[peer]
        theirs = _received(link, peer, len(ends))
        differs[ends] |= (place[ends] >= 0) & (place[ends] != theirs)
        place[ends] = theirs
        holder[ends] = parties.index(peer)
    refuse_ambiguous(cross, {peer: holds & differs for peer, holds in held.items()})
    return replace(places, far_place=place, far_holder=holder)


def agree_places(mpc: Mpc, ids: pa.Array | None, rows: int, cross: CrossEdges | None) -> Places:
    """A party gives its nodes, of which the first `rows` are its alone, and its far ends."""
    counts = mpc.announce(COUNTS, None if ids is None else [rows, len(ids) - rows])
    places = Places({party: one[0] for party, one in counts.items()}, {party: one[1] for party, one in counts.items()})
    if ids is None or cross is None:
        return places
    earlier = mpc.parties[: mpc.parties.index(mpc.name)]
    first_row = sum(places.rows[party] for party in earlier)
    first_other = places.row_count + sum(places.others[party] for party in earlier)
    slot = np.append(mpc.secret_order(rows), rows + mpc.secret_order(len(ids) - rows))
    nobody = np.full(len(cross.far_ids), -1)
    place = np.where(slot < rows, first_row + slot, first_other + slot - rows)
    places = replace(places, slot=slot, place=place, far_place=nobody, far_holder=nobody)
    if len(mpc.parties) == 1:
        return places
    if any(places.others.values()):
        places = _with_copies(mpc.link, places, ids, mpc.parties)
    return _with_far_ends(mpc.link, places, ids, cross, mpc.parties)
