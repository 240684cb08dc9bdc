"""`data.sample_weight`, in the loss and the metrics of every setting."""

import dealt
import kit
import numpy as np
import pandas as pd
import pytest
import settings_kit
import small_keys
from federation.memory import deploy, predictions
from sealed_kit import FIVE_KINDS, kinds
from sklearn import metrics
from sklearn.linear_model import Ridge

import fedweave
from fedweave import InputError

QUICK = ("vertical trees", "classification")
EVERY = [
    pytest.param(case, task, marks=() if (case, task) == QUICK else pytest.mark.slow)
    for case in settings_kit.CASES
    for task in ("classification", "regression")
    if task == "classification" or not ("scorecard" in case or case in ("fedssl", "sage with scores"))
]


@pytest.fixture(autouse=True)
def short_keys(monkeypatch):
    small_keys.use(monkeypatch, 512)


def misleading(task, rows=1200):
    """Most labels say the opposite of the truth, and weigh little. The weights are amounts."""
    table = settings_kit.table(rows)
    rng = np.random.default_rng(2)
    is_wrong = rng.random(rows) < 0.6
    value = (table.p + table.q - table.r) * np.where(is_wrong, -1, 1)
    weights = np.where(is_wrong, 20, 1000) * rng.uniform(0.5, 1.5, rows)
    return table.assign(label=value if task == "regression" else (value > 0).astype(int), w=weights)


def expected_metrics(test, found, task):
    weights = {"sample_weight": test.w}
    if task == "regression":
        return {
            "rmse": metrics.root_mean_squared_error(test.label, found, **weights),
            "mae": metrics.mean_absolute_error(test.label, found, **weights),
        }
    return {
        "auc": metrics.roc_auc_score(test.label, found, **weights),
        "average_precision": metrics.average_precision_score(test.label, found, **weights),
        "accuracy": metrics.accuracy_score(test.label, found > 0.5, **weights),
        "macro_f1": metrics.f1_score(test.label, found > 0.5, average="macro", **weights),
    }


@pytest.mark.parametrize(("case", "task"), EVERY)
def test_every_arm_learns_from_the_heavy_rows_and_is_measured_by_weight(case, task, tmp_path):
    table = misleading(task)
    keys = settings_kit.job(case, table, task, sample_weight="w")
    result = fedweave.run(keys, tmp_path, compare=True)
    test = table[table.split == "test"]
    for arm in ("federated", "pooled", "alone"):
        found = settings_kit.outputs(tmp_path if arm == "federated" else tmp_path / arm, test.id)
        has_one_column = arm == "alone" and keys["setting"] == "vertical"
        assert np.corrcoef(found, test.p + test.q - test.r)[0, 1] > (0.3 if has_one_column else 0.6), arm
        for name, value in expected_metrics(test, found, task).items():
            assert result.test[arm][name] == pytest.approx(value, abs=2e-3), (arm, name)


def with_repeats(kind):
    table = dealt.table(450)
    table["label"] = {"two": table.label, "three": table.label + (table.x > 1), "number": table.label + table.x}[kind]
    return table.assign(w=np.random.default_rng(3).choice([0, 1, 1, 2, 3, 7], len(table)))


@pytest.mark.parametrize(
    ("parties", "sealed", "kind"),
    [
        ("a", False, "two"),
        ("abc", False, "three"),
        ("abc", False, "number"),
        ("abc", True, "two"),
        pytest.param("a", True, "number", marks=pytest.mark.slow),
        pytest.param("ab", True, "three", marks=pytest.mark.slow),
        pytest.param("abc", True, "number", marks=pytest.mark.slow),
    ],
)
def test_whole_weights_give_the_trees_of_repeated_rows(parties, sealed, kind, tmp_path):
    """A least number of rows that protects them counts each once, so among parties it is set aside."""
    table = with_repeats(kind)
    keys = dealt.job(
        table,
        parties,
        "regression" if kind == "number" else "classification",
        model={"name": "boosted-trees", "depth": 3},
        training={"rounds": 4, "learning_rate": 0.5},
        privacy={"sealed": sealed} | ({"min_count": 1} if parties[1:] else {}),
    )
    weighted = fedweave.run(keys | {"data": {"sample_weight": "w"}}, tmp_path / "weighted")
    for party in keys["parties"].values():
        rows = party["table"].loc[party["table"].index.repeat(party["table"].w)].drop(columns="w")
        party["table"] = rows.assign(id=rows.id + rows.groupby("id").cumcount().map(lambda copy: "+" * copy))
    repeated = fedweave.run(keys, tmp_path / "repeated")
    one, other = (settings_kit.outputs(tmp_path / run, table.id[table.w > 0]) for run in ("weighted", "repeated"))
    assert len(set(one)) > 15
    np.testing.assert_allclose(one, other, atol=1e-6)
    assert weighted.test["federated"] == pytest.approx(repeated.test["federated"], abs=1e-6)


@pytest.mark.slow
def test_whole_weights_give_vertical_trees_of_repeated_rows_where_the_bins_are_the_same(tmp_path):
    table = misleading("classification", 400).query("split != 'val'")
    table = table.assign(w=np.where(table.w > 100, 4, 1), **table[list("pqr")].round().clip(-1, 1))
    copies = table.loc[table.index.repeat(table.w)].drop(columns="w")
    copies["id"] += copies.groupby("id").cumcount().map(lambda copy: "+" * copy)
    settings = {"model.leaf_rows": 1, "model.depth": 2, "model.bins": 32, "training.validation": 0}
    fedweave.run(settings_kit.job("paillier trees", table, sample_weight="w"), tmp_path / "one", overrides=settings)
    fedweave.run(settings_kit.job("paillier trees", copies), tmp_path / "other", overrides=settings)
    one, other = (settings_kit.outputs(tmp_path / run, table.id) for run in ("one", "other"))
    assert len(set(one)) > 8
    np.testing.assert_allclose(one, other, atol=1e-6)


def test_a_heavy_row_gets_no_leaf_of_its_own_on_shares(tmp_path):
    table = settings_kit.table(300).assign(label=0.0, w=1, split="train")
    table.loc[table.p.idxmax(), ["label", "w"]] = 1.0, 90
    keys = settings_kit.job("trees on shares", table, "regression", sample_weight="w")
    fedweave.run(keys, tmp_path, overrides={"training.rounds": 1, "training.validation": 0, "training.test": 0})
    sizes = np.unique(settings_kit.outputs(tmp_path, table.id), return_counts=True)[1]
    assert len(sizes) > 1
    assert sizes.min() >= 10


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize(
    "case", ["trees on shares", "trees along edges", "linear along edges", "vertical trees", "vertical linear"]
)
def test_weights_of_very_unlike_sizes_overflow_no_sum_on_shares(case, task, tmp_path):
    table = settings_kit.table(1200)
    value = table.p + table.q - table.r
    weights = 1e6 * np.random.default_rng(4).lognormal(sigma=2.0, size=len(table))
    table = table.assign(label=value if task == "regression" else (value > 0).astype(int), w=weights)
    fedweave.run(settings_kit.job(case, table, task, sample_weight="w"), tmp_path)
    assert np.corrcoef(settings_kit.outputs(tmp_path, table.id), value)[0, 1] > 0.6


@pytest.mark.parametrize("case", ["linear", pytest.param("exact sage", marks=pytest.mark.slow)])
def test_summed_gradients_are_the_pooled_ones_however_unlike_the_parties_weigh(case, tmp_path):
    table = misleading("classification", 300).replace({"split": {"val": "test"}})
    keys = settings_kit.job(case, table.assign(w=table.w / 100 * (1 + table.index % 3) ** 3))
    for name in "ab":
        keys["parties"][name]["sample_weight"] = "w"
    keys["parties"]["c"]["ignore"] = ["w"]
    overrides = {"training.strategy": "gradient", "training.rounds": 5, "training.validation": 0}
    fedweave.run(keys, tmp_path, compare=True, overrides=overrides | ({"model.dropout": 0} if "sage" in case else {}))
    np.testing.assert_allclose(kit.scores(tmp_path), kit.scores(tmp_path / "pooled"), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["scorecard", "paillier scorecard"])
def test_a_scorecards_evidence_counts_rows_by_weight(case, tmp_path):
    table = misleading("classification")
    fedweave.run(settings_kit.job(case, table, sample_weight="w"), tmp_path)
    cards = pd.concat(map(pd.read_csv, tmp_path.glob("parties/*/scorecard.csv")))
    cards = cards[cards.bin.str.startswith("[")]
    train = table[table.split == "train"]
    assert set(cards.column) == set("pqr")
    for line in cards.itertuples():
        inside = train[train[line.column].between(*map(float, line.bin.strip("[)").split(", ")), "left")]
        shares = inside.groupby("label").w.sum() / train.groupby("label").w.sum()
        assert line.woe == pytest.approx(np.log(shares[1] / shares[0]), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["trees on shares", "vertical trees"])
def test_across_machines(case, federation):
    keys = settings_kit.job(case, misleading("classification", 600), sample_weight="w")
    keys["model"] = keys["model"] | {"monotone": {"r": -1}}
    for party in "abc":
        federation.allow(party, disclose=["overlap"])
    federation.train(deploy(federation, keys))
    found = predictions(federation, "runs/run", "a")
    table = misleading("classification", 600).set_index("id").loc[found.index]
    assert np.corrcoef(found.score_1, table.p + table.q - table.r)[0, 1] > 0.6


@pytest.mark.parametrize(("case", "unit"), [("mlp", "record"), ("trees", "label"), ("paillier trees", "label")])
def test_differential_privacy_does_not_cover_them(case, unit):
    keys = settings_kit.job(case, misleading("classification", 90), sample_weight="w")
    with pytest.raises(InputError, match="sample_weight"):
        fedweave.load_job(keys, {"privacy.unit": unit, "privacy.epsilon": 2.0})


def test_weights_that_are_amounts_have_no_unit(tmp_path):
    table = misleading("classification", 450)
    for name, unit in (("euros", 1), ("millions", 1e-6)):
        fedweave.run(settings_kit.job("trees", table.assign(w=table.w * unit), sample_weight="w"), tmp_path / name)
    np.testing.assert_allclose(kit.scores(tmp_path / "euros"), kit.scores(tmp_path / "millions"), atol=1e-5)


@pytest.mark.parametrize("case", ["paillier linear", pytest.param("vertical linear", marks=pytest.mark.slow)])
def test_a_vertical_linear_model_is_the_weighted_ridge_regression(case, tmp_path):
    table = misleading("regression", 400)
    table["q"] += table.r / 2 + table.p / 2
    keys = settings_kit.job(case, table, "regression", sample_weight="w")
    fedweave.run(keys, tmp_path, overrides={"model.l2": 0.001, "training.rounds": 20})
    train = table[table.split == "train"]
    expected = Ridge(0.001).fit(train[list("pqr")], train.label, train.w / train.w.mean()).predict(table[list("pqr")])
    errors = np.abs(settings_kit.outputs(tmp_path, table.id) - expected)
    assert errors.max() < 1e-3 if case.startswith("paillier") else np.median(errors) < 0.04 * table.label.std()


@pytest.mark.slow
def test_a_default_job_discloses_no_more_with_weights():
    keys = dealt.job(misleading("classification", 450), data={"sample_weight": "w"})
    assert kinds(fedweave.run(keys)) <= FIVE_KINDS


@pytest.mark.parametrize(
    ("cell", "told"),
    [(-1, "-1 in column 'w' is negative"), (None, "column 'w' is empty"), ("heavy", "heavy"), (np.inf, "inf")],
)
def test_a_weight_that_is_none_is_named(cell, told):
    table = misleading("classification", 90).astype({"w": object})
    table.loc[table.index[table.split == "train"][0], "w"] = cell
    table["w"] = pd.Series(table.w.map(lambda one: "" if one is None else str(one)))
    with pytest.raises(InputError, match=told):
        fedweave.check(settings_kit.job("trees", table, sample_weight="w"))


def test_new_rows_need_no_weights(tmp_path):
    table = misleading("classification", 300)
    fedweave.run(settings_kit.job("trees", table, sample_weight="w"), tmp_path / "run")
    new = settings_kit.job("trees", table.drop(columns=["w", "label"]), sample_weight="w")
    fedweave.predict(tmp_path / "run", new, tmp_path / "new")
    np.testing.assert_array_equal(kit.scores(tmp_path / "new"), kit.scores(tmp_path / "run"))
