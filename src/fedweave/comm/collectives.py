"""The collectives that a model calls through its `Context`, each with its backward pass."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedweave.comm.attention import MAXIMA, attention_sum
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.errors import RangeError
from fedweave.names import COORDINATOR
from fedweave.nn.context import Context

BOUNDARY_VECTORS = "boundary vectors"
BOUNDARY_GRADIENTS = "boundary gradients"


@dataclass(frozen=True)
class Route:
    """What crosses between this party and one peer in an exchange."""

    own_rows: Tensor
    """The own nodes with an edge into the peer's, in the agreed order."""
    foreign_count: int
    """How many of the peer's nodes have an edge into this party's."""


def _to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def _like(tensor: Tensor, values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=tensor.dtype, device=tensor.device)


class LinkContext(Context):
    """A party's collectives over the link.

    `secure_sum` and `maximum` need a coordinator that has called `serve_collectives`.

    Args:
        routes: by peer, in the order of the graph's foreign columns.
    """

    def __init__(self, link: Link, routes: Mapping[str, Route], *, masked: bool = True) -> None:
        self._link = link
        self._routes = routes
        self._sum = attention_sum(link, masked)

    def exchange(self, rows: Tensor) -> Tensor:
        return _Collective.apply(rows, self._fetch_rows, self._return_gradients) if self._routes else rows

    def secure_sum(self, values: Tensor) -> Tensor:
        # Every party's loss depends on the total, so the gradient is the sum of all their gradients.
        return _Collective.apply(values, self._total, self._total) if self._link.peers else values

    def maximum(self, values: Tensor) -> Tensor:
        if not self._link.peers:
            return values
        if values.isnan().any():
            raise RangeError("an attention key is not a number")
        onward = [(Kind.ATTENTION, peer) for peer in self._link.peers]
        self._link.send(COORDINATOR, Kind.ATTENTION, MAXIMA, {"values": _to_numpy(values)}, onward=onward)
        return _like(values, self._link.recv(COORDINATOR, MAXIMA)["values"])

    def _total(self, values: Tensor) -> Tensor:
        return _like(values, self._sum.total(self._link, _to_numpy(values)))

    def _send(self, tag: str, rows: Mapping[str, Tensor]) -> None:
        self._link.disclose_beyond(rows, Kind.RAW, tag, sum(part.nbytes for part in rows.values()))
        for peer, part in rows.items():
            self._link.send(peer, Kind.RAW, tag, {"rows": _to_numpy(part)})

    def _fetch_rows(self, rows: Tensor) -> Tensor:
        # With the shared weights, a receiver can solve these vectors for the features behind them.
        own = {peer: rows[route.own_rows] for peer, route in self._routes.items() if len(route.own_rows)}
        self._send(BOUNDARY_VECTORS, own)
        senders = [peer for peer, route in self._routes.items() if route.foreign_count]
        return torch.cat([rows, *(_like(rows, self._link.recv(peer, BOUNDARY_VECTORS)["rows"]) for peer in senders)])

    def _return_gradients(self, gradient: Tensor) -> Tensor:
        counts = [route.foreign_count for route in self._routes.values()]
        own, *foreign = gradient.split([len(gradient) - sum(counts), *counts])
        parts = {peer: part for peer, part in zip(self._routes, foreign, strict=True) if len(part)}
        self._send(BOUNDARY_GRADIENTS, parts)
        own = own.clone()
        for peer, route in self._routes.items():
            if len(route.own_rows):
                own.index_add_(0, route.own_rows, _like(own, self._link.recv(peer, BOUNDARY_GRADIENTS)["rows"]))
        return own


class _Collective(torch.autograd.Function):
    """A linear map across parties, whose transpose is the backward pass."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, apply: Any, transpose: Any) -> Tensor:
        ctx.transpose = transpose
        return apply(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transpose(gradient), None, None
