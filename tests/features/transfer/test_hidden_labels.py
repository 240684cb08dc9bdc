"""What the learner of a transfer job can tell of the shared rows' labels, beyond what its scores say of any row."""

import numpy as np
import pandas as pd
import pytest
import small_keys
from halves import halves
from halves import under_paillier as job
from sklearn.metrics import roc_auc_score

import fedweave
from fedweave.features.transfer import attacks, model
from fedweave.features.transfer import holder as teaching
from fedweave.features.transfer import learner as lessons
from fedweave.features.transfer.roles import encoded


@pytest.fixture(autouse=True)
def _short_keys(monkeypatch):
    small_keys.use(monkeypatch)


def scores_in(folder):
    return pd.read_csv(folder / "parties/b/predictions.csv", index_col="id").filter(like="score_")


def telling_holder():
    """Its columns all but give the label, and the learner's say a little."""
    parties, _ = halves(120, 120, classes=2, noise=0.3)
    own = parties["b"]["table"]
    own[list("stu")] += np.random.default_rng(0).normal(scale=8, size=(len(own), 3))
    return parties


def audited(parties):
    result = fedweave.run(job(parties, model={"embedding": 40}), audit=True)
    solved, plain = (one["value"] for one in result.details["audit"]["attacks"])
    return result, solved, plain


def test_solving_adds_little_to_the_scores_and_much_without_the_limit(monkeypatch):
    parties = telling_holder()
    result, solved, plain = audited(parties)
    assert result.parties["b"].details["taught"]
    assert solved - plain <= 0.05

    monkeypatch.setattr(teaching, "MOST_GAIN", 1.0)
    monkeypatch.setattr(lessons, "widths", lambda *_: [40])
    assert audited(parties)[1] > solved + 0.08


def test_made_up_rows_give_the_layer_that_the_audit_starts_from_and_no_more(monkeypatch, tmp_path):
    """A shared row's score is that of any row with its values, so the two cannot be set against each other."""
    copies = []
    copy = attacks._copied_layer

    def copied(scene, holder, learner):
        trained = scene.trained[learner]
        encoder = model.part_from(model.Encoder, attacks._stored(scene, learner))
        codes = encoded(scene.job, trained.model.schema.features, scene.parties[learner], encoder)[1]
        copies.append((codes, *copy(scene, holder, learner)))
        return copies[-1][1:]

    monkeypatch.setattr(attacks, "_copied_layer", copied)
    parties, _ = halves(40, 20, classes=2, noise=1.5)
    keys = {"privacy": {"score_digits": 5}}
    fedweave.run(job(parties, **keys), tmp_path / "run", audit=True)
    own = parties["b"]["table"]
    renamed = parties | {"b": {"table": own.assign(id="made up " + own.id)}}
    fedweave.predict(tmp_path / "run", job(renamed, **keys), tmp_path / "new")

    answers = scores_in(tmp_path / "new").to_numpy()
    np.testing.assert_array_equal(answers, scores_in(tmp_path / "run").to_numpy())
    codes, layer, offsets = copies[0]
    odds = np.exp(codes @ layer + offsets)
    np.testing.assert_allclose(answers[:, -1], odds[:, 1] / odds.sum(axis=1), atol=2e-5)


def mean_auc(scores, y):
    return np.mean([roc_auc_score(y == one, scores[:, one]) for one in np.unique(y)])


@pytest.mark.parametrize("rows", [30, 300])
@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize(("holder_knows", "wrong_labels"), [(True, 0.0), (False, 0.0), (True, 0.5), (False, 1.0)])
def test_the_chosen_sums_say_little_more_than_left_out_scores(rows, classes, holder_knows, wrong_labels):
    """The protocol in the clear, with dense matrices, and a learner that knows its sums exactly."""
    rng = np.random.default_rng(rows + classes)
    truth = rng.integers(classes, size=rows)
    y = np.where(rng.random(rows) < wrong_labels, rng.integers(classes, size=rows), truth)
    codes = rng.standard_t(4, size=(rows, 64)) / np.arange(3, 67)
    codes[:, :2] += 0.5 * np.stack([np.cos(truth * 2.5), np.sin(truth * 2.5)], axis=1)
    prior = np.full(classes, 1 / classes)
    beliefs = np.eye(classes)[truth] if holder_knows else np.tile(prior, (rows, 1))
    syllabus = teaching.Syllabus.drawn(y, beliefs, prior, rng)

    left_out = []
    solved = []
    for lesson in lessons.lessons(codes):
        hat = codes @ lesson.reader @ lesson.basis.T
        without_own = (hat - np.diag(hat.diagonal())) / (1 - hat.diagonal()[:, None])
        left_out.append(teaching.Trial(np.tensordot(without_own, syllabus.targets, 1), y))
        solved.append(teaching.Trial(np.tensordot(np.linalg.pinv(hat, 1e-9) @ hat, syllabus.targets, 1), y))
    choice = teaching.choose(left_out, solved, prior, 0.0, labels_count=syllabus.labels_count)

    if choice.lesson is None:
        assert rows == 30 or wrong_labels == 1
        assert not choice.calibration.slopes.any()
        return
    plain = mean_auc(choice.calibration(left_out[choice.lesson].scores), y)
    assert mean_auc(choice.calibration(solved[choice.lesson].scores), y) - max(plain, 0.5) <= 0.05
    assert plain > 0.7 or wrong_labels or rows == 30


def test_an_unusual_row_weighs_no_more_than_its_share_and_one_with_its_own_column_nothing():
    codes = np.random.default_rng(0).normal(size=(200, 4)) / 2
    codes[0] = 8
    codes[:, 3] = np.arange(200) == 1
    assert (codes @ np.linalg.pinv(codes)).diagonal()[:2].min() > 0.5

    lesson = lessons.Lesson.fitted(codes, 4)
    layer_from_targets = lesson.reader @ lesson.basis.T
    given_back = (np.linalg.pinv(layer_from_targets) @ layer_from_targets).diagonal()
    assert given_back.max() <= 3 * 4 / 200
    assert given_back[1] < 1e-6


def test_a_few_shared_labels_are_never_taught_and_the_report_says_so(tmp_path):
    parties, _ = halves(16, 16)
    parties["a"]["table"] = parties["a"]["table"][["id", "label", "split"]]
    result = fedweave.run(job(parties), tmp_path)
    assert not result.parties["b"].details["taught"]
    assert len(scores_in(tmp_path).drop_duplicates()) == 1
    assert "b was taught nothing" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_holder_with_only_labels_still_teaches(tmp_path):
    parties, table = halves(60, 20)
    parties["a"]["table"] = parties["a"]["table"][["id", "label", "split"]]
    fedweave.run(job(parties), tmp_path)
    found = pd.read_csv(tmp_path / "parties/b/predictions.csv", index_col="id").prediction
    assert (found == table.label[found.index]).mean() > 0.9
