"""Personal models by SFL against FedAvg and each party alone, on mnist among 20 parties in 5 groups.

python benchmarks/sfl.py [CASE ...] [--runs learned given fedavg] [--seed 0] [--validation] [--set KEY=VALUE]

Under `digits` each group has two digits of its own. Under `meanings` all have every digit, and each group shifts
the labels by its own amount. A party's test pictures are like its training pictures.
"""

import argparse
import gzip
import json
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
from common import cpu_time, data_folder

import fedweave

PARTIES, GROUPS = 20, 5
NAMES = [f"g{party % GROUPS}p{party // GROUPS}" for party in range(PARTIES)]
RUNS = {
    "learned": {"training.strategy": "sfl"},
    "given": {
        "training.strategy": "sfl",
        "training.peer_graph": [[one, other] for one, other in combinations(NAMES, 2) if one[:2] == other[:2]],
    },
    "fedavg": {"training.strategy": "fedavg"},
}


def write_idx(path, array):
    path.write_bytes(bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes())
    return str(path)


def job_for(case, folder, seed):
    rng, parties = np.random.default_rng(seed), {name: {"images": {}, "labels": {}} for name in NAMES}
    for split, prefix in {"train": "train", "test": "t10k"}.items():
        images, digits = (
            np.frombuffer(
                gzip.decompress((data_folder() / "mnist" / f"{prefix}-{name}-ubyte.gz").read_bytes()), np.uint8
            )
            for name in ("images-idx3", "labels-idx1")
        )
        images, digits = images[16:].reshape(-1, 28, 28), digits[8:]
        owner = rng.permutation(len(digits)) % PARTIES
        if case == "digits":
            owner += digits // 2 - owner % GROUPS
        labels = digits if case == "digits" else ((digits + 2 * (owner % GROUPS)) % 10).astype(np.uint8)
        for party, name in enumerate(NAMES):
            for key, array in {"images": images, "labels": labels}.items():
                path = folder / f"{name}-{split}-{key}-idx{array.ndim}-ubyte"
                parties[name][key][split] = write_idx(path, array[owner == party])
    return {"task": "classification", "seed": seed, "parties": parties}


def figures(job, keys, *, tested, compare):
    start = cpu_time()
    result = fedweave.run(job, overrides=keys, compare=compare)
    curve = result.curves["federated"]
    found = {"validation": round(curve.validation_metric[curve.best_round], 4), "best round": curve.best_round}
    if tested:
        found["test"] = {arm: round(test["accuracy"], 4) for arm, test in result.test.items()}
        found["against alone"] = result.comparison and result.comparison.against_alone.model_dump()
    if graph := result.details.get("client_graph"):
        groups = np.array([name[:2] for name in graph["parties"]])
        found["share from own group"] = round(np.sum(graph["mixing"] * (groups[:, None] == groups)) / PARTIES, 4)
        found["own share"] = round(np.trace(graph["mixing"]) / PARTIES, 4)
    return found | {"CPU seconds": round(cpu_time() - start)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["digits", "meanings"])
    parser.add_argument("--runs", nargs="+", default=list(RUNS), choices=RUNS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--validation", action="store_true", help="leave out the test figures, as for tuning")
    parser.add_argument("--set", action="append", default=[], help="a key, with its value as JSON")
    arguments = parser.parse_args()
    more = {key: json.loads(value) for key, value in (one.split("=", 1) for one in arguments.set)}
    tested = not arguments.validation
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as folder:
            job = job_for(case, Path(folder), arguments.seed)
            for name in arguments.runs:
                found = figures(job, RUNS[name] | more, tested=tested, compare=tested and name == "learned")
                print(f"{case}/{name}: {json.dumps(found)}", flush=True)


if __name__ == "__main__":
    main()
