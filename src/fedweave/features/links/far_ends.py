"""What crosses between parties in an edge task: who owns each far end, and then its vectors or its edges' scores."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor

from fedweave.comm.collectives import LinkContext, Route
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.data import cells, digests
from fedweave.data.cross_edges import refuse_ambiguous
from fedweave.errors import ProtocolError
from fedweave.features.links.pairs import EDGE, Pairs
from fedweave.nn.context import Context
from fedweave.protocols.cross_edges import find_owners

_WANTED = "far ends"
_EDGES = "digests of cross-party edges"
_SCORES = "scores of cross-party edges"


def owned_by_peers(link: Link, pairs: Pairs) -> dict[str, np.ndarray]:
    """By peer, the far nodes that it owns, in the order of their ids. Every party calls this at once."""
    far = pairs.far_nodes()
    nodes = pairs.nodes
    held = find_owners(link, far, nodes.ids.filter(nodes.listed))
    refuse_ambiguous(far, held)
    theirs = {peer: np.flatnonzero(nodes.far)[held[peer]] for peer in link.peers}
    return {peer: one[np.asarray(pc.sort_indices(nodes.ids.take(one)))] for peer, one in theirs.items()}


@dataclass(frozen=True)
class Crossing:
    """By peer: the own nodes whose vectors it wants, and the far nodes whose vectors it sends."""

    sent: Mapping[str, np.ndarray]
    received: Mapping[str, np.ndarray]

    @classmethod
    def agree(cls, link: Link, pairs: Pairs) -> "Crossing":
        received = owned_by_peers(link, pairs)
        nodes = pairs.nodes
        sent = {}
        for peer, wanted in received.items():
            link.send(peer, Kind.OVERLAP, _WANTED, {"ids": nodes.ids.take(wanted)})
        for peer in link.peers:
            rows = cells.positions(link.recv(peer, _WANTED)["ids"], nodes.ids.filter(nodes.listed))
            if np.any(rows < 0):
                raise ProtocolError(f"{peer} asked {link.name} for a node that it does not own")
            sent[peer] = np.flatnonzero(nodes.listed)[rows]
        return cls(sent, received)


class FarRows(Context):
    """An exchange that puts the owner's row in the place of each far node's, which the party knows only in part.

    Args:
        position: of each of the party's nodes among the rows, or -1. Those that it owns are all there.
    """

    def __init__(self, link: Link, crossing: Crossing, position: np.ndarray, device: torch.device) -> None:
        routes = {
            peer: Route(torch.from_numpy(position[own]).to(device), len(crossing.received[peer]))
            for peer, own in crossing.sent.items()
        }
        self._context = LinkContext(link, routes)
        count = int(np.sum(position >= 0))
        places = position[np.concatenate(list(crossing.received.values()))]
        order = np.arange(count)
        order[places[places >= 0]] = count + np.flatnonzero(places >= 0)
        self._order = torch.from_numpy(order).to(device)

    def exchange(self, rows: Tensor) -> Tensor:
        return self._context.exchange(rows).index_select(0, self._order)


def merge_scores(
    link: Link, pairs: Pairs, owners: Mapping[str, np.ndarray], scores: np.ndarray, taught: np.ndarray
) -> np.ndarray:
    """Give each edge that two parties list the mean of their scores. None leaves for a row that was trained on."""
    shared = {}
    merged = scores.copy()
    for peer, theirs in owners.items():
        rows = np.flatnonzero(np.isin(pairs.sides, theirs).any(axis=0) & (pairs.marks.role == EDGE) & ~taught)
        keys = digests.distinct(pairs.marks.digest[rows])
        shared[peer] = rows[np.argsort(keys)], np.sort(keys)
        link.send(peer, Kind.OVERLAP, _EDGES, {"digests": shared[peer][1]})
    for peer, (rows, keys) in shared.items():
        both = rows[np.isin(keys, link.recv(peer, _EDGES)["digests"])]
        shared[peer] = both, keys
        link.send(peer, Kind.SCORES, _SCORES, {"scores": scores[both]})
    for peer, (rows, _) in shared.items():
        theirs = link.recv(peer, _SCORES)["scores"]
        if theirs.shape != scores[rows].shape:
            raise ProtocolError(f"{peer} did not score the edges that it shares with {link.name}")
        merged[rows] = (scores[rows] + theirs) / 2
    return merged
