"""The nearest-neighbour graph, against scikit-learn."""

import numpy as np
import pytest
import scipy.sparse
import torch
from sklearn.neighbors import kneighbors_graph

from fedweave.nn import SparseMatrix, knn, knn_graph


def features(table, sparse):
    return SparseMatrix.from_scipy(scipy.sparse.csr_array(table), torch.float64) if sparse else torch.tensor(table)


def pairs(edge_index):
    return sorted(zip(*edge_index.flip(0).tolist(), strict=True))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("block_columns", [3, 16, 1000])
def test_equals_scikit_learn(monkeypatch, block_columns, metric, sparse):
    monkeypatch.setattr(knn, "BLOCK", 7 * block_columns)
    monkeypatch.setattr(knn, "BLOCK_COLUMNS", block_columns)
    table = np.random.default_rng(0).normal(size=(49, 20)).clip(min=0)
    expected = kneighbors_graph(table, 4, metric=metric)
    for symmetric, matrix in ((False, expected), (True, expected + expected.T)):
        found = knn_graph(features(table, sparse), 4, metric=metric, symmetric=symmetric)
        assert pairs(found) == sorted(zip(*matrix.nonzero(), strict=True))


def test_a_large_offset_does_not_blur_float32_distances():
    table = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32) + 10_000
    found = knn_graph(torch.tensor(table), 2, metric="euclidean", symmetric=False)
    assert pairs(found) == sorted(zip(*kneighbors_graph(table.astype(float), 2).nonzero(), strict=True))


@pytest.mark.parametrize("sparse", [False, True])
def test_rows_with_nothing_in_common_are_not_linked(sparse):
    table = np.array([[1.0, 0], [2, 0], [0, 1], [0, 0]])
    assert pairs(knn_graph(features(table, sparse), 2)) == [(0, 1), (1, 0)]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("rows", [0, 1, 3])
def test_fewer_rows_than_neighbours(rows, sparse):
    assert knn_graph(features(np.ones((rows, 2)), sparse), 5).shape == (2, rows * (rows - 1))


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="k must be at least 1"):
        knn_graph(torch.ones(3, 2), 0)
    with pytest.raises(ValueError, match="metric must be"):
        knn_graph(torch.ones(3, 2), 1, metric="manhattan")
    with pytest.raises(ValueError, match="NaN"):
        knn_graph(torch.full((3, 2), torch.nan), 1)
