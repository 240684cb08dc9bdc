"""What the parties learn together of their items: which there are, and which go together.

How a user would rate an item says little of whether they would pick it, so ranking needs this too. It is the low-pass
filter of the user-item graph (Shen et al., 2021), found by subspace iteration: each device adds the mean of its items'
vectors to the row of each of them. An item with fewer than `privacy.min_count` ratings takes no part, since its row
would be made of so few users' lists. The validation rows choose how many eigenvectors are kept: none, where users pick
by popularity alone.

The union of the parties' items, from one secure sum, so that nobody learns who holds which.

Each party adds the digests of its items to an invertible Bloom table (Goodrich and Mitzenmacher, 2011). The tables
add up, and the sum gives back every digest. Whoever can guess an item's id can see that some party holds it.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.data.digests import mix
from fedweave.errors import ProtocolError
from fedweave.features.rating.uploads import Terms
from fedweave.names import COORDINATOR

_PLACES = 5
_LIMB = 22
"""Bits. A digest is three limbs, whose sums stay exact in a float."""

PRODUCTS = "co-occurrence of items"
RANKS = "validation ranks"
STEPS = 10
MOST_SCORES = 2**19
"""Of pairs of a user and an item, at a time."""
_DAMPING = 20
"""Added to an item's count, so that the rare ones do not get eigenvectors of their own."""


def _cells(digests: np.ndarray, size: int) -> np.ndarray:
    """`[_PLACES, num_digests]`: one cell in each part of the table."""
    parts = np.arange(_PLACES, dtype=np.uint64)[:, None]
    length = np.uint64(size // _PLACES)
    return (parts * length + mix(mix(digests) + parts) % length).astype(np.int64)


def _entries(digests: np.ndarray) -> np.ndarray:
    """`[num_digests, 6]`: a count of one, the limbs, and two more to check them by."""
    words = [digests >> np.uint64(shift) for shift in range(0, 64, _LIMB)] + [mix(~digests), mix(mix(~digests))]
    limbs = np.stack(words, axis=1) & np.uint64(2**_LIMB - 1)
    return np.column_stack([np.ones(len(digests), np.int64), limbs.astype(np.int64)])


def _filled(digests: np.ndarray, times: np.ndarray, size: int) -> np.ndarray:
    table = np.zeros((size, 6), np.int64)
    entries = _entries(digests) * times[:, None]
    for cells in _cells(digests, size):
        np.add.at(table, cells, entries)
    return table


def table_of(digests: np.ndarray, most: int) -> np.ndarray:
    """One party's term, where all parties together have at most so many items."""
    return _filled(digests, np.ones(len(digests), np.int64), _PLACES * (2 * most // _PLACES + 200))


def union(total: np.ndarray) -> np.ndarray:
    """The sorted digests in a sum of tables. A cell that holds one digest, however often, frees its other cells."""
    table = np.rint(total).astype(np.int64).reshape(-1, 6)
    found = [np.zeros(0, np.uint64)]
    while len(filled := table[table[:, 0] > 0]):
        limbs = (filled[:, 1:4] // filled[:, :1]).astype(np.uint64)
        guesses = limbs[:, 0] | limbs[:, 1] << np.uint64(_LIMB) | limbs[:, 2] << np.uint64(2 * _LIMB)
        alone = (_entries(guesses) * filled[:, :1] == filled).all(axis=1)
        digests, first = np.unique(guesses[alone], return_index=True)
        if not len(digests):
            raise ProtocolError("the sum of the parties' items does not decode")
        table -= _filled(digests, filled[alone, 0][first], len(table))
        found.append(digests)
    return np.sort(np.concatenate(found))


def appeal(summaries: Tensor, degrees: Tensor, vectors: Tensor, counts: Tensor) -> Tensor:
    """How likely each user is to rate each item at all, up to a factor. Where nothing co-occurs, popularity decides.

    Args:
        summaries: for each user, the sum of the vectors of the `degrees` items that they rated.
    """
    by_cooccurrence = (summaries @ (vectors * (counts[:, None] + _DAMPING)).T).clamp_(min=0)
    return by_cooccurrence.addr_(degrees + 1, (counts + 0.5) / (counts + 0.5).sum(), alpha=0.1)


@dataclass(frozen=True)
class ItemCooccurrence:
    """Every role builds the same, and calls the method of its side. Both end with a vector for each item."""

    terms: Terms
    counts: np.ndarray
    validation: SecureSum | None

    @property
    def common(self) -> np.ndarray:
        return np.flatnonzero(self.counts >= self.terms.job.privacy.min_count)

    @property
    def width(self) -> int:
        """Each step probes the co-occurrence. With as many probes as items, the sums would give every pair's count."""
        return min(self.terms.job.model.ranking_width, len(self.common) // (4 * STEPS))

    @property
    def widths(self) -> list[int]:
        """Those that validation chooses among, the widest first."""
        return sorted({0, *(self.width >> halvings for halvings in range(4))}, reverse=True)

    def _table(self, vectors: np.ndarray) -> np.ndarray:
        table = np.zeros((len(self.counts), vectors.shape[1]))
        table[self.common] = vectors
        return table

    def _gains(
        self, table: np.ndarray, rated: scipy.sparse.csr_array, users: np.ndarray, items: np.ndarray
    ) -> np.ndarray:
        """For each width, the summed reciprocal ranks of the validation items, damped to count the later ones too."""
        vectors = torch.tensor(table, dtype=torch.float32)
        counts = torch.tensor(self.counts, dtype=torch.float32)
        gains = np.zeros(len(self.widths))
        size = max(1, MOST_SCORES // len(counts))
        for start in range(0, len(users), size):
            own = rated[users[start : start + size]]
            wanted = torch.tensor(items[start : start + size, None])
            summaries = torch.tensor(own @ table, dtype=torch.float32)
            degrees = torch.tensor(own.sum(axis=1), dtype=torch.float32)
            for index, width in enumerate(self.widths):
                merits = appeal(summaries[:, :width], degrees, vectors[:, :width], counts)
                target = merits.gather(1, wanted).numpy()
                merits.numpy()[own.nonzero()] = 0
                gains[index] += (1 / (10 + np.count_nonzero(merits.numpy() >= target, axis=1))).sum()
        return gains

    def learn(self, link: Link, rated: scipy.sparse.csr_array, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Holder. `rated` is `[num_users, len(counts)]`, and `users` and `items` are the validation rows."""
        if not self.width:
            return np.zeros((len(self.counts), 0))
        taken = rated[:, self.common]
        degrees = rated.sum(axis=1).clip(1)[:, None]
        for _ in range(STEPS):
            vectors = link.recv(COORDINATOR, PRODUCTS)["vectors"]
            self.terms.sum_of(PRODUCTS).contribute(link, taken.T @ (taken @ vectors / degrees))
        table = self._table(link.recv(COORDINATOR, PRODUCTS)["vectors"])
        if self.validation and link.name in self.validation.contributors:
            replace(self.validation, tag=RANKS).contribute(link, self._gains(table, rated, users, items))
        return table[:, : link.recv(COORDINATOR, PRODUCTS)["width"]]

    def _tell(self, link: Link, **payload: object) -> None:
        for name in self.terms.holders:
            link.send(name, self.terms.sum_of(PRODUCTS).kind_for(name), PRODUCTS, payload)

    def coordinate(self, link: Link, seed: int) -> np.ndarray:
        width = self.width
        if not width:
            return np.zeros((len(self.counts), 0))
        scale = (self.counts[self.common, None] + _DAMPING) ** -0.5
        product = np.random.default_rng(seed).normal(size=(len(scale), width))
        for step in range(STEPS + 1):
            vectors = np.linalg.qr(product * scale)[0] * scale
            self._tell(link, vectors=vectors)
            if step < STEPS:
                product = self.terms.sum_of(PRODUCTS).collect(link).reshape(vectors.shape)
        if self.validation:
            width = self.widths[replace(self.validation, tag=RANKS).collect(link).round(9).argmax()]
        self._tell(link, width=width)
        return self._table(vectors[:, :width])
