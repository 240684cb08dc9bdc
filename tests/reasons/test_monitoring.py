import alerts_kit
import numpy as np
import pytest
from alerts_kit import read, table_job
from sklearn.metrics import roc_auc_score

import fedweave

TABLE = alerts_kit.accounts(400)
LATER = alerts_kit.accounts(300, seed=1).drop(columns="split")
LATER = LATER.assign(id="new " + LATER.id, amount=3 * LATER.amount)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitoring") / "run"
    return folder, fedweave.run(table_job(TABLE.drop(columns="split"), 1, rounds=4), folder)


def _predicted(run, table, out):
    return fedweave.predict(run[0], table_job(table, 1), out)


def test_later_labels_are_measured_against_the_test_at_training(run, tmp_path):
    later = LATER.assign(label=LATER.label.astype("Int64").mask(np.arange(300) < 20))
    party = _predicted(run, later, tmp_path / "later").parties["a"]
    auc = roc_auc_score(LATER.label[20:], read(tmp_path / "later", file="predictions.csv").score_1[20:])
    before = run[1].test["federated"]["auc"]
    assert party.measured.rows == 280
    assert party.measured.metrics["auc"] == pytest.approx(auc)
    assert party.measured.change["auc"] == pytest.approx(auc - before)
    assert auc < before - 0.05 and party.score_drift > 0.25
    alike = alerts_kit.accounts(20, seed=2).assign(id=LATER.id)
    assert _predicted(run, alike, tmp_path / "few").parties["a"].score_drift == 0


def test_rows_that_trained_are_measured_apart(run, tmp_path):
    party = _predicted(run, TABLE.drop(columns="split"), tmp_path).parties["a"]
    counts = run[1].parties["a"].counts
    assert (party.measured.rows, party.measured.trained_on) == (counts.test, counts.train + counts.val)
    assert set(party.measured.change.values()) == {0} and party.score_drift == 0
    scores = read(tmp_path, file="predictions.csv").score_1
    assert party.measured.all_rows["auc"] == pytest.approx(roc_auc_score(TABLE.label, scores))


@pytest.mark.parametrize(
    ("table", "warning"),
    [
        (LATER.drop(columns="label"), None),
        (LATER.assign(label=None), None),
        (LATER.assign(label=LATER.label.map({0: "0", 1: "bad"})), "the class 'bad', which the model lacks"),
    ],
)
def test_no_score_depends_on_the_labels(run, tmp_path, table, warning):
    predicted = _predicted(run, table, tmp_path / "odd")
    _predicted(run, LATER, tmp_path / "clean")
    assert read(tmp_path / "odd", file="predictions.csv").equals(read(tmp_path / "clean", file="predictions.csv"))
    about_labels = [text for text in predicted.warnings if "label" in text]
    if warning:
        assert len(about_labels) == 1 and warning in about_labels[0]
    else:
        assert predicted.parties["a"].measured is None and not about_labels


def test_a_training_file_without_ids_is_known_again(tmp_path):
    table = TABLE.drop(columns=["id", "split"])
    fedweave.run(table_job(table, 1, rounds=1), tmp_path / "run")
    again = fedweave.predict(tmp_path / "run", table_job(table, 1), tmp_path / "again")
    later = fedweave.predict(tmp_path / "run", table_job(LATER.drop(columns="id"), 1), tmp_path / "later")
    assert any("flatters" in text for text in again.warnings)
    assert later.parties["a"].measured.are_new and not any("flatters" in text for text in later.warnings)
