"""Edge classification and link prediction with every default, among 4 parties: alone, federated and pooled."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from common import cpu_time, data_folder

import fedweave

CASES = ("bitcoin", "bitcoin-time", "cora", "acm")
POPULARITY = "Ranking by popularity"


def whole_job(case):
    """A one-party job, how to divide it, and the metric to show."""
    if case.startswith("bitcoin"):
        party = {"edges": str(data_folder() / "bitcoin-otc/edges.csv.gz")}
        keys = {"directed": True, "ignore": ["rating"]} | ({"time": "timestamp"} if case.endswith("time") else {})
        return (
            {"task": "edge-classification", "data": keys, "model": "sage", "parties": {"all": party}},
            "random",
            "auc",
        )
    folder = data_folder() / case
    if case == "cora":
        party = {"nodes": str(folder / "nodes.parquet"), "edges": str(folder / "edges.csv.gz")}
        return {"task": "link-prediction", "parties": {"all": party}}, "louvain", "auc"
    party = {
        key: {path.name.split(".")[0].removeprefix(f"{key}_"): str(path) for path in sorted(folder.glob(f"{key}_*"))}
        for key in ("nodes", "edges")
    }
    return {"task": "link-prediction", "parties": {"all": party}}, "random", "mrr"


def figures(case, mode, seed, keys, compare):
    job, by, metric = whole_job(case)
    with tempfile.TemporaryDirectory() as folder:
        divided = fedweave.split(job | {"seed": seed}, Path(folder) / "parties", parties=4, by=by).job
        result = fedweave.run(divided, compare=compare, overrides={"privacy.cross_edges": mode} | keys)
    found, pairs = {arm: test[metric] for arm, test in result.test.items()}, result.details["pairs"]
    found |= {f"federated, {name}": one["test"]["federated"][metric] for name, one in pairs["groups"].items()}
    if POPULARITY in result.variants:
        found["popularity"] = result.variants[POPULARITY][metric]
    return found | ({"pooled popularity": pairs["popularity"][metric]} if "popularity" in pairs else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=f"of {', '.join(CASES)}; add :MODE for cross_edges")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", type=json.loads, default={}, help="JSON, by dotted key")
    parser.add_argument("--no-baselines", action="store_true")
    options = parser.parse_args()
    for name in options.cases:
        case, _, mode = name.partition(":")
        runs = []
        for seed in options.seeds:
            start = cpu_time()
            runs.append(figures(case, mode or "drop", seed, options.set, not options.no_baselines))
            shown = ", ".join(f"{key} {value:.4f}" for key, value in runs[-1].items())
            print(f"{name}, seed {seed}: {shown}; {cpu_time() - start:.0f} s of CPU", flush=True)
        means = ", ".join(f"{key} {np.mean([run[key] for run in runs]):.4f}" for key in runs[0])
        print(f"{name}, mean: {means}", flush=True)


if __name__ == "__main__":
    main()
