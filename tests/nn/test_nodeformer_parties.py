"""NodeFormer across parties, as threads whose sums are rounded as fixed point rounds them."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.sparse
import torch
from torch.nn.functional import cross_entropy

from fedweave.nn import Context, Graph, NodeFormer, SparseMatrix, node_batches, predict_streamed
from fedweave.nn.nodeformer.kernels import Summary
from fedweave.nn.nodeformer.literal import LiteralGraph, literal_forward

PARTIES = 3


class Collective(torch.autograd.Function):
    @staticmethod
    def forward(ctx, values, forward, backward):
        ctx.way_back = backward
        return forward(values)

    @staticmethod
    def backward(ctx, gradient):
        return ctx.way_back(gradient), None, None


class Party(Context):
    """`own` and `foreign` are node numbers in the pooled graph. `calls` lists each collective."""

    def __init__(self, index, board, barrier, owner, adjacency):
        self.index, self.board, self.barrier, self.num_nodes = index, board, barrier, len(owner)
        self.own = (owner == index).nonzero()[:, 0]
        self.foreign = (adjacency[self.own].any(0) & (owner != index)).nonzero()[:, 0]
        self.columns = torch.cat([self.own, self.foreign])
        block = scipy.sparse.csr_array(adjacency[self.own][:, self.columns].numpy())
        self.graph = Graph(SparseMatrix.from_scipy(block, torch.float64))
        self.calls = []

    def gather(self, name, values):
        self.calls.append((name, values.numel()))
        self.board[self.index] = name, values
        self.barrier.wait()
        names, everyone = zip(*self.board, strict=True)
        self.barrier.wait()
        assert set(names) == {name}
        return torch.stack(everyone)

    def rounded_sum(self, name, values):
        assert values.abs().max() < 2**23 / PARTIES
        return self.gather(name, (values * 2**40).round().long()).sum(0).double() / 2**40

    def route(self, name, rows, sent, wanted):
        table = rows.new_zeros(self.num_nodes, rows.shape[1]).index_copy_(0, sent, rows)
        return self.gather(name, table).sum(0)[wanted]

    def maximum(self, values):
        assert values.isfinite().all() and not values.requires_grad
        return self.gather("maximum", values).amax(0)

    def secure_sum(self, values):
        return Collective.apply(values, lambda v: self.rounded_sum("sum", v), lambda g: self.rounded_sum("sum back", g))

    def exchange(self, rows):
        return Collective.apply(
            rows,
            lambda r: self.route("exchange", r, self.own, self.columns),
            lambda g: self.route("exchange back", g, self.columns, self.own),
        )


def run_parties(role, owner, edges):
    adjacency = torch.zeros(len(owner), len(owner)).index_put_((edges[1], edges[0]), torch.tensor(1.0))
    board, barrier = [None] * PARTIES, threading.Barrier(PARTIES, timeout=30)
    parties = [Party(index, board, barrier, owner, adjacency) for index in range(PARTIES)]
    with ThreadPoolExecutor(PARTIES) as pool:
        return parties, list(pool.map(role, parties))


def problem(nodes=60, **settings):
    torch.manual_seed(0)
    plain = {"heads": 2, "random_features": 10, "samples": 3, "orders": 1, "edge_loss": 1.0}
    model = NodeFormer(6, 8, 3, dropout=0.0, input_dropout=0.0, **{"attention": "global", **plain, **settings})
    x = torch.randn(nodes, 6, dtype=torch.float64)
    return model.double(), x, torch.randint(nodes, (2, 3 * nodes)), torch.randint(PARTIES, (nodes,))


@pytest.mark.parametrize("case", ["ordinary", "no edges or labels", "no nodes", "attention off"])
def test_twenty_steps_equal_pooled_training(case):
    pooled, x, edges, owner = problem(attention="off" if case == "attention off" else "global")
    labels, labelled = torch.randint(3, (len(x),)), torch.rand(len(x)) < 0.7
    if case == "no edges or labels":
        edges, labelled = edges[:, (owner[edges] != 2).all(0)], labelled & (owner != 2)
    if case == "no nodes":
        owner = owner % 2
    noise = -torch.empty(20, 2, len(x), 2, 3, dtype=torch.float64).exponential_().log()
    graph = LiteralGraph(edges, len(x), 1, x.dtype)

    def role(party):
        model, own = copy.deepcopy(pooled), party.own
        model.set_noise_hook(lambda step, layer: noise[step, layer, own])
        optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
        for _ in range(20):
            optimiser.zero_grad()
            logits = model(x[own], party.graph, context=party)[labelled[own]]
            loss = cross_entropy(logits, labels[own][labelled[own]], reduction="sum") / labelled.sum()
            (loss + model.extra_loss() * model.extra_loss_count(party.graph) / len(graph.targets)).backward()
            gradients = [parameter.grad for parameter in model.parameters()]
            summed = party.rounded_sum("update", torch.cat([part.flatten() for part in gradients]))
            for part, total in zip(gradients, summed.split([g.numel() for g in gradients]), strict=True):
                part.copy_(total.view_as(part))
            optimiser.step()
        return model.eval()(x[own], party.graph, context=party)

    parties, results = run_parties(role, owner, edges)
    pooled.set_noise_hook(lambda step, layer: noise[step, layer])
    optimiser = torch.optim.Adam(pooled.parameters(), lr=0.01)
    for _ in range(20):
        optimiser.zero_grad()
        logits, edge_loss = literal_forward(pooled, x, graph)
        (cross_entropy(logits[labelled], labels[labelled]) + edge_loss).backward()
        optimiser.step()
    expected, _ = literal_forward(pooled.eval(), x, graph)
    for party, logits in zip(parties, results, strict=True):
        torch.testing.assert_close(logits, expected[party.own], rtol=0, atol=1e-5)


def calls_of_one_step(nodes, attention):
    model, x, edges, owner = problem(nodes, attention=attention)

    def role(party):
        own = copy.deepcopy(model)
        (own(x[party.own], party.graph, context=party).mean() + own.extra_loss()).backward()

    return run_parties(role, owner, edges[:, owner[edges[0]] == owner[edges[1]]])[0][0].calls


def test_attention_traffic_does_not_grow_with_the_graph():
    small, large = calls_of_one_step(30, "global"), calls_of_one_step(300, "global")
    assert [name for name, _ in small] == 2 * ["maximum", "sum", "exchange"] + 2 * [
        "exchange back",
        "sum back",
    ]
    assert [c for c in small if "exchange" not in c[0]] == [c for c in large if "exchange" not in c[0]]


@pytest.mark.parametrize("attention", ["local", "off"])
def test_other_modes_share_no_attention(attention):
    assert {name for name, _ in calls_of_one_step(30, attention)} == {"exchange", "exchange back"}


def test_streaming_makes_the_same_calls_whatever_the_chunks():
    model, x, edges, owner = problem()
    expected, _ = literal_forward(model.eval(), x, LiteralGraph(edges, len(x), 1, x.dtype))

    def role(party):
        chunk_size = [1, 7, 100][party.index]
        return predict_streamed(model, x[party.own], party.graph, chunk_size=chunk_size, context=party)

    for party, logits in zip(*run_parties(role, owner, edges), strict=True):
        torch.testing.assert_close(logits, expected[party.own], rtol=0, atol=1e-9)
        assert [name for name, _ in party.calls] == 2 * ["maximum", "sum", "exchange"]


def test_huge_and_tiny_totals_keep_their_precision():
    _, _, edges, owner = problem()
    means = torch.randn(PARTIES, 1, 2, 3, 4, dtype=torch.float64)
    log_totals = torch.randn(PARTIES, 1, 2, 3, dtype=torch.float64) + torch.tensor([-200, 0, 40])
    _, (summary, *_) = run_parties(
        lambda p: Summary(means[p.index], log_totals[p.index]).across_parties(p), owner, edges
    )
    expected = (log_totals.softmax(0)[..., None] * means).sum(0), log_totals.logsumexp(0)
    torch.testing.assert_close((summary.means, summary.log_totals), expected, rtol=0, atol=1e-10)


def test_foreign_edges_are_refused_where_the_result_would_not_be_pooled():
    graph = Graph(SparseMatrix.from_scipy(scipy.sparse.eye_array(60, 61, k=1), torch.float64))
    for settings, message in (({"orders": 2}, "need orders=1"), ({"attention": "local"}, "need attention=")):
        model, x, _, _ = problem(**settings)
        with pytest.raises(ValueError, match=message):
            model(x, graph)
        with pytest.raises(ValueError, match=message):
            predict_streamed(model, x, graph)
    with pytest.raises(ValueError, match="edges between parties"):
        node_batches(x, graph, batch_size=10, generator=torch.Generator())
