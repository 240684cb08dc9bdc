"""The coordinator's headline ranks rows within each party, from secure sums alone."""

import numpy as np
import pandas as pd
import pytest
from federation.memory import deploy, stored

import fedweave
from fedweave.runs.outputs import verdict


def table(seed, rate, count):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"id": range(count), "x": rng.normal(size=count), "whose": rng.normal(5 * rate, 0.1, count)})
    return rows.assign(label=(rng.random(count) < rate).astype(int), split=np.where(rows.id % 3, "train", "test"))


def job(**tables):
    parties = {name: {"table": rows} for name, rows in tables.items()}
    return {"task": "classification", "parties": parties, "training": {"rounds": 4}}


def test_it_equals_that_of_a_local_run(federation):
    keys = job(a=table(0, 0.1, 300), b=table(1, 0.5, 90), c=table(2, 0.9, 180))
    result = federation.train(deploy(federation, keys)).result
    assert result.headline.test["federated"] == pytest.approx(fedweave.run(keys).headline.test["federated"])
    assert result.headline.test["federated"]["auc"] < result.test["federated"]["auc"] - 0.1
    assert f"within each party was {result.headline.test['federated']['auc']:.3f}" in verdict(result)[1]


def test_no_party_shows_its_own_figure_and_copies_are_counted(federation):
    rows = table(1, 0.5, 90)
    copies = rows.query("split == 'train'").head(4).assign(id=range(100, 104), split="test")
    keys = job(a=table(0, 0, 90), b=pd.concat([rows, copies]), c=table(2, 1, 90))
    result = federation.train(deploy(federation, keys)).result
    assert result.headline.test["federated"]["auc"] is None
    own = stored(federation, "b", "runs/run/result.json")
    assert own["headline"]["test"]["federated"]["auc"] is not None
    assert result.headline.copies == own["headline"]["copies"] == 4
    assert any("4 of 34 test rows" in warning for warning in own["warnings"])


@pytest.mark.slow
@pytest.mark.parametrize("count", [45, 600])
def test_an_overall_auc_comes_from_merged_bins_and_so_needs_enough_rows(federation, count):
    keys = job(a=table(0, 0.2, count), b=table(1, 0.5, count), c=table(2, 0.8, count))
    overall = federation.train(deploy(federation, keys)).result.test["federated"]
    local = fedweave.run(keys).test["federated"]
    assert overall["accuracy"] == pytest.approx(local["accuracy"])
    assert overall["auc"] == (None if count == 45 else pytest.approx(local["auc"], abs=0.01))


def test_the_test_totals_of_two_parties_are_no_update(federation):
    for party in "ab":
        federation.allow(party, disclose=["update"])
    federation.train(deploy(federation, job(a=table(0, 0.2, 150), b=table(1, 0.5, 150))))
    disclosed = stored(federation, "a", "runs/run/result.json")["parties"]["a"]["disclosed"]
    assert {one["kind"] for one in disclosed if "test totals" in one["topics"]} == {"sealed", "totals"}
