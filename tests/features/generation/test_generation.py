"""Generating graphs and molecules."""

import graph_kit
import kit
import networkx
import numpy as np
import pandas as pd
import pytest
from rdkit import Chem
from scipy.stats import wasserstein_distance
from typer.testing import CliRunner

import fedweave
from fedweave.cli.commands import app
from fedweave.errors import InputError


def keys_for(parties, rounds=3, **tables):
    training = {"rounds": rounds, "learning_rate": 0.03, "test": 0.2}
    return kit.job(parties, "graph-generation", model={"hidden": 32, "max_nodes": 12}, training=training, **tables)


def networks(nodes, edges):
    found = {name: networkx.Graph() for name in nodes.graph_id}
    for row in nodes.itertuples():
        found[row.graph_id].add_node(row.id, role=row.role)
    for row in edges.itertuples():
        found[row.graph_id].add_edge(row.src, row.dst, tie=row.tie)
    return found


def test_the_model_learns_rings_and_its_figures_can_be_recomputed(tmp_path):
    parties = graph_kit.ring_parties(10)
    result = fedweave.run(keys_for(parties, 80), tmp_path / "run")
    test, folder = result.test["federated"], tmp_path / "run" / "parties" / "a"
    samples = networks(*(pd.read_csv(folder / f"samples_{name}.csv") for name in ("nodes", "edges"))).values()
    real = networks(*(pd.concat(one[name] for one in parties.values()) for name in ("nodes", "edges")))
    rows = kit.predictions(tmp_path / "run")
    held_out = [real[name] for name in rows.index[rows.split == "test"]]
    for name, statistic in (("degree", networkx.degree), ("clustering", networkx.clustering)):
        values = ([value for one in group for value in dict(statistic(one)).values()] for group in (samples, held_out))
        assert test[f"{name}_distance"] == pytest.approx(wasserstein_distance(*values))
        assert test[f"{name}_distance"] < result.details["generation"]["random"][f"{name}_distance"] / 3
    assert test["nll"] == pytest.approx(rows.prediction[rows.split == "test"].astype(float).mean())

    trained = {(len(one), *sorted(tie for *_, tie in one.edges(data="tie"))): one for one in real.values()}.values()
    alike = {"node_match": dict.__eq__, "edge_match": dict.__eq__}
    copies = sum(any(networkx.is_isomorphic(one, known, **alike) for known in trained) for one in samples)
    assert copies == pytest.approx(len(samples) * test["valid"] * (1 - test["novel"])) and copies > len(samples) / 4
    assert "Generated graphs" in (tmp_path / "run" / "report.html").read_text()


def test_the_command_draws_tables_that_a_job_can_read(tmp_path):
    parties = graph_kit.ring_parties(10)
    for one in parties.values():
        one["nodes"] = one["nodes"].assign(shade="dark", height=np.linspace(0, 1, len(one["nodes"])))
    keys = keys_for(parties)
    result = fedweave.run(keys, tmp_path / "run", compare=True)
    assert any("only categories are generated, and so not height" in text for text in result.warnings)
    assert all(result.test[arm]["degree_distance"] > 0 for arm in ("alone", "federated", "pooled"))
    model = tmp_path / "run" / "parties" / "b" / "model"
    done = CliRunner().invoke(app, ["generate", str(model), "--count", "7", "--out", str(tmp_path / "new")])
    assert "7 graphs" in done.output
    texts = []
    for seed in (0, 1):
        fedweave.generate(tmp_path / "run", tmp_path / str(seed), count=7, seed=seed)
        texts.append((tmp_path / str(seed) / "edges.csv").read_text())
    assert texts[0] == (tmp_path / "new" / "edges.csv").read_text() != texts[1]
    assert set(pd.read_csv(tmp_path / "new" / "nodes.csv").shade) == {"dark"}

    files = {name: str(tmp_path / "new" / f"{name}.csv") for name in ("graphs", "nodes", "edges")}
    fedweave.predict(tmp_path / "run", keys | {"parties": {"d": files}}, tmp_path / "scored")
    assert (kit.predictions(tmp_path / "scored").prediction.astype(float) > 0).sum() == 7
    assert fedweave.run(keys, start_from=tmp_path / "run").test["previous"]["nll"] == result.test["federated"]["nll"]
    with pytest.raises(InputError, match="--count must be"):
        fedweave.generate(tmp_path / "run", tmp_path / "none", count=0)


def test_molecules_are_generated_as_smiles(tmp_path):
    table = graph_kit.molecules()
    table.loc[0, "smiles"] = "C" * 13
    result = fedweave.run(keys_for({"a": {"table": table}}, 40), tmp_path / "run")
    assert "row 1: more nodes than the 12 of model.max_nodes" in result.warnings[0]
    assert kit.predictions(tmp_path / "run").prediction["m0"] == ""
    smiles = pd.read_csv(tmp_path / "run" / "parties" / "a" / "samples_graphs.csv").smiles
    assert smiles.notna().mean() == result.test["federated"]["valid"] > 0.3
    assert all(Chem.MolFromSmiles(one) for one in smiles.dropna())
