"""Link metrics measure links: on random graphs they are those of a guess, and the order of the rows has no say."""

import edge_toys
import kit
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import fedweave


def _one_party(edges, **tables):
    return edge_toys.link_job({"a": {"edges": edges}}, **tables)


def _rows(folder, file="predictions.csv"):
    table = edge_toys.read(folder, file).drop(columns="row", errors="ignore")
    order = table.round(6).sort_values(list(table.columns)).index
    return table.loc[order].reset_index(drop=True)


@pytest.mark.parametrize("given", [False, True], ids=["drawn split", "given split"])
def test_self_loops_change_no_score_and_are_counted(given, tmp_path):
    edges = edge_toys.communities().edges
    ids = np.unique(edges)
    looped = pd.concat([edges, pd.DataFrame({"src": ids, "dst": ids})], ignore_index=True)
    if given:
        looped["split"] = np.resize(["train"] * 4 + ["val", "test"], len(looped))
    clean = fedweave.run(_one_party(looped[: len(edges)]), tmp_path / "clean")
    result = fedweave.run(_one_party(looped), tmp_path / "looped")
    assert result.test == clean.test
    assert sum(f"{len(ids)} such self-loops" in text for text in result.warnings) == 1
    rows = edge_toys.read(tmp_path / "looped")
    assert set(rows.split[rows.src == rows.dst]) == {""}

    fedweave.predict(tmp_path / "looped", _one_party(looped), tmp_path / "again")
    again, before = (_rows(tmp_path / name, "suggestions.csv") for name in ("again", "clean"))
    pd.testing.assert_frame_equal(again, before)


def test_random_links_between_buyers_and_goods_are_no_better_told_than_by_a_guess(tmp_path):
    buyer, good = np.divmod(np.random.default_rng(0).choice(60 * 60, 900, replace=False), 60)
    edges = pd.DataFrame({"src": [f"buyer{one}" for one in buyer], "dst": [f"good{one}" for one in good]})
    job = _one_party(edges, data={"directed": True}, training={"rounds": 30, "test": 0.3})
    result = fedweave.run(job, tmp_path / "run")
    rows = edge_toys.read(tmp_path / "run").query("split == 'test'")
    assert rows.src.str.startswith("buyer").all()
    assert rows.dst.str.startswith("good").all()
    assert result.test["federated"]["auc"] == pytest.approx(roc_auc_score(rows.linked, rows.score_1), abs=1e-3)
    assert result.test["federated"]["auc"] < 0.58


def test_the_weight_of_an_edge_is_no_feature_and_leaves_the_split_alone(tmp_path):
    parties = {"a": {"edges": edge_toys.ratings().edges}}
    for name, keys in (("plain", {}), ("weighted", {"weight": "amount"})):
        job = edge_toys.edge_job(parties, keys, training={"rounds": 1})
        assert ("amount" in fedweave.check(job).layout.numbers) == (name == "plain")
        fedweave.run(job, tmp_path / name)
    assert edge_toys.read(tmp_path / "plain").split.equals(edge_toys.read(tmp_path / "weighted").split)


def _repeated_payments():
    toy = edge_toys.ratings(edges=300)
    edges = pd.concat([toy.edges] * 2, ignore_index=True).drop(columns=["amount", "day"])
    rng = np.random.default_rng(0)
    edges["channel"] = rng.choice(["card", "cash"], len(edges))
    edges["label"] = np.where(rng.random(len(edges)) < 0.1, 1 - edges.label, edges.label)
    return kit.Toy(toy.nodes, edges, toy.owner)


def _links_both_ways():
    toy = edge_toys.communities()
    edges = pd.concat([toy.edges, toy.edges.rename(columns={"src": "dst", "dst": "src"})], ignore_index=True)
    edges["weight"] = np.random.default_rng(0).integers(1, 3, len(edges))
    return kit.Toy(toy.nodes, edges, toy.owner)


@pytest.mark.parametrize(
    ("toy", "job", "keys"),
    [
        (_repeated_payments, edge_toys.edge_job, {}),
        (edge_toys.ratings, edge_toys.edge_job, {"data": {"time": "day"}}),
        (edge_toys.ratings, edge_toys.edge_job, {"privacy": {"cross_edges": "exact"}}),
        (_links_both_ways, edge_toys.link_job, {"data": {"weight": "weight"}}),
    ],
    ids=["repeated edges", "in time", "exact", "links"],
)
def test_the_same_rows_in_another_order_give_the_same_scores(toy, job, keys, tmp_path):
    parties = toy().parties()
    shuffled = {
        name: {key: table.sample(frac=1, random_state=1) for key, table in tables.items()}
        for name, tables in parties.items()
    }
    for name, tables in (("listed", parties), ("shuffled", shuffled)):
        fedweave.run(job(tables, training={"rounds": 5, "dtype": "float64"}, **keys), tmp_path / name)
    assert _rows(tmp_path / "listed").score_1.std() > 1e-3
    pd.testing.assert_frame_equal(_rows(tmp_path / "listed"), _rows(tmp_path / "shuffled"), rtol=0, atol=1e-6)
