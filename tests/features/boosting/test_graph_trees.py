"""Boosted trees on nodes and on whole graphs."""

import graph_kit
import kit
import network_kit
import numpy as np
import pandas as pd
import pytest
from federation.memory import deploy

import fedweave
from fedweave import InputError
from fedweave.data.aggregates import graph_columns, neighbour_columns
from fedweave.data.layout import merge, summarise
from fedweave.data.statistics import agree_schema
from fedweave.errors import Problems
from fedweave.job.registry import feature_of
from fedweave.trees.bins import ColumnValues
from fedweave.trees.growth import SparseCodes, histograms


def trees(parties, task="node-classification", **tables):
    usual = {"model": {"name": "boosted-trees", "depth": 2}, "training": {"rounds": 4, "learning_rate": 0.5}}
    usual["privacy"] = {"sealed": False}
    return {"task": task, "parties": parties, **tables} | {key: usual[key] | tables.get(key, {}) for key in usual}


def read(keys):
    """The first party's data, and the schema that it would have alone."""
    job = fedweave.load_job(keys)
    feature, problems, name = feature_of(job), Problems(), next(iter(job.parties))
    data = feature.read(feature.open(name, problems), problems, None, labelled=True)
    problems.raise_errors()
    layout = merge({name: summarise(data, job.privacy.min_count)}, data.keys.label, None)
    return data, agree_schema(data, layout, lambda _: np.asarray)


def weighted_mean(weights, values):
    with np.errstate(invalid="ignore"):
        return weights @ np.nan_to_num(values) / (weights @ ~np.isnan(values))


@pytest.mark.parametrize("directed", [False, True])
def test_the_aggregates_are_those_of_a_dense_matrix(directed):
    toy, rng = kit.toy(60), np.random.default_rng(0)
    nodes = toy.nodes.assign(x0=toy.nodes.x0.mask(rng.random(60) < 0.3), city=rng.choice(["x", "y", None], 60))
    edges = toy.edges[:70].assign(w=rng.uniform(1, 3, 70))
    keys = trees({"a": {"nodes": nodes, "edges": edges}}, data={"directed": directed, "weight": "w"})
    found = dict(neighbour_columns(*read(keys)))

    incoming = np.zeros((60, 60))
    np.add.at(incoming, tuple(edges[end].str[1:].astype(int) for end in ("dst", "src")), edges.w)
    both = incoming + incoming.T
    ways = {"neighbours in": incoming, "neighbours out": incoming.T} if directed else {"neighbours": both}
    columns = {"x0": nodes.x0, "city = y": (nodes.city == "y").astype(float).mask(nodes.city.isna())}
    for title, weights in ways.items():
        for name, column in columns.items():
            around = pd.DataFrame(np.where(weights > 0, column, np.nan))
            mean = weighted_mean(weights, column.to_numpy())
            squares = (weights * (around - mean[:, None]) ** 2).sum(axis=1, min_count=1)
            expected = {
                f"deviation of {name} over {title}": np.sqrt(squares / (weights * around.notna()).sum(axis=1)),
                f"mean of {name} over {title}": mean,
                f"least of {name} over {title}": around.min(axis=1),
                f"most of {name} over {title}": around.max(axis=1),
                f"mean of {name} over neighbours of {title}": weighted_mean(
                    weights, weighted_mean(both, column.to_numpy())
                ),
            }
            for key, values in expected.items():
                assert 0 < np.isnan(values).sum() < 60
                np.testing.assert_allclose(found[key], values, atol=1e-5, err_msg=key)
    assert not any("label" in name for name in found)


def test_relations_are_kept_apart_and_a_class_is_found_in_another_types_column(tmp_path):
    library = network_kit.library()
    found = dict(neighbour_columns(*read(trees({"a": library}))))
    wrote = library["edges"]["author_paper"]
    field = library["nodes"]["author"].field[wrote.src]
    np.testing.assert_allclose(found["mean of field over author neighbours by author_paper"], field, atol=1e-6)
    pages = library["nodes"]["paper"].pages.groupby(wrote.src).transform("mean")
    key = "mean of pages over paper neighbours of author neighbours by author_paper"
    np.testing.assert_allclose(found[key], pages, atol=1e-6)

    result = fedweave.run(trees(network_kit.library_parties()), tmp_path, compare=True)
    assert result.test["federated"]["auc"] == result.test["pooled"]["auc"] == 1
    assert "lowest field among its author neighbours by author_paper" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("task", ["node-classification", "node-regression"])
def test_without_edges_between_them_the_parties_get_the_pooled_trees(task):
    toy = kit.toy()
    owner = pd.Series(toy.owner, toy.nodes.id)
    toy.edges = toy.edges[owner[toy.edges.src].to_numpy() == owner[toy.edges.dst].to_numpy()]
    result = fedweave.run(trees(toy.parties(), task), compare=True)
    whole = fedweave.run(trees({"all": {"nodes": toy.nodes, "edges": toy.edges}}, task))
    assert result.model_version == whole.model_version
    assert result.test["pooled"] == result.test["federated"]
    assert any(gain for name, gain in result.details["trees"]["gains"].items() if "over neighbours" in name)


def test_the_pooled_baseline_reads_the_edges_between_parties():
    toy = kit.toy()
    result = fedweave.run(trees(toy.parties()), compare=True)
    whole = fedweave.run(trees({"all": {"nodes": toy.nodes, "edges": toy.edges}}))
    assert result.test["pooled"] == whole.test["federated"] != result.test["federated"]
    assert not any('"scores"' in warning for warning in result.warnings)


@pytest.mark.parametrize("nodes_too", [False, True])
def test_later_rows_change_no_tree_and_no_earlier_score(nodes_too, tmp_path):
    toy = network_kit.dated_payments(nodes_too=nodes_too)
    data = {"time": "day", "val_from": "90", "test_from": "125", "directed": True, "counterparties": True}
    first = fedweave.run(trees(toy.parties(), data=data), tmp_path / "first")
    before = kit.predictions(tmp_path / "first")
    late = toy.edges.day >= 125
    toy.edges.loc[late, "amount"] *= 3
    toy.edges = pd.concat([toy.edges, toy.edges[late].assign(dst="n0")])
    toy.nodes.loc[toy.nodes.id.isin(before.index[before.split == "test"]), "balance"] += 2
    second = fedweave.run(trees(toy.parties(), data=data), tmp_path / "second")
    after = kit.predictions(tmp_path / "second")
    assert first.model_version == second.model_version
    assert before[before.split != "test"].equals(after[before.split != "test"])
    assert not before.equals(after)


def test_a_graphs_columns_are_those_of_its_tables():
    tables = graph_kit.rings(20)
    tables["nodes"]["mass"] = np.random.default_rng(0).normal(size=len(tables["nodes"]))
    found = dict(graph_columns(*read(trees({"a": tables}, "graph-classification")), descriptors=False, fingerprint=0))
    masses = tables["nodes"].groupby("graph_id", sort=False).mass
    for name, how in {"sum": "sum", "mean": "mean", "least": "min", "most": "max"}.items():
        np.testing.assert_allclose(found[f"{name} of mass over nodes"], masses.agg(how), atol=1e-5)
    np.testing.assert_array_equal(found["sum of tie = strong over edges"], tables["graphs"].label)


def test_sparse_histograms_equal_the_dense_ones():
    rng = np.random.default_rng(0)
    numbers = [*rng.poisson(0.1, (20, 200)).astype(float), np.where(rng.random(200) < 0.2, np.nan, rng.random(200))]
    columns = ColumnValues(200, numbers, [rng.integers(-1, 3, 200)], [3])
    bins = columns.bins(8, 1)
    codes = columns.codes(bins)
    terms = rng.integers(-(2**24), 2**24, (3, 2, 200)).astype(float)
    nodes, wanted = rng.integers(3, size=(2, 200)) + np.array([[0], [3]]), np.array([4, 0, 7])
    assert SparseCodes.suits(bins, codes)
    dense = histograms(bins, codes, terms, nodes, wanted)
    np.testing.assert_array_equal(SparseCodes(bins, codes).histograms(terms, nodes, wanted), dense)


def molecule_job(*labels, task="graph-classification", **training):
    table = graph_kit.molecules()
    table["label"] = (table["size"] > 7).astype(int)
    table["aromatic"] = table.smiles.str.contains("c").astype(float).mask(table.nitrogen.isna())
    table.loc[0, "smiles"] = "not a molecule"
    keys = {"data": {"label": list(labels)}, "model": {"fingerprint": 64}, "training": {"test": 0.3, **training}}
    return trees(graph_kit.molecule_parties(*labels, table=table), task, **keys)


def test_molecules_with_gaps_in_their_labels_get_the_pooled_trees(tmp_path):
    keys = molecule_job("label", "aromatic", split_by="scaffold", rounds=4, validation=0)
    keys["model"]["fingerprint"] = 0
    result = fedweave.run(keys, tmp_path, compare=True)
    assert result.test["federated"] == result.test["pooled"]
    assert result.test["federated"]["auc"] > 0.9
    assert kit.predictions(tmp_path).score_label["m0"] == ""


def test_validation_keeps_no_forest_of_a_few_trees_for_molecules():
    table = graph_kit.molecules().assign(label=np.random.default_rng(0).normal(size=120))
    keys = trees({"a": {"table": table[["id", "smiles", "label"]]}}, "graph-regression", model={"fingerprint": 0})
    result = fedweave.run(
        keys, overrides={"training.rounds": 100, "training.patience": 2, "training.learning_rate": 1.0}
    )
    curve = result.curves["federated"]
    assert min(curve.validation_metric[1:10]) < curve.validation_metric[curve.best_round]
    assert result.details["trees"]["trees"] == curve.best_round >= 10


JOBS = {
    "nodes": lambda: trees(network_kit.payments().parties(), data={"directed": True}),
    "molecules": lambda: molecule_job("size", task="graph-regression"),
}


class Stop(BaseException):
    pass


def stop(title, done, total):
    if (title, done) == ("training", 2):
        raise Stop


@pytest.mark.slow
@pytest.mark.parametrize("name", JOBS)
def test_a_run_predicts_resumes_goes_on_and_is_the_same_across_machines(name, tmp_path, federation):
    keys = JOBS[name]()
    keys["training"]["validation"] = 0
    result = fedweave.run(keys, tmp_path / "run")
    fedweave.predict(tmp_path / "run", keys, tmp_path / "again")
    assert kit.predictions(tmp_path / "again").iloc[:, 1:].equals(kit.predictions(tmp_path / "run").iloc[:, 1:])

    with pytest.raises(Stop):
        fedweave.run(keys, tmp_path / "stopped", progress=stop)
    assert fedweave.run(keys, tmp_path / "stopped", resume=True).model_version == result.model_version

    fedweave.run(keys, tmp_path / "further", start_from=tmp_path / "run")
    fedweave.run(keys, tmp_path / "longer", overrides={"training.rounds": 8})
    assert kit.predictions(tmp_path / "further").equals(kit.predictions(tmp_path / "longer"))
    assert federation.train(deploy(federation, keys)).result.model_version == result.model_version


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("nodes", "privacy.cross_edges", "scores"),
        ("nodes", "privacy.cross_edges", "exact"),
        ("nodes", "privacy.unit", "edge"),
        ("nodes", "model.layers", 3),
        ("nodes", "model.knn", 3),
        ("nodes", "model.hidden", 8),
        ("molecules", "privacy.labels", "own"),
        ("molecules", "privacy.epsilon", 3),
        ("molecules", "parties.a.label", "other"),
    ],
)
def test_what_trees_cannot_honour_is_refused(name, key, value):
    with pytest.raises(InputError, match=key.rpartition(".")[2] + "|does not cover"):
        fedweave.check(fedweave.load_job(JOBS[name](), {key: value}))
