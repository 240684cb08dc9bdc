"""CPU time and peak memory of each setting: at a usual size, with ten times the rows, and with ten times the parties.

python benchmarks/growth.py [CASE ...] [--sizes usual rows parties] [--keep FOLDER]

The data is generated. More parties share the same data, and each run takes the same number of rounds.
"""

import argparse
import multiprocessing
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import tomlkit
from common import COMMAND, measured

from fedweave.features.forecasting.demo import ring_road
from fedweave.features.rating.demo import film_ratings
from fedweave.features.transfer.demo import bank_and_shop
from fedweave.store.predictions import write_csv


def table(rows, columns=40):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(columns, rows)).round(3)
    label = (x.sum(axis=0) + rng.normal(size=rows) > 0).astype(int)
    return pa.table({"id": np.arange(rows), "label": label} | {f"x{index}": one for index, one in enumerate(x)})


def horizontal(rows, count):
    whole = table(rows)
    parties = [{"table": whole.take(np.arange(index, rows, count))} for index in range(count)]
    return {"task": "classification", "model": {"name": "mlp"}, "training": {"rounds": 50, "patience": 0}}, parties


def graph(nodes, count):
    whole, ends = table(nodes), np.random.default_rng(0).integers(nodes, size=(2, 5 * nodes))
    names = np.array([f"p{index}" for index in range(count)])
    edges = pa.table({"src": ends[0], "dst": ends[1], "owner": names[ends[1] % count]})
    parties = [
        {"nodes": whole.take(np.arange(index, nodes, count)), "edges": edges.filter(ends[0] % count == index)}
        for index in range(count)
    ]
    job = {"task": "node-classification", "data": {"owner": "owner"}, "privacy": {"cross_edges": "scores"}}
    return job | {"training": {"rounds": 10, "patience": 0}}, parties


def vertical(rows, count, model="mlp", rounds=20):
    whole = table(rows, 20)
    columns = np.array_split(whole.column_names[2:], count)
    parties = [{"table": whole.select(["id", *["label"][index:], *own])} for index, own in enumerate(columns)]
    job = {"task": "classification", "setting": "vertical", "model": {"name": model}}
    job |= {} if model == "mlp" else {"privacy": {"sealed": False}}
    return job | {"training": {"rounds": rounds} | ({} if model == "linear" else {"patience": 0})}, parties


def transfer(rows, count):
    parties = [{"table": one} for one in bank_and_shop(rows, rows // 10, seed=0).values()]
    return {"task": "classification", "setting": "transfer", "privacy": {"sealed": False}}, parties


def rating(users, count):
    whole = film_ratings(users, films=1000, each=25, seed=0)
    homes = whole["user"].combine_chunks().dictionary_encode().indices.to_numpy() % count
    return {"task": "rating"}, [{"ratings": whole.filter(homes == index)} for index in range(count)]


def forecasting(sensors, count):
    (series, edges), parties = ring_road(sensors, days=5, seed=0), []
    for own in np.array_split(series.column_names[1:], count):
        parties.append({"series": series.select(["step", *own]), "edges": edges.filter(np.isin(edges["src"], own))})
    return {"task": "forecasting", "training": {"rounds": 20, "patience": 0}}, parties


CASES = {
    "table": (horizontal, 30_000, 3),
    "graph": (graph, 10_000, 3),
    "vertical": (vertical, 3_000, 2),
    "encrypted-linear": (lambda rows, count: vertical(rows, count, "linear", 3), 2_000, 2),
    "encrypted-trees": (lambda rows, count: vertical(rows, count, "boosted-trees", 2), 2_000, 2),
    "encrypted-transfer": (transfer, 1_000, 2),
    "rating": (rating, 3_000, 3),
    "forecasting": (forecasting, 30, 3),
}
"""What makes the job, and its usual rows and parties."""
SIZES = {"usual": (1, 1), "rows": (10, 1), "parties": (1, 10)}


def generate(folder, case, size):
    make, rows, count = CASES[case]
    job, parties = make(rows * SIZES[size][0], count * SIZES[size][1])
    job["parties"] = {}
    for index, tables in enumerate(parties):
        for key, one in tables.items():
            write_csv(one, folder / f"p{index}" / f"{key}.csv")
        job["parties"][f"p{index}"] = {key: f"p{index}/{key}.csv" for key in tables}
    (folder / "job.toml").write_text(tomlkit.dumps(job))


def cell(folder, case, size):
    if (case, size) == ("encrypted-transfer", "parties"):
        return "always two"
    # In a process of its own, since a child's peak memory starts from its parent's.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(generate, (folder, case, size))
    cost = measured(COMMAND, "run", folder / "job.toml", "--out", folder / "run", "--overwrite")
    return f"{cost.cpu_seconds:.1f} s, {cost.peak_gib:.2f} GiB"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--keep", help="leave the jobs here, to profile them")
    options = parser.parse_args()
    for case in options.cases:
        with tempfile.TemporaryDirectory() as scratch:
            cells = [cell(Path(options.keep or scratch, f"{case}-{size}"), case, size) for size in options.sizes]
        print(f"| `{case}` | {CASES[case][1]:,}; {CASES[case][2]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
