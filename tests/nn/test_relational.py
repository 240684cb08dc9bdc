import numpy as np
import pytest
import torch
from torch_geometric.nn import RGCNConv

from fedweave.nn import Context, Graph
from fedweave.nn.layers import RelationalLayer


@pytest.mark.parametrize("bases", [None, 2])
def test_outputs_and_gradients_equal_pygs(bases):
    rng = np.random.default_rng(0)
    (source, target), relation = rng.integers(9, size=(2, 60)), rng.integers(4, size=60)
    ours, theirs = RelationalLayer(5, 3, 5, bases).double(), RGCNConv(5, 3, 5, num_bases=bases).double()
    theirs.weight.data = ours.project.weight.data.view(-1, 3, 5).transpose(1, 2).contiguous()
    theirs.root.data = ours.root.weight.data.T.clone()
    if bases:
        theirs.comp.data = ours.mix.data.clone()
    x = torch.from_numpy(rng.normal(size=(10, 5)))
    found = ours(x, Graph.from_typed_edges(source, target, relation, 10, dtype=torch.float64), Context())
    expected = theirs(x, torch.from_numpy(np.stack([source, target])), torch.from_numpy(relation))
    torch.testing.assert_close(found, expected)
    (found.square().sum() + expected.square().sum()).backward()
    torch.testing.assert_close(ours.project.weight.grad.view(-1, 3, 5).transpose(1, 2), theirs.weight.grad)
    if bases:
        torch.testing.assert_close(ours.mix.grad, theirs.comp.grad)
