"""A party alone is the better, on its validation rows, of the job's model and a standard one."""

import graph_kit
import kit
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

import fedweave
from fedweave.cli.summaries import show_result
from fedweave.core import standard_models
from fedweave.core.alone import choose_alone
from fedweave.core.evaluation import party_verdict
from fedweave.core.standard_inputs import StandardInputs
from fedweave.data.schema import LabelSchema
from fedweave.runs import baselines
from fedweave.runs.outputs import render, verdict
from fedweave.settings.tables import Training
from fedweave.store.result import JOB_MODEL, Difference
from fedweave.tasks.classification import classification

WEAK = {"model": {"name": "mlp", "hidden": 2}, "training": {"rounds": 1}}


def table(seed, rows=300):
    """The label needs both columns at once, which a network does not learn in a round."""
    x = np.random.default_rng(seed).normal(size=(rows, 2))
    split = np.resize(["train", "train", "train", "val", "test"], rows)
    ids = [f"{seed}-{row}" for row in range(rows)]
    return pd.DataFrame({"id": ids, "u": x[:, 0], "v": x[:, 1], "label": (x.prod(axis=1) > 0) * 1, "split": split})


def run(tables, out=None, task="classification", **keys):
    parties = {name: {"table": rows} for name, rows in tables.items()}
    return fedweave.run({"task": task, "parties": parties} | WEAK | keys, out, compare=True)


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    out = tmp_path_factory.mktemp("alone") / "run"
    return run({"a": table(0), "b": table(1)}, out), out


def test_alone_is_as_good_as_a_few_lines_of_scikit_learn(two):
    result, out = two
    rows = table(0).set_index("id")
    train, val, test = (rows[rows.split == split] for split in ("train", "val", "test"))
    forest = RandomForestClassifier(random_state=0).fit(train[["u", "v"]], train.label)
    theirs = roc_auc_score(test.label, forest.predict_proba(test[["u", "v"]])[:, 1])
    party = result.parties["a"]
    scores = kit.predictions(out / "alone").score_1
    assert party.test["alone"]["auc"] == pytest.approx(roc_auc_score(test.label, scores[test.index]))
    assert party.test["alone"]["auc"] == pytest.approx(theirs, abs=0.01)
    assert party.alone.validation.keys() == {JOB_MODEL, "random forest", "gradient boosting"}
    assert max(party.alone.validation.values()) == party.alone.validation[party.alone.model]
    assert party.alone.validation[party.alone.model] == pytest.approx(roc_auc_score(val.label, scores[val.index]))
    assert party.alone.test["standard"] == party.test["alone"]
    assert result.alone_models["standard"] == result.test["alone"]


def test_the_jobs_own_model_stays_beside_the_standard_one(two):
    by_itself = fedweave.run({"task": "classification", "parties": {"a": {"table": table(0)}}} | WEAK)
    assert two[0].parties["a"].alone.test["job"] == pytest.approx(by_itself.test["federated"])


def test_the_page_and_the_terminal_name_the_model_and_the_verdict(two, capsys):
    result, out = two
    model = result.parties["a"].alone.model
    assert [party.verdict.outcome for party in result.parties.values()] == ["worse", "worse"]
    assert f"own validation rows chose: {model} for a" in " ".join(verdict(result))
    assert all(words in render(result) for words in ("97.5% interval", "What each party could do alone"))
    show_result(result, out)
    line = next(line for line in capsys.readouterr().out.splitlines() if line.split()[:1] == ["a"])
    assert "worse" in line and model in line


def test_test_rows_never_choose(two):
    flipped = table(0).assign(label=lambda rows: np.where(rows.split == "test", 1 - rows.label, rows.label))
    before = two[0].parties["a"].alone
    after = run({"a": flipped}).parties["a"].alone
    assert (after.model, after.validation) == (before.model, before.validation)
    assert after.test["standard"]["auc"] < 0.1 < after.test["job"]["auc"]


def test_parties_with_one_class_no_validation_rows_gaps_or_no_labels():
    tables = {
        "one": table(0, 100).assign(label=1),
        "blind": table(1, 100).replace({"split": {"val": "train"}}),
        "gaps": table(2, 150).assign(w=np.nan, u=lambda rows: rows.u.mask(rows.index % 7 == 0)),
        "none": table(3, 50).assign(label=np.nan),
    }
    result = run(
        {name: rows.assign(w=rows.get("w", 1.0)) for name, rows in tables.items()},
        training={"rounds": 1, "validation": 0},
    )
    one, blind, gaps, none = (result.parties[name].alone for name in tables)
    assert (one.standard, one.test["standard"]["accuracy"]) == ("constant guess", 1)
    assert (blind.model, blind.validation) == (JOB_MODEL, {JOB_MODEL: None, "random forest": None})
    assert gaps.model == "random forest" and gaps.test["standard"]["auc"] > 0.8
    assert none is None
    assert "validation rows of one and blind cannot choose a model" in " ".join(verdict(result))


@pytest.mark.parametrize(
    ("task", "metric", "low", "high"), [("classification", "auc", 0.95, 1), ("regression", "rmse", 0, 0.25)]
)
def test_several_labels_with_gaps(task, metric, low, high):
    rows = table(0, 150)
    rows = rows.assign(label=(rows.u > 0) * 1, second=((rows.v > 0) * 1).mask(rows.index % 3 == 0))
    party = run({"a": rows}, task=task, data={"label": ["label", "second"]}).parties["a"]
    assert party.alone.model == "random forest" and low <= party.test["alone"][metric] <= high


def test_a_class_that_a_party_lacks_keeps_its_column():
    rows = table(0, 150)
    rows["label"] = np.where(rows.u > 0, "x", "z")
    party = run({"a": rows, "b": table(1, 30).assign(label="y")}).parties["a"]
    assert party.alone.test["standard"]["accuracy"] > 0.9


@pytest.mark.parametrize("data", [{}, {"directed": True}, {"counterparties": True}])
def test_edges_to_other_parties_count_alone_and_their_share_is_told(data):
    rows = table(0, 120)
    flagged = rows.id[rows.label == 1]
    chain = pd.DataFrame({"src": rows.id[:-1].to_numpy(), "dst": rows.id[1:].to_numpy()})
    edges = pd.concat([chain, pd.DataFrame({"src": flagged, "dst": "1-0"})])
    noise = table(5, 120)
    parties = {"a": {"nodes": rows.assign(u=noise.u, v=noise.v), "edges": edges}, "b": {"nodes": table(1, 30)}}
    result = fedweave.run(kit.job(parties, data=data, training={"rounds": 1}), compare=True)
    party = result.parties["a"]
    share = 0 if "counterparties" in data else len(flagged) / len(edges)
    assert party.test["alone"]["auc"] > 0.95
    assert party.edges_left_out == pytest.approx(share)
    assert (f"left out 0.0% to {share:.1%} of each party's edges" in " ".join(verdict(result))) == bool(share)


def test_the_neighbours_means_count_alone():
    rows = table(0, 140)
    partner = np.arange(140) ^ 1
    rows["label"] = (rows.u.to_numpy()[partner] > 0) * 1
    edges = pd.DataFrame({"src": rows.id[::2].to_numpy(), "dst": rows.id[1::2].to_numpy()})
    result = fedweave.run(kit.job({"a": {"nodes": rows, "edges": edges}}, **WEAK), compare=True)
    assert result.test["alone"]["auc"] > 0.95


def test_words_get_logistic_regression():
    rng = np.random.default_rng(0)
    rows = table(0, 150).drop(columns=["u", "v"])
    words = pd.DataFrame(
        {"node": rows.id.repeat(8), "feature": rng.integers(40, size=1200) + 40 * rows.label.repeat(8)}
    )
    result = fedweave.run(kit.job({"a": {"nodes": rows, "features": words}}, **WEAK), compare=True)
    assert result.parties["a"].alone.validation["logistic regression"] == 1


def test_a_label_holder_has_its_own_columns_and_is_measured_in_the_overlap():
    rows = table(0, 150)
    parties = {
        "bank": {"table": rows},
        "shop": {"table": table(1, 100)[["u"]].set_axis(["w"], axis=1).assign(id=rows.id)},
    }
    keys = {"setting": "vertical", "task": "classification", "model": {"name": "mlp"}, "training": {"rounds": 1}}
    result = fedweave.run(keys | {"parties": parties}, compare=True)
    bank = result.parties["bank"]
    assert (bank.alone.model, bank.counts.test, result.parties["shop"].alone) == ("random forest", 20, None)
    assert bank.alone.test["standard"] == bank.test["alone"]
    assert bank.verdict.difference == bank.comparison.against_alone


def test_molecules_get_fingerprints_and_descriptors():
    pytest.importorskip("rdkit")
    rows = graph_kit.molecules()[["id", "smiles", "label"]]
    keys = {"task": "graph-classification", "parties": {"a": {"table": rows}}, "training": {"rounds": 1}}
    assert fedweave.run(keys, compare=True).alone_models["standard"]["auc"] > 0.98


def test_a_sample_of_many_rows_keeps_a_rare_class_and_its_rate(monkeypatch):
    monkeypatch.setattr(standard_models, "_MOST_ROWS", 500)
    y = (np.arange(50_000) < 25)[:, None].astype(float)
    task = classification(LabelSchema(classes=[["0", "1"]], counts=[[49_975, 25]]), Training(metric="accuracy"))
    with standard_models.limited_to(1):
        models = standard_models.standard_models(task, StandardInputs(y), np.arange(len(y)), y, 0, 1)
        scores = {model.name: model.scores(np.array([0, 100]))[:, 1] for model in models}
    assert scores["random forest"] == pytest.approx([1, 0], abs=0.05)
    assert scores["constant guess"] == pytest.approx([25 / 50_000] * 2, rel=0.15)


@pytest.mark.parametrize(
    ("sign", "verdicts", "outcome"),
    [(1, 1, "worth it"), (1, 2, "worth it"), (1, 10, "no clear gain"), (-1, 2, "worse")],
)
def test_a_verdicts_interval_is_widened_for_the_number_of_parties(sign, verdicts, outcome):
    low, high = norm.interval(0.95, 2.5)
    found = party_verdict(Difference(value=2.5, low=low, high=high, outcome="better"), sign, verdicts)
    assert found.outcome == outcome
    assert (found.difference.low, found.difference.high) == pytest.approx(norm.interval(1 - 0.05 / verdicts, 2.5))


@pytest.mark.parametrize(("noise", "kept"), [(0.99, False), (0.3, True)])
def test_the_jobs_model_must_lead_by_more_than_luck(noise, kept, monkeypatch):
    """Its errors are those of the standard model, shuffled and scaled down a little, or much."""
    rows = table(0).assign(label=lambda rows: rows.u + np.random.default_rng(1).normal(size=len(rows)))
    val = np.flatnonzero(rows.split == "val")
    y = rows.label.to_numpy()[val, None]

    def choose(outcome, name, inputs):
        errors = choose_alone(outcome, name, inputs).scores["standard"][val] - y
        outcome.scores["alone"][name] = outcome.scores["alone"][name].astype(float)
        outcome.scores["alone"][name][val] = y + noise * np.random.default_rng(2).permutation(errors)
        return choose_alone(outcome, name, inputs)

    monkeypatch.setattr(baselines, "choose_alone", choose)
    alone = run({"a": rows}, task="regression").parties["a"].alone
    assert min(alone.validation, key=alone.validation.get) == JOB_MODEL
    assert (alone.model == JOB_MODEL) == kept
