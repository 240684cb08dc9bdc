"""Compression, bad parties, stragglers, strategies and selection, on mnist among 10 parties.

python benchmarks/strategies.py [CASE ...] [--seeds 0 1] [--validation] [--set KEY=VALUE]

A CASE is a group, such as `compression`, or one run, such as `compression/top-k`.
"""

import argparse
import json
import tempfile
from pathlib import Path

from common import cpu_time, data_folder

import fedweave

PARAMETERS = 784 * 128 + 128 + 128 * 10 + 10
COMMON = {
    "model.name": "mlp",
    "model.hidden": 128,
    "model.dropout": 0.0,
    "training.strategy": "fedavg",
    "training.optimizer": "sgd",
    "training.learning_rate": 0.1,
    "training.decay": 0.0,
    "training.batch_size": 64,
    "training.local_steps": 10,
    "training.rounds": 60,
    "training.patience": 0,
    "training.threads": 1,
}
_SHORT = {"training.rounds": 30, "training.validate_every": 5}


def cases(parties):
    """By group: how the rows are divided, and each run's keys."""
    slow = {"simulation.slowdown": {parties[0]: 10.0}}
    rules = {rule: {"training.aggregation": rule} for rule in ("mean", "median", "trimmed-mean")}
    attacks = {
        f"{rule},x{factor}": keys | {"simulation.update_factor": dict.fromkeys(parties[:2], float(factor))}
        for factor in (-10, 100, -1)
        for rule, keys in rules.items()
    }
    skewed = {name: {"training.strategy": name} for name in ("fedavg", "fedprox", "scaffold", "fedadam", "fedyogi")}
    skewed["fine-tune"] = {"training.fine_tune": 5}
    for name in ("uniform", "power-of-choice", "quality-load"):
        skewed[name] = {"training.parties_per_round": 3, "training.selection": name}
    compressions = {name: {"training.compression": name} for name in ("none", "top-k", "quantise", "layers")}
    return {
        "compression": ("random", compressions),
        "robust": ("random", {name: _SHORT | keys for name, keys in ({"clean": {}} | attacks).items()}),
        "straggler": (
            "random",
            {
                "fedavg": slow,
                "deadline": slow | {"training.deadline": 0.15},
                "fedbuff": slow | {"training.strategy": "fedbuff", "training.rounds": 180},
            },
        ),
        "skew": ("dirichlet:0.1", {name: _SHORT | keys for name, keys in skewed.items()}),
    }


def divided(folder, by, seed):
    source, out = data_folder() / "mnist", Path(folder) / f"{by.replace(':', '-')}-{seed}"
    prefixes = {"train": "train", "test": "t10k"}
    files = {
        key: {split: str(source / f"{prefix}-{name}-ubyte.gz") for split, prefix in prefixes.items()}
        for key, name in (("images", "images-idx3"), ("labels", "labels-idx1"))
    }
    if not out.exists():
        fedweave.split({"task": "classification", "seed": seed, "parties": {"all": files}}, out, parties=10, by=by)
    return out / "job.toml"


def figures(job, keys, *, tested):
    start = cpu_time()
    try:
        result = fedweave.run(job, overrides=COMMON | keys)
    except fedweave.FedweaveError as error:
        return {"stopped": str(error)[:70]}
    curve, course = result.curves["federated"], result.details.get("rounds")
    found = {"validation": round(curve.validation_metric[curve.best_round], 4), "best round": curve.best_round}
    if tested:
        found["test"] = round(result.test["federated"]["accuracy"], 4)
    # All that the parties sent in the whole run, keys and validation included, against bare float32 updates.
    uploaded = sum(party.bytes_sent for party in result.parties.values())
    updates = sum(course["updates"].values()) if course else len(result.parties) * (len(curve.train_loss) - 1)
    found |= {"MB up": round(uploaded / 1e6, 2), "times under float32": round(4 * PARAMETERS * updates / uploaded, 2)}
    if "simulation.slowdown" in keys:
        found["seconds"] = round(course["seconds"][-1], 2)
        reached = list(zip(course["seconds"], course["metric"], strict=True))
        found["seconds to"] = {
            level: next((round(at, 2) for at, metric in reached if (metric or 0) >= level), None)
            for level in (0.92, 0.93, 0.94, 0.95)
        }
    return found | {"CPU seconds": round(cpu_time() - start, 1)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--validation", action="store_true", help="leave out the test figures, as for tuning")
    parser.add_argument("--set", action="append", default=[], help="a key, with its value as JSON")
    parser.add_argument("--folder", help="keep the divided data here")
    arguments = parser.parse_args()
    more = {key: json.loads(value) for key, value in (one.split("=", 1) for one in arguments.set)}
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or scratch
        for seed in arguments.seeds:
            parties = list(fedweave.load_job(divided(folder, "random", seed)).parties)
            for group, (by, runs) in cases(parties).items():
                for name, keys in runs.items():
                    if not arguments.cases or {group, f"{group}/{name}"} & set(arguments.cases):
                        found = figures(divided(folder, by, seed), keys | more, tested=not arguments.validation)
                        print(f"{group}/{name}, seed {seed}: {json.dumps(found)}", flush=True)


if __name__ == "__main__":
    main()
