"""Edge classification: what a score may depend on, and edges that two parties list."""

import base64
import shutil

import edge_toys as toys
import kit
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import fedweave
from fedweave.errors import InputError
from fedweave.features.links.pairs import history
from fedweave.features.links.trainer import MEMORY
from fedweave.job.files import load_job
from fedweave.store.model import load_model, save_model

PLAIN = {"model": {"dropout": 0.0}, "training": {"dtype": "float64", "rounds": 5}}


def one_party(edges, **tables):
    return toys.edge_job({"a": {"edges": edges}}, **tables)


def scores(keys, out):
    fedweave.run(keys, out, overwrite=True)
    return toys.read(out)


def test_neighbours_labels_are_learned_and_each_edge_is_measured_once(tmp_path):
    toy = toys.ratings()
    result = fedweave.run(toys.edge_job(toy.parties(), training={"rounds": 25}), tmp_path / "run")
    rows = toys.read(tmp_path / "run").merge(toy.edges, on=["src", "dst"])
    assert list(rows.columns[:5]) == ["row", "src", "dst", "split", "prediction"]
    by_edge = rows.groupby(["src", "dst"])
    assert by_edge.size().max() == 2
    assert (by_edge.split.nunique() == 1).all()
    assert (by_edge["primary"].sum() == 1).all()
    test = rows[(rows.split == "test") & (rows["primary"] == 1)]
    assert result.test["federated"]["auc"] == pytest.approx(roc_auc_score(test.label, test.score_1))
    assert result.test["federated"]["auc"] > 0.8
    assert {one.kind for one in result.parties["a"].disclosed} == {"sealed", "schema", "totals"}
    assert "One end elsewhere" in (tmp_path / "run/report.html").read_text(encoding="utf-8")


def test_random_labels_cannot_be_predicted_though_every_edge_is_listed_twice(tmp_path):
    edges = toys.ratings(nodes=200, edges=1500).edges
    edges["label"] = np.random.default_rng(1).integers(2, size=len(edges))
    keys = one_party(pd.concat([edges, edges]), training={"rounds": 20, "validation": 0.0, "test": 0.4})
    rows = scores(keys, tmp_path).merge(edges, on=["src", "dst"])
    auc = {split: roc_auc_score(part.label, part.score_1) for split, part in rows.groupby("split")}
    assert abs(auc["test"] - 0.5) < 0.07
    assert auc["train"] < 0.75


def test_no_score_depends_on_a_test_label_or_on_its_own_training_label(tmp_path):
    edges = toys.ratings().edges
    before = scores(one_party(edges, **PLAIN), tmp_path / "run")
    flipped = edges.assign(label=edges.label ^ (before.split == "test").astype(int))
    assert scores(one_party(flipped, **PLAIN), tmp_path / "other").equals(before)

    # With the weights held fixed, flip one of the labels that the model keeps as inputs.
    model, row = load_model(tmp_path / "run/parties/a/model"), before.index[before.split == "train"][0]
    classes = np.frombuffer(base64.b64decode(model.own_notes[MEMORY]["classes"]), "<i2").copy()
    classes[row] ^= 1
    model.own_notes[MEMORY]["classes"] = base64.b64encode(classes.tobytes()).decode()
    save_model(model, tmp_path / "model")
    fedweave.predict(tmp_path / "model", one_party(edges), tmp_path / "after")
    moved = (toys.read(tmp_path / "after").score_1 - before.score_1).abs()
    assert moved[row] < 1e-12
    assert moved[edges.dst == edges.dst[row]].max() > 1e-4


def test_the_model_folder_alone_scores_known_edges_as_before_without_their_labels(tmp_path):
    edges = toys.ratings().edges.assign(kind=lambda table: np.where(table.amount > 2, "wire", "card"))
    before = scores(one_party(edges, **PLAIN), tmp_path / "run")
    shutil.copytree(tmp_path / "run/parties/a/model", tmp_path / "model")
    raw = edges.drop(columns="label").iloc[::-1, ::-1].reset_index(drop=True)
    raw.loc[0, "kind"] = "unseen"
    assert not fedweave.predict(tmp_path / "model", one_party(raw), tmp_path / "after").warnings
    few = fedweave.predict(tmp_path / "model", one_party(raw[:50]), tmp_path / "few")
    assert any("list the earlier edges too" in warning for warning in few.warnings)
    after = toys.read(tmp_path / "after")[::-1].reset_index(drop=True)
    assert after.split.equals(before.split)
    assert np.allclose(after.score_1[:-1], before.score_1[:-1], atol=1e-10)


def test_later_rows_change_no_earlier_score(tmp_path):
    toy, cut = toys.ratings(), 620
    toy.edges["kind"] = np.where(toy.edges.amount > 2, "wire", "card")
    toy.nodes["age"], toy.nodes["city"] = np.arange(60) % 7, ["x", "y"] * 30
    tables = {"data": {"time": "day", "val_from": 450, "test_from": 550}, "privacy": {"cross_edges": "scores"}}
    tables["training"] = {"dtype": "float64", "rounds": 4}
    before = scores(toys.edge_job(toy.parties(), **tables), tmp_path / "before")
    late, days = toy.edges.day >= cut, toy.edges[["src", "dst", "day"]].copy()
    toy.edges.loc[late, "amount"] *= 100
    toy.edges.loc[late, "label"] ^= 1
    toy.edges.loc[late, "kind"] = "cash"
    toy.edges.loc[late & (toy.edges.day % 2 == 0), "dst"] = "a newcomer"
    new = pd.DataFrame({"id": [f"new{number}" for number in range(18)], "age": 1000, "city": "z"})
    toy.edges.loc[late & (toy.edges.day % 3 == 0), "src"] = "new0"
    toy = kit.Toy(pd.concat([new, toy.nodes]), toy.edges[toy.edges.day < 690], np.append(toy.owner[:18], toy.owner))
    after = scores(toys.edge_job(toy.parties(), **tables), tmp_path / "after")
    both = before.merge(days).merge(after, on=["party", "row"])
    early = both[both.day < cut]
    assert early.groupby("split_x").day.agg(["min", "max"]).loc["test"].tolist() == [550, cut - 1]
    assert np.allclose(early.score_1_x, early.score_1_y, atol=1e-12)
    assert not np.allclose(both.score_1_x, both.score_1_y, atol=1e-3)


def test_history_counts_strictly_earlier_edges():
    rng = np.random.default_rng(0)
    sides, times = rng.integers(5, size=(2, 60)), rng.integers(20, size=60).astype(float)
    counts = np.expm1(2 * history(sides, times, np.ones(60, bool), directed=True)[:, ::2])
    (s, t), earlier = sides, times < times[:, None]
    same = [a == b[:, None] for b in sides for a in sides]
    expected = [*same, (s == s[:, None]) & (t == t[:, None]), (s == t[:, None]) & (t == s[:, None])]
    assert np.allclose(counts, np.stack([(mask & earlier).sum(axis=1) for mask in expected], axis=1))


@pytest.mark.slow
@pytest.mark.parametrize(("model", "directed"), [("gcn", False), ("rgcn", True)])
def test_exact_equals_pooled(tmp_path, model, directed):
    toy = toys.ratings(nodes=30, edges=200)
    toy.nodes["age"] = np.arange(30) % 7
    keys = toys.edge_job(toy.parties(), {"directed": directed}, privacy={"cross_edges": "exact"}, **PLAIN)
    result = fedweave.run(keys, tmp_path, compare=True, overwrite=True, overrides={"model.name": model})
    assert np.allclose(toys.read(tmp_path).score_1, toys.read(tmp_path / "pooled").score_1, atol=1e-6)
    assert "raw" in {one.kind for one in result.parties["a"].disclosed}


def test_scores_gives_a_shared_edge_the_mean_of_both_and_keeps_training_rows_at_home(tmp_path):
    parties = toys.ratings(nodes=30, edges=200).parties()
    local = scores(toys.edge_job(parties, **PLAIN), tmp_path / "drop")
    keys = toys.edge_job(parties, privacy={"cross_edges": "scores"}, **PLAIN)
    merged = scores(keys, tmp_path / "scores")
    mean = local.groupby(["src", "dst"]).score_1.transform("mean")
    assert np.allclose(merged.score_1, mean.where(local.split != "train", local.score_1))
    assert not np.allclose(merged.score_1, local.score_1)
    kinds = {one["kind"] for one in kit.result(tmp_path / "scores")["parties"]["a"]["disclosed"]}
    assert kinds == set(fedweave.check(keys).discloses) == {"sealed", "schema", "totals", "overlap", "scores"}
    fedweave.predict(tmp_path / "scores", keys, tmp_path / "again")
    assert np.allclose(toys.read(tmp_path / "again").score_1, merged.score_1)


@pytest.mark.parametrize("by", ["random", "louvain", "dirichlet:1", "column:bank"])
def test_one_edge_table_goes_through_init_split_and_check(tmp_path, by):
    edges = toys.ratings().edges
    edges["rating"] = (2 * edges.label - 1) * (1 + edges.day % 9)
    edges["bank"] = np.array(["x", "y", "z"])[edges.day % 3]
    (tmp_path / "all").mkdir()
    edges.to_csv(tmp_path / "all/ratings.csv", index=False)
    fedweave.init([tmp_path / "all"], tmp_path / "job.toml", overrides={"model.name": "sage"})
    job = load_job(tmp_path / "job.toml")
    assert (job.task, job.data.ignore, job.data.directed) == ("edge-classification", ["rating"], True)
    divided = fedweave.split(tmp_path / "job.toml", tmp_path / "parties", parties=3, by=by)
    found = fedweave.check(divided.job)
    assert sum(one.edges + one.cross_edges / 2 for one in found.counts.values()) == len(edges)
    assert not [text for text in found.warnings if "far end" not in text]


def test_what_would_mislead_is_warned_of():
    toy = toys.ratings()

    def warnings(parties):
        return " ".join(fedweave.check(toys.edge_job(parties)).warnings)

    assert "follows from the column 'sign'" in warnings({"a": {"edges": toy.edges.assign(sign=toy.edges.label)}})
    both_ways = pd.concat([toy.edges, toy.edges.rename(columns={"src": "dst", "dst": "src"})])
    assert "each gives the other away" in warnings({"a": {"edges": both_ways}})
    assert "count twice in training" in warnings({name: {"edges": one["edges"]} for name, one in toy.parties().items()})
    parties = toy.parties()
    parties["a"]["edges"]["amount"] *= -1
    assert "with other numbers" in warnings(parties)
    parties = toy.parties()
    for name, split in zip("abc", ("train", "test", "val"), strict=True):
        parties[name]["edges"]["split"] = split
    assert "another party trains on the same edge" in warnings(parties)


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"privacy.cross_edges": "exact", "data.time": "day"}, "data.time gives each its own"),
        ({"privacy.cross_edges": "exact", "model.name": "mlp"}, "layers of a graph model"),
        ({"training.batch_size": 8}, "batch_size: .* cannot honour"),
        ({"training.metric": "mrr"}, "mrr does not measure edge-classification"),
        ({"model.suggestions": 3}, "only to link-prediction"),
        ({"data.time": "dya"}, "no column 'dya'"),
        ({"data.label": "lable"}, "no column 'lable'"),
    ],
)
def test_refusals(change, told):
    with pytest.raises(InputError, match=told):
        fedweave.run(toys.edge_job(toys.ratings().parties()), overrides=change)
