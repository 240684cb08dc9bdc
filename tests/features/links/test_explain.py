"""Each reason is checked by editing the files and predicting again, and each value against the files."""

import edge_toys
import numpy as np
import pandas as pd
import pytest
from explain_kit import TOY, amounts, between, predicted_from, trained, values

import fedweave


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


def test_an_edges_values_are_in_the_users_units(tmp_path):
    toy = edge_toys.ratings(24, 200)
    toy.edges["amount"] = amounts(len(toy.edges))
    toy.nodes["age"] = np.arange(len(toy.nodes)) + 20.5
    keys = edge_toys.edge_job({"a": {"nodes": toy.nodes, "edges": toy.edges}}, training={"rounds": 2})
    fedweave.run(keys, tmp_path / "first")
    row = int(edge_toys.read(tmp_path / "first").query("split == 'test'").row.iloc[0])
    found = values(tmp_path, keys, row=row)

    edge = toy.edges.iloc[row]
    ages = toy.nodes.set_index("id").age
    assert found["edge", "amount"].value == edge.amount
    assert (found["source", "age"].value, found["target", "age"].value) == (ages[edge.src], ages[edge.dst])
    paid = toy.edges.amount[toy.edges.src == edge.src]
    assert found["source", "derived: sum of amount out"].value == pytest.approx(paid.sum())
