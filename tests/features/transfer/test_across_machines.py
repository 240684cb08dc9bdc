"""Transfer jobs across sites."""

import pandas as pd
import pytest
import small_keys
from federation.memory import deploy, stored
from halves import halves
from halves import under_paillier as job

import fedweave

JOBS = {"taught": lambda: job(halves(20, 10)[0], privacy={"alignment": "ecdh"})}


def test_sites_teach_and_predict_as_one_machine_does_with_the_coordinator_at_one(federation, monkeypatch, tmp_path):
    small_keys.use(monkeypatch)
    keys = JOBS["taught"]()
    local = fedweave.run(keys, tmp_path / "local", compare=True)
    for party in "ab":
        federation.allow(party, disclose=["overlap", "scores"], coordinator_at="a")
    federation.train(deployed := deploy(federation, keys), compare=True)
    measured = stored(federation, "a", "runs/run/result.json")["test"]
    assert measured == {arm: pytest.approx(local.test[arm]) for arm in ("alone", "federated")}
    federation.predict(deployed)
    expected = pd.read_csv(tmp_path / "local/parties/b/predictions.csv").filter(like="score_")
    for folder in ("runs/run", "predictions/scores"):
        (path,) = (federation.sites["b"] / folder).glob("parties/b/predictions.csv")
        pd.testing.assert_frame_equal(pd.read_csv(path).filter(like="score_"), expected, atol=1e-6)
    assert not list(federation.sites["a"].rglob("predictions.csv"))
