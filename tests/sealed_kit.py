"""Small sealed jobs."""

import kit
import numpy as np
import pandas as pd

import fedweave

FIVE_KINDS = {"sealed", "schema", "totals", "overlap", "results"}


def job(parties, name="boosted-trees", task="node-classification", rounds=3, **tables):
    small = {
        "model": {"name": name} | ({"depth": 3, "bins": 4} if name == "boosted-trees" else {}),
        "training": {"rounds": rounds},
        "privacy": {"cross_edges": "sealed"},
    }
    return {"task": task, "parties": parties, **tables} | {key: small[key] | tables.get(key, {}) for key in small}


def kinds(result):
    """In the ledgers of all roles."""
    ledgers = [*result.parties.values(), result.coordinator]
    return {entry.kind for ledger in ledgers for entry in ledger.disclosed}


def outputs(folder):
    """The scores, or the predicted numbers."""
    table = kit.predictions(folder)
    scores = table.filter(like="score")
    return scores if len(scores.columns) else table[["prediction"]].astype(float)


def on_whole_graph(run, keys, whole, out):
    """The run's model, applied in the clear by one party that holds all."""
    fedweave.predict(run, keys | {"parties": {"a": whole}}, out, allow_local=True)
    return outputs(out)


def rings(nodes=600, parties=3, seed=0):
    """A label that shows only in the `risk` of a node's neighbours, nearly all of which are at other parties."""
    rng = np.random.default_rng(seed)
    ids = np.array([f"n{number}" for number in range(nodes)])
    owner = np.arange(nodes) % parties
    source = np.repeat(np.arange(nodes), 2)
    target = (source + parties * rng.integers(nodes // parties, size=len(source)) + 1) % nodes
    risk = rng.normal(size=nodes)
    around = np.bincount(source, risk[target], nodes) + np.bincount(target, risk[source], nodes)
    table = pd.DataFrame({"id": ids, "label": (around > 0).astype(int), "risk": risk, "noise": rng.normal(size=nodes)})
    table["split"] = rng.choice(["train", "val", "test"], nodes, p=[0.5, 0.2, 0.3])
    edges = pd.DataFrame({"src": ids[source], "dst": ids[target]})
    return kit.Toy(table, edges, np.array(list("abcdefghij"))[owner])
