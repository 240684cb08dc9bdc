"""Sums over neighbours, with noise at every hop (Sajadmanesh et al., 2023)."""

import math
from typing import Any

import numpy as np
import scipy.sparse

from fedweave.privacy.noise import Gaussian


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """As `float64`. A row that has no finite length becomes zero."""
    rows = np.asarray(rows, np.float64)
    with np.errstate(all="ignore"):
        norms = np.linalg.norm(rows, axis=1, keepdims=True)
        return np.where(np.isfinite(norms) & (norms > 1e-30), rows / norms, 0.0)


def bounded_edges(adjacency: Any, *, directed: bool, max_degree: int | None) -> tuple[Any, float]:
    """The matrix that sums over neighbours, and the L2 sensitivity of its product with rows of length 1.

    Repeated edges count once, and loops not at all. Without `max_degree` the unit is an edge, which
    changes one sum, or two if it has no direction.

    With it, the unit is a node. One that sends along d > D edges gives each the weight √(D/d), so it moves
    the sums by at most √D. Dropping edges would not do: without one node, each of its neighbours would keep
    another edge, and those may all meet in one sum. Here a neighbour's weights rise by at most 1/(2√D) in norm,
    so a node that at most D others send to has the sensitivity 1.5 √D. Its own sum is used only as its own
    input to clipped steps, and is not counted.
    """
    edges = scipy.sparse.csr_array(adjacency).tocoo()
    edges.sum_duplicates()
    kept = (edges.row != edges.col) & (edges.data != 0)
    receivers = edges.row[kept]
    senders = edges.col[kept]
    weights = np.ones(len(senders))
    sensitivity = 1.0 if directed else math.sqrt(2)
    if max_degree is not None:
        weights = np.sqrt(np.minimum(1, max_degree / np.bincount(senders)[senders]))
        sensitivity = 1.5 * math.sqrt(max_degree)
    return scipy.sparse.csr_array((weights, (receivers, senders)), edges.shape), sensitivity


def noisy_hops(edges: Any, rows: np.ndarray, hops: int, sensitivity: float, noise: float) -> np.ndarray:
    """`[num_nodes, hops * width]`. Each hop sums the one before, scaled to length 1. `noise` is 0 in a baseline."""
    sums = []
    for _ in range(hops):
        rows = edges @ unit_rows(rows)
        rows = Gaussian(sensitivity, noise, rows.size)(rows) if noise else rows
        sums.append(rows)
    return np.hstack(sums)


def noisy_far_degrees(own: np.ndarray, far: np.ndarray, nodes: int, noise: float) -> np.ndarray:
    """Each node's number of neighbours elsewhere, from the two ends of each edge to one.

    Such an edge moves one count here and one at the party of its far end, and is in no sum. So these counts
    have a budget of their own, beside the sums'.
    """
    counts = np.bincount(np.unique(far.astype(np.int64) * nodes + own) % nodes, minlength=nodes).astype(float)
    return Gaussian(math.sqrt(2), noise, nodes)(counts) if noise else counts
