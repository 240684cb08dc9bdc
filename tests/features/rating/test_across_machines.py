"""Rating jobs across sites."""

import pandas as pd
import pytest
from federation.memory import deploy
from rating_kit import dealt, job, ratings, read

import fedweave
from fedweave.errors import FedweaveError


def with_matcher():
    privacy = {"matcher": "c", "neighbour_epsilon": None}
    return job(dealt(ratings(users=12), "ab") | {"c": {}}, model={"neighbours": 12}, privacy=privacy)


JOBS = {"masked": lambda: job(dealt(ratings(), "abc")), "with a matcher": with_matcher}


@pytest.mark.parametrize("name", JOBS)
def test_sites_train_and_predict_as_one_machine_does(federation, name, tmp_path):
    keys = JOBS[name]()
    for party in "abc" if "matcher" in name else "":
        federation.allow(party, disclose=["overlap", "embeddings", "update"])
    local, sent = fedweave.run(keys, tmp_path / "local", compare=True), deploy(federation, keys)
    result = federation.train(sent, compare=True).result
    assert result.test == {arm: pytest.approx(local.test[arm]) for arm in ("alone", "federated")}
    federation.predict(sent)
    for folder in ("runs/run", "predictions/scores"):
        for file in ("predictions.csv", "recommendations.csv"):
            there, here = read(federation.sites["a"] / folder, file), read(tmp_path / "local" / "parties" / "a", file)
            pd.testing.assert_frame_equal(there, here, atol=1e-6)


def test_a_matcher_at_which_the_coordinator_sits_is_refused(federation):
    for party in "abc":
        federation.allow(party, disclose=["overlap", "embeddings", "update"], coordinator_at="c")
    with pytest.raises(FedweaveError, match="needs the two to be independent"):
        federation.train(deploy(federation, with_matcher()))
