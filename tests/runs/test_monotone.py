"""`model.monotone`, for every kind of trees and for scorecards."""

import numpy as np
import pandas as pd
import pytest
import settings_kit
import small_keys
from sklearn.ensemble import HistGradientBoostingRegressor

import fedweave
from fedweave import InputError

QUICK = ("trees", "trees on shares", "vertical trees")
TREES = [case for case in settings_kit.CASES if "trees" in case]
CARDS = [case for case in settings_kit.CASES if "scorecard" in case]
SIGNS = {"p": 1, "q": -1}


@pytest.fixture(autouse=True)
def short_keys(monkeypatch):
    small_keys.use(monkeypatch, 512)


def wavy(rows, task="classification"):
    """On the whole the label rises with p and falls with q, but not everywhere, and least where r is high."""
    table = settings_kit.table(rows)
    p, q = (one - 1.5 * np.sin(2.5 * one) for one in (table.p, table.q))
    value = p - q + table.r - (table.r > 0.5) * table.p + np.random.default_rng(1).normal(size=rows) / 2
    return table.assign(label=value if task == "regression" else (value > 0).astype(int))


def changes(case, table, monotone, folder, task="classification", **data):
    """Of each row's output, when its p is raised and its q is lowered."""
    keys = settings_kit.job(case, table, task, **data)
    fedweave.run(keys, folder / "run", overrides={"model.monotone": monotone})
    steps = np.random.default_rng(2).uniform(0, 1.5, (2, len(table))) * (np.arange(len(table)) % 3 != [[0], [1]])
    moved = settings_kit.job(case, table.assign(p=table.p + steps[0], q=table.q - steps[1]), task, **data)
    fedweave.predict(folder / "run", moved, folder / "moved")
    return settings_kit.outputs(folder / "moved", table.id) - settings_kit.outputs(folder / "run", table.id)


@pytest.mark.parametrize(
    ("case", "task"),
    [
        *(pytest.param(case, "classification", marks=() if case in QUICK else pytest.mark.slow) for case in TREES),
        *(pytest.param(case, "regression", marks=pytest.mark.slow) for case in TREES),
        *(pytest.param(case, "classification", marks=pytest.mark.slow) for case in CARDS),
    ],
)
def test_no_output_goes_the_wrong_way(case, task, tmp_path):
    found = changes(case, wavy(900, task), SIGNS, tmp_path, task)
    assert found.min() >= 0
    assert (found > 0.01).mean() > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("case", ["vertical node trees", "trees along edges"])
def test_a_mean_over_neighbours_near_zero_is_no_gap(case, tmp_path):
    """Only the lowest values of p have the label, so a rising model can learn nothing from it."""
    table = settings_kit.table(1200).sort_values("p", ignore_index=True)
    table["label"] = (table.index < 250).astype(int)
    pairs = pd.DataFrame({"src": table.id[::2].to_numpy(), "dst": table.id[1::2].to_numpy()})
    for name, rows in (("run", table), ("moved", table.assign(p=table.p + 1))):
        keys = settings_kit.job(case, rows)
        for party in keys["parties"].values():
            party["edges"] = pairs[pairs.src.isin(party["nodes"].id) | pairs.dst.isin(party["nodes"].id)]
        if name == "run":
            fedweave.run(keys, tmp_path / name, overrides={"model.monotone": {"p": 1}, "model.bins": 32})
        else:
            fedweave.predict(tmp_path / "run", keys, tmp_path / name)
    before, after = (settings_kit.outputs(tmp_path / name, table.id) for name in ("run", "moved"))
    assert (after - before).min() >= 0


@pytest.mark.parametrize("case", ["trees", *(pytest.param(one, marks=pytest.mark.slow) for one in TREES[1:] + CARDS)])
def test_without_the_key_some_do(case, tmp_path):
    assert changes(case, wavy(900), {}, tmp_path).min() < -0.05


def test_a_tree_is_that_of_scikit_learn(tmp_path):
    """Columns with few values have the same bins in both."""
    table = wavy(1500, "regression").query("split != 'val'")
    table[list("pqr")] = (2 * table[list("pqr")]).round().clip(-3, 3)
    settings = {"model.monotone": SIGNS, "model.bins": 64, "model.l2": 1.0, "model.leaf_rows": 20}
    settings |= {"training.rounds": 1, "training.validation": 0, "privacy.min_count": 1}
    fedweave.run(settings_kit.job("trees", table, "regression"), tmp_path, overrides=settings)
    train = table[table.split == "train"]
    peer = HistGradientBoostingRegressor(
        learning_rate=0.5, max_iter=1, max_depth=3, l2_regularization=1.0, monotonic_cst=SIGNS
    )
    expected = peer.fit(train[list("pqr")], train.label).predict(table[list("pqr")])
    np.testing.assert_allclose(settings_kit.outputs(tmp_path, table.id), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["trees", "trees on shares", "vertical trees"])
def test_a_forest_is_as_good_as_that_of_scikit_learn(case):
    table = wavy(3000, "regression")
    settings = {"model.monotone": SIGNS, "model.bins": 32, "training.rounds": 25, "training.learning_rate": 0.3}
    result = fedweave.run(settings_kit.job(case, table, "regression"), overrides=settings)
    train, test = (table[table.split == split] for split in ("train", "test"))
    peer = HistGradientBoostingRegressor(
        learning_rate=0.3, max_iter=25, max_depth=3, max_bins=32, l2_regularization=10.0, monotonic_cst=SIGNS
    )
    errors = peer.fit(train[list("pqr")], train.label).predict(test[list("pqr")]) - test.label
    assert result.test["federated"]["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["trees", "trees on shares", "vertical trees", "paillier trees", *CARDS])
def test_gaps_and_sample_weights_leave_it_monotone(case, tmp_path):
    table = wavy(900)
    rng = np.random.default_rng(3)
    table = table.assign(w=rng.lognormal(size=len(table)), q=table.q.mask(rng.random(len(table)) < 0.3 * table.label))
    found = changes(case, table, SIGNS, tmp_path, sample_weight="w")
    assert found.min() >= 0
    assert (found > 0.01).mean() > 0.1


@pytest.mark.slow
def test_going_on_from_a_model_keeps_a_constraint_and_adds_none(tmp_path):
    keys = settings_kit.job("trees", wavy(300))
    fedweave.run(keys, tmp_path, overrides={"model.monotone": {"p": 1}})
    fedweave.run(keys, start_from=tmp_path, overrides={"model.monotone": {"p": 1}})
    with pytest.raises(InputError, match="grown without it"):
        fedweave.run(keys, start_from=tmp_path, overrides={"model.monotone": SIGNS})


@pytest.mark.parametrize("case", ["scorecard", pytest.param("paillier scorecard", marks=pytest.mark.slow)])
def test_a_scorecard_has_monotone_bins_with_their_true_evidence(case, tmp_path):
    table = wavy(1200)
    fedweave.run(settings_kit.job(case, table), tmp_path, overrides={"model.monotone": SIGNS})
    cards = pd.concat(map(pd.read_csv, tmp_path.glob("parties/*/scorecard.csv")))
    train = table[table.split == "train"]
    for column, sign in SIGNS.items():
        card = cards[(cards.column == column) & cards.bin.str.startswith("[")]
        assert 2 < len(card) < 6
        assert (sign * card.woe.diff()[1:] > 0).all()
        assert (sign * card.points.diff()[1:] <= 0).all()
        for line in card.itertuples():
            inside = train.label[train[column].between(*map(float, line.bin.strip("[)").split(", ")), "left")]
            odds = inside.sum() / (1 - inside).sum() * (1 - train.label).sum() / train.label.sum()
            assert line.woe == pytest.approx(np.log(odds))


@pytest.mark.parametrize("case", ["trees", "vertical trees"])
@pytest.mark.parametrize(
    ("monotone", "told"),
    [
        ({"income": 1}, "no feature is a column of numbers named 'income'"),
        ({"label": 1}, "no feature is a column of numbers named 'label'"),
        ({"r": 1}, "'r' holds categories"),
        ({"p": 2}, "model.monotone"),
    ],
)
def test_what_cannot_be_monotone_is_refused(case, monotone, told):
    table = wavy(150)
    keys = settings_kit.job(case, table.assign(r=np.where(table.r > 0, "north", "south")))
    with pytest.raises(InputError, match=told):
        fedweave.check(fedweave.load_job(keys, {"model.monotone": monotone}))


@pytest.mark.parametrize("case", ["trees", "vertical trees"])
def test_three_classes_have_no_direction(case):
    table = wavy(150)
    keys = settings_kit.job(case, table.assign(label=table.label + (table.p > 0)))
    with pytest.raises(InputError, match="3 classes"):
        fedweave.check(fedweave.load_job(keys, {"model.monotone": SIGNS}))


@pytest.mark.parametrize("case", ["trees", "vertical trees"])
def test_a_job_that_names_no_model_gets_one_that_keeps_the_key(case):
    keys = settings_kit.job(case, wavy(150)) | {"model": {"monotone": SIGNS}, "training": {}, "privacy": {}}
    assert fedweave.load_job(keys).model.name == "boosted-trees"
