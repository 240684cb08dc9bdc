"""The verdict ranks rows within each party, and tests no copy of a training row."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import fedweave
from fedweave.core import evaluation
from fedweave.data.schema import LabelSchema
from fedweave.report.sweep import verdict as sweep_verdict
from fedweave.runs.outputs import render, verdict
from fedweave.settings.tables import Training
from fedweave.tasks.classification import classification

QUICK = {"rounds": 8}


def told_apart(rates=(0.1, 0.5, 0.9), sizes=(300, 200, 250)):
    """The labels are random within each party, and `whose` shows the party."""
    rng = np.random.default_rng(0)
    return {
        name: pd.DataFrame(rng.normal(size=(size, 3)), columns=["x", "z", "whose"])
        .assign(id=[f"{name}{row}" for row in range(size)], label=(rng.random(size) < rate).astype(int))
        .assign(whose=lambda rows, rate=rate: 0.1 * rows.whose + 5 * rate)
        for name, rate, size in zip("abc", rates, sizes, strict=True)
    }


def job(tables, **keys):
    parties = {name: {"table": rows} for name, rows in tables.items()}
    return {"task": "classification", "parties": parties, "training": QUICK} | keys


def scored(folder, tables):
    """By party, its test rows with their scores."""
    read = {name: pd.read_csv(folder / "parties" / name / "predictions.csv") for name in tables}
    return {name: rows.merge(read[name].query("split == 'test'"), on="id") for name, rows in tables.items()}


def within(metric, parts):
    return np.average([metric(rows.label, rows.score_1) for rows in parts], weights=[len(rows) for rows in parts])


def test_the_headline_ranks_rows_within_each_party(tmp_path):
    tables = told_apart()
    result = fedweave.run(job(tables), tmp_path / "run", compare=True)
    stored = json.loads((tmp_path / "run" / "result.json").read_text())
    for arm, folder in (("federated", tmp_path / "run"), ("alone", tmp_path / "run" / "alone")):
        parts = list(scored(folder, tables).values())
        figures = stored["headline"]["test"][arm]
        assert figures["auc"] == pytest.approx(within(roc_auc_score, parts), abs=1e-3)
        assert figures["average_precision"] == pytest.approx(within(average_precision_score, parts), abs=1e-3)
        assert figures["accuracy"] == stored["test"][arm]["accuracy"]
        together = pd.concat(parts)
        assert stored["test"][arm]["auc"] == pytest.approx(roc_auc_score(together.label, together.score_1), abs=1e-3)
    honest = result.headline.test["federated"]["auc"]
    assert honest < 0.65 < 0.75 < result.test["federated"]["auc"]
    gain = result.headline.comparison.against_alone
    assert gain.value == pytest.approx(honest - result.headline.test["alone"]["auc"])
    assert f"AUC within each party was {honest:.3f} together" in verdict(result)[1]
    assert f"<strong>{honest:.3f}</strong> AUC within each party" in render(result)


def test_knowing_whose_row_it_is_counts_as_no_gain():
    rng = np.random.default_rng(0)
    task = classification(LabelSchema(classes=[["0", "1"]], counts=[[1, 1]]), Training())
    parts = []
    for rate in (0.1, 0.9):
        noise = rng.random((400, 1)) * 0.1
        scores = {"alone": np.hstack([1 - noise, noise]), "federated": np.hstack([1 - noise - rate, noise + rate])}
        parts.append(evaluation.TestRows((rng.random((400, 1)) < rate).astype(float), scores))
    together = evaluation.stacked(parts)
    assert together.resampled(task, 0).comparison(1).against_alone.outcome == "better"
    gain = together.compare(task, 0).against_alone
    assert (gain.value, gain.outcome) == (0, "unclear")


def test_parties_with_one_class_each_have_no_headline():
    result = fedweave.run(job(told_apart(rates=(0, 1, 1))))
    assert result.test["federated"]["auc"] > 0.9
    assert result.headline.test["federated"]["auc"] is None
    assert "each party's test rows all have one class" in verdict(result)[1]


def test_a_sweep_shows_the_headline(tmp_path):
    swept = fedweave.sweep(job(told_apart()), tmp_path / "sweep", seeds=1)
    figures = swept.points[0].figures
    assert figures["headline"].mean < 0.65 < figures["test auc"].mean
    assert f"{figures['headline'].mean:.3f}" in sweep_verdict(swept)


def test_copies_of_training_rows_are_left_out_of_the_headline(tmp_path):
    tables = told_apart(rates=(0.5, 0.5, 0.5))
    for rows in tables.values():
        rows["split"] = np.where(rows.index % 4 == 0, "test", "train")
        rows.loc[rows.index % 8 == 1, "split"] = "val"
    copies = tables["a"].query("split == 'train'").head(30).assign(id=lambda rows: "copy" + rows.id, split="test")
    tables["b"] = pd.concat([tables["b"], copies])
    result = fedweave.run(job(tables), tmp_path / "run")
    parts = scored(tmp_path / "run", {name: rows.drop(columns="split") for name, rows in tables.items()})
    fresh = [rows[~rows.id.str.startswith("copy")] for rows in parts.values()]
    assert result.headline.test["federated"]["auc"] == pytest.approx(within(roc_auc_score, fresh), abs=1e-3)
    assert (result.headline.copies, result.headline.parties["b"].rows, result.parties["b"].counts.test) == (30, 50, 80)
    assert any(line.startswith("30 of 218 test rows are copies") for line in verdict(result))


def test_parties_that_hold_the_same_rows_get_no_figure():
    rows = told_apart(rates=(0.5, 0.5, 0.5), sizes=(100, 100, 100))["a"]
    shuffled = {name: rows.sample(frac=1, random_state=seed) for seed, name in enumerate("abc")}
    result = fedweave.run(job({name: one.assign(id=range(100)) for name, one in shuffled.items()}))
    assert sum("100 of 100 labelled rows" in warning for warning in result.warnings) == 3
    assert result.headline.test["federated"]["auc"] is None
    assert verdict(result)[0].startswith("Most test rows are copies of training rows")
    assert result.headline.copies > 30
    assert "Most test rows are copies" in render(result)


def test_a_holder_without_columns_is_not_said_to_lack_labels():
    rows = told_apart()["b"]
    parties = {"bank": {"table": rows[["id", "label"]]}, "agency": {"table": rows.drop(columns="label")}}
    result = fedweave.run(job({}, setting="vertical", parties=parties, training={"rounds": 1}), compare=True)
    assert any(line.startswith("With no columns to train alone, bank") for line in verdict(result))
    assert "no labels to train" not in render(result)
