"""FedSSL with default settings. `--compare` adds the baselines, and `--audit` the attack on the generator.

python benchmarks/few_labels.py [CASE ...] [--seeds 0 1 2] [--compare] [--audit]
"""

import argparse
import tempfile
from pathlib import Path

from common import cpu_time, data_folder

import fedweave

THIRDS = [["0", "3", "6", "9"], ["1", "4", "7"], ["2", "5", "8"]]
TWEETS = "sentiment140-subset"
CASES = {
    "mnist": ("mnist", 100, 3, 9),
    "mnist-1+3": ("mnist", 100, 1, 3),
    "mnist-2+6": ("mnist", 100, 2, 6),
    "mnist-150": ("mnist", 150, 3, 9),
    "mnist-300": ("mnist", 300, 3, 9),
    "mnist-by-class": ("mnist", 100, 3, 9),
    "cifar": ("cifar10-subset", 500, 3, 9),
    "tweets": (TWEETS, 300, 3, 9),
    **{f"mnist-epsilon-{epsilon}": ("mnist", 100, 3, 9) for epsilon in (1, 2, 4, 8)},
}
"""The data, the labels in all, and the parties with and without labels."""


def job(case, seed, folder):
    name, labels, labelled, unlabelled = CASES[case]
    fedweave.init([data_folder() / name], folder / "whole.toml", overrides={"model.name": "fedssl", "seed": seed})
    # The tweets' test file is small, and has a class that no training row has.
    keys = {f"parties.{name}.table": str(data_folder() / name / "train.csv.gz")} if name == TWEETS else {}
    keys |= {"privacy.epsilon": float(case.rpartition("-")[2])} if "epsilon" in case else {}
    return fedweave.split(
        folder / "whole.toml",
        folder / "parts",
        parties=labelled + unlabelled,
        labels=labels,
        label_parties=labelled,
        label_classes=THIRDS if case.endswith("by-class") else None,
        labels_apart=True,
        overrides=keys,
    ).job


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--compare", action="store_true")
    parser.add_argument("--audit", action="store_true")
    options = parser.parse_args()
    for case in options.cases or CASES:
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as folder:
                path, start = job(case, seed, Path(folder)), cpu_time()
                result = fedweave.run(path, compare=options.compare, audit=options.audit)
            figures = "; ".join(
                f"{name} {one['accuracy']:.4f}" for name, one in (result.test | result.variants).items()
            )
            print(f"{case}, seed {seed}: {figures} ({cpu_time() - start:.0f} s of CPU in all)")
            spent = [one["epsilon"] for one in next(iter(result.parties.values())).dp]
            print(f"  federated: {result.seconds['federated']:.0f} s; epsilon: {spent}")
            for gain in result.details.get("few_labels", {}).get("gains", ()):
                print(
                    "  gain in {metric}: {value:+.4f} ({low:+.4f} to {high:+.4f})".format(**gain, metric=result.metric)
                )
            for one in result.details.get("audit", {}).get("attacks", ()):
                print("  {victim}, {source}: {value:.3f} against {baseline:.3f}; succeeded: {succeeded}".format(**one))


if __name__ == "__main__":
    main()
