"""Boosted trees on edges."""

import edge_toys
import numpy as np
import pandas as pd
import pytest
from federation.memory import deploy

import fedweave

MODEL = {"name": "boosted-trees", "depth": 2}


def trees(parties, **data):
    keys = {"task": "edge-classification", "parties": parties, "data": data, "model": MODEL}
    return keys | {"training": {"rounds": 4}, "privacy": {"sealed": False}}


def risky():
    """Only a column of the target tells an edge's label."""
    toy = edge_toys.ratings(45, 400)
    toy.nodes["risk"] = np.random.default_rng(1).normal(size=45)
    toy.edges["label"] = (toy.nodes.set_index("id").risk[toy.edges.dst] > 0).astype(int).to_numpy()
    return toy


@pytest.mark.slow
def test_the_trees_read_both_ends_and_predict_alike_everywhere(tmp_path, federation):
    toy = risky()
    keys = trees(toy.parties(), directed=True)
    result = fedweave.run(keys, tmp_path / "run", compare=True)
    gains = result.details["trees"]["gains"]
    assert max(gains, key=gains.get) == "risk in nodes of the target"
    assert result.details["pairs"]["groups"]["inside"]["test"]["federated"]["auc"] > 0.95
    whole = fedweave.run(trees({"all": {"nodes": toy.nodes, "edges": toy.edges}}, directed=True))
    assert result.test["pooled"]["auc"] == whole.test["federated"]["auc"] > 0.95
    assert "boosted trees sum exact histograms" in (tmp_path / "run" / "report.html").read_text()

    fedweave.predict(tmp_path / "run", keys, tmp_path / "again")
    assert edge_toys.read(tmp_path / "again").score_1.equals(edge_toys.read(tmp_path / "run").score_1)
    assert federation.train(deploy(federation, keys)).result.model_version == result.model_version


def test_an_edge_without_a_direction_scores_alike_either_way_round(tmp_path):
    toy = risky()
    fedweave.run(trees({"a": {"nodes": toy.nodes, "edges": toy.edges}}), tmp_path / "run")
    turned = toy.edges.rename(columns={"src": "dst", "dst": "src"})
    fedweave.predict(tmp_path / "run", trees({"a": {"nodes": toy.nodes, "edges": turned}}), tmp_path / "turned")
    scores = edge_toys.read(tmp_path / "run").score_1
    assert scores.nunique() > 2 and scores.equals(edge_toys.read(tmp_path / "turned").score_1)


def test_later_edges_change_no_tree_and_no_earlier_score(tmp_path):
    toy = edge_toys.ratings(45, 400)
    data = {"directed": True, "time": "day", "val_from": "250", "test_from": "300"}
    first = fedweave.run(trees(toy.parties(), **data), tmp_path / "first")
    toy.edges = pd.concat([toy.edges, toy.edges[:150].assign(day=500)])
    second = fedweave.run(trees(toy.parties(), **data), tmp_path / "second")
    before, after = (edge_toys.read(tmp_path / name).set_index(["party", "row"]) for name in ("first", "second"))
    assert any(gain for name, gain in first.details["trees"]["gains"].items() if "earlier edges" in name)
    assert first.model_version == second.model_version
    assert before.score_1.equals(after.score_1[before.index])


@pytest.mark.parametrize(("key", "value"), [("privacy.cross_edges", "scores"), ("model.neighbour_labels", False)])
def test_what_trees_cannot_honour_is_refused(key, value):
    with pytest.raises(fedweave.InputError, match=key):
        fedweave.load_job(trees(risky().parties()), {key: value})
