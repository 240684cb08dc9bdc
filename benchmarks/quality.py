"""Test quality with defaults on random divisions, through the installed command; and `exact` against pooled."""

import argparse
import tempfile

import numpy as np
import pandas as pd
from common import divided, run, same_model, whole_job

CASES = ["cora:3", "cora:10", "citeseer:3", "citeseer:10", "tolokers:3"]


def quality(folder, seeds, cases):
    print("| Data | Parties | Metric | Same model alone | Federated | Pooled |\n|---|---|---|---|---|---|")
    for name, parties in (case.split(":") for case in cases):
        figures = []
        for seed in range(seeds):
            job = divided(whole_job(name, folder), parties, seed, folder)
            result, _ = run(job, {"privacy.cross_edges": "scores"}, "--compare")
            figures.append([100 * arm[result["metric"]] for arm in same_model(result).values()])
        means = " | ".join(f"{mean:.1f}" for mean in np.mean(figures, axis=0))
        print(f"| {name} | {parties} | {result['metric']} | {means} |", flush=True)


def exactness(folder, seeds):
    print("| Model | Largest difference from a pooled score |\n|---|---|")
    jobs = [divided(whole_job("cora", folder), 3, seed, folder) for seed in range(seeds)]
    keys = {"privacy.cross_edges": "exact", "model.dropout": 0, "training.dtype": "float64", "training.rounds": 50}
    for model in ("gcn", "sage", "gat", "mlp"):
        gaps = []
        for job in jobs:
            _, out = run(job, keys | {"model.name": model}, "--compare")
            for path in out.glob("parties/*/predictions.csv"):
                ours, pooled = (
                    pd.read_csv(one).filter(like="score_") for one in (path, out / "pooled" / path.relative_to(out))
                )
                gaps.append((ours - pooled).abs().to_numpy().max())
        print(f"| {model} | {max(gaps):.0e} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*CASES, "exact"], help="DATA:PARTIES, or exact")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if cases := [part for part in options.parts if part != "exact"]:
            quality(folder, options.seeds, cases)
        if "exact" in options.parts:
            exactness(folder, options.seeds)


if __name__ == "__main__":
    main()
