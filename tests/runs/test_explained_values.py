"""`explain` gives each value as the user's files have it, or as pandas works it out from them."""

import edge_toys
import kit
import numpy as np
import pandas as pd
import pytest

import fedweave


def values(folder, keys, **question):
    fedweave.run(keys, folder / "run")
    found = fedweave.explain(folder / "run", keys, party="a", top=100, **question)
    return {(one.of, one.feature): one for one in found.features}


def amounts(count):
    return np.random.default_rng(0).lognormal(6, 1, count).round()


def test_a_nodes_values_are_in_the_users_units(tmp_path):
    toy = kit.toy(90)
    row = int(np.flatnonzero((toy.owner == "a") & (toy.nodes.split == "test") & toy.nodes.id.isin(toy.edges.src))[0])
    node = toy.nodes.id[row]
    toy.edges["amount"] = amounts(len(toy.edges))
    toy.edges.loc[(toy.edges.src == node).idxmax(), "amount"] = 1e11
    toy.nodes["opened"] = [f"2021-03-{1 + number % 28:02}" for number in range(90)]
    toy.nodes.loc[row, "x0"] = 40.0
    parties = toy.parties()
    for party in parties.values():
        party["features"] = pd.DataFrame({"node": party["nodes"].id, "feature": "visits", "value": 7})
    found = values(tmp_path, kit.job(parties, data={"directed": True}, training={"rounds": 2}), id=node)

    paid = toy.edges.amount[toy.edges.src == node]
    assert found["node", "derived: sum of amount out"].value == paid.sum()
    assert found["node", "derived: most of amount out"].value == paid.max()
    assert found["node", "derived: edges out"].value == len(paid)
    assert found["node", "x0"].value == 40
    assert found["node", "visits"].value == 7
    assert found["node", "opened"].date == toy.nodes.opened[row]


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
