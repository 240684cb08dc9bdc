"""The attacks on a graph have teeth, and lose them where the job is protected."""

import kit
import numpy as np
import pandas as pd
from audit_kit import found

import fedweave


def wide_toy(nodes=150, features=24):
    """Most features are noise, which no neighbour and no score can tell."""
    toy = kit.toy(nodes)
    noise = np.random.default_rng(1).normal(size=(nodes, features))
    toy.nodes[[f"noise{number}" for number in range(features)]] = noise
    return toy


def test_exact_gives_features_and_labels_away_and_scores_does_not():
    exact, scores = (
        fedweave.run(kit.job(wide_toy().parties(), privacy={"cross_edges": mode, "folds": 2}), audit=True)
        for mode in ("exact", "scores")
    )
    solved = found(exact, "feature recovery", "boundary")
    assert (solved.value > 0.99).all()
    assert (solved.baseline < 0.3).all()
    assert solved.succeeded.all()
    assert found(exact, "label inference", "boundary").value.mean() > 0.9
    guessed = found(scores, "feature recovery", "scores")
    assert guessed.value.mean() < guessed.baseline.mean() + 0.15
    assert all(whole == 0 for whole, _ in guessed.whole)


def test_attention_sums_show_whole_nodes():
    keys = {"model": {"name": "nodeformer", "hidden": 64, "temperature": 0.25}, "privacy": {"attention": "global"}}
    result = fedweave.run(kit.job(wide_toy(90, 6).parties(), **keys, training={"rounds": 1}), audit=True)
    ((whole, by_luck),) = found(result, "feature recovery", "attention").whole
    assert (whole > 0.2, by_luck) == (True, 0)


def test_a_gcn_shows_links_and_an_mlp_does_not():
    rng, count = np.random.default_rng(0), 300
    nodes = pd.DataFrame(rng.normal(size=(count, 8))).add_prefix("x").assign(id=range(count))
    nodes["label"] = rng.integers(6, size=count)
    edges = pd.DataFrame({"src": range(0, count, 2), "dst": range(1, count, 2)})
    values = {}
    for name in ("gcn", "mlp"):
        job = kit.job({"a": {"nodes": nodes, "edges": edges}}, model={"name": name, "root_weight": False})
        values[name] = found(fedweave.run(job, audit=True), "link stealing").iloc[0]
    assert (values["gcn"].value > 0.95, values["gcn"].succeeded) == (True, True)
    assert (values["mlp"].value < 0.6, values["mlp"].succeeded) == (True, False)
