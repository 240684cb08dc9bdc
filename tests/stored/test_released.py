"""What a released version stored still opens whole. Each folder here was written by that version, and never changes."""

import shutil
from pathlib import Path

import kit
import numpy as np
import pytest

import fedweave
from fedweave.report import render

STORED = Path(__file__).parent / "0.1.0"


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
