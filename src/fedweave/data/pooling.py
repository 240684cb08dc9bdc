"""What only a machine that holds every party's files can do: match ids in the clear, and pool the graph."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from fedweave.data import cells
from fedweave.data.cross_edges import list_edges, reconcile
from fedweave.data.party import PartyData

Holders = dict[str, np.ndarray]
"""By peer, whether it holds each far end of one party's cross edges."""


def match_in_clear(parties: Mapping[str, PartyData], order: Sequence[str]) -> dict[str, Holders]:
    """The `Holders` of each party. `order` is that of the job's parties, which owner columns refer to."""
    matches: dict[str, Holders] = {}
    for name, data in parties.items():
        cross = data.edges.cross
        matches[name] = {}
        for peer in parties.keys() - {name}:
            held = (
                np.ones(len(cross.far_ids), bool) if cross.far_owner is None else cross.far_owner == order.index(peer)
            )
            if held.any():
                held[held] = cells.positions(cross.far_ids.filter(held), parties[peer].ids) >= 0
            matches[name][peer] = held
        matches[name] = dict(sorted(matches[name].items()))
    return matches


def pooled_adjacency(parties: Mapping[str, PartyData], matches: Mapping[str, Holders]) -> Any:
    """The whole graph as CSR, the parties' nodes one after another. An end with several holders is dropped."""
    names = list(parties)
    sole = {name: sum(matches[name].values()) == 1 for name in names}
    blocks = [[data.edges.adjacency if name == other else None for other in names] for name, data in parties.items()]
    for i, name in enumerate(names):
        for j, peer in enumerate(names[:i]):
            mine, theirs = (
                list_edges(parties[side].edges.cross, parties[side].ids, matches[side][other] & sole[side])
                for side, other in ((name, peer), (peer, name))
            )
            here = reconcile(mine, theirs, parties[name].ids)
            there = reconcile(theirs, mine, parties[peer].ids)
            for row, column, receiver, sender in ((i, j, here, there), (j, i, there, here)):
                edges = receiver.incoming.tocoo()
                shape = len(parties[names[row]].ids), len(parties[names[column]].ids)
                pairs = receiver.receivers[edges.row], sender.senders[edges.col]
                blocks[row][column] = scipy.sparse.coo_array((edges.data, pairs), shape)
    return scipy.sparse.block_array(blocks, format="csr")
