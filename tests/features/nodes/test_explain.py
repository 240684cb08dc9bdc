"""Each reason is checked by editing the files and predicting again, and each value against the files."""

import json

import kit
import numpy as np
import pandas as pd
import pytest
from explain_kit import NODE, TOY, amounts, between, predicted_from, trained, values
from typer.testing import CliRunner

import fedweave
from fedweave.cli.commands import app
from fedweave.errors import InputError

PLAIN = {"derive": False}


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


@pytest.mark.needs("rows")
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
    with pytest.raises(InputError, match="no reasons for graph-generation"):
        fedweave.explain(
            tmp_path / "run", {"task": "graph-generation", "parties": {"a": {"table": TOY.nodes}}}, id=NODE
        )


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
