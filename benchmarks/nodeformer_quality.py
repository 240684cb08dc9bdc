"""NodeFormer's test quality, through the installed command and with the jobs in examples/nodeformer.

    graphs    the four example graphs, with GCN and MLP at their defaults beside them
    defaults  NodeFormer on those graphs with no key but its name
    tables    no edge table: no graph, a nearest-neighbour graph, and an MLP
    epochs    the time for 1,000 epochs on cora
    scores    cora among 3 random parties under `scores`: global, local and no attention, and pooled
    parties   a search for a case where attention across parties pays (in this process: its runs are short)

A cell is the mean ± the standard deviation over the seeds, in percent. Each seed draws its own
split and division, which all cells of a row share.
"""

import argparse
import functools
import os
import shutil
import tempfile
from pathlib import Path

import nodeformer_data
import numpy as np
import tomlkit
from common import divided, run

import fedweave

EXAMPLES = Path(__file__).resolve().parents[1] / "examples" / "nodeformer"
ATTENTION = {
    "`global`": {"privacy.attention": "global"},
    "`local`": {"privacy.attention": "local"},
    "Off": {"model.attention": False},
}
FEW_LABELS = {"training.validation": 0.25, "training.test": 0.7}
SEARCH = [
    # Data, whether its edges are used, parties, division, further keys.
    ("mfeat", False, 10, "random", FEW_LABELS),
    ("mfeat", False, 10, "dirichlet:0.1", {}),
    ("cora", False, 5, "random", FEW_LABELS),
    ("cora", False, 10, "dirichlet:0.1", {}),
    ("cora", True, 5, "random", {}),
]
# Masks cancel in the sums, and cost time with the square of the parties.
QUICK = {"privacy.secure_aggregation": False, "model.hidden": 32, "training.rounds": 50, "training.learning_rate": 0.01}


@functools.cache
def example(name, folder):
    """A copy of the example job, with its data beside it."""
    nodeformer_data.write(name, folder / "data")
    return Path(shutil.copy(EXAMPLES / f"{name}.toml", folder))


def variant(job, suffix, change):
    keys = tomlkit.parse(job.read_text()).unwrap()
    change(keys)
    path = job.with_stem(f"{job.stem}-{suffix}")
    path.write_text(tomlkit.dumps(keys))
    return path


def with_defaults(job, model):
    """The same data, split and metric, with another model and none of NodeFormer's settings."""

    def change(keys):
        kept = {key: value for key, value in keys["training"].items() if key in ("validation", "test", "metric")}
        keys.update(model={"name": model}, training=kept)

    return variant(job, model, change)


def without_edges(job):
    def change(keys):
        del keys["parties"]["all"]["edges"]
        keys["model"].update(orders=0, edge_loss=0.0)

    return variant(job, "no-edges", change)


def results(jobs, keys, *flags):
    """One run for each seed, of that seed's job."""
    return [run(job, keys | {"seed": seed}, *flags)[0] for seed, job in enumerate(jobs)]


def cell(runs, arm="federated"):
    figures = [100 * result["test"][arm][result["metric"]] for result in runs]
    return f"{np.mean(figures):.1f} ± {np.std(figures, ddof=1):.1f}" if len(runs) > 1 else f"{figures[0]:.1f}"


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*titles):
    print()
    row(*titles)
    print("|---" * len(titles) + "|")


def graphs(folder, seeds, wanted):
    header("Data", "Metric", "NodeFormer", "GCN", "MLP")
    for name in filter(wanted, nodeformer_data.GRAPHS):
        job = example(name, folder)
        arms = [results([one] * seeds, {}) for one in (job, with_defaults(job, "gcn"), with_defaults(job, "mlp"))]
        row(name, arms[0][0]["metric"], *map(cell, arms))


def defaults(folder, seeds, wanted):
    header("Data", "NodeFormer, defaults")
    for name in filter(wanted, nodeformer_data.GRAPHS):
        row(name, cell(results([with_defaults(example(name, folder), "nodeformer")] * seeds, {})))


def tables(folder, seeds, wanted):
    header("Data", "Metric", "No graph", "`model.knn = 5`", "MLP")
    for name in filter(wanted, nodeformer_data.TABLES):
        job = example(name, folder)
        forms = [(job, {}), (job, {"model.knn": 5}), (with_defaults(job, "mlp"), {})]
        arms = [results([one] * seeds, keys) for one, keys in forms]
        row(name, arms[0][0]["metric"], *map(cell, arms))


def epochs(folder, seeds, wanted):
    header("Epochs on cora, each validated", "Threads", "Seconds")
    threads = int(os.environ.get("OMP_NUM_THREADS", os.cpu_count()))
    keys = {"training.rounds": 1000, "training.patience": 0, "training.threads": threads}
    result, _ = run(example("cora", folder), keys)
    row("1,000", threads, f"{result['seconds']['federated']:.0f}")


def scores(folder, seeds, wanted):
    header("Data", *ATTENTION, "Pooled")
    whole = example("cora", folder)
    jobs = [divided(whole, 3, seed, folder) for seed in range(seeds)]
    # Pooled data is one party, so `global` and `local` have the same baseline.
    arms = {
        name: results(jobs, keys | {"privacy.cross_edges": "scores"}, *["--compare"] * (name == "`local`"))
        for name, keys in ATTENTION.items()
    }
    row("cora, 3 random parties", *map(cell, arms.values()), cell(arms["`local`"], "pooled"))


def parties(folder, seeds, wanted):
    header("Data", "Parties", "Training rows", *ATTENTION)
    for name, edges, count, by, further in (case for case in SEARCH if wanted(case[0])):
        whole = example(name, folder)
        if name in nodeformer_data.GRAPHS and not edges:
            whole = without_edges(whole)
        arms = [[] for _ in ATTENTION]
        for seed in range(seeds):
            out = tempfile.mkdtemp(dir=folder)
            job = fedweave.split(whole, out, parties=count, by=by, overrides=QUICK | further | {"seed": seed}).job
            for runs, keys in zip(arms, ATTENTION.values(), strict=True):
                runs.append(fedweave.run(job, overrides=keys))
        train = np.mean([sum(party["counts"]["train"] for party in result["parties"].values()) for result in arms[0]])
        row(f"{name}, {'own edges' if edges else 'no graph'}", f"{count}, {by}", f"{train:,.0f}", *map(cell, arms))


PARTS = {part.__name__: part for part in (graphs, defaults, tables, epochs, scores, parties)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help="by default, all")
    parser.add_argument("--data", nargs="+", choices=[*nodeformer_data.GRAPHS, *nodeformer_data.TABLES])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"no part {unknown[0]!r}; choose from {', '.join(PARTS)}")
    with tempfile.TemporaryDirectory() as folder:
        for part in options.parts:
            PARTS[part](Path(folder), options.seeds, lambda name: not options.data or name in options.data)


if __name__ == "__main__":
    main()
