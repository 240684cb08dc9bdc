"""Parties that share an encoder, and keep their own labels and heads."""

import graph_kit
import kit
import numpy as np
import pandas as pd
import pytest
from resume_kit import assert_alike, killed_run, paced, resumed_run
from sklearn.metrics import accuracy_score

import fedweave
from fedweave.errors import InputError
from fedweave.store.model import load_model, model_path


def keys_for(parties, **tables):
    named = {name: party | {"label": list(party["table"].columns[2:])} for name, party in parties.items()}
    tables["training"] = {"rounds": 3, "test": 0.3} | tables.get("training", {})
    return kit.job(named, "graph-classification", **tables)


def as_text(value):
    """With every array's bytes, since a model that is handed over travels as such."""
    if isinstance(value, np.ndarray):
        return value.tobytes().decode("latin-1")
    if isinstance(value, dict):
        return " ".join(f"{key} {as_text(one)}" for key, one in value.items())
    return " ".join(map(as_text, value)) if isinstance(value, list | tuple) else str(value)


def into(seen):
    return lambda receiver, sender, message: seen.append((sender, message.tag, as_text(message.payload)))


@pytest.mark.slow
def test_each_party_learns_and_predicts_its_own_labels(tmp_path):
    parties = graph_kit.own_label_parties()
    training = {"rounds": 30, "batch_size": 180, "learning_rate": 0.02, "validation": 0.2}
    keys = keys_for(parties, training=training, model={"hidden": 16, "dropout": 0})
    result = fedweave.run(keys, tmp_path / "run", compare=True)
    fedweave.predict(tmp_path / "run", keys, tmp_path / "again")
    columns = {"a": "score_hidden_zq_keen", "b": "prediction_hidden_zq_long", "c": "score_hidden_zq_f"}
    for name, column in columns.items():
        ours, again, pooled = (
            pd.read_csv(tmp_path / folder / "parties" / name / "predictions.csv")
            for folder in ("run", "again", "run/pooled")
        )
        pd.testing.assert_frame_equal(ours, again)
        assert column in ours and list(pooled) == list(ours)
    tested = ours.split == "test"
    for arm, rows in (("federated", ours), ("pooled", pooled)):
        accuracy = accuracy_score(parties["c"]["table"].hidden_zq_halogen[tested], rows.prediction[tested])
        assert result.parties["c"].test[arm]["accuracy"] == pytest.approx(accuracy)
    aucs = [result.parties[name].test["federated"]["auc"] for name in "ab"]
    assert result.test["federated"]["auc"] == pytest.approx(np.mean(aucs)) and min(aucs) > 0.85
    with pytest.raises(InputError, match="only a party that trained the model has a head"):
        fedweave.predict(tmp_path / "run", keys | {"parties": {"d": parties["a"]}}, tmp_path / "stranger")


@pytest.mark.slow
def test_a_stopped_run_resumes_with_each_partys_own_head(tmp_path):
    keys = paced(keys_for(graph_kit.own_label_parties()))
    fedweave.run(keys, tmp_path / "unbroken")
    killed_run(keys, tmp_path / "run", 5)
    assert resumed_run(keys, tmp_path / "run")[1][0] == 4
    assert_alike(tmp_path / "run", tmp_path / "unbroken")


@pytest.mark.parametrize("topology", ["coordinator", "peers"])
def test_no_name_count_or_metric_leaves_even_when_a_model_is_handed_over(topology, tmp_path):
    parties, first, second = graph_kit.own_label_parties(), [], []
    keys = keys_for(parties, topology=topology)
    result = fedweave.run(keys, tmp_path, observer=into(first))
    joined = keys_for(parties | {"d": parties["b"]}, topology=topology)
    later = fedweave.run(joined, start_from=tmp_path, observer=into(second))
    assert later.parties["b"].test["previous"] == result.parties["b"].test["federated"]
    assert any("body.mix.weight" in text for _, _, text in second)
    for _, tag, text in first + second:
        assert "hidden_zq_" not in text and "head.weight" not in text and "validation" not in tag
    assert not any(map(any, dict(result.curves["federated"], best_round=[], by_loss=[]).values()))
    model = load_model(model_path(tmp_path, "b"))
    assert model.schema.labels.counts is None and "head.weight" in model.own.keys() - model.weights.keys()


def test_the_observer_would_see_labels_that_are_shared():
    seen, party = [], graph_kit.own_label_parties()["a"]
    fedweave.run(keys_for(dict.fromkeys("abc", party)), observer=into(seen))
    assert any("hidden_zq_keen" in text for _, _, text in seen)


def test_own_regression_labels_keep_their_units():
    table = graph_kit.molecules().assign(large=lambda one: one["size"] * 1000)
    parties = {"a": graph_kit.molecule_parties("size")["a"], "b": graph_kit.molecule_parties("large", table=table)["b"]}
    result = fedweave.run(keys_for(parties) | {"task": "graph-regression"}, compare=True)
    for arm in result.test:
        assert result.parties["a"].test[arm]["rmse"] < 5 and 100 < result.parties["b"].test[arm]["rmse"] < 5000
