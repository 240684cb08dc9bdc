"""Which items go together: the leading eigenvectors of the items' co-occurrence, by secure sums.

How a user would rate an item says little of whether they would pick it, so ranking needs this too. It is the low-pass
filter of the user-item graph (Shen et al., 2021), found by subspace iteration: each device adds the mean of its items'
vectors to the row of each of them. An item with fewer than `privacy.min_count` ratings takes no part, since its row
would be made of so few users' lists.
"""

import numpy as np
import scipy.sparse
from torch import Tensor

from fedweave.comm.link import Link
from fedweave.job import COORDINATOR
from fedweave.protocols.rating.uploads import Terms

HABITS = "co-occurrence of items"
STEPS = 10
_DAMPING = 20
"""Added to an item's count, so that the rare ones do not get eigenvectors of their own."""


def _plan(terms: Terms, counts: np.ndarray) -> tuple[np.ndarray, int]:
    """The items that take part, and the width. A filter as wide as they are many would pass everything."""
    common = np.flatnonzero(counts >= terms.job.privacy.min_count)
    return common, min(terms.job.model.ranking_width, len(common) // 4)


def _table(counts: np.ndarray, common: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    table = np.zeros((len(counts), vectors.shape[1]))
    table[common] = vectors
    return table


def learn(link: Link, terms: Terms, counts: np.ndarray, rated: scipy.sparse.csr_array) -> np.ndarray:
    """Holder. `rated` is `[num_users, len(counts)]`. Returns a vector for each item."""
    common, width = _plan(terms, counts)
    rated, degrees = rated[:, common], rated.sum(axis=1).clip(1)[:, None]
    for _ in range(STEPS if width else 0):
        vectors = link.recv(COORDINATOR, HABITS)["vectors"]
        terms.sum_of(HABITS).contribute(link, rated.T @ (rated @ vectors / degrees))
    return _table(counts, common, link.recv(COORDINATOR, HABITS)["vectors"])


def coordinate(link: Link, terms: Terms, counts: np.ndarray, seed: int) -> np.ndarray:
    (common, width), total = _plan(terms, counts), terms.sum_of(HABITS)
    scale, steps = (counts[common, None] + _DAMPING) ** -0.5, STEPS if width else 0
    product = np.random.default_rng(seed).normal(size=(len(common), width))
    for step in range(steps + 1):
        vectors = np.linalg.qr(product * scale)[0] * scale
        for name in terms.holders:
            link.send(name, total.kind_for(name), HABITS, {"vectors": vectors})
        if step < steps:
            product = total.collect(link).reshape(vectors.shape)
    return _table(counts, common, vectors)


def appeal(summaries: Tensor, degrees: Tensor, vectors: Tensor, counts: Tensor) -> Tensor:
    """How likely each user is to rate each item at all, up to a factor. Popularity decides where habits are silent.

    Args:
        summaries: for each user, the sum of the vectors of the `degrees` items that they rated.
    """
    by_habit = (summaries @ (vectors * (counts[:, None] + _DAMPING)).T).clamp_(min=0)
    return by_habit.addr_(degrees + 1, (counts + 0.5) / (counts + 0.5).sum(), alpha=0.1)
