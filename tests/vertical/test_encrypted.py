"""Vertical linear models, scorecards and trees, against scikit-learn and against the pooled columns."""

import kit
import numpy as np
import pandas as pd
import pytest
import small_keys
from sklearn.linear_model import Ridge
from sklearn.metrics import brier_score_loss
from vertical import views

import fedweave
from fedweave.comm.disclosure import Kind
from fedweave.errors import InputError
from fedweave.nn.whitening import Fenced, Whitening

TREES = {"model.name": "boosted-trees", "model.depth": 3, "model.bins": 8, "training.rounds": 2}
SCORECARD = {"model.scorecard": True, "model.bins": 4}


@pytest.fixture(autouse=True)
def short_keys(monkeypatch):
    small_keys.use(monkeypatch, 256)


def credit_job(rows=300, label="label", count=3, messy=False, task="classification"):
    """`messy` adds gaps, a category and a row that only the holder has."""
    table = views.table_views(rows)[1]
    table["grade"] = np.digitize(table.amount, [-1, 1])
    table["q"] += table.s / 2 + table.p / 2
    columns = {"a": ["split", "p"], "b": ["q", "r"], "c": ["s", "t"]}
    if messy:
        table["t"] = np.array(["low", "mid", "high"])[np.digitize(table.s + table.t, [-0.5, 0.5])]
        table.loc[table.index % 7 == 0, "r"] = np.nan
    if count == 2:
        columns["b"] += columns.pop("c")
    parties = {name: {"table": table[["id", *own]].sample(frac=1, random_state=len(own))} for name, own in columns.items()}
    parties["a"]["table"]["label"] = table[label]
    parties["b"]["table"] = parties["b"]["table"][int(messy) :]
    return {"task": task, "setting": "vertical", "parties": parties, "model": {"name": "linear"}}, table


def own_table(run, party, name):
    return pd.read_csv(run / "parties" / party / f"{name}.csv")


def scores(folder):
    found = own_table(folder, "a", "predictions")
    return found.filter(regex="^score_" if len(found.columns) > 3 else "prediction").to_numpy(float)


@pytest.mark.parametrize(
    "keys", [{"topology": "peers"}, {"privacy.key_holder": "coordinator"}], ids=["no coordinator", "coordinator"]
)
def test_encrypted_weights_are_those_of_ridge_on_the_pooled_columns(keys, tmp_path):
    """Two slots to a plaintext and three columns at one party, so its rows take two ciphertexts."""
    (job, table), seen = credit_job(label="amount", task="regression"), []
    job["parties"]["b"]["table"]["u"] = table["u"] = (table.t * 1000 + table.p * 900).astype(np.int64)
    fedweave.run(job, tmp_path, overrides=keys | {"model.l2": 3.0}, observer=lambda *told: seen.append(told))
    train = table[table.split == "train"]
    x, y = ((one - one.mean()) / one.std(ddof=0) for one in (train[list("pqrstu")], train.amount))
    found = pd.concat([own_table(tmp_path, party, "coefficients") for party in "abc"]).set_index("column").weight
    np.testing.assert_allclose(found[x.columns] * train[x.columns].std(ddof=0), Ridge(3.0).fit(x, y).coef_, atol=1e-6)
    # Until the model is trained, no message holds a number for each row; and then only masked scores do.
    told = [(to, one) for to, _, one in seen if one.kind not in (Kind.SEALED, Kind.OVERLAP, Kind.SCHEMA)]
    assert [(to, one.kind) for to, one in told[-2:]] == [("a", Kind.SCORES)] * 2
    assert all(np.abs(one.payload["vector"].view(np.int64) / 2**63).mean() > 0.4 for _, one in told[-2:])
    assert max(len(array) for _, one in told[:-2] for array in one.payload.values() if np.ndim(array)) < 10
    assert all(to != "coordinator" for to, _ in told)


CASES = {
    "logistic": ({}, {}),
    "three classes": ({"label": "grade", "count": 2}, {"privacy.key_holder": "coordinator"}),
    "scorecard": ({}, SCORECARD),
    "trees": ({}, TREES | {"model.own_trees": 1, "training.rounds": 3, "model.tree_rows": 150}),
    "trees of three classes": ({"label": "grade", "count": 2}, TREES | {"topology": "peers"}),
    "trees of numbers": ({"label": "amount", "task": "regression", "count": 2}, TREES),
}


@pytest.mark.parametrize("name", CASES)
def test_the_model_is_the_pooled_one_and_predicts_the_same_again(name, tmp_path):
    job, run = credit_job(messy=True, **CASES[name][0])[0], tmp_path / "run"
    result = fedweave.run(job, run, compare=True, overrides=CASES[name][1] | {"report.contributions": True})
    federated, known = scores(run), ~np.isnan(scores(run)[:, 0])
    assert known.sum() == 299
    np.testing.assert_allclose(federated[known], scores(run / "pooled")[known], atol=0 if "trees" in name else 1e-5)
    assert result.comparison.against_alone.outcome == "better"
    fedweave.predict(run, job | {"model": {}}, tmp_path / "new")
    np.testing.assert_array_equal(scores(tmp_path / "new"), federated)

    found = result.parties["a"].details["contributions"]
    values = {party: one["shapley"] for party, one in found["parties"].items()}
    assert sum(values.values()) == pytest.approx(abs(found["end"] - found["start"]))
    assert max(values, key=values.get) == "b"
    assert result.parties["b"].details["contributions"]["parties"] == {"b": found["parties"]["b"]}
