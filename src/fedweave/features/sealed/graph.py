"""The parties' pieces of a graph as one graph on shares, over which means can be taken."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from fedweave.data.edges import divide_edges
from fedweave.data.network import RELATIONS
from fedweave.data.node_views import NodeGraph
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.errors import RefusalError
from fedweave.features.sealed.messages import Messages, spoken_for, usable
from fedweave.mpc import Masked, Mpc, Shared, concatenate, functions
from fedweave.mpc.edges import EdgeSums, rounded_up
from fedweave.protocols.places import Places, agree_places
from fedweave.training.sealed.means import (
    DEGREE_BITS,
    INVERSE_BITS,
    SHARE_BITS,
    Mean,
    plain_mean,
    weighted_mean,
    whole_weights,
)
from fedweave.trees.bins import ordered_keys

MOST_NODES = 2**22
_EDGES = "rounded numbers of edges"
_ITSELF = -1
"""The relation of a node with itself."""


def _moments(times: np.ndarray) -> np.ndarray:
    """Whole numbers in the same order, of which any two differ by less than 2^63."""
    return (ordered_keys(times) >> np.uint64(1)).astype(np.int64)


class Graph:
    """Every role builds it at once. Its notes say whether the edges are `directed`, and whether it is `timed`.

    With a time, a node hears only from nodes and along edges that are no later than itself. No party knows the times of
    another's nodes, so on which edges that holds is found on shares, and stays shared.
    """

    def __init__(
        self, mpc: Mpc, schema: Schema, notes: Mapping[str, Any], data: PartyData | None, *, loops: bool
    ) -> None:
        self.mpc = mpc
        self.is_timed = notes["timed"]
        self._is_weighted = schema.weight_unit is not None
        self._graph: NodeGraph | None = data.content if data else None
        self._messages: Messages | None = None
        self._edge_sums: EdgeSums | None = None
        self._heard: list[Masked] | None = None
        if data is None:
            self.places = agree_places(mpc, None, 0, None)
        else:
            self._meet(data, schema.facts.get(RELATIONS, []), directed=notes["directed"], loops=loops)
        if self.places.count > MOST_NODES:
            raise RefusalError(f"a sealed job takes up to {MOST_NODES:,} nodes, and this has {self.places.count:,}")

    def _meet(self, data: PartyData, relations: list[str], *, directed: bool, loops: bool) -> None:
        network = data.content.network
        edges = usable(network.edges, relations)
        cross = divide_edges(edges.take(edges.far_ends()[0]), len(network.ids), directed=True).cross
        places = agree_places(self.mpc, network.ids, len(data.ids), cross)
        messages = spoken_for(self.mpc, places, edges, cross, relations, directed=directed)
        if loops:
            own = np.unique(places.place)
            itself = Messages(own, own, np.full(len(own), _ITSELF), np.ones(len(own)), np.full(len(own), -np.inf))
            messages = Messages.joined([messages, itself.take(self._is_first_holder(own, places))])
        written = messages.weight if self._is_weighted else np.ones(len(messages))
        self.places = places
        self._messages = replace(messages, weight=whole_weights(self.mpc, written, messages.target, data.source))
        node_at = np.zeros(places.count, int)
        node_at[places.place] = np.arange(len(places.place))
        self._senders = node_at[messages.source]

    def _is_first_holder(self, own: np.ndarray, places: Places) -> np.ndarray:
        earlier = self.mpc.parties[: self.mpc.parties.index(self.mpc.name)]
        held_earlier = [places.place[places.copies[party]] for party in earlier if party in places.copies]
        return ~np.isin(own, np.concatenate([own[:0], *held_earlier]))

    def seen_as(self, data: PartyData | None) -> None:
        """Go on with another view of the same nodes and edges, which has other times."""
        self._graph = data.content if data else None
        self._heard = None

    @property
    def _sums(self) -> EdgeSums:
        """Not a cached property, whose lock all roles of a local run would share while this one waits."""
        if self._edge_sums is None:
            own = self._messages
            told = self.mpc.announce(_EDGES, None if own is None else [rounded_up(len(own))])
            counts = {party: count for party, (count,) in told.items()}
            nodes = self.places.count
            ends = None if own is None else (own.source, own.target)
            self._edge_sums = EdgeSums(self.mpc, counts, nodes, dict.fromkeys(counts, nodes), ends)
        return self._edge_sums

    def _own_times(self) -> tuple[np.ndarray, np.ndarray]:
        """`[2, nodes]` and `[2, messages]`. A message is heard if both its figures are at most those of its target."""
        assert self._graph is not None and self._messages is not None
        graph = self._graph
        count = len(graph.network.ids)
        time = graph.network.time
        period = np.zeros(count, np.int64)
        if time is None:
            return np.stack([_moments(np.full(count, np.inf)), period]), np.zeros((2, len(self._senders)), np.int64)
        if graph.latest is None or graph.starts is None:
            earliest = np.maximum(self._messages.time, time[self._senders])
            return np.stack([_moments(time), period]), np.stack([_moments(earliest), period[self._senders]])
        # Only edges have times, and a node is seen as at the end of its period, which each party cuts for itself.
        period = np.searchsorted(graph.starts, time, "right")
        horizon = _moments(np.nextafter(time, np.inf)) - 1
        return np.stack([horizon, period]), np.stack([_moments(self._messages.time), period[self._senders]])

    def _heard_edges(self) -> list[Masked]:
        if self._heard is None:
            mpc = self.mpc
            of_nodes, of_messages = self._own_times() if self._graph else (None, [None] * 2)
            horizons = self.places.share(mpc, 2, of_nodes)
            is_heard = []
            for figure in range(2):
                limits = self._sums.of_targets([horizons[figure]] * len(mpc.parties))
                pairs = zip(limits, self._sums.share(of_messages[figure]), strict=True)
                is_heard.append([~mpc.below(limit - own, [0], 3 if figure else 64) for limit, own in pairs])
            self._heard = mpc.mask(
                *(mpc.numbers(mpc.all_of(concatenate(both))) for both in zip(*is_heard, strict=True))
            )
        return self._heard

    def _own_weights(self, relations: Collection[int] | None) -> np.ndarray | None:
        own = self._messages
        if own is None or relations is None:
            return None if own is None else own.weight
        return np.where(np.isin(own.relation, list(relations)), own.weight, 0)

    def mean(self, relations: Collection[int] | None = None) -> Mean:
        """Over the edges of these relations, or of all."""
        sums = self._sums
        if relations is None and not (self.is_timed or self._is_weighted):
            return plain_mean(sums, self.places.count, None if self._messages is None else self._messages.target)
        weights = sums.share(self._own_weights(relations))
        return weighted_mean(sums, sums.weighted(weights, self._heard_edges()) if self.is_timed else weights)

    def means(self, relations: Collection[int] | None, width: int, own: np.ndarray | None, targets: int) -> Shared:
        """Over the neighbours of the first `targets` nodes, of whole numbers below 2^12; 0 where there are none.

        Each party gives `[width, its nodes]`. Without a time it adds those up for every node, in the clear.
        """
        mpc = self.mpc
        if self.is_timed:
            sums = self.mean(relations).of(self.places.share(mpc, width, own))
            return mpc.rescale(sums[:, :targets], SHARE_BITS, exact=True)
        matrix = None
        if self._messages is not None and own is not None:
            entries = self._own_weights(relations), (self._messages.target, self._senders)
            matrix = scipy.sparse.csr_array(entries, (self.places.count, own.shape[1]))[:targets]
        degrees = mpc.total((targets,), None if matrix is None else matrix.sum(axis=1))
        (inverse,) = mpc.mask(functions.reciprocal(mpc, degrees, DEGREE_BITS)[None])
        pieces = []
        for block in mpc.blocks(width, targets):
            sums = mpc.total((block.stop - block.start, targets), None if own is None else (matrix @ own[block].T).T)
            pieces.append(mpc.rescale(mpc.multiply(sums, inverse) + 2 ** (INVERSE_BITS - 1), INVERSE_BITS, exact=True))
        return concatenate([mpc.zeros(0, targets), *pieces])
