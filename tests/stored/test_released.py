"""What a released version stored still opens whole. Each folder here was written by that version, and never changes."""

import math
import shutil
from pathlib import Path

import kit
import numpy as np
import pandas as pd
import pytest
import small_keys

import fedweave
from fedweave.data import chemistry
from fedweave.runs.outputs import render

STORED = Path(__file__).parent / "0.2.0"
KINDS = sorted(path.parent for path in STORED.parent.glob("*/*/job.toml"))
STOPPED = [home for home in KINDS if (home / "stopped").exists()]


def title(home):
    return f"{home.parent.name}-{home.name}"


@pytest.mark.parametrize("kind", ["nodes", "scores", "own-module"])
def test_a_stored_model_predicts_as_it_did_and_trains_further(kind, tmp_path):
    run = STORED / kind / "run"
    job = STORED / kind / "job.toml"
    predicted = fedweave.predict(run, job, tmp_path / "again")
    np.testing.assert_allclose(kit.scores(tmp_path / "again"), kit.scores(run), atol=1e-6)
    assert predicted.model_version == kit.result(run)["model_version"]
    further = fedweave.run(job, start_from=run)
    assert further.test["previous"]["accuracy"] == kit.result(run)["test"]["federated"]["accuracy"]


def test_a_stored_joint_model_still_needs_its_parties(tmp_path):
    job = fedweave.load_job(STORED / "scores" / "job.toml").as_dict()
    del job["parties"]["c"]
    with pytest.raises(fedweave.InputError, match="c is missing"):
        fedweave.predict(STORED / "scores" / "run", job, tmp_path / "again")


def test_a_stored_checkpoint_resumes_to_the_same_model(tmp_path):
    shutil.copytree(STORED / "nodes" / "stopped", tmp_path / "run")
    fedweave.run(STORED / "nodes" / "job.toml", tmp_path / "run", resume=True)
    np.testing.assert_allclose(kit.scores(tmp_path / "run"), kit.scores(STORED / "nodes" / "run"), atol=1e-6)


@pytest.mark.parametrize("home", STOPPED, ids=title)
def test_a_stored_checkpoint_of_each_kind_goes_on_from_its_round(home, tmp_path, monkeypatch):
    # A checkpoint holds digests of derived features, which were written where NumPy takes its logarithms from the
    # C library. On a processor with AVX-512 it has its own, which differ in the last bit.
    monkeypatch.setattr(np, "log1p", np.vectorize(math.log1p, otypes=[float]))
    monkeypatch.setattr(np, "arcsinh", np.vectorize(math.asinh, otypes=[float]))
    monkeypatch.setattr(chemistry, "featurised", chemistry.featurised.__wrapped__)  # Past what other tests have cached.
    shutil.copytree(home / "stopped", tmp_path / "run")
    rounds = []

    def progress(stage, done, total):
        if stage != "reading" and total == 3:
            rounds.append(done)

    fedweave.run(home / "job.toml", tmp_path / "run", resume=True, progress=progress)
    assert rounds[0] >= 2
    assert (tmp_path / "run" / "result.json").is_file()


@pytest.mark.parametrize("home", KINDS, ids=title)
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
