"""What a released version stored still opens whole. Each folder here was written by that version, and never changes."""

import shutil
from pathlib import Path

import kit
import numpy as np
import pandas as pd
import pytest
import small_keys

import fedweave
from fedweave.report import render

STORED = Path(__file__).parent / "0.1.0"
KINDS = sorted(path.parent for path in STORED.parent.glob("*/*/job.toml"))


@pytest.mark.parametrize("mode", ["drop", "scores"])
def test_a_stored_model_predicts_as_it_did_and_trains_further(mode, tmp_path):
    overrides = {"privacy.cross_edges": mode}
    fedweave.predict(STORED / mode, STORED / "job.toml", tmp_path / "again", overrides=overrides)
    np.testing.assert_allclose(kit.scores(tmp_path / "again"), kit.scores(STORED / mode), atol=1e-6)
    further = fedweave.run(STORED / "job.toml", start_from=STORED / mode, overrides=overrides)
    assert further.test["previous"]["accuracy"] == kit.result(STORED / mode)["test"]["federated"]["accuracy"]


def test_a_stored_joint_model_still_needs_its_parties(tmp_path):
    job = fedweave.load_job(STORED / "job.toml").as_dict()
    del job["parties"]["c"]
    with pytest.raises(fedweave.InputError, match="c is missing"):
        fedweave.predict(STORED / "scores", job, tmp_path / "again")


def test_a_stored_result_opens_whole():
    stored = kit.result(STORED / "scores")
    result = fedweave.Result.model_validate(stored)
    assert result.model_dump(exclude_unset=True) == stored
    assert result.model_version in render(result)


def test_a_stored_checkpoint_resumes_to_the_same_model(tmp_path):
    shutil.copytree(STORED / "stopped", tmp_path / "run")
    fedweave.run(STORED / "job.toml", tmp_path / "run", resume=True)
    np.testing.assert_allclose(kit.scores(tmp_path / "run"), kit.scores(STORED / "drop"), atol=1e-6)


def test_a_stored_job_gives_the_same_result(tmp_path):
    fedweave.run(STORED / "job.toml", tmp_path / "run")
    np.testing.assert_allclose(kit.scores(tmp_path / "run"), kit.scores(STORED / "drop"), atol=1e-6)


@pytest.mark.parametrize("home", KINDS, ids=lambda home: f"{home.parent.name}-{home.name}")
def test_a_stored_run_of_each_kind_opens_whole_and_predicts_as_it_did(home, tmp_path, monkeypatch):
    small_keys.use(monkeypatch)
    stored = kit.result(home / "run")
    result = fedweave.Result.model_validate(stored)
    assert result.model_dump(mode="json", exclude_unset=True) == stored
    assert result.model_version in render(result)
    fedweave.predict(home / "run", home / "job.toml", tmp_path / "again")
    # A run of links scores held-out links, and `predict` suggests new ones.
    name = "suggestions.csv" if result.task == "link-prediction" else "predictions.csv"
    paths = list((home / "run").rglob(name))
    assert paths
    for path in paths:
        tables = (pd.read_csv(one) for one in (path, tmp_path / "again" / path.relative_to(home / "run")))
        pd.testing.assert_frame_equal(*(one.drop(columns="split", errors="ignore") for one in tables), atol=1e-4)
