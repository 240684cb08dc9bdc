"""A nearest-neighbour graph for a table that has no edges. Exact, and in bounded memory."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from fedweave.nn.sparse import Features, SparseMatrix

BLOCK = 2**22
"""The most similarities held at once."""
BLOCK_COLUMNS = 2**14


@torch.no_grad()
def knn_graph(
    x: Features, k: int, *, metric: Literal["cosine", "euclidean"] = "cosine", symmetric: bool = True
) -> Tensor:
    """PyG's `edge_index`, with an edge to each row from the `k` other rows nearest to it.

    Time is quadratic in the rows. Under "cosine", rows with a similarity of exactly zero, such as
    two texts with no word in common, are never linked: which of them came first would be arbitrary.

    Args:
        symmetric: Whether to add each edge's reverse. No edge is listed twice.
    """
    if metric not in ("cosine", "euclidean"):
        raise ValueError(f"metric must be 'cosine' or 'euclidean', not {metric!r}")
    if not (x if isinstance(x, Tensor) else x.values).isfinite().all():
        raise ValueError("the features hold NaN or infinity; fill the missing values first")
    cosine = metric == "cosine"
    scores, sources = _nearest_dense(x, k, cosine) if isinstance(x, Tensor) else _nearest_sparse(x, k, cosine)
    num_rows = len(sources)
    targets = torch.arange(num_rows, device=sources.device)[:, None].expand_as(sources)
    edges = torch.stack([sources, targets]).flatten(1)
    if cosine:
        edges = edges[:, scores.flatten() != 0]
    if not symmetric:
        return edges
    codes = torch.cat([edges[1] * num_rows + edges[0], edges[0] * num_rows + edges[1]]).unique()
    return torch.stack([codes % num_rows, codes // num_rows])


def top_products(left: Tensor, right: Tensor, k: int, *, device: torch.device) -> tuple[Tensor, Tensor]:
    """For each i, the `k` largest `left[i] · right[j]` with j ≠ i, and those j. Blocks go to `device`."""
    return _top(lambda rows, columns: left[rows].to(device) @ right[columns].to(device).T, len(left), k, left)


def _nearest_dense(x: Tensor, k: int, cosine: bool) -> tuple[Tensor, Tensor]:
    x = x if x.is_floating_point() else x.float()
    if cosine:
        unit = torch.nn.functional.normalize(x, dim=1)
        return top_products(unit, unit, k, device=x.device)
    # Nearest is largest in a·b - |b|²/2. Centring keeps that difference from losing its digits.
    x = x - x.mean(0)
    offset = x.square().sum(1) / -2
    return _top(lambda rows, columns: torch.addmm(offset[columns], x[rows], x[columns].T), len(x), k, x)


def _nearest_sparse(x: SparseMatrix, k: int, cosine: bool) -> tuple[Tensor, Tensor]:
    matrix = x.to_scipy()
    squares = matrix.power(2).sum(1)
    if cosine:
        matrix = scipy.sparse.diags_array(np.where(squares > 0, squares, 1) ** -0.5) @ matrix
    starts = range(0, x.shape[0], BLOCK_COLUMNS)
    transposed = {start: matrix[start : start + BLOCK_COLUMNS].T.tocsr() for start in starts}

    def score(rows: slice, columns: slice) -> Tensor:
        products = (matrix[rows] @ transposed[columns.start]).toarray()
        return torch.from_numpy(products if cosine else products - squares[columns] / 2)

    return _top(score, x.shape[0], k, x.values)


def _top(score: Callable[[slice, slice], Tensor], size: int, k: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """The largest off-diagonal entries in each row of a square matrix that `score` gives in blocks."""
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    k = min(k, max(0, size - 1))
    scores = like.new_empty(size, k)
    indices = like.new_empty(size, k, dtype=torch.long)
    height = max(1, BLOCK // max(1, min(size, BLOCK_COLUMNS)))
    for top in range(0, size, height):
        rows = slice(top, top + height)
        best = []
        where = []
        for left in range(0, size, BLOCK_COLUMNS):
            block = score(rows, slice(left, left + BLOCK_COLUMNS))
            block.diagonal(top - left).fill_(-torch.inf)
            found = block.topk(min(k, block.shape[1]), dim=1, sorted=False)
            best.append(found.values)
            where.append(found.indices + left)
        found = torch.cat(best, dim=1).topk(k, dim=1)
        scores[rows] = found.values
        indices[rows] = torch.cat(where, dim=1).gather(1, found.indices)
    return scores, indices
