import edge_toys
import numpy as np
import pytest
import sealed_kit
from audit_kit import found
from sealed_kit import FIVE_KINDS, kinds

import fedweave

MODELS = ["boosted-trees", "linear"]
OTHER_FORMS = [{"directed": False}, {"time": "day", "val_from": 250, "test_from": 300}]


def _toy(*, directed=True):
    """An edge's label follows from a column of its ends, and each node has too few edges to tell by their labels."""
    toy = sealed_kit.rings(600)
    risk = toy.nodes.set_index("id").risk
    toy.nodes = toy.nodes[["id", "risk", "noise"]]
    ends = risk[toy.edges.dst].to_numpy() + (-1 if directed else 1) * risk[toy.edges.src].to_numpy()
    toy.edges = toy.edges.assign(label=(ends > 0).astype(int), day=np.arange(len(toy.edges)) % 400)
    return toy


def _job(toy, model="boosted-trees", rounds=5, **data):
    data = {"directed": True, "ignore": [] if "time" in data else ["day"]} | data
    return sealed_kit.job(toy.parties(), model, "edge-classification", rounds, data=data, training={"metric": "auc"})


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("data", [{}, *(pytest.param(one, marks=pytest.mark.slow) for one in OTHER_FORMS)], ids=str)
def test_an_edge_is_scored_from_its_far_end(tmp_path, model, data):
    keys = _job(_toy(directed=data.get("directed", True)), model, **data)
    result = fedweave.run(keys, tmp_path / "run", compare=True)
    assert kinds(result) == FIVE_KINDS
    assert result.test["federated"]["auc"] > 0.92 > result.test["alone"]["auc"]
    fedweave.predict(tmp_path / "run", keys, tmp_path / "again")
    assert edge_toys.read(tmp_path / "again").equals(edge_toys.read(tmp_path / "run"))


@pytest.mark.slow
def test_a_partys_own_labels_tell_of_an_end_and_no_held_out_one_does(tmp_path):
    toy = edge_toys.ratings()
    toy.edges["split"] = np.random.default_rng(0).choice(["train", "val", "test"], len(toy.edges), p=[0.6, 0.1, 0.3])
    assert fedweave.run(_job(toy)).test["federated"]["auc"] > 0.85
    toy.edges["label"] = np.random.default_rng(1).integers(2, size=len(toy.edges))
    assert fedweave.run(_job(toy)).test["federated"]["auc"] < 0.62


@pytest.mark.parametrize("model", MODELS)
def test_reasons_and_audit(tmp_path, model):
    keys = _job(_toy(), model)
    result = fedweave.run(keys, tmp_path / "run", audit=True)
    recovered = found(result, "feature recovery")
    assert recovered.value[recovered.role == "coordinator"].item() == 0
    assert (recovered.value - recovered.baseline).max() > 0.1
    rows = edge_toys.read(tmp_path / "run").query("party == 'a'")
    row = rows.row[rows.dst.isin(keys["parties"]["a"]["nodes"].id)].iloc[0]
    explained = fedweave.explain(tmp_path / "run", keys, row=int(row), party="a")
    assert explained.basis == "local"
    assert ("risk", "target") in [(one.feature.split()[0], one.of) for one in explained.features[:2]]
