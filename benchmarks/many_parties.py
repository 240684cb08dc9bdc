"""The whole command on the same 20,000 generated rows, among few parties and among many: `mlp`, 40 rounds, masks on.

python benchmarks/many_parties.py [PARTIES ...]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import tomlkit
from common import COMMAND, measured

from fedweave.crypto.neighbours import degree

ROWS, COLUMNS = 20_000, 20
KEYS = {"task": "classification", "model": {"name": "mlp"}, "training": {"rounds": 40, "patience": 0}}


def table():
    x = np.random.default_rng(0).normal(size=(ROWS, COLUMNS)).round(4)
    return pd.DataFrame(x).add_prefix("x").assign(label=(x[:, 0] * x[:, 1] + x[:, 2] > 0).astype(int))


def run(rows, count, folder):
    parties = {f"party-{number}": {"table": f"{number}.csv"} for number in range(count)}
    for number in range(count):
        rows[number::count].to_csv(folder / f"{number}.csv", index=False)
    (folder / "job.toml").write_text(tomlkit.dumps(KEYS | {"parties": parties}))
    cost = measured(COMMAND, "run", folder / "job.toml", "--out", folder / "run")
    return cost, json.loads((folder / "run" / "result.json").read_text())["test"]["federated"]["auc"]


def main():
    rows, first = table(), None
    print("| Parties | Neighbours of each | CPU seconds | Times the first | Test AUC |\n|---|---|---|---|---|")
    for count in map(int, sys.argv[1:] or (5, 50)):
        with tempfile.TemporaryDirectory() as folder:
            cost, auc = run(rows, count, Path(folder))
        first = first or cost.cpu_seconds
        print(f"| {count} | {degree(count)} | {cost.cpu_seconds:.1f} | {cost.cpu_seconds / first:.1f} | {auc:.3f} |")


if __name__ == "__main__":
    main()
