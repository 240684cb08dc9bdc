"""Sampling, shared nodes, generated neighbours and clustering give the same across sites as on one machine."""

import kit
import pandas as pd
import pytest
from federation.memory import deploy, predictions

import fedweave


def _job(task="node-classification", parties=None, **tables):
    return kit.job(parties or kit.toy(90).parties(), task, training={"rounds": 4}, **tables)


def _shared():
    parties = kit.toy(60).parties()
    parties["b"]["nodes"] = pd.concat([parties["b"]["nodes"], parties["a"]["nodes"][:8]])
    return _job(parties=parties, model={"name": "sage", "missing_neighbours": 2}, privacy={"shared_nodes": True})


JOBS = {
    "sampled-lstm": lambda: _job(model={"name": "sage", "aggregator": "lstm", "fanout": [3, 2]}),
    "shared-and-generated-nodes": _shared,
    "node-clustering": lambda: _job("node-clustering", kit.toy(240).parties(), model={"clusters": 3}),
}
_NEEDS = {"node-clustering": pytest.mark.needs("clustering")}


@pytest.mark.parametrize("name", [pytest.param(name, marks=_NEEDS.get(name, ())) for name in JOBS])
def test_both_engines_give_the_same(federation, tmp_path, name):
    keys = JOBS[name]()
    local = fedweave.run(keys, tmp_path / "local")
    for party in "abc":
        federation.allow(party, disclose=[kind.value for kind in fedweave.check(keys).discloses])
    result = federation.train(deploy(federation, keys)).result
    assert result.model_version == local.model_version
    assert result.test["federated"] == pytest.approx(local.test["federated"])
    assert predictions(federation, "runs/run").equals(kit.predictions(tmp_path / "local"))
