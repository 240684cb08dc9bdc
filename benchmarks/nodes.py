"""Clustering, generated neighbours and aggregators on cora; the sampler's speed; an epoch on a large graph."""

import argparse
import math
import multiprocessing
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import tomlkit
from common import COMMAND, cpu_time, measured, whole_job

import fedweave

PARTIES, FEATURES, EDGES_PER_NODE, BATCH = 4, 100, 10, 1024


@cache
def divided(folder, name, by, seed):
    out = folder / f"{name}-{by}-{seed}"
    return fedweave.split(whole_job(name, folder), out, parties=PARTIES, by=by, overrides={"seed": seed}).job


def tabulate(title, seeds, figures):
    """`figures` gives one seed's, by name."""
    found = []
    for seed in range(seeds):
        start = cpu_time()
        found.append(figures(seed) | {"CPU seconds": cpu_time() - start})
        print(f"  seed {seed}:", ", ".join(f"{name} {value:.4g}" for name, value in found[-1].items()), flush=True)
    print(
        f"{title}:", ", ".join(f"{name} {np.mean([one[name] for one in found]):.4g}" for name in found[0]), flush=True
    )


def clusters(folder, options):
    def figures(seed):
        job = divided(folder, options.data, options.by, seed)
        result = fedweave.run(
            job, compare=True, overrides={"task": "node-clustering", "model.clusters": options.clusters}
        )
        everyone = result.details["clusters_of_all_labelled"]["test"]
        return (
            {arm: test["nmi"] for arm, test in result.test.items()}
            | {f"{arm} on all nodes": test["nmi"] for arm, test in everyone.items()}
            | {"clusters": len(result.details["clusters"]["shares"])}
        )

    tabulate(f"NMI, {options.data}, {options.by}", options.seeds, figures)


def generated(folder, options):
    def figures(seed):
        keys = {"model.name": "sage", "model.missing_neighbours": 5}
        result = fedweave.run(divided(folder, options.data, options.by, seed), overrides=keys)
        (plain,) = result.variants.values()
        validation = result.details["missing_neighbours"]["validation"]
        return {
            "drop": plain[result.metric],
            "mended": result.test["federated"][result.metric],
            **{f"{name} on validation": value for name, value in validation.items()},
            "generated": sum(party.details["missing_neighbours"]["generated"] for party in result.parties.values()),
        }

    tabulate(f"FedSage+, {options.data}, {options.by}", options.seeds, figures)


def aggregators(folder, options):
    def figures(seed):
        job, keys = divided(folder, options.data, options.by, seed), {"model.name": "sage", "model.fanout": [25, 10]}
        results = {
            name: fedweave.run(job, overrides=keys | {"model.aggregator": name}) for name in ("mean", "pool", "lstm")
        }
        return {name: result.test["federated"][result.metric] for name, result in results.items()}

    tabulate(f"Sampled GraphSAGE, {options.data}, {options.by}", options.seeds, figures)


def sampler(folder, options):
    """Whole blocks, renumbering included, on a random graph in which most nodes have over 25 neighbours."""
    import torch

    from fedweave.nn import Graph, NeighbourSampler, SparseMatrix
    from fedweave.nn.sparse import Pattern

    rng, count = np.random.default_rng(0), options.nodes
    offsets = np.append(0, rng.poisson(40, count).cumsum()).astype("int32")
    columns = rng.integers(count, size=offsets[-1], dtype="int32")
    pattern = Pattern(torch.from_numpy(offsets), torch.from_numpy(columns), (count, count))
    drawer = NeighbourSampler(Graph(SparseMatrix(pattern, torch.ones(len(columns)))))
    for shuffled in (False, True):
        batches, start = np.split(rng.permutation(count)[: 30 * BATCH], 30), cpu_time()
        blocks = (block for rows in batches for block in drawer.sample(rows, [25, 10], rng, shuffled=shuffled))
        speed = sum(len(block.graph.adjacency.values) for block in blocks) / (cpu_time() - start)
        print(
            f"Sampler, {count:,} nodes, shuffled {shuffled}: {speed / 1e6:.1f} million edges a CPU second", flush=True
        )


def generate(folder, count):
    rng, label = np.random.default_rng(0), np.arange(count) % 4
    centres, split = rng.normal(size=(FEATURES, 4)).astype("float32") * 0.1, np.array(["train", "val", "test"])
    columns = {"id": np.arange(count), "label": label, "split": pa.array(split).take(np.arange(count) % 3)}
    columns |= {f"x{index}": rng.standard_normal(count, "float32") + one[label] for index, one in enumerate(centres)}
    pyarrow.parquet.write_table(pa.table(columns), folder / "nodes.parquet", use_dictionary=False)
    source, target = rng.integers(count, size=(2, EDGES_PER_NODE * count))
    target = np.where(rng.random(len(target)) < 0.6, target // 4 * 4 + label[source], target)
    pyarrow.parquet.write_table(
        pa.table({"src": source, "dst": target}), folder / "edges.parquet", use_dictionary=False
    )
    job = {
        "task": "node-classification",
        "parties": {"all": {"nodes": "nodes.parquet", "edges": "edges.parquet"}},
        "model": {"name": "sage"},
        "training": {"batch_size": BATCH, "rounds": math.ceil(count / 3 / BATCH)},
    }
    (folder / "job.toml").write_text(tomlkit.dumps(job))


def epoch(folder, options):
    """The whole command for one party: reading, one pass over a third of the nodes, validation and all predictions."""
    # In a process of its own, since a child's peak memory starts from its parent's.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(generate, (folder, options.nodes))
    cost = measured(COMMAND, "run", folder / "job.toml", "--out", folder / "run")
    result = fedweave.Result.model_validate_json((folder / "run" / "result.json").read_bytes())
    accuracy = result.test["federated"]["accuracy"]
    print(f"Epoch, {options.nodes:,} nodes: {cost.peak_gib:.2f} GiB,", end=" ")
    print(f"{cost.cpu_seconds:.0f} CPU seconds, accuracy {accuracy:.3f}")


CASES = {case.__name__: case for case in (epoch, sampler, clusters, generated, aggregators)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--data", default="cora")
    parser.add_argument("--by", default="louvain")
    parser.add_argument("--clusters", type=int, help="by default the silhouette chooses")
    parser.add_argument("--nodes", type=int, default=2_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.cases:
            CASES[name](Path(folder), options)


if __name__ == "__main__":
    main()
