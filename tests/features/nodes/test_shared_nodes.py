"""Nodes that several parties hold, against the same data with one owner each."""

import kit
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score

import fedweave
from fedweave.errors import InputError
from fedweave.features.nodes.shared import SHARED_SCORES

TOY = kit.toy(120)
SHARED = {"shared_nodes": True}
PRECISE = {"dtype": "float64", "rounds": 6}


def overlapping():
    """Every party also holds the first 20 nodes, and a and b the next 20, with all their edges."""
    parties = {}
    for name, first in (("a", 40), ("b", 40), ("c", 20)):
        nodes = TOY.nodes[(TOY.owner == name) | (TOY.nodes.index < first)].sample(frac=1, random_state=ord(name))
        edges = TOY.edges[TOY.edges.src.isin(nodes.id) | TOY.edges.dst.isin(nodes.id)]
        parties[name] = {"nodes": nodes, "edges": edges}
    return parties


def job(parties, name="gcn", **privacy):
    return kit.job(parties, model={"name": name, "dropout": 0.0}, training=PRECISE, privacy=privacy)


def scores_by_id(folder):
    return kit.predictions(folder).filter(like="score_")


def watched(sent):
    def observer(receiver, sender, message):
        if message.tag == SHARED_SCORES:
            sent[sender, receiver] = message.payload["scores"]

    return observer


def test_the_loss_the_model_and_the_metrics_are_those_of_one_owner_each(tmp_path):
    sole = fedweave.run(job(TOY.parties(), "mlp"), tmp_path / "sole")
    shared = fedweave.run(job(overlapping(), "mlp", **SHARED), tmp_path / "shared")
    found = scores_by_id(tmp_path / "shared")
    np.testing.assert_allclose(found, scores_by_id(tmp_path / "sole").loc[found.index], atol=1e-8)
    assert shared.test["federated"] == pytest.approx(sole.test["federated"])
    for losses in ("train_loss", "validation_loss"):
        assert getattr(shared.curves["federated"], losses) == pytest.approx(getattr(sole.curves["federated"], losses))
    # Unasked, equal ids are different nodes, and nothing is intersected.
    unasked = fedweave.run(job(overlapping(), "mlp"))
    assert unasked.curves["federated"].train_loss != pytest.approx(sole.curves["federated"].train_loss)
    assert "overlap" not in {entry.kind for entry in unasked.parties["a"].disclosed}


def test_scores_are_the_holders_mean_and_the_pooled_graph_has_each_node_and_edge_once(tmp_path):
    keys = job(overlapping(), **SHARED)
    result = fedweave.run(keys, tmp_path / "run", compare=True)
    fedweave.run(job({"all": {"nodes": TOY.nodes, "edges": TOY.edges}}), tmp_path / "sole")
    pooled = scores_by_id(tmp_path / "run" / "pooled")
    np.testing.assert_allclose(pooled, scores_by_id(tmp_path / "sole").loc[pooled.index], atol=1e-8)

    local = []
    for name, party in keys["parties"].items():
        fedweave.predict(tmp_path / "run", keys | {"parties": {name: party}}, tmp_path / name, allow_local=True)
        local.append(scores_by_id(tmp_path / name))
    merged, each = scores_by_id(tmp_path / "run"), pd.concat(local).groupby("id")
    assert each.std().max().max() > 0.01
    np.testing.assert_allclose(merged, each.mean().loc[merged.index], atol=1e-12)

    tested = kit.predictions(tmp_path / "run").query("split == 'test'").groupby("id").prediction.first()
    truth = TOY.nodes.set_index("id").label.astype(str)[tested.index]
    assert result.test["federated"]["accuracy"] == pytest.approx(accuracy_score(truth, tested))
    disclosed = {entry.kind for entry in result.parties["a"].disclosed}
    assert disclosed == {kind.value for kind in fedweave.check(keys).discloses} >= {"overlap", "scores"}


def test_a_training_nodes_score_never_reaches_a_holder_without_its_label(tmp_path):
    parties, in_training, at_prediction = overlapping(), {}, {}
    nodes = parties["c"]["nodes"]
    parties["c"]["nodes"] = nodes.assign(label=nodes.label.where(nodes.index >= 20))
    keys = job(parties, **SHARED)
    fedweave.run(keys, tmp_path / "run", observer=watched(in_training))
    fedweave.predict(tmp_path / "run", keys, tmp_path / "again", observer=watched(at_prediction))
    common = TOY.nodes.loc[parties["a"]["nodes"].index.intersection(nodes.index)]
    secret = (common.split == "train") & (common.index < 20)
    assert secret.any() and len(in_training["a", "c"]) == len(in_training["c", "a"]) == np.sum(~secret)
    assert len(in_training["a", "b"]) == 40
    for pair, scores in in_training.items():
        np.testing.assert_allclose(at_prediction[pair], scores, atol=1e-12)
    np.testing.assert_allclose(kit.scores(tmp_path / "again"), kit.scores(tmp_path / "run"), atol=1e-12)


def test_a_node_that_one_holder_tests_is_trained_on_by_none():
    def trained(label):
        parties = overlapping()
        for name, split in (("a", "train"), ("b", "test"), ("c", "train")):
            parties[name]["nodes"].loc[range(10), ["split", "label"]] = split, label
        return fedweave.run(job(parties, **SHARED))

    first, second = trained(0), trained(1)
    assert first.model_version == second.model_version
    assert first.parties["a"].details["shared_nodes"]["held_out"] == 10


def test_check_foresees_that_a_party_may_be_left_without_a_label_to_count():
    parties = TOY.parties()
    parties["c"] = {"nodes": parties["a"]["nodes"].query("split == 'test'").assign(split="train")}
    parties["c"]["nodes"] = pd.concat([parties["c"]["nodes"], TOY.parties()["c"]["nodes"].query("split == 'val'")])
    assert "update" not in fedweave.check(job(parties)).discloses
    assert "update" in fedweave.check(job(parties, **SHARED)).discloses


def test_an_edges_far_end_must_have_one_owner():
    with pytest.raises(InputError, match="far end must have one owner"):
        fedweave.load_job(job(overlapping(), cross_edges="scores", **SHARED))
