"""Whole graphs with defaults: init, split among 4 parties by Dirichlet 0.5, and run with both baselines.

All in one process, so that each molecule is parsed once.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import pandas as pd
from common import cpu_time, data_folder, same_model

import fedweave

CASES = ["bbbp", "bace", "esol", "proteins", "tox21", "mutag"]
MORE = ["bbbp:scaffold", "bace:scaffold", "tox21:own", "esol:generation"]
ARMS = ("alone", "federated", "pooled")
EVERYONE = {"privacy.min_parties": 4}
"""No party drops out here. This spares the key shares that would cover for one, and changes no weight."""


def job_for(case, seed, folder):
    name, _, variant = case.partition(":")
    keys = {"seed": seed} | ({"task": "graph-generation"} if name == "mutag" or variant == "generation" else {})
    keys |= {} if "task" in keys else {"model.name": "gin"}
    keys |= {"training.split_by": "scaffold"} if variant == "scaffold" else {}
    fedweave.init([data_folder() / name], folder / "whole.toml", overrides=keys)
    job = fedweave.split(folder / "whole.toml", folder / "parties", parties=4, by="dirichlet:0.5").job
    if variant != "own":
        return job, {}
    labels = fedweave.load_job(job).data.label
    return job, {f"parties.party{index + 1}.label": labels[index::4] for index in range(4)}


def figures(result):
    """By row of the table, a figure for each arm."""
    generation = result.details.get("generation")
    names = list(result.test["federated"]) if generation else [result.metric, "accuracy"]
    rows = {
        name: {arm: same_model(result)[arm][name] for arm in ARMS} for name in names if name in result.test["federated"]
    }
    for test in result.variants.values():
        rows |= {f"{name}, no own prior": {"federated": test[name]} for name in list(rows)}
    if "within_parties" in result.details:
        own = [{arm: test[result.metric] for arm, test in same_model(result, name).items()} for name in result.parties]
        rows[f"{result.metric} within parties"] = pd.DataFrame(own, dtype=float).mean().to_dict()
    for source in ("random", "training", "held_out") if generation else ():
        rows |= {f"{name} of {source} graphs": {"federated": value} for name, value in generation[source].items()}
    return pd.DataFrame(rows, index=list(ARMS), dtype=float).T


def validation(result):
    """What to choose settings by: each training's best round, its last, and the figure of the best."""
    return "; ".join(
        f"{name} {curve.best_round}/{len(curve.train_loss) - 1}: {figure:.4f}"
        for name, curve in result.curves.items()
        if (figure := curve.validation_metric[curve.best_round]) is not None
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=f"any of {', '.join(CASES + MORE)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    tables = {case: [] for case in options.cases}
    for seed, case in itertools.product(options.seeds, options.cases):
        with tempfile.TemporaryDirectory() as folder:
            job, overrides = job_for(case, seed, Path(folder))
            start = cpu_time()
            result = fedweave.run(job, compare=True, overrides=overrides | EVERYONE)
        tables[case].append(figures(result))
        print(f"{case}, seed {seed}, {cpu_time() - start:.0f} s of CPU; validation: {validation(result)}")
        print(tables[case][-1].round(4).to_string(), end="\n\n", flush=True)
    for case, each in tables.items():
        mean = pd.concat(each).groupby(level=0, sort=False).mean().round(4)
        print(f"{case}: mean of {len(each)} seeds\n{mean.to_string()}\n")


if __name__ == "__main__":
    main()
