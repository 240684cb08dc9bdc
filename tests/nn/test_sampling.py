"""The neighbour sampler against dense matrices and counting."""

from collections import Counter
from functools import partial
from itertools import combinations, permutations

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
import scipy.stats
import torch

from fedweave.data.digests import id_hashes
from fedweave.nn import (
    GNN,
    Graph,
    NeighbourSampler,
    SAGELayer,
    SAGELSTMLayer,
    SAGEPoolLayer,
    SparseMatrix,
    predict_layerwise,
    sampling,
)
from fedweave.nn.sparse import take_rows

LAYERS = {"mean": SAGELayer, "pool": partial(SAGEPoolLayer, inner=4), "lstm": partial(SAGELSTMLayer, inner=4)}


def graph_of(dense):
    return Graph(SparseMatrix.from_scipy(scipy.sparse.csr_array(dense), torch.float64))


def weighted(rng, nodes=30):
    """Directed, with degrees from none to most of the graph."""
    return (rng.random((nodes, nodes)) < np.linspace(0, 0.7, nodes)[:, None]) * rng.uniform(1, 2, (nodes, nodes))


def network(aggregator):
    torch.manual_seed(0)
    return GNN([LAYERS[aggregator](5, 6, root_weight=True), LAYERS[aggregator](6, 3, root_weight=True)]).double()


@pytest.mark.parametrize("seed", range(10))
def test_blocks_hold_true_edges_as_many_as_asked_and_give_the_dense_mean(seed):
    rng = np.random.default_rng(seed)
    dense, fanouts = weighted(rng), rng.integers(1, 12, 2)
    targets, x, model = rng.permutation(30)[: 1 + seed], torch.tensor(rng.normal(size=(30, 5))), network("mean")
    blocks = NeighbourSampler(graph_of(dense)).sample(targets, fanouts, rng, shuffled=seed % 2)
    h = x
    for block, rows, fanout, layer in zip(
        blocks, (blocks[1].nodes.numpy(), targets), fanouts[::-1], model.layers, strict=True
    ):
        nodes, drawn = block.nodes.numpy(), np.zeros((30, 30))
        assert len(set(nodes)) == len(nodes) and list(nodes[: len(rows)]) == list(rows)
        drawn[np.ix_(rows, nodes)] = block.graph.adjacency.to_scipy().toarray()
        assert np.array_equal(drawn[drawn > 0], dense[drawn > 0])
        assert np.array_equal((drawn[rows] > 0).sum(1), np.minimum((dense[rows] > 0).sum(1), fanout))
        assert set(nodes) == {*rows, *np.flatnonzero(drawn.any(axis=0))}
        mean = torch.tensor(drawn / np.maximum(drawn.sum(1, keepdims=True), 1e-9))
        output = mean @ h @ layer.project.weight.T + h @ layer.root.weight.T + layer.bias
        h = output.relu()
    torch.testing.assert_close(model(x[blocks[0].nodes], [block.graph for block in blocks]), output[targets])


@pytest.mark.parametrize(("shuffled", "outcomes"), [(False, combinations), (True, permutations)])
def test_every_subset_and_every_order_is_equally_likely(shuffled, outcomes):
    dense = np.zeros((600, 600))
    dense[:, :6] = 1
    sampler, rng, seen = NeighbourSampler(graph_of(dense)), np.random.default_rng(0), Counter()
    for _ in range(20):
        (block,) = sampler.sample(np.arange(600), [3], rng, shuffled=shuffled)
        lists = block.nodes[block.graph.adjacency.pattern.columns].reshape(-1, 3).tolist()
        seen.update(tuple(one if shuffled else sorted(one)) for one in lists)
    assert seen.keys() == set(outcomes(range(6), 3))
    assert scipy.stats.chisquare(list(seen.values())).pvalue > 0.001


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("aggregator", LAYERS)
def test_small_steps_and_a_wide_sample_equal_the_whole_graph(monkeypatch, aggregator, sparse):
    monkeypatch.setattr(sampling, "_AT_ONCE", 16)
    rng, model = np.random.default_rng(0), network(aggregator)
    graph, x = graph_of(weighted(rng)), torch.tensor(rng.normal(size=(30, 5))).relu()
    x = SparseMatrix.from_scipy(scipy.sparse.csr_array(x.numpy()), torch.float64) if sparse else x
    sampler, whole, targets = NeighbourSampler(graph), model(x, graph), np.array([29, 0, 7])
    assert len(list(sampler.sweep())) > 10
    torch.testing.assert_close(predict_layerwise(model, x, sampler), whole)

    blocks = sampler.sample(targets, [30, 30], rng)
    batch = model(take_rows(x, blocks[0].nodes, "cpu"), [block.graph for block in blocks])
    gradients = [torch.autograd.grad(one.square().sum(), model.parameters()) for one in (batch, whole[targets])]
    torch.testing.assert_close(*gradients)


def test_the_lstms_fixed_sample_does_not_depend_on_the_order_of_the_rows():
    rng, model = np.random.default_rng(0), network("lstm")
    dense, x, keys = weighted(rng), torch.tensor(rng.normal(size=(30, 5))), id_hashes(pa.array(map(str, range(30))))
    order = rng.permutation(30)
    first, second = (
        predict_layerwise(model, x[rows], NeighbourSampler(graph_of(dense[np.ix_(rows, rows)])), [3, 2], keys[rows])
        for rows in (np.arange(30), order)
    )
    torch.testing.assert_close(first[order], second)
    (block,) = NeighbourSampler(graph_of(dense)).sweep(3, keys)
    assert np.array_equal(block.graph.adjacency.pattern.offsets.diff(), np.minimum((dense > 0).sum(1), 3))
