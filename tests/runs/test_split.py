"""`split` loses nothing, and writes a job that runs."""

import kit
import numpy as np
import pandas as pd
import pytest

import fedweave


@pytest.fixture
def toy():
    toy = kit.toy()
    toy.nodes["region"] = np.resize(["north", "south", "west"], len(toy.nodes))
    return toy


def whole(toy, **tables):
    return kit.job({"all": {"nodes": toy.nodes, "edges": toy.edges, **tables}})


def parts(folder, table):
    paths = sorted(folder.glob(f"*/{table}.*"))
    return {path.parent.name: (pd.read_csv if path.suffix == ".csv" else pd.read_parquet)(path) for path in paths}


@pytest.mark.parametrize("by", ["random", "louvain", "dirichlet:0.5", "column:region"])
def test_nothing_is_lost_and_the_job_runs(tmp_path, toy, by):
    job = kit.write_job(tmp_path, whole(toy))
    division = fedweave.split(job, tmp_path / "cut", parties=3, by=by)
    nodes = parts(tmp_path / "cut", "nodes")
    assert {name: len(table) for name, table in nodes.items()} == division.nodes
    together = pd.concat(nodes.values()).set_index("id").sort_index()
    pd.testing.assert_frame_equal(together, toy.nodes.set_index("id").sort_index(), check_dtype=False)
    owner = {node: name for name, table in nodes.items() for node in table.id}
    source, target = toy.edges.src.map(owner), toy.edges.dst.map(owner)
    for name, edges in parts(tmp_path / "cut", "edges").items():
        assert edges.to_numpy().tolist() == toy.edges[(source == name) | (target == name)].to_numpy().tolist()
    assert (division.edges, division.cut_edges) == (len(toy.edges), sum(source != target))
    assert fedweave.load_job(division.job).training.rounds == 10
    assert len(fedweave.run(division.job).parties) == 3


def test_each_way_divides_as_its_name_says(tmp_path, toy):
    def divided(by, out, **options):
        return fedweave.split(whole(toy), tmp_path / out, parties=3, by=by, **options), parts(tmp_path / out, "nodes")

    (random, first), (_, second) = divided("random", "first"), divided("random", "second")
    assert list(random.nodes.values()) == [60, 60, 60]
    assert first["party1"].equals(second["party1"])
    assert not first["party1"].equals(divided("random", "other", overrides={"seed": 1})[1]["party1"])
    assert divided("louvain", "louvain")[0].cut_edges < random.cut_edges / 2
    for alpha, least, most in ((0.01, 0.8, 1), (1000, 0.3, 0.4)):
        counts = pd.DataFrame(one.label.value_counts() for one in divided(f"dirichlet:{alpha}", str(alpha))[1].values())
        assert (counts.max() / counts.sum()).between(least, most).all()
    division, regions = divided("column:region", "regions")
    assert all(set(table.region) == {name} for name, table in regions.items())
    assert fedweave.load_job(division.job).data.ignore == ["region"]


@pytest.mark.parametrize("owner_column", [False, True])
def test_the_divided_job_trains_as_the_whole_does(tmp_path, toy, owner_column):
    """With every kind of table, awkward ids, and an edge column that is already called `owner`."""
    toy.nodes["id"], toy.edges = toy.nodes.id + ', "x"', toy.edges + ', "x"'
    labels = toy.nodes.loc[toy.nodes.pop("label") == 1, ["id"]]
    features = pd.DataFrame({"node": toy.nodes.id, "feature": np.resize(["f", "g"], len(toy.nodes))})
    toy.edges = toy.edges.assign(w=np.arange(len(toy.edges)) % 3, owner="x")
    keys = whole(toy, labels=labels, features=features, unlisted="0", weight="w", directed=True)
    exact = {"privacy.cross_edges": "exact", "model.dropout": 0.0, "training.dtype": "float64", "privacy.min_count": 1}
    job = fedweave.load_job(kit.write_job(tmp_path, keys), exact)
    division = fedweave.split(job, tmp_path / "cut", parties=2, owner_column=owner_column)
    assert fedweave.load_job(division.job).data.owner == ["owner_"] * owner_column
    fedweave.run(job, tmp_path / "whole")
    fedweave.run(division.job, tmp_path / "divided")
    np.testing.assert_allclose(kit.scores(tmp_path / "divided"), kit.scores(tmp_path / "whole"), atol=1e-6)


def test_values_that_cannot_name_folders_give_numbered_parties(tmp_path, toy):
    toy.nodes["region"] = np.resize(["../up", "North", "north"], len(toy.nodes))
    assert list(fedweave.split(whole(toy), tmp_path / "cut", by="column:region").nodes) == [f"party{n}" for n in "123"]
    assert [path.name for path in tmp_path.iterdir()] == ["cut"]


@pytest.mark.parametrize(
    ("by", "parties", "message"),
    [
        ("random", None, "--parties N"),
        ("random", 0, "from 1 to the number of rows"),
        ("louvain", 181, "from 1 to the number of rows"),
        ("metis", 2, "must be random, louvain"),
        ("dirichlet:-1", 2, "above 0"),
        ("column:regoin", 2, "did you mean 'region'"),
        ("column:region", 4, "3 different values"),
    ],
)
def test_refusals(tmp_path, toy, by, parties, message):
    with pytest.raises(fedweave.InputError, match=message):
        fedweave.split(whole(toy), tmp_path / "cut", parties=parties, by=by)
    assert not list(tmp_path.iterdir())


def test_a_division_is_replaced_only_when_asked(tmp_path, toy):
    fedweave.split(whole(toy), tmp_path / "cut", parties=3)
    with pytest.raises(fedweave.InputError, match="already exists"):
        fedweave.split(whole(toy), tmp_path / "cut", parties=2)
    assert len(parts(tmp_path / "cut", "nodes")) == 3
    fedweave.split(whole(toy), tmp_path / "cut", parties=2, overwrite=True)
    assert len(parts(tmp_path / "cut", "nodes")) == 2
