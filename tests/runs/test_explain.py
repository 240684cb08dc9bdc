"""Each reason is checked by editing the files and predicting again."""

import json

import kit
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fedweave
from fedweave.cli.commands import app
from fedweave.errors import InputError

TOY = kit.toy(90)
NODE = TOY.nodes.id[TOY.owner == "a"].iloc[0]
PLAIN = {"derive": False}


def trained(folder, task="node-classification", parties=None, **tables):
    keys = kit.job(parties or TOY.parties(), task, training={"rounds": 5, "dtype": "float64"}, **tables)
    fedweave.run(keys, folder / "run")
    return keys


def predicted_from(folder, keys, **tables):
    """Party a's predictions, with some of its tables replaced."""
    alone = keys | {"parties": {"a": keys["parties"]["a"] | tables}}
    fedweave.predict(folder / "run", alone, folder / "again", overwrite=True, allow_local=True)
    return pd.read_csv(folder / "again" / "parties" / "a" / "predictions.csv")


def between(edges, reason):
    return edges[["src", "dst"]].isin([reason.src, reason.dst]).all(axis=1)


@pytest.mark.parametrize("model", [{}, {"name": "rgcn"}, {"name": "sage", "aggregator": "lstm"}])
def test_a_nodes_effects_are_what_predict_gives_without_the_reason(tmp_path, model):
    keys = trained(tmp_path, model=model, data=PLAIN)
    found, (nodes, edges) = fedweave.explain(tmp_path / "run", keys, id=NODE, top=8), keys["parties"]["a"].values()
    stored = kit.predictions(tmp_path / "run").loc[NODE]
    column = f"score_{stored.prediction}"
    assert (found.party, found.prediction, found.score) == (
        "a",
        f"label = {stored.prediction}",
        pytest.approx(stored[column]),
    )
    sizes = [abs(one.effect) for one in found.features]
    assert sizes == sorted(sizes, reverse=True)

    edge, feature = found.edges[0], next(one for one in found.features if one.of == "node")
    assert feature.value == pytest.approx(nodes[feature.feature][0], abs=1e-6)
    usual = nodes.copy()
    usual.loc[0, feature.feature] = TOY.nodes.query("split == 'train'")[feature.feature].mean()
    for reason, tables in ((edge, {"edges": edges[~between(edges, edge)]}), (feature, {"nodes": usual})):
        assert found.score - predicted_from(tmp_path, keys, **tables)[column][0] == pytest.approx(
            reason.effect, abs=1e-7
        )


def test_a_joint_model_is_explained_from_one_partys_files_by_the_command(tmp_path):
    keys = trained(tmp_path, privacy={"cross_edges": "exact"})
    job = kit.write_job(tmp_path, keys)
    for party in "bc":
        (tmp_path / party / "nodes.csv").unlink()
    arguments = [
        "explain",
        tmp_path / "run",
        job,
        "--id",
        NODE,
        "--party",
        "a",
        "--label",
        "1",
        "--out",
        tmp_path / "why",
    ]
    outcome = CliRunner().invoke(app, list(map(str, arguments)))
    found = json.loads((tmp_path / "why" / "explained.json").read_text())
    assert (
        found["basis"] == "local"
        and "other parties" in outcome.output
        and found["features"][0]["feature"] in outcome.output
    )
    assert found["score"] == pytest.approx(predicted_from(tmp_path, keys).score_1[0])
    assert {one[end] for one in found["edges"] for end in ("src", "dst")} <= set(keys["parties"]["a"]["nodes"].id)
    for question, told in (({"id": "nobody"}, "not in the files of a, b, c"), ({"row": 2}, "name one with --id")):
        with pytest.raises(InputError, match=told):
            fedweave.explain(tmp_path / "run", keys, **question)
    with pytest.raises(InputError, match="no reasons for regression"):
        fedweave.explain(tmp_path / "run", {"task": "regression", "parties": {"a": {"table": TOY.nodes}}}, id=NODE)


def test_a_clusters_score_is_the_cosine_with_its_centre(tmp_path):
    keys = trained(tmp_path, "node-clustering", model={"clusters": 3})
    found, own = fedweave.explain(tmp_path / "run", keys, id=NODE), tmp_path / "run" / "parties" / "a"
    cluster = int(kit.predictions(tmp_path / "run").prediction[NODE])
    centre = json.loads((own / "model" / "model.json").read_text())["notes"]["centres"][cluster]
    assert found.prediction == f"cluster {cluster}" and found.features and found.edges
    assert found.score == pytest.approx(pd.read_csv(own / "embeddings.csv", index_col="id").loc[NODE] @ centre)


@pytest.mark.parametrize("task", ["edge-classification", "link-prediction"])
def test_an_edges_effects_are_what_predict_gives_without_the_reason(tmp_path, task):
    rng, edges = np.random.default_rng(0), TOY.edges[TOY.edges.src < TOY.edges.dst].drop_duplicates()
    edges = edges.assign(split=rng.choice(["train", "val", "test"], len(edges), p=[0.8, 0.1, 0.1])).reset_index(
        drop=True
    )
    if task == "edge-classification":
        edges["amount"] = rng.normal(size=len(edges))
        edges["label"] = (edges.amount > 0).astype(int)
    keys = trained(tmp_path, task, {"a": {"nodes": TOY.nodes.drop(columns=["label", "split"]), "edges": edges}})
    source, target = edges.query("split == 'test'").iloc[0][["src", "dst"]]
    found = fedweave.explain(
        tmp_path / "run", keys, pair=(source, target), label="1" if "label" in edges else None, top=30
    )

    def score(table):
        return table[(table.src == source) & (table.dst == target)].filter(like="score").iloc[0, -1]

    assert found.score == pytest.approx(score(pd.read_csv(tmp_path / "run" / "parties" / "a" / "predictions.csv")))
    again = predicted_from(tmp_path, keys, edges=edges[~between(edges, found.edges[0])])
    assert found.score - score(again) == pytest.approx(found.edges[0].effect, abs=1e-7)
    assert {one.of for one in found.features} >= {"source", "target", *["edge"] * ("label" in edges)}
