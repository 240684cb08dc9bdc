"""`init` finds a graph's tables and columns."""

import kit
import numpy as np
import pandas as pd
import pytest
from init_kit import COUNT, EDGES, NODES, guess

import fedweave


def test_bank_exports(tmp_path):
    toy, folders = kit.toy(classes=2), {}
    bank = dict(zip(toy.nodes.id, toy.owner, strict=True))
    for name, tables in toy.parties().items():
        renamed = {
            "id": "AccountID",
            "label": "is_fraud",
            "split": "Fold",
            "x0": "target_balance",
            "x1": "fraud_alerts",
        }
        accounts = tables["nodes"].rename(columns=renamed).assign(is_business=True, source="web")
        accounts.insert(0, "branch_id", 7)
        src, dst = tables["edges"].src, tables["edges"].dst
        ends = {"from_bank": src.map(bank), "from_account": src, "to_bank": dst.map(bank), "to_account": dst}
        payments = pd.DataFrame({"id": src.index, **ends, "amount": 9.5})
        folders[name] = {"kunden.parquet": accounts, "2024/jan.csv.gz": payments[:50], "2024/feb.tsv": payments[50:]}
    job, notes = guess(tmp_path, folders)
    assert job.data.model_dump(exclude_defaults=True) == {
        "id": ["AccountID"],
        "label": ["is_fraud"],
        "split": "Fold",
        "source": ["from_account"],
        "target": ["to_account"],
        "directed": True,
        "owner": ["from_bank", "to_bank"],
    }
    for note in ("could be 'fraud_alerts'", "feb.tsv, jan.csv.gz have the same columns", "columns: id, amount"):
        assert note in notes
    for name, party in fedweave.run(job, overrides={"training.rounds": 2}).parties.items():
        assert party.counts.edges + party.counts.cross_edges == len(toy.parties()[name]["edges"])


def test_parties_may_name_their_columns_differently_and_lack_labels(tmp_path):
    south = {
        "accounts.csv": NODES.drop(columns="label").rename(columns={"id": "iban"}),
        "links.csv": EDGES.set_axis(["payer", "payee"], axis=1),
    }
    job, _ = guess(tmp_path, {"north": {"nodes.csv": NODES, "edges.csv": EDGES}, "south": south})
    assert [(job.party(name).id, job.party(name).source) for name in job.parties] == [
        (["id"], ["src"]),
        (["iban"], ["payer"]),
    ]
    assert fedweave.check(job).counts["south"].train == 0


def test_ends_with_plain_names_are_found_by_their_ids(tmp_path):
    links = pd.DataFrame({"kind": np.arange(COUNT) % 2, "u": EDGES.src, "v": EDGES.dst})
    job, notes = guess(tmp_path, {"a": {"one.csv": NODES, "two.csv": links}})
    assert (job.data.source, job.data.target) == (["u"], ["v"])
    assert "'u' and 'v' hold node ids" in notes


def test_integer_labels_are_not_taken_for_edges(tmp_path):
    files = {"one.csv": NODES.drop(columns="label").assign(z=1), "two.csv": NODES[["id"]].assign(outcome=NODES.id % 9)}
    job, _ = guess(tmp_path, {"a": files})
    assert (job.party("a").edges, job.data.label) == (None, ["outcome"])


def test_side_tables_and_earlier_output_are_not_taken_for_labels(tmp_path):
    ages = NODES[["id"]].assign(age=30)
    output = NODES[["id"]].assign(split="train", prediction=1.5)
    files = {"nodes.csv": NODES, "ages.csv": ages, "run/parties/a/predictions.csv": output, ".old/nodes.csv": NODES}
    job, notes = guess(tmp_path, {"a": files})
    assert (job.party("a").labels, job.party("a").nodes) == (None, str(tmp_path / "a/nodes.csv"))
    assert "ages.csv is left out" in notes


def test_a_list_of_positives(tmp_path):
    files = {"accounts.csv": NODES.drop(columns="label"), "flagged.csv": NODES[["id"]][:10]}
    job, notes = guess(tmp_path, {"a": files})
    assert "data.unlisted" in notes
    assert fedweave.check(fedweave.load_job(job, {"data.unlisted": 0})).layout.classes == [["0", "1"]]


def test_a_named_quantity_makes_a_regression(tmp_path):
    job, _ = guess(tmp_path, {"a": {"nodes.csv": NODES}}, overrides={"data.label": "x"})
    assert (job.task, job.data.label) == ("node-regression", ["x"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "nodes", "edges", "classes"),
    [("cora", 2708, 5278, 7), ("deezer-europe", 28281, 92752, 2), ("amlsim", 20000, 120558, 2)],
)
def test_public_data_sets(real_data, tmp_path, name, nodes, edges, classes):
    fedweave.init([real_data / name], tmp_path / "job.toml")
    findings = fedweave.check(tmp_path / "job.toml")
    assert (findings.counts[name].nodes, findings.counts[name].edges) == (nodes, edges)
    assert len(findings.layout.classes[0]) == classes
    assert bool(findings.layout.listed) == (name == "deezer-europe")
