"""Vertical linear models, scorecards and trees, against scikit-learn and against the pooled columns."""

import numpy as np
import pandas as pd
import pytest
import small_keys
import torch
import views
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import brier_score_loss
from torch.nn.functional import binary_cross_entropy_with_logits

import fedweave
from fedweave.comm.disclosure import Kind
from fedweave.core.vertical import session
from fedweave.core.vertical.feature import RiskModels
from fedweave.data.schema import LabelSchema
from fedweave.errors import InputError
from fedweave.features.vertical_linear.calibration import Calibration, loss_on
from fedweave.features.vertical_linear.least_squares import LENGTHS, Fenced, Whitening
from fedweave.settings.tables import Training
from fedweave.tasks import standard_task

TREES = {"model.name": "boosted-trees", "model.depth": 3, "model.bins": 8, "training.rounds": 2}
SCORECARD = {"model.scorecard": True, "model.bins": 4}


@pytest.fixture(autouse=True)
def short_keys(monkeypatch):
    small_keys.use(monkeypatch, 256)


def credit_job(*arguments, **options):
    job, table = views.credit_job(*arguments, **options)
    return job | {"privacy": {"sealed": False}}, table


def own_table(run, party, name):
    return pd.read_csv(run / "parties" / party / f"{name}.csv")


def scores(folder):
    found = own_table(folder, "a", "predictions")
    return found.filter(regex="^score_" if found.columns.str.startswith("score_").any() else "prediction").to_numpy(
        float
    )


@pytest.mark.parametrize(
    "keys", [{"topology": "peers"}, {"privacy.key_holder": "coordinator"}], ids=["no coordinator", "coordinator"]
)
def test_encrypted_weights_are_those_of_ridge_on_the_pooled_columns(keys, tmp_path):
    """Two slots to a plaintext and three columns at one party, so its rows take two ciphertexts."""
    (job, table), seen = credit_job(label="amount", task="regression"), []
    job["parties"]["b"]["table"]["u"] = table["u"] = (table.t * 1000 + table.p * 900).astype(np.int64)
    fedweave.run(job, tmp_path, overrides=keys | {"model.l2": 3.0}, observer=lambda *told: seen.append(told))
    train = table[table.split == "train"]
    x, y = ((one - one.mean()) / one.std(ddof=0) for one in (train[list("pqrstu")], train.amount))
    found = pd.concat([own_table(tmp_path, party, "coefficients") for party in "abc"]).set_index("column").weight
    np.testing.assert_allclose(found[x.columns] * train[x.columns].std(ddof=0), Ridge(3.0).fit(x, y).coef_, atol=1e-6)
    # Until the model is trained, no message holds a number for each row; and then only masked scores do.
    told = [(to, one) for to, _, one in seen if one.kind not in (Kind.SEALED, Kind.OVERLAP, Kind.SCHEMA)]
    assert [(to, one.kind) for to, one in told[-2:]] == [("a", Kind.SCORES)] * 2
    assert all(np.abs(one.payload["vector"].view(np.int64) / 2**63).mean() > 0.4 for _, one in told[-2:])
    assert max(len(array) for _, one in told[:-2] for array in one.payload.values() if np.ndim(array)) < 10
    assert all(to != "coordinator" for to, _ in told)


CASES = {
    "logistic": ({}, {}),
    "three classes": ({"label": "grade", "count": 2}, {"privacy.key_holder": "coordinator"}),
    "scorecard": ({}, SCORECARD),
    "trees": ({}, TREES | {"model.own_trees": 1, "training.rounds": 3, "model.tree_rows": 150}),
    "trees of three classes": ({"label": "grade", "count": 2}, TREES | {"topology": "peers"}),
    "trees of numbers": ({"label": "amount", "task": "regression", "count": 2}, TREES),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.needs("boosting") if "trees" in name else ()) for name in CASES]
)
def test_the_model_is_the_pooled_one_and_predicts_the_same_again(name, tmp_path):
    job, run = credit_job(messy=True, **CASES[name][0])[0], tmp_path / "run"
    result = fedweave.run(job, run, compare=True, overrides=CASES[name][1] | {"report.contributions": True})
    federated, known = scores(run), ~np.isnan(scores(run)[:, 0])
    assert known.sum() == 299
    np.testing.assert_allclose(federated[known], scores(run / "pooled")[known], atol=0 if "trees" in name else 1e-5)
    assert result.comparison.against_alone.outcome == "better"
    fedweave.predict(run, job | {"model": {}}, tmp_path / "new")
    np.testing.assert_array_equal(scores(tmp_path / "new"), federated)

    found = result.parties["a"].details["contributions"]
    values = {party: one["shapley"] for party, one in found["parties"].items()}
    assert sum(values.values()) == pytest.approx(abs(found["end"] - found["start"]))
    assert max(values, key=values.get) == "b"
    assert result.parties["b"].details["contributions"]["parties"] == {"b": found["parties"]["b"]}


@pytest.mark.parametrize(
    ("keys", "kind", "topic"),
    [
        pytest.param(TREES, "branches", "the rows that go left", marks=pytest.mark.needs("boosting")),
        ({}, "update", LENGTHS),
    ],
)
def test_the_ledger_names_the_party_to_which_the_holder_hands_an_answer_on(keys, kind, topic):
    result = fedweave.run(credit_job(200)[0], overrides=keys | {"training.rounds": 1})
    assert {one.to for one in result.parties["b"].disclosed if one.kind == kind and topic in one.topics} == {"a", "c"}


@pytest.mark.needs("boosting")
def test_trees_equal_those_of_scikit_learn_where_each_value_has_a_bin(tmp_path):
    job, table = credit_job(label="amount", task="regression", count=2)
    for frame in (table, *(party["table"] for party in job["parties"].values())):
        frame[[*set("pqrst") & set(frame)]] = frame[[*set("pqrst") & set(frame)]].clip(-1.6, 1.6).round()
    job["parties"]["a"]["table"]["split"] = table["split"] = table.split.replace("val", "train")
    fedweave.run(job, tmp_path, overrides=TREES | {"model.leaf_rows": 12, "training.validation": 0.0})
    theirs = HistGradientBoostingRegressor(
        learning_rate=0.3, max_iter=2, max_depth=3, min_samples_leaf=12, l2_regularization=10
    ).fit(table[table.split == "train"][list("pqrst")], table[table.split == "train"].amount)
    found = own_table(tmp_path, "a", "predictions").set_index("id").prediction[table.id]
    np.testing.assert_allclose(found, theirs.predict(table[list("pqrst")]), atol=1e-5)


def test_the_scorecard_follows_from_the_counts_and_its_points_add_up(tmp_path):
    job, table = credit_job(count=2)
    result = fedweave.run(job, tmp_path, audit=True, overrides=SCORECARD | {"model.min_iv": 0.15})
    card, train = pd.concat([own_table(tmp_path, party, "scorecard") for party in "ab"]), table.split == "train"
    dropped = card.bin == "(not selected)"
    assert dropped.equals(card.iv < 0.15) and "t" in set(card.column[dropped])
    unseen = card.bin == "(missing or other)"
    assert unseen.any() and not card.woe[unseen].any() and card.rows[~unseen].min() >= 20
    points, bad, good = card.points.iloc[0], train & (table.label == 1), train & (table.label == 0)
    for _, bins in card[~unseen].dropna().groupby("column"):
        information = 0
        for one in bins.itertuples():
            inside = table[one.column].between(*map(float, one.bin.split(")")[0][1:].split(",")), inclusive="left")
            shares = [max((inside & rows).sum(), 0.5) / rows.sum() for rows in (bad, good)]
            assert (one.rows, one.woe) == ((inside & train).sum(), pytest.approx(np.log(shares[0] / shares[1])))
            points, information = points + inside * one.points, information + (shares[0] - shares[1]) * one.woe
        assert bins.iv.iloc[0] == pytest.approx(information)
    found = own_table(tmp_path, "a", "predictions").set_index("id").loc[table.id].reset_index()
    np.testing.assert_allclose(found.points, points)
    np.testing.assert_allclose(found.points, 600 + 20 * np.log2(found.score_0 / found.score_1 / 50))
    # A fitted intercept makes the probabilities add up to the cases.
    assert found.score_1[table.split != "test"].sum() == pytest.approx(
        table.label[table.split != "test"].sum(), abs=0.1
    )

    risk, test = result.details["risk"], table.assign(score=found.score_1)[table.split == "test"]
    assert risk["brier"] == pytest.approx(brier_score_loss(test.label, test.score))
    top = test[test.score >= risk["bands"][0]["from"] - 1e-12]
    assert risk["bands"][0]["lift"] == pytest.approx(top.label.mean() / test.label.mean())
    (attack,) = result.details["audit"]["attacks"]
    assert attack["succeeded"] and attack["value"] > 0.9
    page = (tmp_path / "report.html").read_text()
    assert "The scorecard" in page and "Score stability" in page

    job["parties"]["b"]["table"]["q"] += 3
    fedweave.predict(tmp_path, job, tmp_path / "shifted")
    assert own_table(tmp_path / "shifted", "a", "stability").psi.sum() > 0.25


@pytest.mark.parametrize(
    "keys",
    [{}, pytest.param(TREES | {"training.patience": 0}, marks=pytest.mark.needs("boosting"))],
    ids=["linear", "trees"],
)
def test_under_label_dp_the_other_party_learns_of_the_randomised_labels_alone(keys, monkeypatch, tmp_path):
    """The true labels change, and the randomised ones do not. Then nothing that the party keeps may change."""
    monkeypatch.setattr(session, "randomised_response", lambda truth, *_: np.arange(len(truth)) % 3 // 2)
    job, kept, attacks = credit_job(count=2)[0], [], []
    job["parties"]["a"]["table"]["split"] = "train"
    private = {"privacy.unit": "label", "privacy.epsilon": 1.0}
    for name, more in (("open", {}), ("private", private), ("reversed", private)):
        if name == "reversed":
            job["parties"]["a"]["table"]["label"] = job["parties"]["a"]["table"].label.to_numpy()[::-1]
        result = fedweave.run(job, tmp_path / name, audit=True, overrides=keys | more | {"training.validation": 0.0})
        kept.append((tmp_path / name / "parties/b/model/own.safetensors").read_bytes())
        attacks += [one["value"] for one in result.details["audit"]["attacks"]]
    assert kept[0] != kept[1] == kept[2] and result.parties["a"].dp[0]["epsilon"] == 1
    assert attacks[0] > 0.8 and attacks[1] < attacks[0] - 0.1


def test_calibration_finds_a_bent_risk_and_keeps_the_order():
    rng = np.random.default_rng(0)
    scores = np.sort(rng.normal(size=(8000, 1)), axis=0)
    risk = torch.from_numpy(np.maximum(0.1 * scores, 3 * scores) - 2).sigmoid()
    target = (torch.from_numpy(rng.random((8000, 1))) < risk).double()

    def loss(margins):
        margins = torch.tensor(margins, requires_grad=True)
        total = binary_cross_entropy_with_logits(margins, target, reduction="sum")
        return total.item(), torch.autograd.grad(total, margins)[0].numpy()

    straight, bent = (torch.from_numpy(Calibration.fit(scores, loss, bent=one)(scores)) for one in (False, True))
    assert (bent.sigmoid() - risk).abs().mean() < 0.015 < 0.05 < (straight.sigmoid() - risk).abs().mean()
    assert (bent.diff(dim=0) > 0).all()


def test_no_direction_that_a_few_rows_make_up_is_kept():
    """A rare flag, an outlier, and two columns that differ in one row."""
    rng = np.random.default_rng(0)
    common, wild = rng.normal(size=200), np.append(1e9, rng.normal(size=199))
    numbers = [common, common + (np.arange(200) == 7), np.arange(200) < 4.0, wild]
    x = Fenced.fit(numbers, [], fewest=5, tight=False).matrix(numbers, [])
    white = (x - (whitening := Whitening.fit(x, 0, hide_lone_rows=True)).mean) @ whitening.basis
    np.testing.assert_allclose(white.T @ white / 200, np.eye(2), atol=1e-9)
    assert np.square(white).sum(axis=1).max() / 200 < 0.3


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"training.batch_size": 4}, "could solve a small batch"),
        ({"privacy.key_bits": 1024}, "privacy.key_bits"),
        ({"topology": "peers", "privacy.key_holder": "coordinator"}, "has none"),
        ({"topology": "peers", "privacy.alignment": "matcher"}, "has none"),
        pytest.param(
            {"privacy.total_epsilon": 1.0},
            "total_epsilon: .* with vfgnn or mlp",
            marks=pytest.mark.needs("split_network"),
        ),
        pytest.param(
            {"model.name": "mlp", "model.scorecard": True},
            "scorecard: .* only to model.name = .linear",
            marks=pytest.mark.needs("split_network"),
        ),
        pytest.param(
            {"model.name": "mlp", "model.initial": "joint", "report.contributions": True},
            "mixes all parties",
            marks=pytest.mark.needs("split_network"),
        ),
        pytest.param(
            {"setting": "horizontal", "model.scorecard": True},
            'only to model.name = "linear" under setting = "vertical"',
            marks=pytest.mark.needs("rows"),
        ),
        ({"task": "regression", "model.scorecard": True}, "needs one label with two classes"),
        pytest.param(
            TREES | {"model.own_trees": 1, "parties.a.ignore": ["p"]},
            "no column of its own",
            marks=pytest.mark.needs("boosting"),
        ),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(InputError, match=message):
        fedweave.check(fedweave.load_job(credit_job(100)[0], keys))


def test_too_few_rows_for_a_partys_columns_are_refused_by_check_and_by_the_roles(monkeypatch):
    job, message = credit_job(140, count=2)[0], "b would learn 4 independent sums .* bring 100"
    private = {"privacy.unit": "label", "privacy.epsilon": 1.0}
    assert fedweave.run(job, compare=True, overrides=private).test["pooled"]["auc"] > 0.9
    wide = credit_job(count=2)[0]
    wide["parties"]["b"]["table"][[f"x{n}" for n in range(20)]] = np.random.default_rng(0).normal(size=(300, 20))
    with pytest.raises(InputError, match="bring 240"):
        fedweave.check(wide)
    with pytest.raises(InputError, match=message):
        fedweave.check(job)
    monkeypatch.setattr(RiskModels, "together", lambda *_: ())
    with pytest.raises(InputError, match=message):
        fedweave.run(job)


@pytest.mark.needs("split_network")
def test_a_split_network_values_the_party_with_nothing_to_say_least():
    job = views.credit_job()[0] | {"model": {"hidden": 16}, "report": {"contributions": True}}
    job["parties"]["c"]["table"] = job["parties"]["c"]["table"][["id", "t"]]
    result = fedweave.run(job, overrides={"training.rounds": 15, "training.learning_rate": 0.02})
    found, curve = result.details["contributions"], result.curves["federated"]
    assert (found["start"], found["end"]) == (0.5, pytest.approx(curve.validation_metric[curve.best_round]))
    assert found["parties"]["b"]["payout"] > 0.6 and abs(found["parties"]["c"]["shapley"]) < 0.06


@pytest.mark.parametrize("classes", [2, 3])
def test_a_straight_calibration_is_a_logistic_regression(classes):
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=300)
    scores = rng.normal(size=(300, 1 if classes == 2 else classes)) + y[:, None]
    labels = LabelSchema(classes=[list("abc"[:classes])], counts=[np.bincount(y).tolist()])
    loss = loss_on(standard_task(labels, Training(), regression=False), y[:, None].astype(float))
    found = Calibration.fit(scores, loss, bent=False)
    inputs = np.column_stack([scores, np.ones(300)])
    peer = LogisticRegression(C=50, fit_intercept=False, tol=1e-12, solver="newton-cholesky").fit(inputs, y)
    np.testing.assert_allclose(found(scores), peer.decision_function(inputs).reshape(300, -1), atol=1e-5)
