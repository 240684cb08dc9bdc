"""On every form of graph, the parties' results on shares are those of the same model on the whole graph."""

import kit
import network_kit
import numpy as np
import pytest
import sealed_kit
from sealed_kit import FIVE_KINDS, kinds, on_whole_graph, outputs

import fedweave

MODELS = ["boosted-trees", "linear"]


def _of(toy, task="node-classification", **data):
    return toy.parties(), {"nodes": toy.nodes, "edges": toy.edges}, task, data


def _gaps_and_words():
    toy = kit.toy(240)
    toy.nodes.loc[::5, "x0"] = np.nan
    toy.nodes["city"] = np.where(toy.nodes.x1 > 0, "north", "south")
    return _of(toy)


def _several_labels():
    toy = kit.toy(240)
    toy.nodes["first"] = (toy.nodes.label == 0).astype(int)
    toy.nodes["second"] = (toy.nodes.label == 1).astype("Int64").mask(np.arange(240) % 7 == 0)
    return _of(toy, label=["first", "second"], ignore=["label"])


def _regression():
    toy = kit.toy(240)
    toy.nodes["label"] = 1000 + 50 * toy.nodes.label + toy.nodes.x0
    return _of(toy, "node-regression")


def _weighted():
    toy = kit.toy(240, classes=2)
    toy.edges = toy.edges.drop_duplicates().query("src < dst").reset_index(drop=True)
    toy.edges["amount"] = np.exp(np.random.default_rng(0).normal(12, 1, len(toy.edges)))
    return _of(toy, weight="amount")


def _one_without_labels_and_one_without_cross_edges():
    toy = kit.toy(320, parties=4, classes=2)
    owner = dict(zip(toy.nodes.id, toy.owner, strict=True))
    toy.edges = toy.edges[(toy.edges.src.map(owner) == "d") == (toy.edges.dst.map(owner) == "d")]
    parties, *rest = _of(toy)
    parties["c"]["nodes"] = parties["c"]["nodes"].drop(columns=["label", "split"])
    return parties, *rest


FORMS = {
    "gaps and words": _gaps_and_words,
    "two parties": lambda: _of(kit.toy(160, parties=2, classes=2)),
    "several labels": _several_labels,
    "regression": _regression,
    "directed": lambda: _of(network_kit.payments(240), directed=True),
    "weighted": _weighted,
    "typed": lambda: (network_kit.library_parties(), network_kit.library(), "node-classification", {}),
    "times of nodes": lambda: _of(network_kit.dated_payments(nodes_too=True), directed=True, time="day"),
    "times of edges": lambda: _of(network_kit.dated_payments(nodes_too=False), directed=True, time="day"),
    "bystanders": _one_without_labels_and_one_without_cross_edges,
}


CASES = [
    pytest.param(form, model, marks=() if (place + turn) % 2 else pytest.mark.slow)
    for place, form in enumerate(FORMS)
    for turn, model in enumerate(MODELS)
]


@pytest.mark.parametrize(("form", "model"), CASES)
def test_results_are_those_on_the_whole_graph(tmp_path, form, model):
    parties, whole, task, data = FORMS[form]()
    keys = sealed_kit.job(parties, model, task, data=data, privacy={"min_count": 3})
    result = fedweave.run(keys, tmp_path / "run")
    assert kinds(result) == FIVE_KINDS
    sealed = outputs(tmp_path / "run")
    assert sealed.nunique().max() > 1
    fedweave.predict(tmp_path / "run", keys, tmp_path / "again")
    assert outputs(tmp_path / "again").equals(sealed)
    np.testing.assert_allclose(on_whole_graph(tmp_path / "run", keys, whole, tmp_path / "whole"), sealed)


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_it_learns_what_only_other_parties_nodes_show(tmp_path, model):
    one_hop = {"propagation": 1} if model == "linear" else {}
    keys = sealed_kit.job(sealed_kit.rings().parties(), model, rounds=8, training={"metric": "auc"}, model=one_hop)
    test = {arm: one["auc"] for arm, one in fedweave.run(keys, compare=True).test.items()}
    assert test["alone"] < 0.62
    assert test["federated"] > 0.8
    assert test["federated"] == pytest.approx(test["pooled"], abs=0.04)


def test_a_node_hears_of_nothing_later_than_itself(tmp_path):
    toy = network_kit.dated_payments(nodes_too=True)
    keys = sealed_kit.job(toy.parties(), "linear", data={"directed": True, "time": "day"}, model={"l2": 0.01})
    fedweave.run(keys, tmp_path / "run")
    is_late = toy.nodes.day > 100
    toy.nodes.loc[is_late, "balance"] += 3
    toy.edges.loc[toy.edges.day > 100, "amount"] *= 100
    fedweave.predict(tmp_path / "run", keys | {"parties": toy.parties()}, tmp_path / "changed")
    moved = (outputs(tmp_path / "changed") != outputs(tmp_path / "run")).any(axis=1)
    assert moved[toy.nodes.id[is_late]].any()
    assert not moved[toy.nodes.id[~is_late]].any()


@pytest.mark.slow
def test_new_nodes_and_edges_are_scored(tmp_path):
    toy = sealed_kit.rings()
    is_known = np.arange(len(toy.nodes)) < 510
    ids = toy.nodes.id[is_known]
    earlier = kit.Toy(
        toy.nodes[is_known], toy.edges[toy.edges.src.isin(ids) & toy.edges.dst.isin(ids)], toy.owner[:510]
    )
    keys = sealed_kit.job(earlier.parties(), rounds=6)
    fedweave.run(keys, tmp_path / "run")
    fedweave.predict(tmp_path / "run", keys | {"parties": toy.parties()}, tmp_path / "later")
    new = toy.nodes[~is_known].set_index("id")
    assert np.corrcoef(outputs(tmp_path / "later").score_1[new.index], new.label)[0, 1] > 0.5


@pytest.mark.slow
def test_trees_go_on_from_an_earlier_run(tmp_path):
    keys = sealed_kit.job(sealed_kit.rings().parties(), rounds=2)
    first = fedweave.run(keys, tmp_path / "first")
    second = fedweave.run(keys, tmp_path / "second", start_from=tmp_path / "first")
    assert second.test["previous"] == first.test["federated"]
    assert second.details["sealed"]["trees"] == 4


@pytest.mark.slow
def test_an_edge_counts_though_only_one_party_lists_it(tmp_path):
    toy = sealed_kit.rings(300)
    keys = sealed_kit.job(toy.parties(), "linear", data={"derive": False})
    fedweave.run(keys, tmp_path / "run")
    parties = toy.parties()
    for party in parties.values():
        party["edges"] = party["edges"][party["edges"].src.isin(party["nodes"].id)]
    fedweave.predict(tmp_path / "run", keys | {"parties": parties}, tmp_path / "halved")
    assert outputs(tmp_path / "halved").equals(outputs(tmp_path / "run"))
