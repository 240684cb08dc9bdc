"""Codes among numbers, such as -9 for "no record", are kept apart from the numbers and from each other."""

import kit
import numpy as np
import pandas as pd
import pytest
import small_keys

import fedweave

RISK = {"-2": 1, "-1": 0, "999": 1, "ND": 0}


def rows():
    """Codes that are neighbours differ in class, and so do the ordinary values next to them."""
    rng = np.random.default_rng(0)
    age = [*np.repeat(list(RISK), 30), *map(str, rng.integers(0, 100, 200)), *[""] * 30]
    label = [RISK.get(text, int(text == "" or (text.isdigit() and int(text) < 50))) for text in age]
    table = pd.DataFrame({"age": age, "label": label}).sample(frac=1, random_state=0)
    return table.assign(id=[f"r{number:03}" for number in range(len(table))]).replace({"age": {"-1": "-1.0"}})


def scorecard(table, special, folder):
    parties = {
        "bank": {"table": table[["id", "label"]].assign(debt=np.arange(len(table)) % 7)},
        "agency": {"table": table[["id", "age"]].assign(region=np.resize(list("xy"), len(table)))},
    }
    model = {"name": "linear", "scorecard": True, "bins": 3, "bin_rows": 15, "min_iv": 0.0}
    job = {"task": "classification", "setting": "vertical", "parties": parties, "model": model}
    job |= {"data": {"special": special}, "training": {"rounds": 3}}
    fedweave.run(job, folder / "run")
    return job, pd.read_csv(folder / "run/parties/agency/scorecard.csv", dtype={"bin": str})


def test_each_code_has_its_own_bin_in_the_scorecard(tmp_path, monkeypatch):
    small_keys.use(monkeypatch)
    table = rows()
    table.loc[table.index[table.age == "60"], "age"] = "-5"
    job, card = scorecard(table, {"age": [-2, -1, -5, 999, "ND"]}, tmp_path)
    found = kit.predictions(tmp_path / "run")
    train = table[(found.split == "train").to_numpy()]
    assert set(card.column) == {"age", "region"}
    bins = card[card.column == "age"].set_index("bin")
    assert bins.rows.sum() == len(train)
    for code, written in zip(RISK, ("-2", "-1.0", "999", "ND"), strict=True):
        own = train.label[train.age == written]
        bad, good = (max((own == one).sum(), 0.5) / (train.label == one).sum() for one in (1, 0))
        assert bins.rows[code] == len(own)
        assert bins.woe[code] == pytest.approx(np.log(bad / good))
    assert bins.rows["(missing)"] == train.age.isin(["", "-5"]).sum()  # The rare code could show a label.
    fedweave.predict(tmp_path / "run", job | {"data": {}}, tmp_path / "again")
    np.testing.assert_allclose(kit.scores(tmp_path / "again"), kit.scores(tmp_path / "run"), atol=1e-9)


def horizontal(model, special):
    table = rows()
    parties = {"a": {"table": table[::2]}, "b": {"table": table[1::2]}}
    return {"task": "classification", "parties": parties, "model": model, "data": {"special": special}}


@pytest.mark.parametrize(
    ("model", "special"),
    [({"name": "boosted-trees", "bins": 2, "leaf_rows": 5}, list(RISK)), ({"name": "mlp"}, {"age": list(RISK)})],
)
def test_trees_with_two_bins_and_networks_tell_the_codes_apart(model, special, tmp_path):
    job = horizontal(model, special) | {"training": {"rounds": 30, "validation": 0.0}}
    fedweave.run(job, tmp_path / "run")
    new = pd.DataFrame({"id": list("abcdefg"), "age": ["-2", "-1", "999.0", "ND", "", "5", "95"]})
    fedweave.predict(tmp_path / "run", {"task": "classification", "parties": {"a": {"table": new}}}, tmp_path / "new")
    assert kit.predictions(tmp_path / "new").prediction.tolist() == list("1010110")
    with pytest.raises(fedweave.InputError, match=r"data\.special: the earlier model was trained with"):
        fedweave.run(job | {"data": {"missing": ["ND"]}}, start_from=tmp_path / "run")


def test_a_misspelt_column_is_refused():
    job = horizontal("boosted-trees", {"age": list(RISK), "agee": [1]})
    with pytest.raises(fedweave.InputError, match=r"data\.special: no table has a column 'agee'"):
        fedweave.check(job)
