"""The decentralised form: a client trades states, their gradients and its weights with its neighbours alone."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from fedweave.comm.collectives import LinkContext, Route
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.data.cross_edges import incoming_rows
from fedweave.data.party import PartyData
from fedweave.features.forecasting.groups import links_in
from fedweave.features.forecasting.model import GraphNet, by_client
from fedweave.features.forecasting.server import mean_matrix
from fedweave.features.forecasting.whole_graph import refuse_other_steps, steps_of
from fedweave.nn.sparse import SparseMatrix
from fedweave.protocols.cross_edges import agree_borders
from fedweave.training.gossip import NEIGHBOUR_WEIGHTS

GREETING = "number of neighbours, and of steps"


def _metropolis(adjacency: Any) -> Any:
    """The mixing matrix of sensors that are clients. It is doubly stochastic, so mixing keeps the mean."""
    links = links_in(adjacency).tocoo()
    degrees = np.bincount(links.row, minlength=links.shape[0])
    links.data = 1 / (1 + np.maximum(degrees[links.row], degrees[links.col]))
    return links + scipy.sparse.diags_array(1 - links.sum(axis=1))


class Neighbourhood:
    """Every party makes one at once. Each client runs the graph network for its own sensors."""

    def __init__(self, link: Link, data: PartyData, network: GraphNet, *, simulated: bool) -> None:
        borders = agree_borders(link, data.edges.cross, data.ids)
        borders = {peer: one for peer, one in borders.items() if len(one.senders) or len(one.receivers)}
        for peer in borders:
            link.send(peer, Kind.SCHEMA, GREETING, {"degree": len(borders), "steps": steps_of(data)})
        greetings = {peer: link.recv(peer, GREETING) for peer in borders}
        refuse_other_steps({link.name: steps_of(data)} | {peer: one["steps"] for peer, one in greetings.items()})
        self._shares = {peer: 1 / (1 + max(len(borders), one["degree"])) for peer, one in greetings.items()}
        self._link = link
        self._network = network
        like = by_client(network)
        foreign = [incoming_rows(border, len(data.ids)) for border in borders.values()]
        self._means = mean_matrix(scipy.sparse.hstack([data.edges.adjacency, *foreign], "csr"), like)
        routes = {
            peer: Route(torch.from_numpy(border.senders).long().to(like.device), border.incoming.shape[1])
            for peer, border in borders.items()
        }
        self._context = LinkContext(link, routes)
        self._mixing = None
        if simulated:
            self._mixing = SparseMatrix.from_scipy(_metropolis(data.edges.adjacency), like.dtype, like.device)

    def __call__(self, states: Tensor) -> Tensor:
        return self._network(states, self._means, self._context)

    def mixed(self, weights: Tensor) -> Tensor:
        """Each client's weights, `[clients, values]`, after one exchange with its neighbours."""
        if self._mixing:
            return self._mixing @ weights
        for peer in self._shares:
            self._link.send(peer, Kind.UPDATE, NEIGHBOUR_WEIGHTS, {"weights": weights.cpu().numpy()})
        theirs = {
            peer: weights.new_tensor(self._link.recv(peer, NEIGHBOUR_WEIGHTS)["weights"]) for peer in self._shares
        }
        return weights + sum(share * (theirs[peer] - weights) for peer, share in self._shares.items())
