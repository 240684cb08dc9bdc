"""NodeFormer on one machine, against the literal formulas and against dense attention."""

import copy

import pytest
import scipy.sparse
import torch
from safetensors.torch import load, save
from torch.nn.functional import cross_entropy

from fedweave.nn import (
    Graph,
    NodeFormer,
    NodeFormerLayer,
    SparseMatrix,
    learned_graph,
    node_batches,
    predict_streamed,
)
from fedweave.nn.nodeformer import kernels, relations
from fedweave.nn.nodeformer.layer import Randomness, orthogonal_projection
from fedweave.nn.nodeformer.literal import LiteralGraph, literal_features, literal_forward, literal_layer

NODES = 41
PLAIN = {"edge_loss": 1.0, "activation": False, "heads": 2, "random_features": 11, "samples": 3, "orders": 2}


def problem(nodes=NODES, dtype=torch.float64, **settings):
    """A model, features, directed edges with repeats and loops, and labels."""
    torch.manual_seed(0)
    model = NodeFormer(6, 8, 3, **{**PLAIN, **settings}).to(dtype)
    x = torch.randn(nodes, 6, dtype=dtype)
    return model, x, torch.randint(nodes, (2, 2 * nodes)), torch.randint(3, (nodes,))


def sparse(x):
    return SparseMatrix.from_scipy(scipy.sparse.csr_array(x.numpy()), x.dtype)


def gradients(model, loss):
    return torch.autograd.grad(loss, list(model.parameters()), allow_unused=True, materialize_grads=True)


def both_forms(model, x, edges, labels):
    """Logits, edge loss and gradients: first of the tuned form, then of the literal one."""
    logits = model(x, edges)
    tuned = logits, model.extra_loss(), gradients(model, cross_entropy(logits, labels) + model.extra_loss())
    model.step = 0
    graph = None if edges is None else LiteralGraph(edges, len(labels), model.layers[0].orders, x.dtype)
    logits, edge_loss = literal_forward(model, x, graph)
    return tuned, (logits, edge_loss, gradients(model, cross_entropy(logits, labels) + edge_loss))


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(kernels, "CPU_CHUNK", 500)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("with_graph", [True, False])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"heads": 1, "orders": 1, "bias_transform": "sigmoid", "activation": True, "jumping_knowledge": True},
        {
            "orders": 3,
            "num_layers": 3,
            "temperature": 1.0,
            "random_features": 5,
            "bias_transform": "identity",
        },
        {"orders": 0},
        {"samples": 0, "edge_loss": 0.0},
        {"attention": "off"},
    ],
    ids=str,
)
def test_outputs_and_gradients_equal_the_formulas(settings, with_graph, training):
    model, x, edges, labels = problem(**settings)
    tuned, literal = both_forms(model.train(training), x, edges if with_graph else None, labels)
    torch.testing.assert_close(tuned, literal, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("bfloat16, tolerance", [(False, 1e-5), (True, 2e-2)])
def test_lower_precisions_stay_near_the_formulas(bfloat16, tolerance):
    tuned, literal = both_forms(*problem(dtype=torch.float32, bfloat16=bfloat16))
    assert tuned[0].dtype == torch.float32
    for ours, theirs in ((tuned[:1], literal[:1]), (tuned[2], literal[2])):
        ours, theirs = (torch.cat([part.flatten() for part in parts]) for parts in (ours, theirs))
        error = (ours - theirs).norm() / theirs.norm()
        assert error < tolerance
        assert (error > 1e-5) == bfloat16


@pytest.mark.parametrize("dtype, temperature", [(torch.float32, 0.25), (torch.float64, 0.1)])
def test_leaving_out_negligible_keys_costs_only_rounding(monkeypatch, dtype, temperature):
    monkeypatch.undo()
    kept, contributors = [], kernels.contributors
    monkeypatch.setattr(kernels, "contributors", lambda *rows: kept.append(contributors(*rows)) or kept[-1])
    tuned, literal = both_forms(*problem(4000, dtype, heads=1, samples=2, temperature=temperature))
    assert kept and all(needed.any(1).sum() < 2000 for needed in kept)
    torch.testing.assert_close(tuned, literal, rtol=0, atol=200 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("temperature", [0.05, 0.25, 1.0])
def test_the_keys_left_out_hold_less_of_any_sum_than_rounding_loses(temperature):
    torch.manual_seed(0)
    keys = (2 * torch.randn(3000, 2, 7)).softmax(0)
    noise = (Randomness(0, 0, 0).gumbel((2, 3, 3000), keys) / temperature).softmax(2)
    terms = torch.einsum("hkn,nhm->hkmn", noise.double(), keys.double())
    needed = kernels.contributors(keys, noise, terms.sum(3).float())
    left_out = (terms * ~needed[:, :, None]).sum(3) / terms.sum(3)
    assert left_out.max() < torch.finfo(torch.float32).eps / 2
    assert (needed.float().mean() < 0.5) == (temperature < 1)


@pytest.mark.parametrize("temperature, together", [(0.05, False), (1.0, True)])
def test_samples_summed_together_or_one_by_one_equal_the_formulas(monkeypatch, temperature, together):
    groups, grouped = [], kernels._groups
    monkeypatch.setattr(kernels, "_groups", lambda *rows: groups.extend(grouped(*rows)) or grouped(*rows))
    tuned, literal = both_forms(*problem(100, temperature=temperature, samples=4, random_features=8))
    assert {group.samples == slice(0, 4) for group in groups} == {together}
    torch.testing.assert_close(tuned, literal, rtol=1e-9, atol=1e-10)


def test_elu_equals_torchs_over_the_whole_range():
    z = torch.tensor([[-torch.inf, -200, -17, -1, -1e-4, -1e-9, 0, 1e-9, 1, 200, torch.inf, torch.nan]])
    expected = torch.nn.functional.elu(z)
    torch.testing.assert_close(kernels.Elu.apply(z), expected, rtol=0, atol=2e-7, equal_nan=True)


@pytest.mark.parametrize("nodes, num_edges", [(1, 0), (1, 2), (5, 0)])
def test_one_node_and_no_edges(nodes, num_edges):
    model, x, edges, labels = problem(nodes)
    torch.testing.assert_close(*both_forms(model, x, edges[:, :num_edges], labels))


def test_sparse_features_and_a_graph_object_change_nothing():
    model, x, edges, labels = problem()
    x = x.relu()
    expected, _ = both_forms(model, x, edges, labels)
    model.step = 0
    graph = Graph.from_edge_index(edges, NODES, dtype=x.dtype)
    logits = model(sparse(x), graph)
    loss = cross_entropy(logits, labels) + model.extra_loss()
    torch.testing.assert_close((logits, model.extra_loss(), gradients(model, loss)), expected)
    assert model.extra_loss_count(graph) == len({*zip(*edges.tolist(), strict=True), *((u, u) for u in range(NODES))})
    assert model.extra_loss_count(None) == 0


def test_attention_approaches_dense_softmax(monkeypatch):
    monkeypatch.undo()
    errors = []
    for random_features in (16, 1024, 65_536):
        torch.manual_seed(0)
        layer = NodeFormerLayer(8, random_features=random_features).double().eval()
        z = torch.randn(30, 8, dtype=torch.float64) * 0.3
        weights = (layer.query(z) @ layer.key(z).T / (0.25 * 8**0.5)).softmax(1)
        dense = layer.output(weights @ layer.value(z))
        errors.append((layer(z) - dense).norm() / (dense - dense.mean(0)).norm())
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 0.1  # Ignoring the queries would score 1 or more.


def test_projection_rows_are_orthogonal_and_standard_normal():
    projection = orthogonal_projection(40_002, 4, torch.Generator().manual_seed(0))
    gram = projection[4:8] @ projection[4:8].T
    torch.testing.assert_close(gram, gram.diag().diag())
    assert projection[::4].mean(0).abs().max() < 0.04
    assert (projection.T.cov() - torch.eye(4)).abs().max() < 0.03
    assert projection.pow(4).mean() == pytest.approx(3, abs=0.1)


def test_noise_is_standard_gumbel():
    noise = Randomness(0, 0, 0).gumbel((50_000, 1, 2), torch.empty(0))
    assert noise.mean() == pytest.approx(0.5772, abs=0.02)
    assert noise.var() == pytest.approx(torch.pi**2 / 6, abs=0.05)


def test_draws_are_private_and_advance_with_the_step():
    model, x, edges, _ = problem()
    state = torch.get_rng_state()
    first, second = model(x, edges), model(x, edges)
    assert torch.equal(state, torch.get_rng_state())
    assert not torch.allclose(first, second)

    twin = copy.deepcopy(model)
    twin.step = 1
    assert torch.equal(twin(x, edges), second)
    twin.step = model.step
    twin.seed_noise(7)
    ours, theirs, next_layer = (layer.draw(x) for layer in (model.layers[0], *twin.layers))
    assert torch.equal(ours[0], theirs[0])
    assert not torch.equal(ours[1], theirs[1])
    assert not torch.equal(ours[0], next_layer[0])


def test_evaluation_repeats_and_survives_saving():
    model, x, edges, _ = problem(seed=1, dropout=0.5)
    before = model.eval()(x, edges)
    model.train()(x, edges)
    assert torch.equal(model.eval()(x, edges), before)
    assert model.extra_loss() == 0
    other = NodeFormer(6, 8, 3, **PLAIN, seed=2).double().eval()
    other.load_state_dict(load(save(model.state_dict())))
    assert torch.equal(other(x, edges), before)


@pytest.mark.parametrize("temperature, gain", [(0.01, 1), (0.25, 30)])
def test_extreme_exponents_stay_finite_in_float32(temperature, gain):
    model, x, edges, labels = problem(dtype=torch.float32, temperature=temperature)
    for layer in model.layers:
        layer.key.weight.data *= gain
        layer.query.weight.data *= gain
    loss = cross_entropy(model(x, edges), labels) + model.extra_loss()
    assert all(part.isfinite().all() for part in (loss, *gradients(model, loss)))


@pytest.mark.parametrize("batch", [None, torch.arange(300) // 4])
def test_nothing_large_is_saved_for_the_backward_pass(batch):
    model, x, _, _ = problem(300, heads=1, samples=8, random_features=16)
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
        model(x, torch.randint(300, (2, 3000)), batch=batch)
    assert max(sizes) <= 300 * 16


@pytest.mark.parametrize("training", [True, False])
def test_a_batch_of_graphs_equals_each_graph_alone(training):
    model, x, edges, labels = problem()
    model.train(training)
    batch = torch.tensor([0] * 1 + [2] * 5 + [3] * 7 + [4] * 8 + [9] * 20)[torch.randperm(NODES)]
    edges = edges[:, batch[edges[0]] == batch[edges[1]]]
    noise = torch.randn(NODES, 2, 3)
    model.set_noise_hook(lambda step, layer: noise)
    logits = model(x, edges, batch=batch)
    loss = cross_entropy(logits, labels) + model.extra_loss()

    expected, edge_sum, edge_count = torch.zeros_like(logits), 0, 0
    for number in batch.unique():
        inside = batch == number
        graph = LiteralGraph((inside.cumsum(0) - 1)[edges[:, inside[edges[0]]]], int(inside.sum()), 2, x.dtype)
        model.step = 0
        model.set_noise_hook(lambda step, layer, inside=inside: noise[inside])
        expected[inside], edge_loss = literal_forward(model, x[inside], graph)
        edge_sum, edge_count = edge_sum + edge_loss * len(graph.targets), edge_count + len(graph.targets)
    expected_loss = cross_entropy(expected, labels) + edge_sum / edge_count
    torch.testing.assert_close((logits, loss), (expected, expected_loss))
    torch.testing.assert_close(gradients(model, loss), gradients(model, expected_loss))


def test_higher_orders_are_built_in_blocks_and_refused_when_dense(monkeypatch):
    monkeypatch.setattr(relations, "DENSE_PAIRS", 0)
    model, x, edges, labels = problem(200, orders=3)
    torch.testing.assert_close(*both_forms(model, x, edges, labels))
    spokes = torch.stack([torch.arange(200), torch.zeros(200, dtype=torch.long)])
    with pytest.raises(ValueError, match="too dense; use orders=1"):
        model(x, torch.cat([spokes, spokes.flip(0)], dim=1))


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"heads must be at least 1, not 0; attention must be .* not 'all'"):
        NodeFormer(6, 8, 3, heads=0, attention="all")
    model, x, edges, _ = problem()
    with pytest.raises(ValueError, match="41 nodes, but the features have 40 rows"):
        model(x[1:], Graph.from_edge_index(edges, NODES))
    with pytest.raises(ValueError, match="batch must have shape"):
        model(x, batch=torch.zeros(3, dtype=torch.long))
    with pytest.raises(ValueError, match="positive batch_size or num_batches"):
        node_batches(x, edges, generator=torch.Generator())
    with pytest.raises(ValueError, match="learns no graph"):
        learned_graph(problem(attention="off")[0], x)


@pytest.mark.parametrize("chunk_size", [1, 7, 100])
@pytest.mark.parametrize(
    "settings", [{}, {"jumping_knowledge": True, "activation": True}, {"attention": "off"}], ids=str
)
def test_streamed_prediction_equals_the_formulas(settings, chunk_size):
    model, x, edges, _ = problem(dropout=0.5, **settings)
    x = x.relu()
    streamed = predict_streamed(model, sparse(x), edges, chunk_size=chunk_size)
    without_graph = predict_streamed(model, x, chunk_size=chunk_size)
    assert model.training
    model.eval()
    torch.testing.assert_close(streamed, literal_forward(model, x, LiteralGraph(edges, NODES, 2, x.dtype))[0])
    torch.testing.assert_close(without_graph, literal_forward(model, x, None)[0])


def test_learned_graph_is_the_top_of_the_dense_attention():
    model, x, edges, _ = problem()
    found = learned_graph(model, x, edges, k=4, chunk_size=9)
    first, last = model.eval().layers
    z = model.embed(x)
    z = model.norms[1](z + literal_layer(first, z, LiteralGraph(edges, NODES, 2, x.dtype))[0])
    kernel = torch.einsum("uhm,vhm->huv", *literal_features(last, z, last.projection))
    weights, sources = (kernel / kernel.sum(2, keepdim=True)).mean(0).fill_diagonal_(0).topk(4)
    assert torch.equal(found.edge_index, torch.stack([sources.flatten(), torch.arange(NODES).repeat_interleave(4)]))
    torch.testing.assert_close(found.weight, weights.flatten())


@pytest.mark.parametrize("make_sparse", [False, True])
def test_mini_batches_cover_the_nodes_with_their_induced_edges(make_sparse):
    _, x, edges, _ = problem()
    x, chosen = x.relu(), torch.arange(NODES) % 4 > 0
    adjacency = torch.zeros(NODES, NODES).index_put_((edges[1], edges[0]), torch.tensor(1.0), accumulate=True)
    generator = torch.Generator().manual_seed(0)
    batches = list(
        node_batches(sparse(x) if make_sparse else x, edges, batch_size=12, nodes=chosen, generator=generator)
    )
    assert [len(batch.nodes) for batch in batches] == [10, 10, 10]
    assert torch.equal(torch.cat([batch.nodes for batch in batches]).sort().values, chosen.nonzero()[:, 0])
    for batch in batches:
        assert torch.equal(batch.x.to_dense(), x[batch.nodes])
        assert torch.equal(batch.graph.adjacency.to_dense().float(), adjacency[batch.nodes][:, batch.nodes])


def test_more_batches_than_nodes_gives_empty_ones_that_still_train():
    model, x, edges, _ = problem(2)
    batches = list(node_batches(sparse(x), edges, num_batches=3, generator=torch.Generator().manual_seed(0)))
    assert [len(batch.nodes) for batch in batches] == [1, 1, 0]
    loss = model(batches[2].x, batches[2].graph).sum() + model.extra_loss()
    assert not any(part.any() for part in gradients(model, loss))
