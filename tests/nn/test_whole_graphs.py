"""GIN against PyG, and the generator's decisions against the graphs that they draw."""

import itertools

import networkx
import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.nn import GINConv, GINEConv

from fedweave.features.generation.model import Alphabet, Generator, Growth, breadth_first, decisions
from fedweave.nn import Context, Graph
from fedweave.nn.layers import GINELayer, GINLayer

EDGES = torch.tensor([[0, 1, 1, 2, 3, 3], [1, 0, 2, 1, 0, 0]])


def test_gin_layers_equal_pygs():
    torch.manual_seed(0)
    x, edge_attr = torch.randn(5, 4), torch.randn(6, 3)
    ours = GINLayer(4, 2, hidden=6)
    theirs = GINConv(nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 2)), eps=0.3)
    ours.epsilon.data.fill_(0.3)
    ours.project.weight, ours.bias, ours.output = theirs.nn[0].weight, theirs.nn[0].bias, theirs.nn[2]
    torch.testing.assert_close(ours(x, Graph.from_edge_index(EDGES, 5), Context()), theirs(x, EDGES))

    ours = GINELayer(4, 3)
    theirs = GINEConv(ours.mix, edge_dim=3)
    theirs.lin = ours.edge
    torch.testing.assert_close(ours(x, EDGES, edge_attr), theirs(x, EDGES, edge_attr))


@pytest.mark.parametrize("density", [0.0, 0.15, 0.5, 1.0])
def test_the_decisions_of_a_graph_draw_it_again(density):
    rng, alphabet, graphs = np.random.default_rng(0), Alphabet(3, 2), []
    for size in (1, 2, 5, 9, 12):
        upper = np.triu((rng.random((size, size)) < density) * rng.integers(1, 3, (size, size)), 1)
        order = breadth_first(upper + upper.T)
        graphs.append((rng.integers(3, size=size), (upper + upper.T)[order][:, order]))
    counts, _, forms, choices = decisions(alphabet, graphs)
    assert alphabet.allowed()[forms, choices].all()
    scripts, growth = [iter(one) for one in np.split(choices, counts.cumsum()[:-1])], Growth(alphabet, len(graphs), 13)
    growth.run(lambda which, *_: np.array([next(scripts[index]) for index in which]))
    for index, (kinds, adjacency) in enumerate(graphs):
        size = growth.sizes[index]
        np.testing.assert_array_equal(growth.kinds[index, :size].argmax(axis=1), kinds)
        np.testing.assert_array_equal(growth.edges[index, :size, :size], np.tril(adjacency))
        distances = networkx.floyd_warshall_numpy(networkx.from_numpy_array(adjacency > 0))
        np.testing.assert_array_equal(np.tril(growth.distances[index, :size, :size]), np.tril(distances.clip(max=8)))


def test_graphs_are_sampled_as_often_as_their_likelihood_says():
    torch.manual_seed(0)
    alphabet = Alphabet(2, 1)
    model, draws = Generator(alphabet, 8, 1, 0.0), 4000
    growth = model.sample(draws, 3, np.random.default_rng(0))
    for first, second, linked in itertools.product((0, 1), repeat=3):
        graph = np.array([first, second]), np.array([[0, linked], [linked, 0]])
        _, packed, forms, choices = decisions(alphabet, [graph])
        features = torch.from_numpy(np.unpackbits(packed, axis=1)).float()
        owners = torch.zeros(len(forms), dtype=torch.long)
        chance = (-model(features, torch.tensor(forms).long(), torch.tensor(choices).long(), owners, 1)).exp().item()
        same = (growth.kinds[:, :2].argmax(axis=2) == graph[0]).all(axis=1) & (growth.edges[:, 1, 0] == linked)
        assert (same & (growth.sizes == 2)).sum() == pytest.approx(chance * draws, abs=4 * (chance * draws) ** 0.5)
