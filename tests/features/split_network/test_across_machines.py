"""Vertical jobs across sites."""

import kit
import pandas as pd
import pytest
import views
from federation.memory import deploy, predictions, stored

import fedweave
from fedweave.errors import FedweaveError

JOBS = {
    "vfgnn": lambda: views.job(views.graph_views(3, 45), training={"rounds": 3}),
    "split-by-matcher": lambda: views.job(
        views.table_views(60)[0], "classification", training={"rounds": 2}, privacy={"alignment": "matcher"}
    ),
}
HOLDERS = "a"


def allowed(federation):
    for party in "abc":
        federation.allow(party, disclose=["overlap", "embeddings"])
    return federation


@pytest.mark.parametrize("name", JOBS)
def test_sites_train_and_predict_as_one_machine_does_and_only_the_holder_learns_the_result(federation, name, tmp_path):
    keys = JOBS[name]()
    local, job = fedweave.run(keys, tmp_path / "local", compare=True), deploy(allowed(federation), keys)
    result = federation.train(job, compare=True).result
    assert set(result.test["federated"].values()) == {None}
    own = stored(federation, "a", "runs/run/result.json")
    assert own["test"] == {arm: pytest.approx(local.test[arm]) for arm in ("alone", "federated")}
    federation.predict(job)
    for folder in ("runs/run", "predictions/scores"):
        pd.testing.assert_frame_equal(
            predictions(federation, folder, "a"), kit.predictions(tmp_path / "local"), atol=1e-6
        )
    assert not [path for party in "bc" for path in federation.sites[party].rglob("predictions.csv")]


def test_a_server_that_sits_at_a_party_is_refused(federation):
    allowed(federation).allow("b", coordinator_at="a")
    with pytest.raises(FedweaveError, match="needs it to be independent"):
        federation.train(deploy(federation, JOBS["split-by-matcher"]()))
