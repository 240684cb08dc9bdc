"""Vertical linear models, scorecards and trees across sites."""

import kit
import pandas as pd
import pytest
import small_keys
import views
from federation.memory import deploy, predictions, stored

import fedweave
from fedweave.errors import FedweaveError


def job(**keys):
    return views.credit_job(200, messy=True)[0] | keys


JOBS = {
    "linear": lambda: job(privacy={"key_holder": "coordinator", "alignment": "matcher"}),
    "scorecard among peers": lambda: job(topology="peers", model={"name": "linear", "scorecard": True}),
    "secureboost": lambda: job(
        model={"name": "boosted-trees", "depth": 2},
        training={"rounds": 2},
        privacy={"sealed": False},
        report={"contributions": True},
    ),
    "trees on shares": lambda: job(model={"name": "boosted-trees", "depth": 2}, training={"rounds": 2}),
}


@pytest.fixture
def sites(federation, monkeypatch):
    small_keys.use(monkeypatch)
    for party in "abc":
        federation.allow(party, disclose=["overlap", "update", "scores", "branches"])
    return federation


@pytest.mark.parametrize("name", JOBS)
def test_sites_train_and_predict_as_one_machine_does_and_each_keeps_its_own_part(sites, name, tmp_path):
    keys = JOBS[name]()
    local, deployed = fedweave.run(keys, tmp_path / "local"), deploy(sites, keys)
    sites.train(deployed)
    assert stored(sites, "a", "runs/run/result.json")["test"]["federated"] == pytest.approx(local.test["federated"])
    # The job that asks for predictions need not name the model.
    sites.predict(deployed if "topology" in keys else {key: deployed[key] for key in ("task", "setting", "parties")})
    for folder in ("runs/run", "predictions/scores"):
        pd.testing.assert_frame_equal(predictions(sites, folder, "a"), kit.predictions(tmp_path / "local"))
    assert not [path for party in "bc" for path in sites.sites[party].rglob("predictions.csv")]
    (own,) = (sites.sites["b"] / "runs/run").rglob("*.csv")
    assert set(pd.read_csv(own).column) == {"q", "r"}


@pytest.mark.slow
def test_a_coordinator_may_sit_at_a_party_unless_it_has_the_key(sites):
    for party in "abc":
        sites.allow(party, coordinator_at="a")
    sites.train(deploy(sites, job(privacy={"sealed": False})))
    with pytest.raises(FedweaveError, match="needs it to be independent"):
        sites.train(deploy(sites, job(privacy={"key_holder": "coordinator"}), "other"), "other")
