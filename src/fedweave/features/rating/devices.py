"""A party's users as devices, in batches of like size. Nothing of one device enters the work of another."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from fedweave.features.rating.model import FedGNN, Graphs, Items, heads, spreads

_MOST_CELLS = 2**15
"""Padded ratings in a batch."""
_GROWTH = 1.5
"""About the ratio of the most ratings in a batch to the fewest."""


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
