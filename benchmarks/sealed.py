"""Sealed graph learning on the public graphs, through the installed command.

    python benchmarks/sealed.py [CASE ...] [--seeds 0 1 2] [--set KEY=VALUE]... [--compare] [--audit]

Parties are random. Without a flag it times the job by itself: CPU seconds of all roles, and peak memory. `--compare`
adds the baselines and `drop`; `--audit` adds the attacks on neighbours' labels, and those under `scores`.
The cases `tenth` and `large` are generated, with 20,000 and 200,000 nodes and ten edges for each.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import tomlkit
from common import COMMAND, data_folder, divided, measured, settings, whole_job

from fedweave.job.files import parse_override

PARTIES = {"tolokers": 3, "amlsim": 3, "cora": 10, "citeseer": 10, "deezer-europe": 3, "bitcoin-otc": 4}
GENERATED = {"tenth": 20_000, "large": 200_000}


def generated(nodes, seed, folder):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(nodes, 10)).astype(np.float32)
    source, target = rng.integers(nodes, size=(2, 10 * nodes))
    around = np.bincount(source, x[target, 0], nodes) + np.bincount(target, x[source, 0], nodes)
    label = (x[:, 1] + around / 4 + rng.normal(size=nodes) > 2).astype(int)
    pd.DataFrame(x).add_prefix("x").assign(id=np.arange(nodes), label=label).to_parquet(folder / "nodes.parquet")
    pd.DataFrame({"src": source, "dst": target}).to_parquet(folder / "edges.parquet")
    return {"task": "node-classification", "parties": {"all": {"nodes": "nodes.parquet", "edges": "edges.parquet"}}}


def signs():
    party = {"edges": str(data_folder() / "bitcoin-otc" / "edges.csv.gz")}
    return {"task": "edge-classification", "data": {"directed": True, "ignore": ["rating"]}, "parties": {"all": party}}


def job_for(name, seed, folder):
    if name in GENERATED or name == "bitcoin-otc":
        whole = folder / "whole.toml"
        whole.write_text(tomlkit.dumps(generated(GENERATED[name], seed, folder) if name in GENERATED else signs()))
    else:
        whole = whole_job(name, folder)
    return divided(whole, PARTIES.get(name, 3), seed, folder)


def trained(job, keys, *flags):
    out = Path(tempfile.mkdtemp(dir=job.parent))
    cost = measured(COMMAND, "run", job, "--out", out, *flags, *settings(keys))
    return json.loads((out / "result.json").read_text()), cost


def label_attacks(result):
    found = result["details"]["audit"]["attacks"]
    found = pd.DataFrame(one | one["more"] for one in found if one["attack"] == "label inference")
    return found[found.role != "coordinator"].select_dtypes("number").mean()


def measure(name, seed, keys, options):
    with tempfile.TemporaryDirectory() as scratch:
        job = job_for(name, seed, Path(scratch))
        keys = {"seed": seed} | keys
        flags = [f"--{flag}" for flag in ("compare", "audit") if getattr(options, flag)]
        result, cost = trained(job, keys | {"privacy.cross_edges": "sealed"}, *flags)
        metric = "accuracy" if name in ("cora", "citeseer") else "auc"
        kinds = {entry["kind"] for party in result["parties"].values() for entry in party["disclosed"]}
        print(f"{name}, seed {seed}: {result['model']}; {', '.join(sorted(kinds))}", flush=True)
        figures = {arm: one[metric] for arm, one in result["test"].items()}
        figures["rounds"] = len(result["curves"]["federated"]["validation_loss"]) - 1
        if not flags:
            figures |= {"CPU seconds": cost.cpu_seconds, "GiB": cost.peak_gib}
            figures["GB sent"] = (
                sum(one["bytes_sent"] for one in (*result["parties"].values(), result["coordinator"])) / 1e9
            )
        if options.compare:
            figures["drop"] = trained(job, {"seed": seed, "privacy.cross_edges": "drop"})[0]["test"]["federated"][
                metric
            ]
        if options.audit and name != "bitcoin-otc":
            found = label_attacks(result)
            figures |= {
                "no message": found.baseline,
                "model alone": found["from the model alone"],
                "results": found.value,
            }
        if options.audit and metric == "accuracy":
            figures["scores"] = label_attacks(
                trained(job, {"seed": seed, "privacy.cross_edges": "scores"}, "--audit")[0]
            ).value
        return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(PARTIES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--compare", action="store_true")
    parser.add_argument("--audit", action="store_true")
    options = parser.parse_args()
    keys = dict(map(parse_override, options.set))
    for name in options.cases:
        table = pd.DataFrame({seed: measure(name, seed, keys, options) for seed in options.seeds})
        print(f"{name}, by seed\n{table.assign(mean=table.mean(axis=1)).round(4).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
