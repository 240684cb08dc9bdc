"""Whole graphs and molecules, from files to predictions."""

import gzip
import importlib.util

import graph_kit
import kit
import numpy as np
import pandas as pd
import pytest
import torch
from rdkit import Chem
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from torch_geometric.nn import GCN, GINEConv, global_add_pool

import fedweave
from fedweave.data.schema import LabelSchema
from fedweave.errors import InputError
from fedweave.features.graphs.roles import own_prior, shifted


def keys_for(parties, task="graph-classification", **tables):
    tables["training"] = {"rounds": 3, "test": 0.3} | tables.get("training", {})
    return kit.job(parties, task, **tables)


def predicted(run, keys, out, **party):
    fedweave.predict(run, keys | {"parties": {"a": party}}, out)
    return kit.predictions(out)


def test_a_csv_of_molecules_goes_from_init_to_predictions(tmp_path):
    table = graph_kit.molecules().rename(columns={"smiles": "SMILES", "label": "oxygen"})
    table.loc[[4, 9], "SMILES"] = ["C1CC(", ""]
    (tmp_path / "lab").mkdir()
    table.assign(name=table.id + " acid").to_csv(tmp_path / "lab" / "molecules.csv", index=False)
    settings = {"training.rounds": 30, "training.test": 0.3, "training.learning_rate": 0.01, "model.hidden": 16}
    fedweave.init([tmp_path / "lab"], tmp_path / "job.toml", overrides=settings)
    data = fedweave.load_job(tmp_path / "job.toml").data
    assert (data.label, data.smiles, data.ignore) == (["nitrogen", "oxygen"], "smiles", ["size", "name"])
    first, second = fedweave.check(tmp_path / "job.toml").warnings[:2]
    assert "molecules.csv row 6: the SMILES 'C1CC(' does not parse" in first
    assert "molecules.csv row 11: there is no structure" in second

    job = fedweave.split(tmp_path / "job.toml", tmp_path / "parties", parties=3, by="dirichlet:0.5").job
    result = fedweave.run(job, tmp_path / "run", compare=True)
    truth = table.set_index("id")
    for arm, folder in (("federated", ""), ("alone", "alone"), ("pooled", "pooled")):
        rows = kit.predictions(tmp_path / "run" / folder)
        assert len(rows) == len(table) and (rows.loc[["m4", "m9"]] == "").all(axis=None)
        tested = rows[rows.split == "test"].join(truth)
        known = (tested.dropna(subset=label) for label in data.label)
        aucs = [
            roc_auc_score(one[name], one[f"score_{name}"].astype(float))
            for name, one in zip(data.label, known, strict=True)
        ]
        assert result.test[arm]["auc"] == pytest.approx(np.mean(aucs))
    assert result.test["federated"]["auc"] > 0.9
    fedweave.predict(tmp_path / "run", job, tmp_path / "again")
    pd.testing.assert_frame_equal(kit.predictions(tmp_path / "again"), kit.predictions(tmp_path / "run"))


def guessed(folder, **tables):
    for name, table in tables.items():
        (folder / name).mkdir()
        table.to_csv(folder / name / "rows.csv", index=False)
    fedweave.init([folder / name for name in tables], folder / "job.toml")
    return fedweave.load_job(folder / "job.toml")


def test_init_knows_smiles_by_their_spelling_and_predicts_no_running_number(tmp_path):
    table = graph_kit.molecules()[["smiles", "size"]].rename(columns={"smiles": "mol"})
    job = guessed(tmp_path, lab=table.assign(num=2 * table.index))
    assert (job.task, job.data.smiles, job.data.label, job.data.ignore) == (
        "graph-regression",
        "mol",
        ["size"],
        ["num"],
    )


@pytest.mark.needs("rows")
def test_init_takes_no_code_for_a_smiles(tmp_path):
    table = pd.DataFrame({"customer": [f"C{number}" for number in range(40)], "label": [0, 1] * 20})
    assert guessed(tmp_path, bank=table.assign(port=list("CNOSP") * 8)).task == "classification"


def test_init_gives_other_assays_of_the_same_molecules_their_own_heads(tmp_path):
    table = graph_kit.molecules().rename(columns={"label": "oxygen"})
    table["grade"] = ["low", "middle", "high"] * 40
    labels = {"a": ["oxygen"], "b": ["nitrogen", "oxygen"], "c": ["grade"]}
    job = guessed(tmp_path, **{name: table[["id", "smiles", *columns]] for name, columns in labels.items()})
    assert (job.task, job.privacy.labels) == ("graph-classification", "own")
    assert {name: job.party(name).label for name in labels} == labels


@pytest.mark.needs("nodes")
def test_init_takes_molecules_with_links_for_nodes(tmp_path):
    drugs = graph_kit.molecules()[["id", "smiles", "label"]]
    drugs.to_csv(tmp_path / "drugs.csv", index=False)
    pd.DataFrame({"src": drugs.id, "dst": np.roll(drugs.id, 1)}).to_csv(tmp_path / "interactions.csv", index=False)
    fedweave.init([tmp_path], tmp_path / "job.toml")
    assert fedweave.load_job(tmp_path / "job.toml").task == "node-classification"


def test_a_stray_space_cuts_no_smiles_short():
    table = graph_kit.molecules()[["smiles", "label"]]
    table.loc[:2, "smiles"] = ["CC O", "I do not know", " CCO |$;;R$| "]
    warnings = [text for text in fedweave.check(keys_for({"a": {"table": table}})).warnings if "parse" in text]
    assert len(warnings) == 2 and "row 1: the SMILES 'CC O' does not parse" in warnings[0]


@pytest.mark.parametrize("model", ["gin", "gcn", "sage", "gat", "mlp", "nodeformer"])
def test_a_molecule_scores_the_same_alone_batched_salted_and_respelt(model, tmp_path):
    keys = keys_for(graph_kit.molecule_parties(), model={"name": model}, training={"dtype": "float64"})
    fedweave.run(keys, tmp_path / "run")
    batched = kit.predictions(tmp_path / "run").join(graph_kit.molecules().set_index("id")).set_index("smiles")
    assert batched.score_1.nunique() > 50
    forms = ["NCCc1ccccc1", "Cl.NCCc1ccccc1", "[Na+].c1ccc(cc1)CCN.O", "Cc1ccc(cc1)S(=O)(=O)O.NCCc1ccccc1"]
    for number, smiles in enumerate([forms[:1], forms]):
        rows = predicted(tmp_path / "run", keys, tmp_path / str(number), table=pd.DataFrame({"smiles": smiles}))
        np.testing.assert_allclose(rows.score_1, batched.score_1[forms[0]], atol=1e-12)


def test_an_sdf_file_gives_what_its_smiles_give_and_names_a_broken_record(tmp_path):
    table, records = graph_kit.molecules()[["id", "smiles", "size"]], []
    for name, smiles, size in table.itertuples(index=False):
        block = Chem.MolToMolBlock(Chem.MolFromSmiles(smiles)) if name != "m2" else "\n\n\nno atoms\nM  END\n"
        records.append(f"{name}{block}>  <size>  (1)\n{size}\n\n$$$$\n")
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab" / "all.sdf.gz").write_bytes(gzip.compress("".join(records).replace("\n", "\r\n").encode()))
    fedweave.init(
        [tmp_path / "lab"], tmp_path / "job.toml", overrides={"training.rounds": 3, "training.dtype": "float64"}
    )
    result = fedweave.run(tmp_path / "job.toml", tmp_path / "run")
    assert result.task == "graph-regression" and "all.sdf.gz row 3: there is no structure" in result.warnings[0]
    rows = kit.predictions(tmp_path / "run").join(table.set_index("id"))
    tested = rows[rows.split == "test"]
    assert result.test["federated"]["rmse"] == pytest.approx(
        root_mean_squared_error(tested["size"], tested.prediction.astype(float))
    )
    again = predicted(tmp_path / "run", {"task": result.task}, tmp_path / "csv", table=table)
    np.testing.assert_allclose(*(one.prediction.drop("m2").astype(float) for one in (again, rows)), atol=1e-9)
    division = fedweave.split(tmp_path / "job.toml", tmp_path / "parties", parties=3, by="dirichlet:0.5")
    assert sum(counts.nodes for counts in fedweave.check(division.job).counts.values()) == len(table)


def test_a_scaffold_has_one_split_at_every_party_and_is_never_sent(tmp_path):
    seen = []
    keys = keys_for(graph_kit.molecule_parties(), training={"split_by": "scaffold", "validation": 0.3})
    fedweave.run(keys, tmp_path, observer=lambda *message: seen.append(repr(message)))
    rows = kit.predictions(tmp_path).join(graph_kit.molecules().set_index("id"))
    splits = rows.groupby(rows.smiles.map(MurckoScaffoldSmiles)).split.unique()
    assert splits.map(len).max() == 1 and set(rows.split) == {"train", "val", "test"}
    assert seen and not any(scaffold in text for scaffold in splits.index if scaffold for text in seen)


def test_graph_tables_learn_from_edge_features_whatever_their_order(tmp_path):
    tables = graph_kit.rings(90)
    (tmp_path / "all").mkdir()
    for name, table in tables.items():
        table.assign(**({"copy": table.label * 2.5} if name == "graphs" else {})).to_csv(
            tmp_path / "all" / f"{name}.csv", index=False
        )
    settings = {"training.rounds": 30, "model.hidden": 16, "training.learning_rate": 0.02, "training.test": 0.3}
    fedweave.init([tmp_path / "all"], tmp_path / "job.toml", overrides=settings)
    job = fedweave.split(tmp_path / "job.toml", tmp_path / "parties", parties=3).job
    assert fedweave.load_job(job).data.ignore == ["copy"]
    assert fedweave.run(job, tmp_path / "run").test["federated"]["auc"] == 1

    edges = pd.concat([tables["edges"], tables["edges"].rename(columns={"src": "dst", "dst": "src"})])
    shuffled = {name: one.sample(frac=1, random_state=0) for name, one in (tables | {"edges": edges}).items()}
    again = predicted(tmp_path / "run", {"task": "graph-classification"}, tmp_path / "again", **shuffled)
    np.testing.assert_allclose(again.score_1, kit.predictions(tmp_path / "run").score_1, atol=1e-5)


def test_faults_in_graph_tables_are_named_with_their_rows():
    tables = graph_kit.rings(30)
    tables["graphs"].loc[30] = ["hollow", 1]
    tables["edges"].loc[3, "dst"] = 99
    warnings = "\n".join(fedweave.check(keys_for({"a": tables})).warnings)
    assert (
        "edges row 4: there is no node 'g0, 99'" in warnings and "row 31: the graph 'hollow' has no nodes" in warnings
    )
    with pytest.raises(InputError, match=r"nodes row \d+: '0' repeats; add the column 'graph_id'"):
        fedweave.check(keys_for({"a": tables | {"edges": tables["edges"].drop(columns="graph_id")}}))
    with pytest.raises(InputError, match="nodes: b has no column 'role'"):
        fedweave.check(keys_for({"a": tables, "b": tables | {"nodes": tables["nodes"].drop(columns="role")}}))


def test_full_batches_equal_pooled_training(tmp_path):
    training = {"batch_size": 10**6, "dtype": "float64", "optimizer": "sgd", "validation": 0}
    fedweave.run(keys_for(graph_kit.ring_parties(), model={"dropout": 0}, training=training), tmp_path, compare=True)
    np.testing.assert_allclose(kit.scores(tmp_path), kit.scores(tmp_path / "pooled"), atol=1e-8)


def test_a_stopped_run_resumes_to_the_same_weights_and_goes_on_from_them(tmp_path):
    def stop(stage, done, total):
        if done == 3 and stage == "training":
            raise KeyboardInterrupt

    keys = keys_for(
        graph_kit.molecule_parties(), model={"name": "nodeformer"}, training={"rounds": 5, "checkpoint_every": 2}
    )
    with pytest.raises(KeyboardInterrupt):
        fedweave.run(keys, tmp_path / "run", progress=stop)
    resumed = fedweave.run(keys, tmp_path / "run", resume=True)
    assert resumed.model_version == fedweave.run(keys).model_version
    assert fedweave.run(keys, start_from=tmp_path / "run").test["previous"] == resumed.test["federated"]
    with pytest.raises(InputError, match="only to a table of molecules"):
        predicted(tmp_path / "run", keys, tmp_path / "out", **graph_kit.rings(3))


class OwnGINE(torch.nn.Module):
    def __init__(self, in_channels, out_channels, edge_dim):
        super().__init__()
        self.layer = GINEConv(torch.nn.Linear(in_channels, out_channels), edge_dim=edge_dim)

    def forward(self, x, edge_index, edge_attr, batch):
        return global_add_pool(self.layer(x, edge_index, edge_attr), batch)


def test_a_users_module_may_score_graphs_or_nodes():
    keys = keys_for(graph_kit.ring_parties(), training={"rounds": 20, "learning_rate": 0.05})
    assert fedweave.run(keys, model=OwnGINE).test["federated"]["auc"] > 0.95
    keys = keys_for(graph_kit.molecule_parties("size"), "graph-regression", data={"label": "size"})
    assert fedweave.run(keys, model=lambda inputs, outputs: GCN(inputs, 8, 2, outputs)).test["federated"]["rmse"] < 5
    with pytest.raises(InputError, match=r"failed on two toy graphs .* shape \(2, 3\)"):
        fedweave.run(keys, model=lambda inputs, outputs: torch.nn.Linear(inputs, 7))


def test_a_partys_prior_is_bayes_rule_and_needs_the_support_of_its_validation_rows():
    labels, even = LabelSchema(classes=[["0", "1"]], counts=[[500, 500]]), np.full((10, 2), 0.5)
    skewed, balanced = np.repeat([[0.0], [1.0]], [9, 1], axis=0), np.repeat([[0.0], [1.0]], 5, axis=0)
    factors = own_prior(labels, skewed.repeat(10, axis=0), skewed, even)
    # Odds of 4 to 1 for the second class, times the party's smoothed 11 to 91.
    np.testing.assert_allclose(shifted(np.array([[0.2, 0.8]]), factors), [[91 / 135, 44 / 135]])
    assert own_prior(labels, skewed.repeat(10, axis=0), balanced, even) is None
    assert own_prior(labels, skewed, skewed, even) is None


def test_a_party_keeps_its_prior_for_new_molecules(tmp_path):
    table = graph_kit.molecules().sort_values("label")[["id", "smiles", "label"]]
    keys = keys_for({"a": {"table": table[:70]}, "b": {"table": table[70:]}}, training={"validation": 0.2})
    result = fedweave.run(keys, tmp_path / "run")
    (plain,) = result.variants.values()
    assert result.test["federated"]["accuracy"] > plain["accuracy"]
    again = predicted(tmp_path / "run", keys, tmp_path / "again", table=table[:70])
    np.testing.assert_allclose(again.score_1, kit.predictions(tmp_path / "run").score_1[again.index], atol=1e-6)


@pytest.mark.parametrize(
    ("tables", "told"),
    [
        ({"privacy": {"cross_edges": "scores"}}, "cross_edges: .* only to one graph"),
        (
            {"model": {"name": "nodeformer"}, "privacy": {"attention": "global"}},
            "privacy.attention: this job has no use",
        ),
        ({"training": {"split_by": "scaffold"}}, "split_by: .* applies only to a table of molecules"),
        ({"model": {"fingerprint": 64}}, "fingerprint: .* applies only to a table of molecules"),
        ({"privacy": {"labels": "own", "unit": "record", "epsilon": 1}}, "would void privacy.epsilon"),
    ],
)
def test_settings_that_cannot_hold_are_refused(tables, told):
    with pytest.raises(InputError, match=told):
        fedweave.check(keys_for({"a": graph_kit.rings(3)}, **tables))


def test_without_rdkit_the_extra_is_named(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *rest: None if name == "rdkit" else find(name, *rest))
    with pytest.raises(InputError, match=r"fedweave\[chem\]"):
        fedweave.check(keys_for(graph_kit.molecule_parties()))


@pytest.mark.parametrize(
    "tables",
    [{"training": {"strategy": "fedavg", "fine_tune": 1}}, {"privacy": {"unit": "record", "epsilon": 8}}],
    ids=["local steps", "differential privacy"],
)
def test_files_by_split_train_under_other_settings(tables, tmp_path):
    parties = {
        name: {"table": {"train": one["table"][:30], "test": one["table"][30:].drop(columns="label")}}
        for name, one in graph_kit.molecule_parties().items()
    }
    result = fedweave.run(keys_for(parties, **tables), tmp_path)
    rows = kit.predictions(tmp_path)
    assert (rows.split == "test").sum() == 30 and rows.score_1.between(0, 1).all()
    assert bool(result.parties["a"].dp) == ("privacy" in tables)
