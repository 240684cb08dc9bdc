"""The attacks have teeth, and lose them where the job is protected."""

import io
import stat

import kit
import numpy as np
import pandas as pd
import pytest
from audit_kit import found
from PIL import Image

import fedweave
from fedweave.audit import marks
from fedweave.comm import wire
from fedweave.runs.federation.recording import read_recording


def tables(train, test=30, features=20, classes=3):
    rng, parties = np.random.default_rng(0), {}
    for number, name in enumerate("abc"):
        table = pd.DataFrame(rng.normal(size=(train + test, features))).add_prefix("x")
        labels = (number + np.arange(train + test)) % classes
        parties[name] = {"table": table.assign(label=labels, split=["train"] * train + ["test"] * test)}
    return parties


def test_a_model_that_memorises_shows_its_members():
    keys = {"model": {"hidden": 64, "dropout": 0.0}, "training": {"rounds": 60, "validation": 0.0}}
    members = found(fedweave.run(kit.job(tables(30), "classification", **keys), audit=True), "membership inference")
    assert (members.value > 0.8).all()
    assert members.succeeded.all()
    assert (members.baseline < 0.7).all()


def pictures():
    rng, parties = np.random.default_rng(0), {}
    for number, name in enumerate("abc"):
        files = [io.BytesIO() for _ in range(12)]
        for file in files:
            Image.fromarray(np.kron(rng.integers(2, size=(4, 4)) * 255, np.ones((3, 3))).astype(np.uint8)).save(
                file, "PNG"
            )
        table = {"image": [file.getvalue() for file in files], "label": (number + np.arange(12)) % 3}
        parties[name] = {"images": pd.DataFrame(table).assign(split=["train"] + ["test"] * 11)}
    return parties


@pytest.mark.parametrize("data", [pictures, lambda: tables(1)], ids=["picture", "row"])
def test_an_update_from_one_example_gives_it_away(data):
    training = {"rounds": 1, "validation": 0.0, "strategy": "gradient"}
    job = kit.job(data(), "classification", training=training, model={"hidden": 32, "dropout": 0.3})
    result = fedweave.run(job | {"privacy": {"secure_aggregation": False, "min_count": 1}}, audit=True)
    guessed = found(result, "feature recovery", "own update")
    assert (guessed.value.median() > 0.95, guessed.succeeded.all()) == (True, True)
    assert (found(result, "label inference", "own update").value == 1).all()


def test_under_masks_the_coordinator_attacks_the_sum_alone():
    result = fedweave.run(kit.job(tables(30), "classification", training={"rounds": 2}), audit=True)
    assert found(result, "feature recovery").victim.tolist() == ["the parties together"]


def test_an_audit_changes_no_result_and_only_it_keeps_recordings(tmp_path):
    job, seen = kit.job(kit.toy(60).parties(), training={"rounds": 2}), []
    plain = fedweave.run(job, tmp_path / "plain")
    audited = fedweave.run(job, tmp_path / "run", audit=True, observer=lambda *arrival: seen.append(arrival))
    assert (audited.model_version, audited.test) == (plain.model_version, plain.test)
    assert not list((tmp_path / "plain").glob("*recordings*"))
    folder = tmp_path / "run/sensitive-recordings"
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert "SENSITIVE" in (folder / "README.txt").read_text()
    stored = [wire.decode(frame) for _, _, frame in read_recording(folder / "a.frames")]
    sent = [message for receiver, _, message in seen if receiver == "a"]
    weights = [[one.payload["parameters"] for one in side if one.tag == "model weights"] for side in (stored, sent)]
    np.testing.assert_array_equal(*weights)
    page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert "A failed attack proves nothing" in page
    assert "Against a" in page
    with pytest.raises(fedweave.InputError, match="--audit needs a run's messages"):
        fedweave.run(job, tmp_path / "other", audit=True, resume=True)


def test_marks_equal_the_dense_formulas():
    rng = np.random.default_rng(0)
    positives, negatives = rng.normal(1, size=200).round(1), rng.normal(size=300).round(1)
    expected = np.mean(np.sign(positives[:, None] - negatives) + 1) / 2
    assert marks.auc(positives, negatives) == pytest.approx(expected)
    assert marks.found_at(positives, negatives, 0.01) == np.mean(positives > np.sort(negatives)[-4])
    guesses, truth, centre = rng.normal(size=(3, 5)), rng.normal(size=(7, 5)), rng.normal(size=5)
    pairs = [[marks.cosines(guess[None], row[None], centre)[0] for row in truth] for guess in guesses]
    np.testing.assert_allclose(marks.best_cosines(guesses, truth, centre), np.max(pairs, axis=1))
