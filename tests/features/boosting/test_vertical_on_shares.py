"""Vertical trees and linear models on shares."""

import json

import kit
import numpy as np
import pandas as pd
import pytest
import scipy.special
import views
from audit_kit import found
from federation.memory import deploy, predictions
from sealed_kit import FIVE_KINDS, kinds, rings
from sklearn.linear_model import Ridge

import fedweave
from fedweave.comm.disclosure import Kind
from fedweave.features.boosting.on_shares import OWN_SPLITS, WHOSE
from fedweave.store.model import load_model, model_path
from fedweave.trees.bins import Bins

MODELS = ["boosted-trees", pytest.param("linear", marks=pytest.mark.needs("vertical_linear"))]


def _job(model="boosted-trees", rounds=8, rows=600, **options):
    keys, table = views.credit_job(rows, **options)
    small = {"depth": 3, "bins": 8} if model == "boosted-trees" else {}
    return keys | {"model": {"name": model} | small, "training": {"rounds": rounds}}, table


def _own(run, party, holder="a"):
    weights = load_model(model_path(run, party)).own
    return {name.partition("/")[2]: one for name, one in weights.items() if f"for {holder}/" in name}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("options", "metric", "good"),
    [
        ({"count": 2, "messy": True}, "auc", 0.88),
        pytest.param({"label": "grade"}, "accuracy", 0.68, marks=pytest.mark.slow),
        ({"label": "amount", "task": "regression"}, "rmse", -1.1),
    ],
    ids=["two parties with gaps and words", "three classes", "regression"],
)
def test_it_learns_from_all_columns_and_predicts_alike(tmp_path, model, options, metric, good):
    keys, _ = _job(model, **options)
    result = fedweave.run(keys, tmp_path / "run", compare=True)
    assert kinds(result) == FIVE_KINDS
    test = {arm: one[metric] * np.sign(good) for arm, one in result.test.items()}
    assert test["federated"] > good > test["alone"] + 0.1
    assert test["federated"] == pytest.approx(test["pooled"], rel=0.08)
    fedweave.predict(tmp_path / "run", keys | {"model": {}}, tmp_path / "again")
    assert kit.predictions(tmp_path / "again").equals(kit.predictions(tmp_path / "run"))


def test_the_scores_are_those_of_the_trees_put_together_in_the_clear(tmp_path):
    keys, table = _job()
    fedweave.run(keys, tmp_path / "run")
    parts = {party: _own(tmp_path / "run", party) for party in "abc"}
    shape = json.loads(parts["a"]["shape"].tobytes())
    leaves = sum(part["leaves"][0] for part in parts.values()) / 2**16
    assert all(np.abs(part["leaves"] / 2.0**63).mean() > 0.1 for part in parts.values())
    columns = {"a": ["p"], "b": ["q", "r"], "c": ["s", "t"]}
    margins = np.full(len(table), shape["base"][0])
    split = 0
    start = 0
    for child in shape["children"]:
        node = np.zeros(len(table), int)
        for parent in np.flatnonzero(child):
            owner = "abc"[shape["whose"][split]]
            column, cut = parts[owner]["choices"][:, split]
            assert not any(parts[other]["choices"][:, split].any() for other in "abc" if other != owner)
            threshold = Bins.from_arrays(parts[owner]).cuts[column][cut - 2]
            node = np.where(node == parent, child[parent] + (table[columns[owner][column]] >= threshold), node)
            split += 1
        margins += leaves[start + node]
        start += len(child)
    assert split > 20
    sealed = scipy.special.logit(kit.predictions(tmp_path / "run").score_1[table.id])
    np.testing.assert_allclose(sealed, margins, atol=2.0 ** -shape["rounding bits"] / 2 + 1e-3)


@pytest.mark.needs("vertical_linear")
def test_a_linear_regression_is_a_ridge_regression(tmp_path):
    keys, table = _job("linear", 20, label="amount", task="regression")
    fedweave.run(keys, tmp_path / "run", overrides={"model.l2": 0.001})
    train = table[table.split == "train"]
    expected = Ridge(0.01).fit(train[list("pqrst")], train.amount).predict(table[list("pqrst")])
    errors = kit.predictions(tmp_path / "run").prediction[table.id].astype(float) - expected
    assert np.median(np.abs(errors)) < 0.04 * table.amount.std()


@pytest.mark.parametrize("model", MODELS)
def test_a_score_goes_to_the_holder_alone_and_a_split_to_its_owner(model):
    received = []
    fedweave.run(_job(model, 3)[0], observer=lambda receiver, _, message: received.append((receiver, message)))
    assert {role for role, message in received if message.kind is Kind.RESULTS} == {"a"}
    assert "coordinator" not in {role for role, message in received if message.tag == OWN_SPLITS}
    opened = {message.tag for _, message in received if message.kind is Kind.TOTALS}
    assert opened <= {
        "the numbers of rows and classes, and the model's shape",
        "the summed validation loss",
        "the solver's step lengths",
        WHOSE,
        OWN_SPLITS,
    }
    for _, message in received:
        assert not any(name in json.dumps(message.payload, default=lambda _: "") for name in ('"q"', '"label"'))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.slow
def test_holders_without_columns_each_get_a_model(tmp_path, model):
    keys, table = _job(model, 5)
    keys["parties"]["a"]["table"] = keys["parties"]["a"]["table"].drop(columns="p")
    keys["parties"]["d"] = {"table": table[["id", "split"]].assign(label=table.amount)[:500], "own_task": "regression"}
    result = fedweave.run(keys, tmp_path / "run")
    assert kinds(result) == FIVE_KINDS
    assert result.parties["a"].test["federated"]["auc"] > 0.85
    assert result.parties["d"].test["federated"]["rmse"] < 0.7 * table.amount.std()
    assert sorted(path.parent.name for path in tmp_path.glob("run/parties/*/predictions.csv")) == ["a", "d"]


@pytest.mark.slow
def test_ten_parties():
    table = views.table_views(400)[1]
    parties = {"a": {"table": table[["id", "label", "split"]]}}
    for name, column in zip("bcdefghij", "pqrstpqrs", strict=True):
        parties[name] = {"table": table[["id", column]].rename(columns={column: name})}
    result = fedweave.run(_job(rounds=5)[0] | {"parties": parties})
    assert kinds(result) == FIVE_KINDS
    assert result.test["federated"]["auc"] > 0.8


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.slow
def test_a_party_with_noise_contributes_nothing(model):
    keys, table = _job(model, 5)
    noise = np.random.default_rng(5).normal(size=len(table))
    keys["parties"]["c"]["table"] = pd.DataFrame({"id": table.id, "noise": noise})
    values = fedweave.run(keys | {"report": {"contributions": True}}).details["contributions"]["parties"]
    assert values["b"]["shapley"] > 10 * abs(values["c"]["shapley"])


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_a_graph_is_read_along_all_parties_edges(tmp_path, model):
    """The labels follow from the neighbours' columns, and the columns and the edges lie with different parties."""
    toy = rings(600)
    parties = {
        "a": {"nodes": toy.nodes[["id", "label", "split", "noise"]], "edges": toy.edges[::2]},
        "b": {"nodes": toy.nodes[["id", "risk"]][::-1]},
        "c": {"edges": toy.edges[1::2]},
    }
    own = {"name": model} | ({"propagation": 1} if model == "linear" else {"depth": 3})
    keys = {"setting": "vertical", "task": "node-classification", "parties": parties, "model": own}
    keys["training"] = {"rounds": 6}
    result = fedweave.run(keys, tmp_path / "run", compare=True)
    assert kinds(result) == FIVE_KINDS
    assert result.test["federated"]["auc"] > 0.9
    assert result.test["federated"]["auc"] == pytest.approx(result.test["pooled"]["auc"], abs=0.04)
    fedweave.predict(tmp_path / "run", keys, tmp_path / "again")
    assert kit.predictions(tmp_path / "again").equals(kit.predictions(tmp_path / "run"))


@pytest.mark.needs("vertical_linear", "split_network")
@pytest.mark.parametrize(
    ("rows", "keys", "model", "is_sealed"),
    [
        (600, {}, "boosted-trees", True),
        (120, {}, "linear", True),
        (600, {"privacy.key_bits": 2048}, "boosted-trees", False),
        (600, {"topology": "peers"}, "boosted-trees", False),
        (600, {"model.hidden": 8}, "mlp", False),
    ],
)
def test_the_default_is_on_shares_wherever_it_can_be(rows, keys, model, is_sealed):
    job = fedweave.load_job(views.credit_job(rows)[0] | {"model": {}}, keys)
    findings = fedweave.check(job)
    assert findings.choice.model == model
    assert (set(findings.discloses) == FIVE_KINDS) == is_sealed
    assert ("Paillier" in " ".join(findings.trust)) == (model == "boosted-trees" and not is_sealed)


@pytest.mark.parametrize("model", MODELS)
def test_the_audit_finds_no_labels_and_what_results_tell(model):
    result = fedweave.run(_job(model, 5, rows=1500)[0], audit=True)
    labels = found(result, "label inference")
    assert (labels.value < labels.baseline + 0.02).all()
    for one in found(result, "feature recovery").itertuples():
        assert one.value > one.baseline + 0.1
        assert one.value == pytest.approx(one.more["from its own columns and its results"], abs=0.03)


@pytest.mark.parametrize("model", MODELS)
def test_across_machines(federation, model):
    for party in "abc":
        federation.allow(party, disclose=["overlap"])
    keys = deploy(federation, _job(model, 3)[0])
    federation.train(keys)
    reordered = {"task": keys["task"], "setting": "vertical", "parties": dict(reversed(keys["parties"].items()))}
    federation.predict(reordered)
    trained = predictions(federation, "runs/run", "a")
    assert trained.score_1.nunique() > 3
    assert predictions(federation, "predictions/scores", "a").equals(trained)


@pytest.mark.parametrize("model", MODELS)
def test_a_run_repeats_in_any_order_of_the_rows(tmp_path, model):
    keys, _ = _job(model, 3)
    fedweave.run(keys, tmp_path / "first")
    keys["parties"] = {name: {"table": party["table"][::-1]} for name, party in keys["parties"].items()}
    fedweave.run(keys, tmp_path / "second")
    pd.testing.assert_frame_equal(kit.predictions(tmp_path / "second"), kit.predictions(tmp_path / "first"))
