"""Vertical jobs that name no model, through the installed command.

    python benchmarks/sealed_vertical.py [CASE ...] [--seeds 0 1 2] [--set KEY=VALUE]... [--audit] [--paillier]

A table's columns lie with a bank, which has the label, and an agency. A graph's columns and edges are halved at random.
Times are CPU seconds of all roles, alignment included. `--paillier` times a tree on shares and one under Paillier.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
import tomlkit
from common import COMMAND, data_folder, measured, whole_job
from credit import DATA
from sealed import trained
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from fedweave.job.files import parse_override

TABLES = ["credit-default", "give-me-some-credit"]
GRAPHS = ["cora", "citeseer"]


def table_job(name, folder):
    file, label, bank = DATA[name]
    table = pd.read_csv(data_folder() / name / file)
    table = table.rename(columns={table.columns[0]: "id", label: "label"})
    own = ["id", "label", *bank.split()]
    table[own].to_csv(folder / "bank.csv", index=False)
    table.drop(columns=own[1:]).sample(frac=1, random_state=0).to_csv(folder / "agency.csv", index=False)
    parties = {party: {"table": f"{party}.csv"} for party in ("bank", "agency")}
    (folder / "job.toml").write_text(
        tomlkit.dumps({"task": "classification", "setting": "vertical", "parties": parties})
    )
    return folder / "job.toml", table.set_index("id")


def graph_job(name, seed, folder):
    out = folder / "halves"
    measured(COMMAND, "split", whole_job(name, folder), "--parties", 2, "--by", "columns", "--seed", seed, "--out", out)
    return out / "job.toml"


def pooled_auc(table, folder, seed):
    split = pd.read_csv(next(folder.glob("*/parties/bank/predictions.csv")), index_col="id").split
    train, test = (table.loc[split.index[split == name]] for name in ("train", "test"))
    model = HistGradientBoostingClassifier(random_state=seed).fit(train.drop(columns="label"), train.label)
    return roc_auc_score(test.label, model.predict_proba(test.drop(columns="label"))[:, 1])


def seconds_a_tree(job, keys, few, more):
    """From the difference of two runs, so with its share of the scoring."""
    keys |= {"model.name": "boosted-trees", "training.patience": 0}
    short, long = (trained(job, keys | {"training.rounds": rounds})[1].cpu_seconds for rounds in (few, more))
    return (long - short) / (more - few)


def attacks(result):
    figures = {}
    for one in result["details"]["audit"]["attacks"]:
        figures |= {one["attack"]: one["value"], f"{one['attack']}, own columns": one["baseline"]} | one["more"]
    return figures


def measure(name, seed, keys, options):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        job, table = table_job(name, folder) if name in TABLES else (graph_job(name, seed, folder), None)
        keys = {"seed": seed} | keys
        if options.paillier:
            encrypted = seconds_a_tree(job, keys | {"privacy.key_bits": 2048}, 1, 4)
            return {"Paillier": encrypted, "on shares": seconds_a_tree(job, keys, 1, 41)}
        result, cost = trained(job, keys, *["--audit"] * options.audit)
        kinds = {entry["kind"] for party in result["parties"].values() for entry in party["disclosed"]}
        print(f"{name}, seed {seed}: {result['model']}; {', '.join(sorted(kinds))}", flush=True)
        figures = {result["metric"]: result["test"]["federated"][result["metric"]]}
        figures |= {} if table is None else {"HistGradientBoosting": pooled_auc(table, folder, seed)}
        return figures | (attacks(result) if options.audit else {"CPU seconds": cost.cpu_seconds, "GiB": cost.peak_gib})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=TABLES + GRAPHS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--audit", action="store_true")
    parser.add_argument("--paillier", action="store_true")
    options = parser.parse_args()
    keys = dict(map(parse_override, options.set))
    for name in options.cases:
        table = pd.DataFrame({seed: measure(name, seed, keys, options) for seed in options.seeds})
        print(f"{name}, by seed\n{table.assign(mean=table.mean(axis=1)).round(4).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
