"""One absurd cell, anywhere, moves no figure: it is named in a warning, or the run is refused with its row."""

import copy
import re
from functools import cache

import edge_toys
import halves
import kit
import numpy as np
import pandas as pd
import pytest
import small_keys
from sklearn.metrics import roc_auc_score

import fedweave

COLUMNS = ["x0", "x1", "x2", "x3"]
SPLITS = ["train", "val", "test"]


def table(rows=900, numeric=False, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 4)), columns=COLUMNS)
    signal = frame @ [1.5, -1, 0.8, 0.3] + 0.6 * rng.normal(size=rows)
    return frame.assign(
        id=[f"r{row}" for row in range(rows)],
        label=signal if numeric else (signal > 0).astype(int),
        split=rng.choice(SPLITS, rows, p=[0.5, 0.2, 0.3]),
    )


def dealt(frame):
    return {name: {"table": frame[index::3].reset_index(drop=True)} for index, name in enumerate("abc")}


def rows_job(task, model, rounds=80):
    parties = dealt(table(numeric=task == "regression"))
    return {"task": task, "parties": parties, "model": {"name": model}, "training": {"rounds": rounds}}


def graph(numeric):
    """The label follows from a node's own columns and from its neighbours'."""
    nodes = table(numeric=True)
    rng = np.random.default_rng(1)
    source = rng.integers(len(nodes), size=2700)
    target = (source + 3 * rng.integers(1, 299, len(source))) % len(nodes)
    ends = np.append(source, target)
    around = np.bincount(ends, nodes.x0.to_numpy()[np.append(target, source)], len(nodes))
    signal = nodes.label + 2 * around / np.maximum(np.bincount(ends, minlength=len(nodes)), 1)
    nodes["label"] = signal if numeric else (signal > 0).astype(int)
    edges = pd.DataFrame({"src": nodes.id[source].to_numpy(), "dst": nodes.id[target].to_numpy()})
    return kit.Toy(nodes, edges, np.array(list("abc"))[np.arange(len(nodes)) % 3])


def nodes_job(task):
    parties = graph(task == "node-regression").parties()
    return {"task": task, "parties": parties, "model": {"name": "gcn"}, "training": {"rounds": 80}}


def graphs_job(task):
    """Paths of five nodes, labelled by the mean of one column."""
    parties = {}
    for index, name in enumerate("abc"):
        rng = np.random.default_rng(index)
        nodes = pd.DataFrame(rng.normal(size=(750, 4)), columns=COLUMNS)
        nodes = nodes.assign(graph_id=[f"{name}{row // 5}" for row in nodes.index], id=nodes.index % 5)
        signal = nodes.groupby("graph_id", sort=False).x0.mean() + 0.25 * rng.normal(size=150)
        label = signal if task == "graph-regression" else (signal > 0).astype(int)
        graphs = label.rename("label").reset_index().assign(split=rng.choice(SPLITS, 150, p=[0.5, 0.2, 0.3]))
        edges = nodes[nodes.id > 0].assign(src=nodes.id - 1, dst=nodes.id)[["graph_id", "src", "dst"]]
        parties[name] = {"graphs": graphs, "nodes": nodes, "edges": edges}
    return {"task": task, "parties": parties, "training": {"rounds": 15}}


def vertical_job(task, model=None):
    """The partner has rows that the holder lacks."""
    frame = table(numeric=task == "regression")
    parties = {
        "a": {"table": frame[["id", "label", "split", "x2", "x3"]][:800]},
        "b": {"table": frame[["id", "x0", "x1"]]},
    }
    keys = {"task": task, "setting": "vertical", "parties": parties, "privacy": {"alignment": "matcher"}}
    return keys | ({"model": {"name": model}} if model else {})


def vertical_graph_job():
    toy = graph(numeric=False)
    parties = {
        "a": {"nodes": toy.nodes[["id", "label", "split", "x2", "x3"]], "edges": toy.edges[::2]},
        "b": {"nodes": toy.nodes[["id", "x0", "x1"]], "edges": toy.edges[1::2]},
    }
    return {"task": "node-classification", "setting": "vertical", "parties": parties, "training": {"rounds": 40}}


def edges_job():
    toy = edge_toys.ratings(90, 1500)
    toy.edges["x0"] = toy.edges.label + np.random.default_rng(0).normal(size=len(toy.edges))
    # Each edge is listed once, so that a cell has one place.
    owner = dict(zip(toy.nodes.id, toy.owner, strict=True))
    parties = {
        name: {"nodes": toy.nodes[toy.owner == name], "edges": toy.edges[toy.edges.src.map(owner) == name]}
        for name in "abc"
    }
    return edge_toys.edge_job(parties, {"ignore": ["day", "amount"]}, training={"rounds": 30})


def clustering_job():
    toy = edge_toys.communities(360, 3, inside=0.1)
    toy.nodes["label"] = toy.nodes.index % 3
    return {"task": "node-clustering", "parties": toy.parties(), "model": {"clusters": 3}, "training": {"rounds": 20}}


def transfer_job():
    parties = halves.halves(400, 100)[0]
    for party, columns in (("a", "pqr"), ("b", "stu")):
        parties[party]["table"] = parties[party]["table"].rename(columns=dict(zip(columns, COLUMNS, strict=False)))
    return halves.job(parties)


def words_job():
    """Of a hundred sparse columns, one tells the label."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.poisson(0.05, (900, 100)).astype(float)).add_prefix("w").rename(columns={"w0": "x0"})
    frame["x0"] = rng.poisson(0.4, 900).astype(float)
    label = ((frame.x0 > 0) ^ (rng.random(900) < 0.05)).astype(int)
    frame = pd.concat([frame, table()[["id", "split"]], label.rename("label")], axis=1)
    return {"task": "classification", "parties": dealt(frame), "model": {"name": "mlp"}, "training": {"rounds": 15}}


JOBS = {
    "table classes": lambda: rows_job("classification", "mlp"),
    "table numbers": lambda: rows_job("regression", "mlp"),
    "linear numbers": lambda: rows_job("regression", "linear", 300),
    "tree classes": lambda: rows_job("classification", "boosted-trees", 5),
    "tree numbers": lambda: rows_job("regression", "boosted-trees", 5),
    "sparse columns": words_job,
    "node classes": lambda: nodes_job("node-classification"),
    "node numbers": lambda: nodes_job("node-regression"),
    "clusters": clustering_job,
    "graph classes": lambda: graphs_job("graph-classification"),
    "graph numbers": lambda: graphs_job("graph-regression"),
    "edge classes": edges_job,
    "links": lambda: edge_toys.link_job(edge_toys.communities(240, inside=0.3).parties(), training={"rounds": 20}),
    "vertical classes": lambda: vertical_job("classification", "mlp"),
    "vertical numbers": lambda: vertical_job("regression", "mlp"),
    "vertical trees": lambda: vertical_job("regression") | {"training": {"rounds": 10}},
    "vertical linear": lambda: vertical_job("regression", "linear"),
    "vertical graph": vertical_graph_job,
    "transfer": transfer_job,
}
QUICK = ["table numbers", "tree classes", "node numbers", "vertical numbers"]


@cache
def clean(kind):
    return fedweave.run(JOBS[kind]())


def with_cell(job, party, key, row, column, value):
    job = copy.deepcopy(job)
    frame = job["parties"][party][key].reset_index(drop=True).astype({column: float})
    frame.loc[row, column] = value
    job["parties"][party][key] = frame
    return job


def cells_of(job):
    """Each column of numbers, by party and table."""
    return [
        (party, key, column)
        for party, tables in job["parties"].items()
        for key, frame in tables.items()
        for column in frame
        if column in COLUMNS or (column == "label" and "regression" in job["task"])
    ]


def assert_unmoved(spoiled, before):
    expected = before.test["federated"][before.metric]
    allowed = 0.05 * expected if before.metric == "rmse" else 0.02
    assert spoiled.test["federated"][before.metric] == pytest.approx(expected, abs=allowed)


def check_a_drawn_cell(kind, seed):
    rng = np.random.default_rng([seed, *kind.encode()])
    job = JOBS[kind]()
    cells = cells_of(job)
    party, key, column = cells[rng.integers(len(cells))]
    row = int(rng.integers(len(job["parties"][party][key])))
    value = rng.choice([1e9, -1e9, 1e25])
    place = f"parties.{party}.{key} row {row + 1}: {value:g} in column {column!r}"
    if column == "label":
        with pytest.raises(fedweave.InputError, match=re.escape(place)):
            fedweave.run(with_cell(job, party, key, row, column, value))
        return
    spoiled = fedweave.run(with_cell(job, party, key, row, column, value))
    assert any(warning.startswith(place) for warning in spoiled.warnings), spoiled.warnings
    assert not any("far outside" in warning for warning in clean(kind).warnings)
    assert_unmoved(spoiled, clean(kind))


@pytest.mark.parametrize("kind", QUICK)
def test_one_absurd_cell_moves_no_figure(kind):
    check_a_drawn_cell(kind, 0)


@pytest.mark.slow
@pytest.mark.parametrize("kind", JOBS)
def test_one_absurd_cell_moves_no_figure_in_any_task(kind, monkeypatch):
    small_keys.use(monkeypatch)
    for seed in (1, 2, 3):
        check_a_drawn_cell(kind, seed)


@pytest.mark.slow
@pytest.mark.parametrize("split", SPLITS)
def test_a_further_row_with_an_outlier_changes_nothing_in_a_regression(split):
    job = JOBS["tree numbers"]()
    own = job["parties"]["a"]["table"]
    job["parties"]["a"]["table"] = pd.concat([own, own[:1].assign(id="odd", x0=999, split=split)])
    spoiled = fedweave.run(job)
    assert spoiled.test == clean("tree numbers").test
    assert any("row 301: 999 in column 'x0'" in warning for warning in spoiled.warnings)


def test_a_party_with_one_row_cannot_hide_an_absurd_label():
    job = JOBS["tree numbers"]()
    job["parties"]["d"] = {"table": table(1, numeric=True).assign(id="odd", label=1e9, split="train")}
    with pytest.raises(fedweave.InputError, match=r"parties.d.table: the 'label' of 'odd', 1e\+09, is far outside"):
        fedweave.run(job)


def test_an_absurd_value_in_the_long_table_is_named_and_leaves_its_feature_in_use():
    job = words_job() | {"task": "node-classification", "model": {"name": "mlp"}}
    for tables in job["parties"].values():
        wide = tables.pop("table")
        long = wide.drop(columns=["label", "split"]).melt("id", var_name="feature").query("value > 0")
        tables |= {"nodes": wide[["id", "label", "split"]], "features": long.reset_index(drop=True)}
    own = job["parties"]["a"]
    trained = own["features"].id.isin(own["nodes"].query("split == 'train'").id)
    row = int(np.flatnonzero(trained & (own["features"].feature == "x0"))[0])
    spoiled = fedweave.run(with_cell(job, "a", "features", row, "value", 1e9))
    assert any(f"features row {row + 1}: 1e+09 in column 'value'" in warning for warning in spoiled.warnings)
    assert_unmoved(spoiled, fedweave.run(job))


def test_an_absurd_cell_at_prediction_is_named_and_read_as_a_gap(tmp_path):
    job = kit.job(kit.toy().parties(), privacy={"cross_edges": "exact"})
    fedweave.run(job, tmp_path / "run")
    fedweave.predict(tmp_path / "run", with_cell(job, "a", "nodes", 4, "x1", np.nan), tmp_path / "gap")
    said = fedweave.predict(tmp_path / "run", with_cell(job, "a", "nodes", 4, "x1", 1e25), tmp_path / "absurd")
    np.testing.assert_array_equal(kit.scores(tmp_path / "absurd"), kit.scores(tmp_path / "gap"))
    assert any("parties.a.nodes row 5: 1e+25 in column 'x1'" in warning for warning in said.warnings)


def test_a_label_that_is_proportional_to_money_is_learnt_to_the_end_of_the_tail():
    frame = table(1500, numeric=True)
    frame["x0"] = np.random.default_rng(3).lognormal(6, 1.5, len(frame))
    frame["label"] = 0.03 * frame.x0 + frame.x1
    result = fedweave.run({"task": "regression", "parties": dealt(frame), "model": {"name": "linear"}})
    assert result.test["federated"]["rmse"] < 0.05 * frame.label.std()
    assert not any("far outside" in warning for warning in result.warnings)


def test_classes_that_follow_the_size_of_money_are_learnt():
    frame = table(1500)
    size = frame.x0.copy()
    frame["x0"] = np.exp(6 + 1.5 * size)
    test = frame.split == "test"
    best = roc_auc_score(frame.label[test], (frame.assign(x0=size)[COLUMNS] @ [1.5, -1, 0.8, 0.3])[test])
    assert (
        fedweave.run(
            {"task": "classification", "parties": dealt(frame), "model": "mlp", "training": {"rounds": 150}}
        ).test["federated"]["auc"]
        > best - 0.03
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "job",
    [rows_job("classification", "boosted-trees"), rows_job("classification", "mlp"), vertical_job("classification")],
)
@pytest.mark.parametrize("metric", ["auc", "accuracy"])
def test_validation_rows_that_lack_a_class_do_not_choose_the_round(job, metric):
    job = copy.deepcopy(job) | {"training": {"rounds": 8, "patience": 1, "metric": metric}}
    for tables in job["parties"].values():
        if "label" in tables["table"]:
            tables["table"] = tables["table"].query("split != 'val' or label == 0")
    result = fedweave.run(job)
    assert result.curves["federated"].best_round == 8
    assert any("lack the class '1'" in one and "the last one is kept" in one for one in result.warnings)
