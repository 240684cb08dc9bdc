"""Quality on tables, pictures and texts, with default settings.

python benchmarks/rows.py [CASE ...] [--seeds 0 1 2]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import cpu_time, data_folder

import fedweave
from fedweave.data.pictures import idx_table

ARCHITECTURES = {
    "small": {"channels": 8, "hidden": 32},
    "wide": {"channels": 16, "hidden": 64},
    "deep": {"channels": 12, "hidden": 48, "layers": 4},
}


def divided(name, parties, seed, folder, by="random", **keys):
    """The job that `init` guesses, cut into parties."""
    fedweave.init([data_folder() / name], folder / "whole.toml")
    keys = {"seed": seed} | keys
    return fedweave.split(folder / "whole.toml", folder / "parts", parties=parties, by=by, overrides=keys).job


def mnist(parties, by, seed, folder):
    chosen = {"training.parties_per_round": 10} if parties > 10 else {}
    return fedweave.run(divided("mnist", parties, seed, folder, by), overrides=chosen)


def compared(name, parties, seed, folder, **keys):
    return fedweave.run(divided(name, parties, seed, folder, **keys), compare=True)


def tweets(seed, folder):
    """Tested on a fifth of the training file. The test file is small, and has a class that no training row has."""
    source = {"parties.sentiment140-subset.table": str(data_folder() / "sentiment140-subset/train.csv.gz")}
    return compared("sentiment140-subset", 10, seed, folder, **source)


def digits(name):
    files = (data_folder() / f"mnist/{name}-{kind}-ubyte.gz" for kind in ("images-idx3", "labels-idx1"))
    return idx_table(*files, "label")


def architectures_job(seed, train, test, count=200):
    """Each party has `count` pictures to train and validate on. All are tested on the same ones."""
    rows = np.random.default_rng(seed).choice(len(train), (len(ARCHITECTURES), count), replace=False)
    parties = {
        name: {"images": {"train": train.take(own), "test": test}}
        for name, own in zip(ARCHITECTURES, rows, strict=True)
    }
    return {"task": "classification", "seed": seed, "parties": parties, "model": {"architectures": ARCHITECTURES}}


def architectures(seed, folder):
    return fedweave.run(architectures_job(seed, digits("train"), digits("t10k").slice(0, 5000)), compare=True)


CASES = {
    "mnist-10-iid": partial(mnist, 10, "random"),
    "mnist-10-dirichlet": partial(mnist, 10, "dirichlet:0.1"),
    "mnist-100-iid": partial(mnist, 100, "random"),
    "mnist-100-dirichlet": partial(mnist, 100, "dirichlet:0.1"),
    "tweets": tweets,
    "cifar": partial(compared, "cifar10-subset", 5),
    "credit": partial(compared, "credit-default", 5, model="mlp"),
    "architectures": architectures,
}


def figures(test):
    names = [name for name in ("accuracy", "auc") if name in test["federated"]]
    return "; ".join(f"{name} " + ", ".join(f"{arm} {test[arm][name]:.4f}" for arm in test) for name in names)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options = parser.parse_args()
    for case in options.cases or CASES:
        for seed in options.seeds:
            start = cpu_time()
            with tempfile.TemporaryDirectory() as folder:
                result = CASES[case](seed, Path(folder))
            print(f"{case}, seed {seed}: {figures(result.test)} ({cpu_time() - start:.0f} s of CPU)", flush=True)
            for name, party in result.parties.items() if case == "architectures" else ():
                print(f"  {name}: {figures(party.test)}", flush=True)


if __name__ == "__main__":
    main()
