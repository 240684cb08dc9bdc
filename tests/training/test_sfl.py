"""Personal models by aggregation along a graph of the parties."""

import kit
import numpy as np
import pandas as pd
import pytest
from training import loop_bench as bench

import fedweave
from fedweave.errors import InputError
from fedweave.training import stages
from fedweave.training.sfl import mixing_matrix, similarity_graph


@pytest.mark.parametrize("hops", [1, 2])
def test_rounds_follow_the_dense_formula_and_the_ledger_tells_of_single_updates(hops, monkeypatch):
    monkeypatch.setattr(bench, "train_party", stages.take_part)
    monkeypatch.setattr(bench, "train_coordinator", stages.coordinate)
    pairs = [["a", "b"], ["b", "c"], ["d", "e"]]
    played = bench.run(bench.job({"strategy": "sfl", "peer_graph": pairs, "proximal": 0.5, "hops": hops, "rounds": 3}))
    shares = np.array(list(bench.SHARE.values()))
    graph = (
        np.array([[one == other or sorted([one, other]) in pairs for other in "abcdef"] for one in "abcdef"]) * shares
    )
    mixing, shared = np.linalg.matrix_power(graph / graph.sum(axis=1)[:, None], hops), played.weights()[0]
    personal = np.tile(shared, (6, 1))
    for _ in range(3):
        trained = [
            own + bench.moved(party, own, lambda y, own=own, shared=shared: 0.5 * (y - own) + 0.5 * (y - shared))
            for party, own in zip("abcdef", personal, strict=True)
        ]
        personal = mixing @ trained
        shared = shares @ personal
    finals = [order for _, order in played.orders("final")]
    np.testing.assert_allclose([order["personal parameters"] for order in finals], personal, atol=1e-12)
    np.testing.assert_allclose(finals[0]["parameters"], shared, atol=1e-12)
    assert played.told("a", "update") >= {"coordinator", "b"}


def test_models_that_differ_by_chance_get_the_plain_mean():
    graph = similarity_graph(np.random.default_rng(0).normal(size=(8, 5000)))
    np.testing.assert_allclose(mixing_matrix(graph, np.full(8, 1 / 8), 1), 1 / 8, rtol=0.1)


def opposed(**training):
    """In parties a to c a class means the opposite of what it does in d to f. Party g has no training rows."""
    rng, parties = np.random.default_rng(0), {}
    for index, name in enumerate("abcdefg"):
        table = pd.DataFrame(rng.normal(size=(130, 12))).add_prefix("x")
        split = ["test" if name == "g" else "train"] * 20 + ["val"] * 10 + ["test"] * 100
        label = ((table.sum(axis=1) > 0) == (index < 3)).astype(int)
        parties[name] = {"table": table.assign(id=[f"{name}{row}" for row in range(130)], label=label, split=split)}
    training = {"strategy": "sfl", "rounds": 6, "local_steps": 4, "optimizer": "sgd", "learning_rate": 0.5} | training
    return {"task": "classification", "parties": parties, "model": {"name": "linear"}, "training": training}


@pytest.mark.slow
def test_the_learned_graph_finds_the_groups_and_each_party_keeps_its_personal_model(tmp_path):
    result = fedweave.run(opposed(), tmp_path / "run", compare=True)
    mixing = np.array(result.details["client_graph"]["mixing"])
    assert min(mixing[:3, :3].sum(), mixing[3:6, 3:6].sum()) > 2.9
    np.testing.assert_allclose(mixing[6], [*[1 / 6] * 6, 0], atol=1e-4)
    accuracy = {arm: test["accuracy"] for arm, test in result.test.items()}
    assert accuracy["federated"] > accuracy["alone"] + 0.03 > accuracy["pooled"] + 0.1
    fedweave.predict(tmp_path / "run", opposed(), tmp_path / "scores")
    np.testing.assert_allclose(kit.scores(tmp_path / "scores"), kit.scores(tmp_path / "run"), atol=1e-6)
    assert "Personal models" in (tmp_path / "run" / "report.html").read_text()


def test_a_stopped_run_resumes_with_its_personal_models(tmp_path):
    def stop(title, done, total):
        if title == "training" and done == 2:
            raise KeyboardInterrupt

    keys = opposed(rounds=3, validation=0.0, checkpoint_every=1)
    with pytest.raises(KeyboardInterrupt):
        fedweave.run(keys, tmp_path / "resumed", progress=stop)
    fedweave.run(keys, tmp_path / "resumed", resume=True)
    fedweave.run(keys, tmp_path / "whole")
    np.testing.assert_array_equal(kit.scores(tmp_path / "resumed"), kit.scores(tmp_path / "whole"))


@pytest.mark.parametrize(
    ("training", "tables", "message"),
    [
        ({}, {"privacy": {"secure_aggregation": True}}, "which masks hide"),
        ({}, {"privacy": {"cross_edges": "scores"}}, "one model at all parties"),
        ({}, {"topology": "peers"}, "every peer would get every model"),
        ({"parties_per_round": 3}, {}, "needs every party"),
        ({"peer_graph": [["a", "z"]]}, {}, "two different parties"),
        ({"strategy": "fedavg", "hops": 2}, {}, "training.hops: only"),
    ],
)
def test_what_cannot_go_with_it_is_refused(training, tables, message):
    with pytest.raises(InputError, match=message):
        bench.job({"strategy": "sfl"} | training, **tables)
