"""Alerts, the model card and later labels across sites."""

import alerts_kit
import pandas as pd
import pytest
from federation.memory import deploy, stored

import fedweave


@pytest.mark.slow
def test_each_site_keeps_its_own_alerts_and_figures(federation, tmp_path):
    table = alerts_kit.accounts().assign(branch=["Quay", "Hill"] * 300)
    keys = alerts_kit.table_job(table, 3, rounds=3, report={"alert_budget": 0.1, "by": "branch"})
    keys |= {"privacy": {}, "data": {"ignore": ["branch"]}}
    fedweave.run(keys, tmp_path / "local")
    deployed = deploy(federation, keys)
    result = federation.train(deployed).result
    federation.predict(deployed)
    assert not (result.card.splits or result.card.groups or result.card.parties)
    for party in "abc":
        for folder in ("runs/run", "predictions/scores"):
            found = alerts_kit.read(federation.sites[party] / folder, party)
            pd.testing.assert_frame_equal(found, alerts_kit.read(tmp_path / "local", party), atol=1e-3)
        own = stored(federation, party, "runs/run/result.json")
        assert own["card"]["measured_at"] == [party]
        assert {one["title"] for one in own["card"]["groups"]} == {"Quay", "Hill"}
        measured = stored(federation, party, "predictions/scores/predicted.json")["parties"][party]["measured"]
        assert measured["metrics"]["auc"] == pytest.approx(own["parties"][party]["test"]["federated"]["auc"])
