"""Transfer jobs on shares, against dense formulas and against what each role may see."""

import numpy as np
import pandas as pd
import pytest
from federation.memory import deploy, stored
from halves import halves, job
from mpc_kit import play
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import fedweave
from fedweave.features.transfer import attacks, learner, moments, sealed
from fedweave.features.transfer.holder import Syllabus
from fedweave.features.transfer.sealed import Lessons, Teaching
from fedweave.mpc import decode
from fedweave.mpc.functions import FRACTION
from fedweave.training.sealed.results import RESULTS


def predicted(folder, party="b"):
    return pd.read_csv(folder / "parties" / party / "predictions.csv", index_col="id")


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    parties, table = halves()
    folder = tmp_path_factory.mktemp("taught")
    seen = []
    result = fedweave.run(job(parties), folder, observer=lambda to, sender, one: seen.append((to, one)))
    return parties, table, folder, result, seen


def test_the_learner_gets_its_rows_right_and_the_holder_measures_those_very_scores(taught, tmp_path):
    parties, table, folder, result, _ = taught
    found = predicted(folder)
    others = found.index.difference(parties["a"]["table"].id)
    assert (found.prediction[others] == table.label[others]).mean() > 0.9
    tested = found.index.difference(others).intersection(table.index[table.split == "test"])
    right = found.prediction[tested] == table.label[tested]
    assert result.parties["b"].test["federated"]["accuracy"] == pytest.approx(right.mean())
    assert not list(folder.glob("**/a/predictions.csv"))

    shuffled = parties | {"b": {"table": parties["b"]["table"].sample(frac=1, random_state=0)}}
    fedweave.predict(folder, job(shuffled), tmp_path)
    pd.testing.assert_frame_equal(predicted(tmp_path).loc[found.index], found)


def test_only_totals_and_own_results_are_opened(taught):
    *_, result, seen = taught
    opened = {(to, one.tag, str(one.kind)) for to, one in seen if one.kind not in ("sealed", "schema", "overlap")}
    assert opened == {
        ("a", sealed.MOMENTS, "totals"),
        ("a", sealed.LOSSES, "totals"),
        ("a", RESULTS, "results"),
        ("b", RESULTS, "results"),
    }
    assert "components" not in result.parties["b"].details


def test_neither_test_labels_nor_which_rows_test_reach_the_learner(taught, tmp_path):
    parties, _, folder, _, seen = taught
    own = parties["a"]["table"]
    relabelled = own.assign(label=own.label.where(own.split == "train", "class 0"))
    fedweave.run(job(parties | {"a": {"table": relabelled}}), tmp_path)
    pd.testing.assert_frame_equal(predicted(tmp_path), predicted(folder))

    is_shared = own.id.isin(parties["b"]["table"].id)
    moved = own.assign(
        split=own.split.mask(is_shared, pd.Series(np.roll(own.split[is_shared], 1), own.index[is_shared]))
    )
    again = []
    fedweave.run(job(parties | {"a": {"table": moved}}), observer=lambda to, sender, one: again.append((to, one)))

    def in_clear(messages):
        return [repr(one.payload) for to, one in messages if to == "b" and one.kind in ("schema", "totals")]

    assert len(in_clear(seen)) > 2
    assert in_clear(again) == in_clear(seen)


def teach(codes, y, beliefs, weights, seed=0):
    """With the learner's fits opened, which no job does."""
    rng = np.random.default_rng(seed)
    prior = np.full(beliefs.shape[1], 1 / beliefs.shape[1])
    teaching = Teaching.of(Syllabus.exact(y[weights > 0], beliefs[weights > 0], prior, rng), weights, prior, 5, rng)

    class Opened(Lessons):
        def _fit(self, width):
            fit = super()._fit(width)
            both = (decode(self.mpc.publish(one, "a fit"), FRACTION) for one in (fit.layer, fit.left_out))
            self.fits = [*getattr(self, "fits", []), tuple(both)]
            return fit

    def program(mpc):
        own = {"a": {"teaching": teaching}, "b": {"codes": codes}}.get(mpc.name, {})
        lessons = Opened(mpc, "a", "b", **own)
        return lessons, decode(mpc.publish(lessons.layer(), "the layer"), FRACTION)

    return teaching, *play(program, "two").results["a"]


def test_each_fit_is_ridge_regression_on_the_weighed_rows_that_teach(monkeypatch):
    monkeypatch.setattr(learner, "most_leverage", lambda *_: 1.1)
    monkeypatch.setattr(sealed, "NOISE", 0)
    monkeypatch.setattr(sealed, "FLOOR", 1e-4)
    rng = np.random.default_rng(0)
    codes = rng.normal(size=(60, 8)) / 3
    y = (codes[:, 0] + rng.normal(size=60) / 4 > 0).astype(int)
    weights = rng.integers(3, size=60).astype(float)
    teaching, lessons, _ = teach(codes, y, rng.dirichlet([1, 1], 60), weights)

    rows = weights > 0
    targets = teaching.targets.reshape(4, 60).T[rows]
    counts = teaching.weights[rows]
    assert lessons.widths == [1, 2, 4, 8]
    for width, (layer, left_out) in zip(lessons.widths, lessons.fits, strict=True):
        ridge = Ridge(learner.PENALTY, fit_intercept=False)
        x = codes[rows, :width]
        np.testing.assert_allclose(layer[:, :width], ridge.fit(x, targets, counts).coef_, atol=1e-3)
        expected = cross_val_predict(ridge, x, targets, cv=LeaveOneOut(), params={"sample_weight": counts})
        np.testing.assert_allclose(left_out.T[rows] - layer[:, -1], expected, atol=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_no_row_weighs_more_than_three_times_the_mean(seed):
    weights = np.random.default_rng(seed).lognormal(0, seed, 300) * (np.arange(300) % 9 > 0)
    capped = sealed.capped_weights(weights)
    assert capped[weights > 0].mean() == pytest.approx(1)
    assert capped.max() == pytest.approx(3 if seed else 1)
    lighter = (weights > 0) & (capped < 2.99)
    assert np.ptp(capped[lighter] / weights[lighter]) < 1e-9


@pytest.mark.parametrize(("positives", "on_trial"), [(4, 0), (5, 60)])
def test_no_sum_is_opened_for_a_class_of_a_few_rows(positives, on_trial):
    rng = np.random.default_rng(0)
    prior = np.array([0.9, 0.1])
    syllabus = Syllabus.exact((np.arange(60) < positives).astype(int), np.tile(prior, (60, 1)), prior, rng)
    assert np.count_nonzero(Teaching.of(syllabus, np.ones(60), prior, 5, rng).marked) == on_trial


def test_a_very_rare_class_leaves_the_evidence_for_the_others_as_it_is():
    trial = moments.Moments(np.array([0.5, 0.5]), np.diag([0.05, 0.05]))
    shares = np.array([0.5, 0.5, 0])
    usual, rare = (
        moments.pick([trial], [trial], shares, np.array([0.5, 0.5, prior]), 300, labels_count=False)
        for prior in (0.01, 1e-5)
    )
    np.testing.assert_array_equal(rare.factors[:, :2], usual.factors[:, :2])
    assert rare.factors.max() == pytest.approx(moments.LARGEST_FACTOR)


def mean_auc(scores, y):
    return np.mean([roc_auc_score(y == one, scores[:, one]) for one in np.unique(y)])


SLOW = pytest.mark.slow


@pytest.mark.parametrize("classes", [2, pytest.param(5, marks=SLOW)])
@pytest.mark.parametrize(
    ("holder_knows", "wrong_labels"),
    [(True, 0.5), *(pytest.param(*one, marks=SLOW) for one in [(True, 0), (False, 0), (False, 1)])],
)
def test_solving_the_layer_says_little_more_than_left_out_scores(classes, holder_knows, wrong_labels):
    rows = 300
    rng = np.random.default_rng(rows + classes)
    truth = rng.integers(classes, size=rows)
    y = np.where(rng.random(rows) < wrong_labels, rng.integers(classes, size=rows), truth)
    codes = rng.standard_t(4, size=(rows, 64)) / np.arange(3, 67)
    codes[:, :2] += 0.5 * np.stack([np.cos(truth * 2.5), np.sin(truth * 2.5)], axis=1)
    beliefs = np.eye(classes)[truth] if holder_knows else np.full((rows, classes), 1 / classes)
    _, lessons, layer = teach(codes, y, beliefs, np.ones(rows))

    picked = lessons.picked
    if picked is None:
        assert wrong_labels == 1
        assert not layer[:, :-1].any()
        return
    left_out = lessons.fits[picked.lesson][1].reshape(2, classes, rows)
    plain = mean_auc(np.einsum("sc,scr->rc", picked.factors, left_out), y)
    width = lessons.widths[picked.lesson]
    solved = max(mean_auc(guess, y) for guess in attacks.filtered_targets(codes[:, :width], layer[:, :width].T))
    assert solved > plain or plain > 0.95
    assert solved - max(plain, 0.5) <= 0.05
    assert plain > 0.7 or wrong_labels


def test_the_audit_finds_little_in_the_layer_and_much_without_the_limit(monkeypatch):
    parties, _ = halves(120, 120, classes=2, noise=0.3)
    own = parties["b"]["table"]
    noise = np.random.default_rng(0).normal(scale=8, size=(len(own), 40))
    own[list("stu")] += noise[:, :3] / 2
    own[[f"noise {number}" for number in range(37)]] = noise[:, 3:]
    own[list("vwx")] = own[list("stu")] + noise[:, 3:6] / 8

    def audited():
        result = fedweave.run(job(parties, model={"name": "linear", "embedding": 40}), audit=True)
        assert result.parties["a"].details["taught"]
        return [one["value"] for one in result.details["audit"]["attacks"]]

    solved, plain = audited()
    assert solved - plain <= 0.05
    monkeypatch.setattr("fedweave.features.transfer.holder.MOST_GAIN", 1.0)
    monkeypatch.setattr(learner, "widths", lambda *_: [40])
    assert audited()[0] > solved + 0.08


def test_with_no_digits_the_learner_gets_only_the_class(tmp_path):
    fedweave.run(job(halves(20, 10)[0], privacy={"score_digits": 0}), tmp_path)
    assert set(predicted(tmp_path).filter(like="score_").to_numpy().ravel()) == {0, 1}


def test_heavier_rows_move_the_scores_and_paillier_refuses_weights(tmp_path):
    parties, _ = halves(classes=2, noise=5)
    own = parties["a"]["table"]
    means = []
    for heavy in ("class 0", "class 1"):
        parties["a"] = {"table": own.assign(w=np.where(own.label == heavy, 4, 1)), "sample_weight": "w"}
        fedweave.run(job(parties), tmp_path / heavy)
        means.append(predicted(tmp_path / heavy)["score_class 1"].mean())
    assert means[1] > means[0] + 0.15
    with pytest.raises(fedweave.InputError, match="must not see the weights"):
        fedweave.check(job(parties, privacy={"sealed": False}))


@pytest.mark.parametrize("case", ["one shared row", "only labels", "constant columns", "one class"])
def test_odd_parties_get_probabilities(case, tmp_path):
    parties, _ = halves(2 if case == "one shared row" else 12, 12)
    own = parties["a"]["table"]
    if case == "only labels":
        parties["a"]["table"] = own[["id", "label"]]
    elif case == "constant columns":
        parties["b"]["table"] = parties["b"]["table"].assign(s=1.5, t=2.5, u=0.5)
    elif case == "one class":
        parties["a"]["table"] = own.assign(label=own.label.mask(own.id.isin(parties["b"]["table"].id), "class 1"))
    fedweave.run(job(parties), tmp_path, compare=True)
    np.testing.assert_allclose(predicted(tmp_path).filter(like="score_").sum(axis=1), 1, atol=1e-5)


def test_sites_teach_and_predict_as_one_machine_does(taught, federation):
    parties, _, folder, local, _ = taught
    for party in "ab":
        federation.allow(party, disclose=["overlap"])
    federation.train(deployed := deploy(federation, job(parties)))
    assert stored(federation, "a", "runs/run/result.json")["test"]["federated"] == pytest.approx(
        local.test["federated"]
    )
    federation.predict(deployed)
    for place in ("runs/run", "predictions/scores"):
        found = predicted(federation.sites["b"] / place)
        pd.testing.assert_frame_equal(found.filter(like="score_"), predicted(folder).filter(like="score_"))
