"""The message-passing layers against PyG's, in outputs and gradients."""

import numpy as np
import pytest
import scipy.sparse
import torch
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from fedweave.nn import GATLayer, GCNLayer, Graph, SAGELayer, SAGELSTMLayer, SAGEPoolLayer, SparseMatrix
from fedweave.nn.context import ONE_MACHINE

NODES = 12


def twins(name):
    """Our layer, PyG's, and their parameters in pairs."""
    if name == "gcn":
        ours, theirs = GCNLayer(5, 6), GCNConv(5, 6)
        return ours, theirs, [(ours.project.weight, theirs.lin.weight), (ours.bias, theirs.bias)]
    if name == "sage":
        ours, theirs = SAGELayer(5, 6, root_weight=True), SAGEConv(5, 6)
        weights = [(ours.project.weight, theirs.lin_l.weight), (ours.root.weight, theirs.lin_r.weight)]
        return ours, theirs, [*weights, (ours.bias, theirs.lin_l.bias)]
    if name == "pool":
        ours, theirs = SAGEPoolLayer(5, 6, root_weight=True, inner=5), SAGEConv(5, 6, aggr="max", project=True)
        weights = [(ours.project.weight, theirs.lin_l.weight), (ours.root.weight, theirs.lin_r.weight)]
        pool = [(ours.pool.weight, theirs.lin.weight), (ours.pool.bias, theirs.lin.bias)]
        return ours, theirs, [*weights, *pool, (ours.bias, theirs.lin_l.bias)]
    ours, theirs = GATLayer(5, 6, heads=2), GATConv(5, 3, heads=2)
    attention = [(ours.attend_source, theirs.att_src), (ours.attend_target, theirs.att_dst)]
    return ours, theirs, [(ours.project.weight, theirs.lin.weight), (ours.bias, theirs.bias), *attention]


@pytest.mark.parametrize("edges", ["repeated", "weighted", "none"])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-11)])
@pytest.mark.parametrize("name", ["gcn", "sage", "pool", "gat"])
def test_a_layer_equals_pygs(name, dtype, tolerance, sparse, edges):
    rng = np.random.default_rng(0)

    def drawn(*shape):
        return torch.tensor(rng.normal(size=shape), dtype=dtype)

    ours, theirs, pairs = twins(name)
    ours.to(dtype), theirs.to(dtype)
    for mine, other in pairs:
        mine.data = drawn(*mine.shape)
        other.data = mine.data.clone().view_as(other)
    # Directed, with the last two nodes isolated. PyG gets an edge of weight w as w edges.
    index = torch.from_numpy(rng.integers(NODES - 2, size=(2, 0 if edges == "none" else 40)))
    index = index[:, index[0] != index[1]]
    weight = torch.from_numpy(rng.integers(1, 4 if edges == "weighted" else 2, index.shape[1]))
    x, direction = drawn(NODES, 5).relu(), drawn(NODES, 6)
    their_x, our_x = x.clone().requires_grad_(), x.clone().requires_grad_()
    features = SparseMatrix.from_scipy(scipy.sparse.csr_array(x.numpy()), dtype) if sparse else our_x

    found = ours(features, Graph.from_edge_index(index, NODES, weight.to(dtype), dtype), ONE_MACHINE)
    expected = theirs(their_x, index.repeat_interleave(weight, dim=1))
    for output in (found, expected):
        (output * direction).sum().backward()
    gradients = [(mine.grad, other.grad.view_as(mine)) for mine, other in pairs + [(our_x, their_x)] * (not sparse)]
    for mine, other in [(found, expected), *gradients]:
        torch.testing.assert_close(mine, other, atol=tolerance, rtol=tolerance)


def test_the_lstm_layer_equals_pygs_where_pyg_does_not_pad():
    torch.manual_seed(0)
    ours, theirs = SAGELSTMLayer(5, 6, root_weight=True, inner=5).double(), SAGEConv(5, 6, aggr="lstm").double()
    theirs.aggr_module.lstm.load_state_dict(ours.lstm.state_dict())
    ours.narrow.weight.data = torch.eye(5).double()
    theirs.lin_l.weight, theirs.lin_l.bias, theirs.lin_r.weight = ours.project.weight, ours.bias, ours.root.weight
    x = torch.randn(NODES, 5, dtype=torch.float64, requires_grad=True)
    lists = [torch.randperm(NODES)[: node % 5].sort().values for node in range(NODES)]
    edges = [torch.stack([sources, torch.full_like(sources, node)]) for node, sources in enumerate(lists)]

    found = ours(x, Graph.from_edge_index(torch.cat(edges, dim=1), NODES, dtype=torch.float64), ONE_MACHINE)
    # Given one node's edges at a time, PyG has no longer list to pad them to.
    expected = torch.stack(
        [theirs(x, one)[node] if one.numel() else ours.root(x[node]) + ours.bias for node, one in enumerate(edges)]
    )
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(one.square().sum(), x) for one in (found, expected)))


def test_a_sparse_product_has_the_numerical_gradient_in_both_factors():
    rng = np.random.default_rng(0)
    matrix = SparseMatrix.from_scipy(scipy.sparse.csr_array(rng.normal(size=(4, 6)).clip(0)), torch.float64)
    factors = matrix.values.clone().requires_grad_(), torch.tensor(rng.normal(size=(6, 3)), requires_grad=True)
    assert torch.autograd.gradcheck(lambda values, dense: matrix.with_values(values) @ dense, factors)
