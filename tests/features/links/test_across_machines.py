"""The edge tasks across sites."""

import edge_toys as toys
import numpy as np
import pandas as pd
import pytest
from federation.memory import deploy

import fedweave

TRAINING = {"rounds": 2, "validation": 0.25}
"""Every party needs validation rows, or the totals of the others count as their own updates."""


def triples():
    edges = toys.triples(24)
    parties = {name: {"edges": edges[start::3].reset_index(drop=True)} for start, name in enumerate("abc")}
    return toys.link_job(parties, data={"edge_type": "relation", "directed": True}, training=TRAINING)


JOBS = {
    "edges with scores": lambda: toys.edge_job(
        toys.ratings(24, 150).parties(), privacy={"cross_edges": "scores"}, training=TRAINING
    ),
    "links with exact": lambda: toys.link_job(
        toys.communities(36, 3).parties(), privacy={"cross_edges": "exact"}, training=TRAINING
    ),
    "knowledge graph": triples,
}


@pytest.mark.parametrize("name", JOBS)
def test_sites_train_the_same_model_count_each_edge_once_and_predict(federation, name):
    keys = JOBS[name]()
    keys["privacy"] = keys.get("privacy", {}) | {"min_count": 1}  # Or so few rows would give no overall AUC.
    for party in federation.sites:
        federation.allow(party, disclose=["overlap", "scores", "raw"], min_count=1)
    deployed, local = deploy(federation, keys), fedweave.run(keys)
    result = federation.train(deployed).result
    assert result.model_version == local.model_version
    assert result.test["federated"] == pytest.approx(local.test["federated"], abs=0.02)
    federation.predict(deployed)
    trained, predicted = (
        pd.read_csv(federation.sites["b"] / folder / "parties/b/predictions.csv").dropna(subset="row")
        for folder in ("runs/run", "predictions/scores")
    )
    assert np.allclose(predicted.score_1, trained.score_1, atol=1e-5)
