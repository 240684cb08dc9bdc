"""Rows that are in both training and test, or at two parties, are counted. Those alike by chance are not."""

import re

import numpy as np
import pandas as pd
import pytest

import fedweave


def counts(parties, phrase="have the content of a row that trains", **keys):
    job = {"task": "classification", "parties": parties} | keys
    warnings = [one for one in fedweave.check(job).warnings if phrase in one]
    return [int(re.search(r"([\d,]+) of [\d,]+ \w+ rows", one)[1].replace(",", "")) for one in warnings]


def labelled(rows, label=None):
    label = np.random.default_rng(1).integers(2, size=len(rows)) if label is None else label
    return rows.rename(columns=str).assign(label=label, split=np.where(np.arange(len(rows)) % 5, "train", "test"))


def dealt(rows, key="table"):
    rows = rows.assign(id=range(len(rows)))
    return {"a": {key: rows[: len(rows) // 2]}, "b": {key: rows[len(rows) // 2 :]}}


def planted(rows, count):
    """With copies of the first training rows as test rows at the end."""
    return pd.concat([rows, rows.query("split == 'train'").head(count).assign(split="test")])


def codes(rows, columns, levels):
    return pd.DataFrame(np.random.default_rng(0).integers(levels, size=(rows, columns))).add_prefix("x")


BY_CHANCE = {
    "one column": codes(600, 1, 300),
    "a full grid": codes(2000, 3, 4),
    "a sparse grid": codes(1000, 6, 5),
    "a grid that seldom repeats": codes(2000, 8, 5),
    "flags": codes(1000, 12, 2),
    "one-hot": pd.get_dummies(codes(3000, 7, 4).astype(str), dtype=int),
}


@pytest.mark.parametrize("name", BY_CHANCE)
def test_rows_alike_by_chance_are_no_copies(name):
    rows = BY_CHANCE[name]
    assert rows.duplicated().any()
    parties = dealt(labelled(rows, (rows.iloc[:, :2].sum(axis=1) % 2)))
    assert counts(parties, "rows, such as") == []


def test_columns_that_follow_from_each_other_make_no_copies():
    rows = codes(1000, 1, 200).assign(zip=lambda rows: 7 * rows.x0, region=lambda rows: rows.x0 // 10)
    assert counts(dealt(labelled(rows)), "rows, such as") == []


@pytest.mark.parametrize("rows", [codes(400, 2, 10**6).join(codes(400, 3, 3).add_prefix("k")), codes(400, 40, 2)])
def test_copies_in_a_table_are_counted(rows):
    parties = dealt(planted(labelled(rows), 12))
    assert counts(parties) == [12]
    assert counts(parties, "are at another party too") == [12, 12]


def test_commonplace_rows_do_not_hide_the_copies_among_the_others():
    rows = pd.concat([codes(300, 6, 10**6), codes(2000, 6, 5)], ignore_index=True)
    assert counts(dealt(planted(labelled(rows), 30))) == [30]


def test_a_rare_class_repeated_before_the_split_is_counted():
    rows = codes(300, 4, 1000)
    rows = pd.concat([rows, *(rows[:20].sample(frac=1, random_state=seed) for seed in range(8))])
    rows = labelled(rows, rows.index < 20)
    tested = rows.query("split == 'test'").index.isin(rows.query("split == 'train'").index)
    assert sum(counts(dealt(rows))) == tested.sum() > 20


def test_copies_of_texts_are_counted_but_not_stock_replies():
    texts = codes(200, 8, 500).map("w{}".format).agg(" ".join, axis=1).to_frame("text")
    texts.loc[100:, "text"] = np.resize(["ok", "thanks", "no"], 100)
    assert counts(dealt(planted(labelled(texts), 5)), data={"text": "text"}) == [5]


def test_a_molecule_written_another_way_is_a_copy():
    pytest.importorskip("rdkit")
    smiles = ["C" * length + end for length in range(1, 11) for end in ("O", "N", "Cl")]
    rows = labelled(pd.DataFrame({"smiles": smiles}))
    again = pd.DataFrame({"smiles": ["NC", "ClC"], "label": 0, "split": "test"})
    assert counts(dealt(pd.concat([rows, again])), task="graph-classification") == [2]


def test_copies_of_nodes_under_other_ids_are_counted():
    parties = dealt(planted(labelled(codes(200, 4, 1000)), 6), "nodes")
    assert counts(parties, task="node-classification", model="mlp") == [6]


def test_copies_in_a_vertical_job_go_by_all_parties_columns():
    rows = planted(labelled(codes(200, 4, 1000)), 6).assign(id=range(206))
    rows.iloc[-2:, rows.columns.get_loc("x3")] = -1
    parties = {
        "bank": {"table": rows[["id", "label", "split", "x0"]]},
        "shop": {"table": rows[["id", "x1", "x2", "x3"]]},
    }
    assert counts(parties, setting="vertical") == [4]


def test_a_rating_that_trains_and_tests_is_counted():
    ratings = codes(200, 2, 10**4).set_axis(["user", "item"], axis=1).assign(user=lambda rows: rows.user % 20, rating=3)
    rows = planted(labelled(ratings).drop(columns="label"), 4)
    assert counts({"a": {"ratings": rows}}, setting="devices", task="rating") == [4]
