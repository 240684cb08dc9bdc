"""Training without an aggregator."""

from collections import defaultdict

import kit
import numpy as np
import pytest
from torch import nn
from training.federations import linear_gradient, standardised, without

import fedweave
from fedweave.names import COORDINATOR
from fedweave.store.model import load_model, model_path
from fedweave.training.gossip import NEIGHBOUR_WEIGHTS


@pytest.mark.parametrize(
    "tables",
    [
        {"privacy": {"cross_edges": "scores", "folds": 2}},
        {"privacy": {"cross_edges": "exact"}},
        {"training": {"local_steps": 2}},
        {"model": {"name": "nodeformer"}, "privacy": {"attention": "global"}},
    ],
)
def test_peers_end_with_the_coordinators_result(tmp_path, tables):
    keys, receivers = kit.job(kit.toy(60).parties(), **tables), set()
    keys["training"]["rounds"] = 3
    central = fedweave.run(keys, tmp_path / "central")
    peers = fedweave.run(keys | {"topology": "peers"}, tmp_path / "peers", observer=lambda to, *_: receivers.add(to))
    assert (peers.model_version, peers.curves) == (central.model_version, central.curves)
    assert np.array_equal(kit.scores(tmp_path / "peers"), kit.scores(tmp_path / "central"))
    assert receivers == set("abc")
    assert {one.kind for party in peers.parties.values() for one in party.disclosed if one.to == COORDINATOR} == {
        "sealed"
    }


def gossip(toy, pairs, out=None, **training):
    """The result, and by sender and receiver the weights of each round."""
    sent = defaultdict(list)

    def keep(receiver, sender, message):
        if message.tag == NEIGHBOUR_WEIGHTS:
            sent[sender + receiver].append(message.payload["weights"])

    training = {"rounds": 3, "local_steps": 1, "peer_graph": list(map(list, pairs)), "dtype": "float64"} | training
    keys = kit.job(toy.parties(), topology="peers", model={"name": nn.Linear}, training=training)
    return fedweave.run(keys, out, observer=keep), sent


def test_gossip_reaches_neighbours_only_and_mixes_by_the_metropolis_matrix(tmp_path):
    toy, pairs = without(kit.toy(100, parties=5), "val", "abcde"), ["ab", "bc", "bd", "de", "ba"]
    training = {"optimizer": "sgd", "learning_rate": 0.5, "class_weight": "none", "validation": 0.0}
    _, sent = gossip(toy, pairs, tmp_path / "run", **training)
    assert set(sent) == {*pairs, *(pair[::-1] for pair in pairs)}

    adjacency = np.array([[one + other in sent for other in "abcde"] for one in "abcde"])
    mixing = adjacency / (1 + np.maximum.outer(adjacency.sum(axis=0), adjacency.sum(axis=0)))
    mixing += np.diag(1 - mixing.sum(axis=1))
    rounds = np.stack([sent[pair] for pair in ("ab", "ba", "cb", "db", "ed")], axis=1)
    x, y, train = standardised(toy.nodes), toy.nodes.label.to_numpy(), (toy.nodes.split == "train").to_numpy()
    for number in (0, 1):
        for name, mixed, found in zip("abcde", mixing @ rounds[number], rounds[number + 1], strict=True):
            rows = train & (toy.owner == name)
            np.testing.assert_allclose(found, mixed - 0.5 * 5 * linear_gradient(mixed, x[rows], y[rows]) / train.sum())
    for name in "abcde":
        weights = load_model(model_path(tmp_path / "run", name)).weights
        np.testing.assert_allclose(
            np.append(weights["module.weight"], weights["module.bias"]), rounds[-1].mean(axis=0), atol=1e-10
        )


@pytest.mark.parametrize(("pairs", "learners"), [(["ab", "bc"], "bc"), (["ab", "bc", "cd", "de"], "b")])
def test_a_peer_that_has_seen_all_other_models_learns_the_last_from_the_mean(pairs, learners):
    result, _ = gossip(kit.toy(100, parties=len(pairs) + 1), pairs)
    assert "".join(one.to for one in result.parties["a"].disclosed if one.kind == "update") == learners


def test_a_peer_without_labels_only_mixes():
    _, sent = gossip(without(kit.toy(60), "train", "a"), ["ab", "bc"], weight_decay=0.01)
    np.testing.assert_allclose(sent["ab"][1], (2 * sent["ab"][0] + sent["ba"][0]) / 3)
