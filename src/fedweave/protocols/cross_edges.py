"""Each pair of parties finds the edges between them. All that it tells is of the kind `overlap`."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.data import cells
from fedweave.data.cross_edges import Border, Links, Listing, list_edges, reconcile, refuse_ambiguous
from fedweave.data.edges import CrossEdges
from fedweave.protocols.psi import find_holders

_CLAIMS = "ids named by the owner column"
_CONFIRMED = "which of those ids exist"
_EDGES = "cross-party edges"


def _texts(ids: pa.Array) -> Iterator[str]:
    """Lazily, since a party that nobody asks need not blind its ids."""
    yield from ids.to_pylist()


def find_owners(link: Link, cross: CrossEdges, ids: pa.Array) -> dict[str, np.ndarray]:
    """By peer, whether it holds each far end: by set intersection, or by asking the owner that the table names."""
    held = find_holders(link, cross.far_ids.to_pylist() if cross.far_owner is None else [], _texts(ids))
    claims = {}
    for peer in link.peers:
        ends = np.flatnonzero(cross.far_owner == link.parties.index(peer))
        claims[peer] = ends[np.asarray(pc.sort_indices(cross.far_ids.take(ends)))]
        link.send(peer, Kind.OVERLAP, _CLAIMS, {"ids": cross.far_ids.take(claims[peer])})
    for peer in link.peers:
        exists = cells.positions(link.recv(peer, _CLAIMS)["ids"], ids) >= 0
        link.send(peer, Kind.OVERLAP, _CONFIRMED, {"exists": exists})
    for peer in link.peers:
        exists = link.recv(peer, _CONFIRMED)["exists"]
        if cross.far_owner is not None:
            held[peer] = np.zeros(len(cross.far_ids), bool)
            held[peer][claims[peer]] = exists
    return held


def _pack(listing: Listing) -> dict[str, Any]:
    sides = ["outgoing"] if listing.incoming is listing.outgoing else ["outgoing", "incoming"]
    links = {
        f"{side} {part.name}": getattr(getattr(listing, side), part.name) for side in sides for part in fields(Links)
    }
    return {"own_ids": listing.own_ids, "far_ids": listing.far_ids, **links}


def _unpack(message: dict[str, Any]) -> Listing:
    sides = [
        Links(*(message[f"{side} {part.name}"] for part in fields(Links)))
        for side in ("outgoing", "incoming")
        if f"{side} own" in message
    ]
    return Listing(message["own_ids"], message["far_ids"], sides[0], sides[-1])


def agree_borders(link: Link, cross: CrossEdges, ids: pa.Array) -> dict[str, Border]:
    """Every party calls this at once. An edge counts even if only one of its sides lists it."""
    held = find_owners(link, cross, ids)
    refuse_ambiguous(cross, held)
    listings = {peer: list_edges(cross, ids, held[peer]) for peer in link.peers}
    for peer, listing in listings.items():
        link.send(peer, Kind.OVERLAP, _EDGES, _pack(listing))
    return {peer: reconcile(listings.pop(peer), _unpack(link.recv(peer, _EDGES)), ids) for peer in link.peers}
