"""Typed graphs and transaction graphs among 4 parties, beside each party alone and the pooled data.

    python benchmarks/networks.py [CASE...] [--seeds 0 1 2] [--set KEY=VALUE]... [--validation]

Each job is what `init` guesses from the data set's folder, divided at random. `--validation` prints the
best validation figures and no test figure, for choosing settings.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from common import cpu_time, data_folder, same_model

import fedweave
from fedweave.job.files import parse_override

SCORES = {"privacy.cross_edges": "scores"}
CASES = {
    "acm": ("acm", {"model.name": "rgcn"}, ["macro_f1"]),
    "amlsim": ("amlsim", SCORES, ["auc", "average_precision"]),
    "amlsim-without-amount": ("amlsim", SCORES | {"data.ignore": ["amount"]}, ["auc", "average_precision"]),
    "amlsim-by-time": ("amlsim", {"data.time": "step", "model.name": "gcn"}, ["auc", "average_precision"]),
}


def one_run(name, keys, seed):
    with tempfile.TemporaryDirectory() as scratch:
        whole = Path(scratch) / "job.toml"
        fedweave.init([data_folder() / name], whole, overrides=keys | {"seed": seed})
        # An owner column spares the set intersection, and changes no figure.
        owners = keys.get("privacy.cross_edges") == "scores"
        divided = fedweave.split(whole, Path(scratch) / "parties", parties=4, owner_column=owners)
        return fedweave.run(divided.job, compare=True)


def best_validation(result):
    best = {name: curve.validation_metric[curve.best_round] for name, curve in result.curves.items()}
    shown = (f"{name} {value:.4f} ({result.curves[name].best_round})" for name, value in best.items())
    return ", ".join(shown)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--validation", action="store_true")
    arguments = parser.parse_args()
    for case in arguments.cases or CASES:
        name, keys, metrics = CASES[case]
        figures = []
        for seed in arguments.seeds:
            start = cpu_time()
            result = one_run(name, keys | dict(map(parse_override, arguments.set)), seed)
            figures.append(
                {(metric, arm): own[metric] for metric in metrics for arm, own in same_model(result).items()}
            )
            shown = ", ".join(f"{metric} {arm} {value:.4f}" for (metric, arm), value in figures[-1].items())
            shown = best_validation(result) if arguments.validation else shown
            print(f"{case}, seed {seed}: {shown}; {cpu_time() - start:.0f} s of CPU", flush=True)
        for key in () if arguments.validation else figures[0]:
            values = [one[key] for one in figures]
            print(f"{case}: {' '.join(key)} {np.mean(values):.4f} ± {np.std(values):.4f}", flush=True)


if __name__ == "__main__":
    main()
