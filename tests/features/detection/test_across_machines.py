"""A detector is the same across sites as on one machine, and no picture is in a site's report."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

import pytest
from detection_kit import three_parties
from federation.memory import deploy

import fedweave


@cache
def folder():
    atexit.register(shutil.rmtree, made := tempfile.mkdtemp())
    return Path(made)


JOBS = {"roads": lambda: three_parties(folder(), 20, training={"keep_rounds": [1]})}


def test_sites_train_the_same_detector_and_predict_with_a_kept_round(federation):
    keys = JOBS["roads"]() | {"privacy": {"min_count": 1}}  # Or so few pictures would give no overall mAP.
    for party in "abc":
        federation.allow(party, min_count=1)
    here, there = fedweave.run(keys), federation.train(job := deploy(federation, keys)).result
    assert there.model_version == here.model_version
    assert there.test["federated"]["map50"] == pytest.approx(here.test["federated"]["map50"], abs=0.02)
    assert "data:image" not in (federation.sites["a"] / "runs/run/report.html").read_text()
    federation.predict(job, at_round=1)
    assert len(list((federation.sites["a"] / "predictions/scores/parties/a/annotations/voc").iterdir())) == 20
    with pytest.raises(fedweave.InputError, match=r"model\.pretrained"):
        federation.train(job, "other", overrides={"model.pretrained": "weights.safetensors"})
