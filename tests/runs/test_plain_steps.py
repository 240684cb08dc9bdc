"""SCAFFOLD's plain steps train with their defaults, also where a model sums over many neighbours."""

import kit
import numpy as np
import pandas as pd
import pytest

import fedweave


def parties(degree):
    """Both a node's features and most of its neighbours tell its label."""
    tables = {}
    for seed, name in enumerate("abc"):
        rng = np.random.default_rng(seed)
        label = rng.integers(2, size=100)
        ids = np.array([f"{name}{number}" for number in range(100)])
        nodes = pd.DataFrame(rng.normal(size=(100, 4)) + label[:, None], columns=list("wxyz"))
        source, target = rng.integers(100, size=(2, 100 * degree))
        kept = (label[source] == label[target]) | (rng.random(len(source)) < 0.3)
        edges = pd.DataFrame({"src": ids[source[kept]], "dst": ids[target[kept]]})
        tables[name] = {"nodes": nodes.assign(id=ids, label=label), "edges": edges}
    return tables


@pytest.mark.slow
@pytest.mark.parametrize("degree", [3, 25])
@pytest.mark.parametrize("task", ["node-classification", "node-regression"])
def test_gin_trains_under_scaffold(task, degree):
    training = {"strategy": "scaffold", "rounds": 20}
    result = fedweave.run(kit.job(parties(degree), task, model={"name": "gin", "hidden": 64}, training=training))
    found = result.test["federated"]
    # Guessing the mean has an error of 0.5.
    assert found["auc"] > 0.9 if task == "node-classification" else found["rmse"] < 0.4
