"""Moments together with sample weights, monotone columns, resuming, sites and the model card."""

import numpy as np
import pytest
from federation.memory import deploy
from moments_kit import KEYS, MONTHS, PERIODS, bank, by_row
from resume_kit import killed_run, paced, resumed_run
from sklearn.metrics import roc_auc_score

import fedweave

BANK = bank(accounts=60, parties=3)


def weighed(table):
    return table.assign(w=1 + np.arange(len(table)) % 3)


def horizontal(model="boosted-trees"):
    parties = {name: {"table": weighed(party["table"])} for name, party in BANK.tables().items()}
    keys = {"task": "classification", "parties": parties, "data": PERIODS | {"sample_weight": "w"}}
    return paced(keys | {"model": {"name": model}})


def vertical():
    parties = BANK.columns()
    parties["a"] = {"table": weighed(parties["a"]["table"]), "sample_weight": "w"}
    keys = {"task": "classification", "setting": "vertical", "parties": parties, "data": PERIODS}
    return paced(keys | {"model": {"name": "boosted-trees", "monotone": {"balance": 1}}})


def sealed():
    keys = {"task": "node-classification", "parties": BANK.parties(), "data": KEYS}
    return paced(keys | {"privacy": {"cross_edges": "sealed"}, "model": {"name": "boosted-trees"}})


JOBS = {"trees": horizontal, "network": lambda: horizontal("mlp"), "vertical": vertical}


@pytest.mark.slow
@pytest.mark.parametrize("name", JOBS)
def test_a_stopped_run_ends_as_an_unbroken_one(name, tmp_path):
    fedweave.run(JOBS[name](), tmp_path / "unbroken")
    killed_run(JOBS[name](), tmp_path / "run", 5)
    assert resumed_run(JOBS[name](), tmp_path / "run")[1][0] == 4
    np.testing.assert_allclose(by_row(tmp_path / "run").score_1, by_row(tmp_path / "unbroken").score_1, atol=1e-6)


@pytest.mark.slow
def test_a_stopped_sealed_graph_goes_on_and_scores_every_moment(tmp_path):
    killed_run(sealed(), tmp_path, 5)
    assert resumed_run(sealed(), tmp_path)[1][0] == 4
    found = by_row(tmp_path)
    assert found.score_1.notna().all()
    assert set(found.index.get_level_values("as_of")) == set(MONTHS[:5])


@pytest.mark.slow
@pytest.mark.parametrize("name", JOBS)
def test_sites_get_the_scores_of_a_local_run(name, federation, tmp_path):
    for party in "abc":
        federation.allow(party, disclose=["overlap"])
    fedweave.run(JOBS[name](), tmp_path / "local")
    federation.train(deploy(federation, JOBS[name]()), "month")
    found = by_row(federation.sites["a"] / "runs/month")
    np.testing.assert_allclose(found.score_1, by_row(tmp_path / "local").score_1[found.index], atol=1e-6)
    assert found.score_1.nunique() > 2


def test_the_card_has_each_months_weighted_figure(tmp_path):
    table = weighed(bank(accounts=120, parties=1).tables()["a"]["table"])
    keys = horizontal() | {"parties": {"a": {"table": table}}}
    periods = fedweave.run(keys, tmp_path).card.periods
    rows = table.set_index(["id", "month"]).assign(score=by_row(tmp_path).score_1.rename_axis(["id", "month"]))
    expected = [roc_auc_score(one.label, one.score, sample_weight=one.w) for _, one in rows.groupby("month")]
    assert [one.split for one in periods] == ["train", "train", "val", "test", "test"]
    assert [one.metrics["auc"] for one in periods] == pytest.approx(expected, abs=1e-3)
