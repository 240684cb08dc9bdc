"""What the messages of `cross_edges = "scores"` tell a receiver of other parties' training labels.

Each receiver knows the edges that it shares with a sender. From every recorded message it solves the
sums for the sender's nodes' scores, by least squares, and guesses the class with the highest score.
If training labels leaked, it would do better on training nodes than on nodes that no model has seen.
The row "none" is a receiver that gets no message at all, as under `drop`, and guesses from its own
nodes' scores: the shared model alone tells something of the nodes that it was trained on.

Each seed draws its own 20 training nodes for each class. With `--stored-split` they are cora's
usual 140, which have more edges than the rest and are easier for any model, leak or none.
"""

import argparse
import tempfile
from collections import defaultdict

import numpy as np
import pandas as pd
import scipy.sparse
import tomlkit
from common import divided, whole_job
from sklearn.metrics import balanced_accuracy_score

import fedweave
from fedweave.features.nodes.scores import SCORE_SUMS, STEPS


def guesses(job):
    """The true class, the split and the guess from each step's message, for each node that a receiver borders."""
    recorded = defaultdict(list)

    def record(receiver, sender, message):
        if message.tag == SCORE_SUMS:
            recorded[receiver, sender].append(message.payload["sums"][:, :-1])

    fedweave.run(job, overrides={"privacy.cross_edges": "scores"}, observer=record)
    fedweave.run(job, job.parent / "drop")
    for (receiver, sender), messages in recorded.items():
        own, theirs = (
            pd.read_parquet(job.parent / name / "nodes.parquet", columns=["id", "label", "split"])
            .astype({"id": str})
            .set_index("id")
            for name in (receiver, sender)
        )
        edges = pd.read_csv(job.parent / receiver / "edges.csv", dtype=str).to_numpy()
        pairs = np.array(
            [pair for pair in [*edges, *edges[:, ::-1]] if pair[0] in own.index and pair[1] in theirs.index]
        )
        (near_ids, rows), (far_ids, columns) = (np.unique(side.astype(str), return_inverse=True) for side in pairs.T)
        shared = scipy.sparse.coo_array((np.ones(len(rows)), (rows, columns))).toarray()
        solve = np.linalg.pinv(shared)
        predictions = job.parent / "drop" / "parties" / receiver / "predictions.csv"
        own_scores = pd.read_csv(predictions, dtype={"id": str}, index_col="id").filter(like="score_")
        names = [f"{model}step {step}" for model in ("", "student, ") for step in range(1, STEPS + 1)]
        found = {name: (solve @ sums).argmax(1) for name, sums in zip(names, messages, strict=True)}
        yield theirs.loc[far_ids].assign(
            **{"none": (shared.T @ own_scores.loc[near_ids].to_numpy()).argmax(1)}, **found
        )


def redrawn(job, seed):
    """The job with training nodes drawn from those that do not validate."""
    keys = tomlkit.parse(job.read_text())
    nodes = pd.read_parquet(keys["parties"]["all"]["nodes"])
    nodes["split"] = np.where(nodes.split == "val", "val", "test")
    nodes.loc[nodes[nodes.split == "test"].groupby("label").sample(20, random_state=seed).index, "split"] = "train"
    keys["parties"]["all"]["nodes"] = str(job.with_name("redrawn.parquet"))
    nodes.to_parquet(keys["parties"]["all"]["nodes"])
    job.write_text(tomlkit.dumps(keys))
    return job


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--parties", type=int, default=3)
    parser.add_argument("--stored-split", action="store_true")
    options = parser.parse_args()
    accuracies = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(options.seeds):
            job = whole_job("cora", folder)
            job = job if options.stored_split else redrawn(job, seed)
            nodes = pd.concat(guesses(divided(job, options.parties, seed, folder)))
            groups = nodes[nodes.split == "train"], nodes[~nodes.split.isin(["train", "val"])]
            for step in nodes.columns.drop(["label", "split"]):
                accuracies[step].append([100 * balanced_accuracy_score(rows.label, rows[step]) for rows in groups])
    print("| Message | Training nodes | Unseen nodes | Difference |\n|---|---|---|---|")
    for step, values in accuracies.items():
        trained, unseen = np.mean(values, axis=0)
        print(f"| {step} | {trained:.1f} | {unseen:.1f} | {trained - unseen:+.1f} |")


if __name__ == "__main__":
    main()
