"""Federated training against pooled training, and pooled training against PyG."""

import kit
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch_geometric.nn import GCNConv
from training.federations import Orders, federate, standardised, without

import fedweave
from fedweave.errors import DivergenceError
from fedweave.names import COORDINATOR
from fedweave.nn import GNN, GCNLayer
from fedweave.store.model import load_model, model_path

PRECISE = {"dtype": "float64", "rounds": 6}


def gap_to_pooled(keys, out):
    fedweave.run(keys, out, compare=True)
    return np.abs(kit.scores(out) - kit.scores(out / "pooled")).max()


def awkward_parties():
    """Weighted edges, of which some are listed by one side only. c has no labels, and d no cross edges."""
    toy, rng = kit.toy(80, parties=4), np.random.default_rng(0)
    in_d = toy.edges.isin(toy.nodes.id[toy.owner == "d"].tolist())
    toy.edges = toy.edges[in_d.src == in_d.dst].assign(w=lambda edges: rng.uniform(0.5, 3, len(edges)))
    parties = toy.parties()
    parties["a"]["edges"] = parties["a"]["edges"][::2]
    parties["c"]["nodes"] = parties["c"]["nodes"].assign(label=np.nan)
    return parties


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("name", ["gcn", "sage", "gat", "mlp"])
def test_exact_equals_pooled(tmp_path, name, directed):
    keys = kit.job(
        awkward_parties(),
        data={"weight": "w", "directed": directed},
        model={"name": name, "dropout": 0.0},
        training=PRECISE,
        privacy={"cross_edges": "exact"},
    )
    assert gap_to_pooled(keys, tmp_path / "run") < 1e-6


def test_pooled_and_exact_equal_a_pyg_loop_on_the_whole_graph(tmp_path):
    toy, orders = without(kit.toy(90), "val", "abc"), Orders()
    parties = toy.parties()
    # Every edge that a leaves out is still listed by its other side.
    parties["a"]["edges"] = toy.edges[toy.edges.isin(parties["a"]["nodes"].id.tolist()).all(axis=1)]
    keys = kit.job(
        parties,
        model={"dropout": 0.0, "root_weight": False},
        training=PRECISE | {"weight_decay": 0.01, "class_weight": "none", "validation": 0.0},
        privacy={"cross_edges": "exact"},
    )
    fedweave.run(keys, tmp_path / "run", compare=True, observer=orders)

    initial = GNN([GCNLayer(4, 8), GCNLayer(8, 3)]).double()
    nn.utils.vector_to_parameters(torch.tensor(orders[0]["parameters"]), initial.parameters())
    first, second = convolutions = nn.ModuleList([GCNConv(4, 8), GCNConv(8, 3)]).double()
    for theirs, ours in zip(convolutions, initial.layers, strict=True):
        theirs.lin.weight.data = ours.project.weight.data.clone()
    index = torch.tensor(np.stack([pd.Index(toy.nodes.id).get_indexer(toy.edges[end]) for end in ("src", "dst")]))
    index, x = torch.cat([index, index.flip(0)], dim=1), torch.tensor(standardised(toy.nodes))
    y, train = torch.tensor(toy.nodes.label.to_numpy()), torch.tensor((toy.nodes.split == "train").to_numpy())
    optimiser = torch.optim.Adam(convolutions.parameters(), lr=0.01, weight_decay=0.01)
    for _ in range(PRECISE["rounds"]):
        optimiser.zero_grad()
        nn.functional.cross_entropy(second(first(x, index).relu(), index)[train], y[train]).backward()
        optimiser.step()
    expected = second(first(x, index).relu(), index).softmax(dim=1).detach().numpy()[toy.nodes.id.argsort()]
    for folder in ("run", "run/pooled"):
        np.testing.assert_allclose(kit.scores(tmp_path / folder), expected, atol=1e-6)


def test_one_party_equals_pooled(tmp_path):
    keys = kit.job(kit.toy(60, parties=1).parties(), training=PRECISE)
    assert gap_to_pooled(keys, tmp_path / "run") < 1e-9


def test_fedavg_with_one_sgd_step_equals_pooled_however_uneven_the_parties(tmp_path):
    toy = kit.toy(90)
    toy.owner = np.repeat(list("abcd"), [60, 20, 5, 5])
    keys = kit.job(
        without(toy, "train", "d").parties(),
        model={"name": "mlp", "dropout": 0.0},
        training=PRECISE | {"strategy": "fedavg", "local_steps": 1, "optimizer": "sgd", "weight_decay": 0.01},
    )
    assert gap_to_pooled(keys, tmp_path / "run") < 1e-9


@pytest.mark.parametrize(("parties", "cross_edges"), [(4, "drop"), (3, "scores"), (3, "exact")])
def test_the_order_of_arrival_changes_no_bit(parties, cross_edges):
    privacy = {"cross_edges": cross_edges, "folds": 2}
    keys = kit.job(kit.toy(60, parties).parties(), training={"rounds": 3}, privacy=privacy)
    first, second = (
        federate(keys, delays=dict(zip(order, range(4), strict=True))).results for order in ("abcd", "dcba")
    )
    assert first[COORDINATOR].model.version() == second["a"].model.version()
    assert all(
        np.array_equal(*(one[name].fit.prediction.scores for one in (first, second))) for name in keys["parties"]
    )


def test_one_seed_repeats_the_model_but_no_mask():
    keys, runs = kit.job(kit.toy(60).parties(), training={"rounds": 2}), [[], []]
    versions = {
        fedweave.run(keys, observer=lambda to, sender, one, seen=seen: seen.append(one.payload)).model_version
        for seen in runs
    }
    versions.add(fedweave.run(keys | {"privacy": {"secure_aggregation": False}}).model_version)
    words = np.concatenate([payload["vector"] for seen in runs for payload in seen if "vector" in payload])
    assert len(versions) == 1 and len(np.unique(words)) == len(words)
    assert fedweave.run(keys | {"seed": 1}).model_version not in versions


def normalised(in_channels, out_channels):
    return nn.Sequential(nn.BatchNorm1d(in_channels), nn.Linear(in_channels, out_channels))


@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize("local_steps", [1, 3])
def test_buffers_are_averaged_and_no_optimiser_touches_them(tmp_path, local_steps, masked):
    toy = without(kit.toy(90), "val", "abc")
    training = {"rounds": 5, "local_steps": local_steps, "weight_decay": 0.5, "validation": 0.0}
    keys = kit.job(toy.parties(), training=training, privacy={"secure_aggregation": masked})
    fedweave.run(keys, tmp_path / "run", model=normalised)
    weights = load_model(model_path(tmp_path / "run", "a")).weights
    counter = weights["module.0.num_batches_tracked"]
    assert (counter.dtype, counter.shape, counter.item()) == (np.int64, (), 5 * local_steps)
    # Every step moves the running variance a tenth of the way to that of the party's rows.
    x, owners, kept = standardised(toy.nodes), toy.owner[toy.nodes.split == "train"], 0.9 ** (5 * local_steps)
    variance = sum(np.mean(owners == name) * x[toy.owner == name].var(axis=0, ddof=1) for name in "abc")
    np.testing.assert_allclose(weights["module.0.running_var"], kept + (1 - kept) * variance, rtol=1e-5)
    assert np.isfinite(kit.scores(tmp_path / "run")).all()


@pytest.mark.parametrize(
    "tables",
    [
        {},
        {"task": "node-regression"},
        {"model": {"layers": 1}},
        {"model": {"layers": 1}, "training": {"optimizer": "sgd"}},
        {"training": {"local_steps": 3}},
        {"privacy": {"cross_edges": "exact"}},
        {"topology": "peers", "training": {"peer_graph": [["a", "b"], ["b", "c"]]}},
        {"topology": "peers", "model": {"layers": 1}, "training": {"peer_graph": [["a", "b"], ["b", "c"]]}},
    ],
)
def test_a_huge_learning_rate_stops_the_run_and_names_round_and_party(tmp_path, tables):
    keys = kit.job(kit.toy(60).parties(), **tables)
    with pytest.raises(DivergenceError, match=r"in round [123] at [abc]: .*learning_rate"):
        fedweave.run(keys, tmp_path / "run", overrides={"training.learning_rate": 1e6})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("count", [2, 6, 20])
def test_a_party_with_one_row_leaves_the_error_finite(count):
    toy = kit.toy(120, parties=count - 1)
    toy.owner[np.argmax(toy.nodes.split == "train")] = "z"
    result = fedweave.run(kit.job(toy.parties(), "node-regression", training={"rounds": 2}))
    assert 0 < result.test["federated"]["rmse"] < 3
