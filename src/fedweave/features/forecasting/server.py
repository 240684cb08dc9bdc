"""The centralised form: the coordinator holds the sensor graph, and runs the graph network on the sensors' states.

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
from fedweave.data.edges import CrossEdges, Edges
from fedweave.data.party import PartyData
from fedweave.data.pooling import match_in_clear, pooled_adjacency
from fedweave.errors import RefusalError
from fedweave.features.forecasting.data import sensors_of
from fedweave.features.forecasting.model import GraphNet, by_client, set_by_client
from fedweave.names import COORDINATOR
from fedweave.nn.sparse import SparseMatrix

GRAPH = "sensor ids and edges"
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


def steps_of(data: PartyData) -> list[int]:
    return [data.content.start, len(data.content.readings)]


def refuse_other_steps(steps: dict[str, list[int]]) -> None:
    """Forecasts are made together, step by step."""
    first = next(iter(steps))
    other = next((party for party in steps if steps[party] != steps[first]), None)
    if other:
        raise RefusalError(
            f"the series of {first} and {other} cover different steps; give both the same first and last"
        )


def _packed(data: PartyData) -> dict[str, Any]:
    inside = data.edges.adjacency.tocoo()
    cross = data.edges.cross
    arrays = {
        "ids": data.ids,
        "target": inside.row,
        "source": inside.col,
        "value": inside.data,
        "steps": steps_of(data),
    }
    return arrays | {key: getattr(cross, key) for key in ("own", "far", "outgoing", "weight", "far_ids")}


def _unpacked(party: str, arrays: dict[str, Any]) -> PartyData:
    shape = (len(arrays["ids"]),) * 2
    ends = (arrays[key] for key in ("own", "far", "outgoing", "weight", "far_ids"))
    inside = scipy.sparse.csr_array((arrays["value"], (arrays["target"], arrays["source"])), shape)
    cross = CrossEdges(*ends, far_owner=None, far_row=np.zeros(0, int), locate=str)  # type: ignore[misc]
    return sensors_of(party, arrays["ids"], Edges(inside, inside.nnz, cross))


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
        link.send(COORDINATOR, Kind.OVERLAP, GRAPH, _packed(data))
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
        graphs = {party: link.recv(party, GRAPH) for party in link.parties}
        refuse_other_steps({party: arrays["steps"] for party, arrays in graphs.items()})
        self._link = link
        self.network = network or _trained(link.recv(link.parties[0], NETWORK))
        self.optimiser = torch.optim.Adam(network.parameters(), fused=True) if network else None
        parties = {party: _unpacked(party, arrays) for party, arrays in graphs.items()}
        adjacency = pooled_adjacency(parties, match_in_clear(parties, link.parties))
        self._counts = [len(data.ids) for data in parties.values()]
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
