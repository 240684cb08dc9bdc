"""Time and peak memory of `scores` on a generated graph, and on one ten times as large.

Three parties, an owner column, 100 features, 10 edges for each node, 4 classes, 20 rounds.
"""

import argparse
import multiprocessing
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import tomlkit
from common import COMMAND, measured

NAMES = np.array(["north", "south", "east"])


def generate(folder, count, suffix):
    rng = np.random.default_rng(0)
    write = pyarrow.parquet.write_table if suffix == "parquet" else pyarrow.csv.write_csv
    label, owner = np.arange(count) % 4, rng.integers(3, size=count)
    centres = rng.normal(size=(4, 100)).astype("float32") * 0.1
    source, target = rng.integers(count, size=(2, 10 * count))
    target = np.where(rng.random(len(target)) < 0.6, target // 4 * 4 + label[source], target)
    parties = {}
    for index, name in enumerate(NAMES):
        own = rng.permutation(np.flatnonzero(owner == index))
        x = rng.standard_normal((len(own), 100), "float32") + centres[label[own]]
        columns = {"id": own, "label": label[own], "split": rng.choice(["train", "val", "test"], len(own))}
        write(pa.table(columns | {f"x{i}": column for i, column in enumerate(x.T)}), folder / f"{name}-nodes.{suffix}")
        rows = (owner[source] == index) | (owner[target] == index)
        far = np.where(owner[source[rows]] == index, owner[target[rows]], owner[source[rows]])
        edges = pa.table({"src": source[rows], "dst": target[rows], "bank": pa.array(NAMES).take(far)})
        write(edges, folder / f"{name}-edges.{suffix}")
        parties[str(name)] = {key: f"{name}-{key}.{suffix}" for key in ("nodes", "edges")}
    job = {"task": "node-classification", "data": {"owner": "bank"}, "parties": parties}
    job |= {"training": {"rounds": 20}, "privacy": {"cross_edges": "scores"}}
    (folder / "job.toml").write_text(tomlkit.dumps(job))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--format", choices=["parquet", "csv"], default="parquet")
    options = parser.parse_args()
    print("| Nodes | Edges | Seconds | CPU seconds | Peak GiB |\n|---|---|---|---|---|")
    for count in options.nodes:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            # In a process of its own, since a child's peak memory starts from its parent's.
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(generate, (folder, count, options.format))
            cost = measured(COMMAND, "run", folder / "job.toml", "--out", folder / "run")
        cells = f"{cost.seconds:.0f} | {cost.cpu_seconds:.0f} | {cost.peak_gib:.2f}"
        print(f"| {count:,} | {10 * count:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
