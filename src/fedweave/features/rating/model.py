"""FedGNN's network (Wu et al., 2021), for a batch of devices that each keep their own gradient.

A device's graph joins its user to the items that they rated, and to anonymous neighbours. One GAT, GCN or SAGE layer
over it says what to expect of the user's vector: an embedding `h` and a bias `b`. The head is

    rating = b + s (h · e_item + b_item)

where `s` is how widely this user's ratings vary. The paper trains `h` by SGD. Here the device solves for it, as the
posterior of a linear model whose prior mean is the layer's output. So it needs no state between rounds, serves a new
user at once, and its gradient is never sent. The loss is minus the evidence bound of the device's standardised ratings.

A party's users as devices, in batches of like size. Nothing of one device enters the work of another.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from fedweave.features.rating.settings import Layer

_NOISE = 0.6
_BIAS_SPREAD = 0.2
"""The variances of a rating's error and of users' biases, before any training."""
_USUAL_LOG_COUNT = 3.0
_USUAL_VARIANCE = 0.75
_STEADINESS = 8.0
"""Of one user's ratings, and as how many ratings that counts beside the user's own."""

_MOST_CELLS = 2**15
"""Padded ratings in a batch."""
_GROWTH = 1.5
"""About the ratio of the most ratings in a batch to the fewest."""


@dataclass(frozen=True)
class Graphs:
    """The local graphs of some devices, each padded to `[num_devices, most_ratings]`."""

    items: Tensor
    """Rows of the item table."""
    ratings: Tensor
    present: Tensor
    """1 for a rating, and 0 for padding."""
    spreads: Tensor
    """`[num_devices, 1]`, from `spreads`."""
    neighbours: Tensor | None = None
    """`[num_devices, most_neighbours, width]`, with zeros for none."""


@dataclass(frozen=True)
class Items:
    """What all devices know of the items. The last row stands for any that is not in the catalogue."""

    rows: Tensor
    """`[num_items + 1, width]`: an embedding, and then the bias."""
    variances: Tensor
    """How uncertain each of those numbers is."""
    counts: Tensor
    """Of training ratings."""


@dataclass(frozen=True)
class Gradients:
    """Of each device's own loss."""

    rows: Tensor
    """`[num_devices, most_ratings, width]`, for the rows of the items that it rated."""
    weights: Tensor
    """`[num_devices, size]`."""
    users: Tensor
    """Each user's embedding and bias, at which the gradients were taken."""
    squared_error: float


@dataclass(frozen=True)
class _Posterior:
    features: Tensor
    mean: Tensor
    covariance: Tensor
    errors: Tensor
    doubts: Tensor
    """The items' variances, summed over a device's ratings."""


def spreads(ratings: Tensor, present: Tensor) -> Tensor:
    """How widely each user's ratings vary, beside the usual user's. With few ratings it stays near 1."""
    counts = present.sum(1, keepdim=True).clamp(min=1)
    squares = ((ratings - (ratings * present).sum(1, keepdim=True) / counts) * present).square().sum(1, keepdim=True)
    return ((_STEADINESS + squares / _USUAL_VARIANCE) / (_STEADINESS + counts - 1)).sqrt()


def popularity(counts: Tensor) -> Tensor:
    return (counts.log1p() - _USUAL_LOG_COUNT) / 2


@dataclass(frozen=True)
class FedGNN:
    """The form of the network. Its weights are one flat vector: two log variances, attention, and the layer's map."""

    layer: Layer
    width: int
    """Of an embedding and a bias together."""
    expands: bool = False

    @property
    def _sizes(self) -> list[int]:
        inputs = [self.width + 1, self.width] if self.expands else [self.width + 1]
        attention = [2 * size if self.layer == "gat" else 0 for size in inputs]
        return [2, (sum(inputs) + 1) * self.width, *attention]

    @property
    def size(self) -> int:
        return sum(self._sizes)

    def initial_weights(self, dtype: torch.dtype) -> Tensor:
        weights = torch.zeros(self.size, dtype=dtype)
        weights[:2] = torch.tensor([math.log(_NOISE), math.log(_BIAS_SPREAD)], dtype=dtype)
        return weights

    def _gathered(self, nodes: Tensor, present: Tensor, attention: Tensor) -> Tensor:
        """The sum of the messages from one type of node. The user's own node enters attention as their mean."""
        degree = present.sum(1, keepdim=True).clamp(min=1)
        if self.layer == "gcn":
            shares = present / (2 * (degree + 1)).sqrt()  # With self-loops, every other node has degree 2.
        elif self.layer == "sage":
            shares = present / degree
        else:
            of_source, of_user = (nodes @ attention.unflatten(1, (-1, 2))).unbind(2)
            scores = leaky_relu(of_source + (of_user * present).sum(1, keepdim=True) / degree, 0.2)
            shares = (scores - 1e9 * (1 - present)).softmax(1) * present
        return (shares[:, None] @ nodes)[:, 0]

    def expected(self, weights: Tensor, rows: Tensor, counts: Tensor, graphs: Graphs) -> Tensor:
        """The layer: each user's vector, as far as the graph tells it. `weights` has a row for each device."""
        _, linear, *attention = weights.split(self._sizes, dim=1)
        nodes = torch.cat([rows, popularity(counts)[graphs.items, None]], dim=2)
        inputs = [popularity(graphs.present.sum(1, keepdim=True)), self._gathered(nodes, graphs.present, attention[0])]
        neighbours = graphs.neighbours
        if neighbours is not None:
            inputs.append(self._gathered(neighbours, neighbours.any(2).to(rows.dtype), attention[1]))
        joined = torch.cat(inputs, dim=1)
        return (joined[:, None] @ linear.unflatten(1, (-1, self.width))[:, : joined.shape[1]])[:, 0]

    def _precisions(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Of a rating, and of a user's vector around what is expected."""
        return (-weights[0]).exp(), torch.cat([weights.new_ones(self.width - 1), (-weights[1:2]).exp()])

    def _posterior(self, weights: Tensor, items: Items, graphs: Graphs, rows: Tensor, expected: Tensor) -> _Posterior:
        sharpness, prior = self._precisions(weights)
        features = rows * graphs.present[..., None]
        targets = (graphs.ratings / graphs.spreads - rows[..., -1]) * graphs.present
        features[..., -1] = graphs.present / graphs.spreads
        doubts = (graphs.present[:, None] @ _taken(items.variances, graphs.items))[:, 0]
        precision = features.mT @ features
        precision.diagonal(dim1=1, dim2=2)[:, :-1] += doubts[:, :-1]
        precision *= sharpness
        precision.diagonal(dim1=1, dim2=2).add_(prior)
        covariance = torch.linalg.inv_ex(precision)[0]
        mean = ((prior * expected + sharpness * (targets[:, None] @ features)[:, 0])[:, None] @ covariance)[:, 0]
        return _Posterior(features, mean, covariance, (features @ mean[..., None])[..., 0] - targets, doubts)

    def users(self, weights: Tensor, items: Items, graphs: Graphs) -> Tensor:
        """Each user's embedding and bias, `[num_devices, width]`."""
        rows = _taken(items.rows, graphs.items)
        expected = self.expected(weights.expand(len(rows), -1), rows, items.counts, graphs)
        return self._posterior(weights, items, graphs, rows, expected).mean

    def gradients(self, weights: Tensor, items: Items, graphs: Graphs) -> Gradients:
        """At the posterior, where the loss is flat in the user's own vector."""
        own_rows = _taken(items.rows, graphs.items).requires_grad_()
        own_weights = weights.expand(len(own_rows), -1).requires_grad_()
        expected = self.expected(own_weights, own_rows, items.counts, graphs)
        found = self._posterior(weights, items, graphs, own_rows.detach(), expected.detach())
        sharpness, prior = self._precisions(weights)
        surprise = expected.detach() - found.mean
        rows, of_weights = torch.autograd.grad(expected, [own_rows, own_weights], prior * surprise)

        of_head = found.features @ found.covariance
        variances = found.covariance.diagonal(dim1=1, dim2=2)
        squares = found.errors.square().sum(1)
        misfit = squares + (of_head * found.features).sum((1, 2)) + found.doubts[:, -1]
        misfit += (found.doubts * (found.mean.square() + variances))[:, :-1].sum(1)
        of_head.addcmul_(found.errors[..., None], found.mean[:, None])
        of_head[..., -1] = found.errors
        of_weights[:, 0] = (graphs.present.sum(1) - sharpness * misfit) / 2
        of_weights[:, 1] = (1 - prior[-1] * (surprise[:, -1].square() + variances[:, -1])) / 2
        return Gradients(
            of_head.mul_(sharpness).add_(rows), of_weights, found.mean, float(squares @ graphs.spreads[:, 0] ** 2)
        )


def _taken(table: Tensor, rows: Tensor) -> Tensor:
    return table.index_select(0, rows.ravel()).unflatten(0, rows.shape)


def heads(users: Tensor, spread: Tensor) -> Tensor:
    """Each user's head: the factors of an item's row, and then what is added."""
    return torch.cat([users[:, :-1] * spread, spread, users[:, -1:]], dim=1)


def rate(heads: Tensor, rows: Tensor) -> Tensor:
    """For pairs of a user's head and an item's row."""
    return (heads[:, :-1] * rows).sum(1) + heads[:, -1]


def rate_all(heads: Tensor, rows: Tensor) -> Tensor:
    """`[num_users, num_items]`."""
    return torch.addmm(heads[:, -1:], heads[:, :-1], rows.T)


@dataclass(frozen=True)
class Batch:
    users: np.ndarray
    graphs: Graphs


@dataclass(frozen=True)
class Shared:
    """The part of the model that all devices have."""

    network: FedGNN
    weights: Tensor
    items: Items


def _groups(degrees: np.ndarray, most: int | None) -> Iterator[np.ndarray]:
    classes = np.where(degrees > 0, np.floor(np.log(degrees + 4) / np.log(_GROWTH)), 0)
    for users in (np.flatnonzero(classes == one) for one in np.unique(classes)):
        size = most or max(1, _MOST_CELLS // max(1, degrees[users].max()))
        yield from np.split(users, range(size, len(users), size))


class Devices:
    """Several ratings of one item by one user count as their mean.

    Args:
        users: for each rating, a number below `count`.
        items: for each rating, any number that tells its item from others.
        rows: for each rating, its row of the item table.
        most: the devices in a batch, if not as many as suit the cache.
    """

    def __init__(
        self,
        count: int,
        users: np.ndarray,
        items: np.ndarray,
        rows: np.ndarray,
        ratings: np.ndarray,
        dtype: torch.dtype,
        most: int | None = None,
    ) -> None:
        distinct, codes = np.unique(items, return_inverse=True)
        _, first, pair = np.unique(users * len(distinct) + codes, return_index=True, return_inverse=True)
        ratings = np.append(np.bincount(pair, ratings) / np.bincount(pair), 0)
        rows = np.append(rows[first], 0)
        self.count = count
        self.degrees = np.bincount(users[first], minlength=count)
        self._pairs = users[first], rows[:-1]
        starts = self.degrees.cumsum() - self.degrees
        self.batches = []
        for group in _groups(self.degrees, most):
            places = np.arange(max(1, self.degrees[group].max()))
            held = places < self.degrees[group, None]
            taken = np.where(held, starts[group, None] + places, -1)
            values = torch.tensor(ratings[taken], dtype=dtype)
            present = torch.tensor(held, dtype=dtype)
            graphs = Graphs(torch.tensor(rows[taken]), values, present, spreads(values, present))
            self.batches.append(Batch(group, graphs))

    @property
    def raters(self) -> list[Batch]:
        """The batches of those that have rated anything."""
        return [batch for batch in self.batches if self.degrees[batch.users[0]]]

    def rated(self, rows: int) -> scipy.sparse.csr_array:
        """For each user, a 1 at each of the rows of an item table that they have rated."""
        return scipy.sparse.csr_array((np.ones(len(self._pairs[0])), self._pairs), (self.count, rows))

    def meet(self, neighbours: Tensor) -> None:
        """`neighbours` is `[count, most_neighbours, width]`."""
        self.batches = [Batch(one.users, replace(one.graphs, neighbours=neighbours[one.users])) for one in self.batches]

    def vectors(self, shared: Shared) -> Tensor:
        """Each user's embedding and bias."""
        vectors = shared.weights.new_zeros(self.count, shared.network.width)
        for batch in self.batches:
            vectors[batch.users] = shared.network.users(shared.weights, shared.items, batch.graphs)
        return vectors

    def heads(self, vectors: Tensor) -> Tensor:
        spread = vectors.new_ones(self.count, 1)
        for batch in self.batches:
            spread[batch.users] = batch.graphs.spreads
        return heads(vectors, spread)
