"""Transfer jobs under Paillier, against scikit-learn's ridge regression and against what each role may see."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import small_keys
from halves import halves
from halves import under_paillier as job
from sklearn.linear_model import Ridge
from sklearn.metrics import pairwise_distances_argmin
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import fedweave
from fedweave.features.transfer import holder, learner, messages
from fedweave.features.transfer import model as ridge


@pytest.fixture(autouse=True)
def _short_keys(monkeypatch):
    small_keys.use(monkeypatch)


def predicted(folder, party="b"):
    return pd.read_csv(folder / "parties" / party / "predictions.csv", index_col="id")


def spy(monkeypatch, kind, name):
    """The arguments and the result of each call of a method."""
    calls, method = [], getattr(kind, name)

    def recorded(self, *arguments):
        calls.append((arguments, method(self, *arguments)))
        return calls[-1][1]

    monkeypatch.setattr(kind, name, recorded)
    return calls


@pytest.mark.parametrize("classes", [2, 4])
def test_the_learner_gets_its_other_rows_right_and_the_holder_no_prediction(classes, tmp_path):
    parties, table = halves(classes=classes)
    result = fedweave.run(job(parties), tmp_path / "run", compare=True)
    found = predicted(tmp_path / "run")
    others = found.index.difference(parties["a"]["table"].id)
    assert len(others) == 60
    assert (found.prediction[others] == table.label[others]).mean() > 0.9
    assert not list(tmp_path.glob("**/a/predictions.csv"))
    tested = found.index.difference(others).intersection(table.index[table.split == "test"])
    for arm, folder in (("federated", "run"), ("pooled", "run/pooled"), ("alone", "run/alone")):
        right = predicted(tmp_path / folder).prediction[tested] == table.label[tested]
        assert result.parties["b"].test[arm]["accuracy"] == pytest.approx(right.mean())
    assert [party.counts.test for party in result.parties.values()] == [0, len(tested)]
    page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert f"On {len(tested)} test rows" in page and "train alone, b could" in page and "Not measured" not in page
    assert not (tmp_path / "run/parties/a/model/own.safetensors").stat().st_mode & 0o077, "it has the private key"
    assert {one.kind for party in result.parties.values() for one in party.disclosed} == {
        *("sealed", "schema", "overlap", "scores")
    }
    fedweave.predict(tmp_path / "run", job(parties), tmp_path / "again")
    pd.testing.assert_frame_equal(predicted(tmp_path / "again"), found)


def test_encrypted_scores_are_those_of_plain_ridge_regression_and_trials_leave_each_row_out(monkeypatch):
    """Four classes fill two ciphertexts of the short key. No row is weighed down, so that plain ridge is the answer."""
    monkeypatch.setattr(learner, "most_leverage", lambda *_: 1.1)
    sent = spy(monkeypatch, holder.Holder, "_send")
    trials = spy(monkeypatch, holder.Holder, "_trial")
    scored = spy(monkeypatch, holder.Holder, "_scores")
    learnt = spy(monkeypatch, learner.Learner, "learn")
    asked = spy(monkeypatch, learner.Learner, "_scores")
    width = fedweave.run(job(halves(40, 20, classes=4)[0])).parties["b"].details["components"]
    targets = np.ldexp(sent[0][0][1], -messages.BITS)
    codes = learnt[0][0][0][:, :width]
    model = Ridge(learner.PENALTY, fit_intercept=False)

    left_out = cross_val_predict(model, codes, targets, cv=LeaveOneOut())
    trial = trials[learner.widths(30, 12).index(width)][1]
    order = pairwise_distances_argmin(trial.scores.reshape(30, 8), left_out)
    np.testing.assert_allclose(trial.scores.reshape(30, 8), left_out[order], atol=1e-5)
    np.testing.assert_array_equal(trial.marks, sent[1][0][1][order, -1])
    assert sorted(order) == list(range(30)) != list(order), "the holder is not told whose a trial score is"

    expected = model.fit(codes, targets).predict(asked[0][0][0][:, :width])
    scores = scored[-1][1].reshape(60, 8)
    order = pairwise_distances_argmin(scores, expected)
    np.testing.assert_allclose(scores, expected[order], atol=1e-5)
    assert sorted(order) == list(range(60))
    assert list(order[10:]) != sorted(order[10:]), "the holder could follow the order of the learner's table"


def test_test_labels_change_nothing_and_the_learner_receives_only_ciphertexts_and_probabilities(tmp_path):
    (parties, _), seen = halves(30, 20), set()
    fedweave.run(job(parties), tmp_path / "first", observer=lambda to, sender, one: seen.add((to, one.tag, one.kind)))
    table = parties["a"]["table"]
    parties["a"]["table"] = table.assign(label=table.label.where(table.split == "train", "class 0"))
    fedweave.run(job(parties), tmp_path / "second")
    pd.testing.assert_frame_equal(predicted(tmp_path / "first"), predicted(tmp_path / "second"))
    assert {tag for to, tag, kind in seen if to == "b" and kind == "scores"} == {messages.CHOICE, messages.ANSWERS}
    assert ("b", messages.TARGETS, "sealed") in seen


def test_the_holders_other_rows_teach_where_no_shared_row_has_a_useful_label(tmp_path):
    parties, table = halves(60, 90)
    own = parties["a"]["table"]
    shared = own.id[own.id.isin(parties["b"]["table"].id)]
    parties["a"]["table"] = own.assign(label=own.label.mask(own.id.isin(shared[1:])), split="train")
    fedweave.run(job(parties), tmp_path)
    assert ((found := predicted(tmp_path)).prediction == table.label[found.index]).mean() > 0.85


def test_label_dp_randomises_the_labels_before_they_teach(monkeypatch):
    taught = spy(monkeypatch, holder.Holder, "teach")
    keys = job(halves(80, 10, classes=2)[0], model={"embedding": 1}, data={"positive": "class 1"})
    fedweave.run(keys)
    private = fedweave.run(keys, overrides={"privacy.unit": "label", "privacy.epsilon": 0.1})
    assert 0.15 < np.mean(taught[0][0][0] != taught[1][0][0]) < 0.85
    assert [(one["unit"], one["epsilon"]) for one in private.parties["a"].dp] == [("label", 0.1)]


def test_the_second_targets_owe_nothing_to_the_shared_labels(monkeypatch):
    taught, (parties, _) = spy(monkeypatch, holder.Holder, "teach"), halves(20, 20)
    fedweave.run(job(parties))
    own = parties["a"]["table"]
    parties["a"]["table"] = own.assign(label=own.label.mask(own.id.isin(parties["b"]["table"].id), "class 1"))
    fedweave.run(job(parties))
    (y, beliefs, *_), (new_y, new_beliefs, *_) = (arguments for arguments, _ in taught)
    np.testing.assert_allclose(beliefs, new_beliefs, atol=1e-9)
    assert (y != new_y).any()


def test_under_label_dp_the_probabilities_are_those_of_the_true_labels(tmp_path):
    """A quarter of the labels are flipped, so the probabilities of the told ones would lie between 0.25 and 0.75."""
    parties, table = halves(400, 10, classes=2)
    fedweave.run(job(parties, privacy={"unit": "label", "epsilon": np.log(3)}, data={"positive": "class 1"}), tmp_path)
    found = predicted(tmp_path)
    assert np.abs(found["score_class 1"] - (table.label[found.index] == "class 1")).mean() < 0.2


def test_label_dp_does_not_guess_which_word_is_the_positive_class():
    keys = job(halves(12, 12, classes=2)[0], privacy={"unit": "label", "epsilon": 1.0})
    with pytest.raises(fedweave.InputError, match=r"set data\.positive"):
        fedweave.check(keys)


def test_with_no_digits_the_learner_gets_only_the_class(tmp_path):
    fedweave.run(job(halves(20, 10)[0], privacy={"score_digits": 0}), tmp_path)
    assert set(predicted(tmp_path).filter(like="score_").to_numpy().ravel()) == {0, 1}


def test_new_rows_are_scored_and_a_missing_holder_is_named(tmp_path):
    parties, _ = halves()
    fedweave.run(job(parties), tmp_path / "run")
    new, table = halves(0, 40, seed=5)
    fedweave.predict(tmp_path / "run", job(parties | {"b": new["b"]}), tmp_path / "new")
    assert ((found := predicted(tmp_path / "new")).prediction == table.label[found.index]).mean() > 0.9
    with pytest.raises(fedweave.InputError, match="a is missing"):
        fedweave.predict(tmp_path / "run", job({"b": new["b"]}), tmp_path / "alone")


@pytest.mark.parametrize("case", ["one shared row", "only labels", "constant columns", "linear", "one party"])
def test_odd_parties_get_probabilities(case, tmp_path):
    parties, name = halves(2 if case == "one shared row" else 12, 12)[0], "a" if case == "one party" else "b"
    if case == "only labels":
        parties["a"]["table"] = parties["a"]["table"][["id", "label"]]
    elif case == "constant columns":
        parties["b"]["table"] = parties["b"]["table"].assign(s=1.5, t=2.5, u=0.5)
    elif case == "one party":
        del parties["b"]
    keys = job(parties, model={"name": "linear"} if case == "linear" else {})
    fedweave.run(keys, tmp_path / "run", compare=True)
    fedweave.predict(tmp_path / "run", keys, tmp_path / "again")
    scores, again = (predicted(tmp_path / folder, name).filter(like="score_") for folder in ("run", "again"))
    np.testing.assert_allclose(scores.sum(axis=1), 1, atol=1e-5)
    pd.testing.assert_frame_equal(scores, again)


def test_sparse_features_give_the_codes_of_dense_ones():
    x = scipy.sparse.random_array((40, 30), density=0.2, rng=0).tocsr()
    sparse, dense = (
        ridge.Encoder.fitted(one, 16, 4, np.random.default_rng(0), linear=False)(one) for one in (x, x.toarray())
    )
    np.testing.assert_allclose(np.abs(sparse), np.abs(dense), atol=1e-9)
    assert np.square(dense).sum(axis=1).mean() == pytest.approx(1)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        pytest.param({"task": "regression"}, "can do classification", marks=pytest.mark.needs("rows")),
        pytest.param({"model.name": "gcn"}, "use mlp, linear", marks=pytest.mark.needs("nodes")),
        ({"model.layers": 3}, "cannot honour this key"),
        ({"privacy.epsilon": 1.0}, "goes with privacy.unit"),
        ({"data.label": "outcome"}, "no party has the label column"),
        ({"parties.b.label": "id2"}, "both parties have the label column"),
        ({"parties.b.ignore": ["s", "t", "u", "id2"]}, "b has no feature column"),
        ({"parties.c.table": "c.csv"}, "a job for each learner"),
        pytest.param(
            {"setting": "vertical", "privacy.score_digits": 1}, "score_digits", marks=pytest.mark.needs("split_network")
        ),
    ],
)
def test_what_cannot_work_is_refused(overrides, message):
    parties = halves(12, 12)[0]
    parties["b"]["table"]["id2"] = ["x", "y"] * 12
    with pytest.raises(fedweave.FedweaveError, match=message):
        fedweave.run(job(parties), overrides=overrides)


def test_the_demo_is_worth_it_and_init_guesses_its_job(tmp_path):
    result = fedweave.demo("transfer", tmp_path / "demo", overrides={"model.hidden": 32, "model.embedding": 8})
    assert result.parties["shop"].comparison.against_alone.outcome == "better"
    assert "Who taught whom" in (tmp_path / "demo/report.html").read_text(encoding="utf-8")
    fedweave.init([tmp_path / "demo/data" / name for name in ("bank", "shop")], tmp_path / "job.toml")
    assert fedweave.load_job(tmp_path / "job.toml").setting == "transfer"
