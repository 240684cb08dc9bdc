"""The sums over neighbours move by no more than their stated sensitivity."""

import math

import numpy as np
import pytest
import scipy.sparse

from fedweave.features.nodes.private import bounded_edges, noisy_far_degrees, unit_rows


def _sums(dense, rows, **keys):
    edges, sensitivity = bounded_edges(scipy.sparse.csr_array(dense), **keys)
    return edges @ rows, sensitivity


@pytest.mark.parametrize("directed", [False, True])
def test_one_edge_moves_the_sums_by_the_sensitivity_however_often_it_is_listed(directed):
    rows, dense = unit_rows(np.random.default_rng(0).normal(size=(6, 3))), np.eye(6)
    before, sensitivity = _sums(dense, rows, directed=directed, max_degree=None)
    dense[1, 4], dense[4, 1] = 7, 0 if directed else 7
    after, _ = _sums(dense, rows, directed=directed, max_degree=None)
    assert np.linalg.norm(after - before) == pytest.approx(sensitivity) == (1 if directed else math.sqrt(2))


def test_an_edge_to_elsewhere_counts_once_and_the_noise_hides_it_at_both_its_ends():
    own, far = np.array([0, 0, 0, 2]), np.array([5, 5, 1, 5])
    assert noisy_far_degrees(own, far, 4, 0.0).tolist() == [2, 0, 1, 0]
    assert noisy_far_degrees(own, far, 20_000, 3.0).std() == pytest.approx(3 * math.sqrt(2), rel=0.03)


def test_one_node_moves_the_others_sums_by_no_more_than_the_sensitivity():
    rng, most, largest = np.random.default_rng(0), 4, 0.0
    for _ in range(25):
        dense = np.triu(rng.random((10, 10)) < rng.uniform(0.2, 0.9), 1).astype(float)
        dense += dense.T
        rows = np.ones((10, 1))  # All alike, so that the changes add up.
        _, sensitivity = _sums(dense, rows, directed=False, max_degree=most)
        for node in range(10):
            others, fewer, changed = np.arange(10) != node, dense.copy(), rows.copy()
            fewer[node], fewer[:, node], changed[node] = 0, 0, -1
            # Its features count whatever its degree, and its edges if they are few.
            hidden = fewer if dense[node].sum() <= most else dense
            with_it = _sums(dense, changed, directed=False, max_degree=most)[0]
            without = _sums(hidden, rows * others[:, None], directed=False, max_degree=most)[0]
            largest = max(largest, np.linalg.norm((with_it - without)[others]) / sensitivity)
    assert 1 / 1.5 < largest <= 1, "the plain bound of √D is passed, and 1.5 √D is not"
