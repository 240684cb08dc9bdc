"""Link prediction: held-out links stay unseen, ranks equal a dense formula, and pairs may span parties."""

import edge_toys as toys
import kit
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import fedweave
from fedweave.errors import InputError
from fedweave.job.files import load_job

PLAIN = {"model": {"dropout": 0.0}, "training": {"dtype": "float64", "rounds": 4}}


def all_pairs(ids):
    return pd.DataFrame([(one, other) for one in ids for other in ids if one != other], columns=["src", "dst"])


def unordered(rows):
    return pd.Series(map(frozenset, zip(rows.src, rows.dst, strict=True)), rows.index)


def test_links_are_learned_and_measured_against_non_edges(tmp_path):
    toy = toys.communities()
    keys = toys.link_job({"a": {"nodes": toy.nodes, "edges": toy.edges}}, training={"rounds": 15, "test": 0.3})
    metrics = fedweave.run(keys, tmp_path, overwrite=True).test["federated"]
    rows = toys.read(tmp_path)
    test, links = rows[rows.split == "test"], set(unordered(toy.edges))
    assert test.linked.mean() == 0.5
    assert (unordered(rows).isin(links) == rows.linked).all()
    assert metrics["auc"] == pytest.approx(roc_auc_score(test.linked, test.score_1))
    assert metrics["average_precision"] == pytest.approx(average_precision_score(test.linked, test.score_1))
    assert metrics["auc"] > 0.85


def test_a_random_graph_cannot_be_predicted_though_each_edge_is_listed_both_ways():
    toy = toys.communities(nodes=150, inside=0.08, outside=0.08)
    edges = pd.concat([toy.edges, toy.edges.rename(columns={"src": "dst", "dst": "src"}), toy.edges])
    keys = toys.link_job({"a": {"edges": edges}}, data={"directed": True}, training={"rounds": 20, "test": 0.4})
    assert abs(fedweave.run(keys).test["federated"]["auc"] - 0.5) < 0.06


def test_test_edges_and_their_repeats_change_no_score_of_a_pair(tmp_path):
    toy = toys.communities()
    edges = toy.edges.assign(split=np.array(["train"] * 8 + ["val", "test"])[np.arange(len(toy.edges)) % 10])
    test, pairs = edges[edges.split == "test"], all_pairs(toy.nodes.id[:25])
    repeats = test.rename(columns={"src": "dst", "dst": "src"}).assign(split="train")
    found = []
    for table in (pd.concat([edges, repeats]), edges[edges.split != "test"]):
        party = {"nodes": toy.nodes, "edges": table, "pairs": pairs}
        fedweave.run(toys.link_job({"a": party}, training=PLAIN["training"]), tmp_path, overwrite=True)
        found.append(toys.read(tmp_path))
    assert found[0][["src", "dst"]].equals(pairs)
    assert np.allclose(found[0].score_1, found[1].score_1, atol=1e-12)


def test_later_edges_change_no_earlier_score(tmp_path):
    nodes, edges = (toy := toys.communities()).nodes, toy.edges
    edges["day"] = np.arange(len(edges))
    changed = edges.assign(dst=edges.dst.where(edges.day < 250, "a" + edges.dst))
    changed.loc[260:270, ["src", "dst"]] = edges.loc[:10, ["src", "dst"]].to_numpy()
    found = []
    grown = pd.concat([nodes.assign(id="a" + nodes.id, x0=100), nodes])
    for party in ({"nodes": nodes, "edges": edges}, {"nodes": grown, "edges": changed}):
        keys = toys.link_job({"a": party}, data={"time": "day", "val_from": 170, "test_from": 210})
        fedweave.run(keys, tmp_path, overwrite=True, overrides={"training.dtype": "float64", "training.rounds": 15})
        found.append(toys.read(tmp_path)[:250])
    assert found[0].split.tolist() == ["train"] * 170 + ["val"] * 40 + ["test"] * 40
    assert np.allclose(found[0].score_1, found[1].score_1, atol=1e-12)


def test_filtered_ranks_and_suggestions_equal_those_from_the_scores_of_all_pairs(tmp_path):
    edges = toys.triples()
    ids = sorted({*edges.src, *edges.dst})
    pairs = all_pairs(ids).merge(pd.DataFrame({"relation": ["knows", "serves"]}), how="cross")
    tables = {"data": {"edge_type": "relation", "directed": True}, "model": {"hidden": 32, "suggestions": 3}}
    keys = toys.link_job({"a": {"edges": edges, "pairs": pairs}}, training={"rounds": 40}, **tables)
    result = fedweave.run(keys, tmp_path, overwrite=True)
    every, links = toys.read(tmp_path), toys.read(tmp_path, "links.csv").query("linked == 1")
    new = every.merge(edges, how="left", indicator=True).query("_merge == 'left_only'")
    train, ranks, popular = links[links.split == "train"], [], []
    for link in links[links.split == "test"].itertuples():
        for kept, sought in (("src", "dst"), ("dst", "src")):
            rivals = new[(new[kept] == getattr(link, kept)) & (new.relation == link.relation)]
            ranks.append(1 + np.sum(rivals.score_1 > link.score_1))
            degree = train[train.relation == link.relation][sought].value_counts().reindex(ids, fill_value=0)
            gaps = degree[rivals[sought]] - degree[getattr(link, sought)]
            popular.append(1 + np.sum(gaps > 0) + np.sum(gaps == 0) / 2)
    metrics, baseline = result.test["federated"], result.variants["Ranking by popularity"]
    assert metrics["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)), abs=1e-3)
    assert metrics["hits_at_10"] == pytest.approx(np.mean(np.array(ranks) <= 10))
    assert baseline["mrr"] == pytest.approx(np.mean(1 / np.array(popular)))
    assert metrics["mrr"] > 2 * baseline["mrr"]

    order = ["relation", "src", "score_1"]
    best = new.sort_values(order, ascending=[True, True, False]).groupby(order[:2]).head(3)
    suggested = toys.read(tmp_path, "suggestions.csv").sort_values(["relation", "src", "rank"])
    assert suggested.dst.tolist() == best.dst.tolist()
    assert np.allclose(suggested.score, best.score_1, atol=1e-5)


def test_exact_scores_pairs_that_span_parties_as_pooled_does(tmp_path):
    toy = toys.communities(nodes=48, groups=4)
    parties, pairs = toy.parties(), all_pairs(toy.nodes.id)
    for party in parties.values():
        party["pairs"] = pairs[pairs.src == party["nodes"].id[0]]
    keys = toys.link_job(parties, privacy={"cross_edges": "exact"}, **PLAIN)
    result = fedweave.run(keys, tmp_path / "run", compare=True)
    for file in ("predictions.csv", "links.csv"):
        ours, pooled = (toys.read(tmp_path / folder, file) for folder in ("run", "run/pooled"))
        assert np.allclose(ours.score_1, pooled.score_1, atol=1e-6)
    test = ours[(ours.split == "test") & (ours["primary"] == 1)]
    assert unordered(test[test.linked == 1]).is_unique
    assert result.test["federated"]["auc"] == pytest.approx(roc_auc_score(test.linked, test.score_1))
    assert {one.kind for one in result.parties["a"].disclosed} == set(fedweave.check(keys).discloses)
    fedweave.predict(tmp_path / "run", keys, tmp_path / "again")
    assert np.allclose(toys.read(tmp_path / "again").score_1, toys.read(tmp_path / "run").score_1)


@pytest.mark.slow
def test_typed_tables_go_through_every_command(tmp_path):
    toy, rng, folder = toys.communities(nodes=45), np.random.default_rng(0), tmp_path / "all"
    folder.mkdir()
    papers = toy.nodes.assign(id=np.arange(45))
    written = pd.DataFrame({"src": np.repeat(papers.id, 2), "dst": rng.integers(20, size=90)})
    tables = {"nodes_paper": papers, "nodes_author": pd.DataFrame({"id": range(20)}), "edges_paper_author": written}
    tables["edges_paper_cites_paper"] = toy.edges.map(lambda name: name[1:])
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    fedweave.init([folder], tmp_path / "job.toml", overrides={"task": "link-prediction"})
    job = fedweave.split(tmp_path / "job.toml", tmp_path / "parties", parties=3, by="louvain").job
    assert load_job(job).model.name == "rgcn"
    small = {"training.rounds": 3, "model.hidden": 8}
    result = fedweave.run(job, tmp_path / "run", compare=True, overrides=small)
    assert all(0 < test["mrr"] < 1 for test in result.test.values())
    fedweave.predict(tmp_path / "run", job, tmp_path / "again")
    before, after = toys.read(tmp_path / "run").query("linked == 1"), toys.read(tmp_path / "again")
    assert after.split.tolist() == before.split.tolist()
    assert np.allclose(after.score_1, before.score_1, atol=1e-5)
    assert set(toys.read(tmp_path / "run", "suggestions.csv")["for"]) == {"src", "dst"}
    later = fedweave.run(job, start_from=tmp_path / "run", overrides=small)
    assert later.test["previous"] == pytest.approx(result.test["federated"], abs=1e-3)


def test_init_knows_triples_and_pairs(tmp_path):
    edges = toys.triples().rename(columns={"src": "head", "dst": "tail"})
    kit.write_job(tmp_path, {"parties": {"a": {"edges": edges, "pairs": edges[:5]}}})
    (tmp_path / "job.toml").unlink()
    fedweave.init([tmp_path / "a"], tmp_path / "job.toml")
    job = load_job(tmp_path / "job.toml")
    assert (job.task, job.data.source, job.data.edge_type) == ("link-prediction", ["head"], "relation")
    assert job.parties["a"].pairs


def test_refusals():
    parties = toys.communities().parties()
    with pytest.raises(InputError, match="needs the vectors of both its ends"):
        fedweave.check(toys.link_job(parties, privacy={"cross_edges": "scores"}))
    with pytest.raises(InputError, match="must know who owns each node"):
        fedweave.check(toys.link_job({name: {"edges": "e.csv"} for name in "ab"}, privacy={"cross_edges": "exact"}))
    party = {"edges": toys.triples(), "pairs": toys.triples()[:2].assign(relation=["knows", "hates"])}
    with pytest.raises(InputError, match="row 2: 'hates' names no single type of edge"):
        fedweave.check(toys.link_job({"a": party}, data={"edge_type": "relation"}))
