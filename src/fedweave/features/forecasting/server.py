"""The form with a server: the coordinator holds the sensor graph, and runs the graph network on the sensors' states.

A step takes four messages: states up, embeddings down, their gradients up, and the states' gradients down. A state
encodes a few readings in more numbers, under an encoder that every role knows, so it is entered as `raw` too.
"""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from fedweave.comm.disclosure import Kind, Learner
from fedweave.comm.link import Link
from fedweave.data.party import PartyData
from fedweave.features.forecasting.model import GraphNet, by_client, set_by_client
from fedweave.features.forecasting.whole_graph import GRAPH, receive_graph, send_graph
from fedweave.names import COORDINATOR
from fedweave.nn.sparse import SparseMatrix

STATES = "sensor states"
EMBEDDINGS = "graph embeddings"
EMBEDDING_GRADIENTS = "gradients of the embeddings"
STATE_GRADIENTS = "gradients of the states"
NETWORK = "weights of the graph network"


def mean_matrix(adjacency: Any, like: Tensor) -> SparseMatrix:
    """Each row sums to one, or is empty."""
    sums = adjacency.sum(axis=1)
    rows = scipy.sparse.diags_array(1 / np.where(sums > 0, sums, 1)) @ adjacency
    return SparseMatrix.from_scipy(rows, like.dtype, like.device)


class _Remote(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, ask: Any) -> Tensor:
        ctx.ask = ask
        return ask(STATES, states, EMBEDDINGS, train=ctx.needs_input_grad[0])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.ask(EMBEDDING_GRADIENTS, gradient, STATE_GRADIENTS), None


class RemoteGraph:
    """A party's end. It gives the embeddings of its sensors' states, and is differentiable."""

    def __init__(self, link: Link, data: PartyData, trained: GraphNet | None = None) -> None:
        """`trained` is handed to a coordinator that predicts, since it keeps no model."""
        self._link = link
        send_graph(link, data)
        if trained and link.name == link.parties[0]:
            weights = {"weights": by_client(trained).cpu().numpy(), "layers": len(trained.layers)}
            link.send(COORDINATOR, Kind.TOTALS, NETWORK, weights | {"hidden": trained.hidden})
        near = link.recv(COORDINATOR, GRAPH)["near"]
        self._onward: list[Learner] = [(Kind.RAW, COORDINATOR)]
        self._onward += [(kind, peer) for peer in near for kind in (Kind.EMBEDDINGS, Kind.RAW)]

    def __call__(self, states: Tensor) -> Tensor:
        return _Remote.apply(states, self._ask)

    def _ask(self, tag: str, values: Tensor, answer: str, **flags: bool) -> Tensor:
        message = {"values": values.detach().cpu().numpy(), **flags}
        self._link.send(COORDINATOR, Kind.EMBEDDINGS, tag, message, onward=self._onward)
        return values.new_tensor(self._link.recv(COORDINATOR, answer)["values"])


class GraphServer:
    """The coordinator's end. Once made, it answers the parties while it waits for anything else."""

    def __init__(self, link: Link, network: GraphNet | None = None) -> None:
        """Without a `network` to train, it gets a trained one from the first party."""
        adjacency, graphs = receive_graph(link)
        self._link = link
        self.network = network or _trained(link.recv(link.parties[0], NETWORK))
        self.optimiser = torch.optim.Adam(network.parameters(), fused=True) if network else None
        self._counts = [len(graph["ids"]) for graph in graphs]
        self._like = by_client(self.network)
        self._means = mean_matrix(adjacency, self._like)
        for party, near in zip(link.parties, self._near(adjacency), strict=True):
            link.send(party, Kind.OVERLAP, GRAPH, {"near": [peer for peer in near if peer != party]})
        link.serve(STATES, self._answer)

    def _near(self, adjacency: Any) -> list[list[str]]:
        """For each party, those whose embeddings or gradients draw on its sensors.

        A state reaches as far as there are layers, and the gradient that returns from there as far again.
        """
        owned = np.repeat(np.eye(len(self._counts)), self._counts, axis=0)
        reached = owned
        both_ways = adjacency + adjacency.T
        for _ in range(2 * len(self.network.layers)):
            reached = np.sign(reached + both_ways @ reached)
        return [[self._link.parties[peer] for peer in np.flatnonzero(row)] for row in reached.T @ owned]

    def _gathered(self, tag: str) -> tuple[Tensor, bool]:
        messages = [self._link.recv(party, tag) for party in self._link.parties]
        values = torch.from_numpy(np.concatenate([one["values"] for one in messages])).to(self._like)
        return values, bool(messages[0].get("train"))

    def _scatter(self, tag: str, values: Tensor) -> None:
        for party, part in zip(self._link.parties, values.detach().cpu().split(self._counts), strict=True):
            self._link.send(party, Kind.EMBEDDINGS, tag, {"values": part.numpy()})

    def _answer(self) -> None:
        states, trains = self._gathered(STATES)
        with torch.set_grad_enabled(trains):
            embeddings = self.network(states.requires_grad_(trains), self._means)
        self._scatter(EMBEDDINGS, embeddings)
        if trains and self.optimiser:
            self.optimiser.zero_grad()
            embeddings.backward(self._gathered(EMBEDDING_GRADIENTS)[0])
            assert states.grad is not None
            self._scatter(STATE_GRADIENTS, states.grad)
            self.optimiser.step()


def _trained(message: dict[str, Any]) -> GraphNet:
    weights = torch.tensor(message["weights"])
    network = GraphNet(message["hidden"], message["layers"]).to(weights.dtype)
    set_by_client(network, weights)
    return network
