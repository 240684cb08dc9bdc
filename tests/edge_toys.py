"""Small graphs for the edge tasks."""

from pathlib import Path

import kit
import numpy as np
import pandas as pd


def ratings(nodes=60, edges=700, seed=0):
    """Each node is a rogue or not, and a rating of a rogue is mostly 0. No column of an edge tells."""
    rng = np.random.default_rng(seed)
    ids, rogue = np.array([f"n{number}" for number in range(nodes)]), rng.random(nodes) < 0.35
    source, target = np.divmod(rng.choice(nodes**2, edges, replace=False), nodes)
    table = pd.DataFrame({"src": ids[source], "dst": ids[target], "amount": rng.gamma(2, size=edges).round(3)})
    table["label"] = (rogue[target] == (rng.random(edges) < 0.05)).astype(int)
    table["day"] = np.arange(edges)
    owner = np.array(list("abc"))[np.arange(nodes) % 3]
    return kit.Toy(pd.DataFrame({"id": ids}), table[source != target].reset_index(drop=True), owner)


def communities(nodes=90, groups=6, seed=0, inside=0.45, outside=0.004):
    """Links within groups, of which the features tell."""
    rng = np.random.default_rng(seed)
    ids, group = np.array([f"n{number}" for number in range(nodes)]), np.arange(nodes) % groups
    table = pd.DataFrame(rng.normal(size=(groups, 6))[group] + 0.3 * rng.normal(size=(nodes, 6))).add_prefix("x")
    chance = np.where(group[:, None] == group, inside, outside)
    source, target = rng.permutation(np.argwhere(np.triu(rng.random((nodes, nodes)) < chance, 1))).T
    edges = pd.DataFrame({"src": ids[source], "dst": ids[target]})
    return kit.Toy(table.assign(id=ids), edges, np.array(list("abc"))[rng.permutation(nodes) % 3])


def triples(entities=60, seed=0):
    """Six clans; one `knows` one's own, and `serves` the next."""
    rng = np.random.default_rng(seed)
    rows = [
        (f"e{head}", relation, f"e{tail}")
        for relation, step in (("knows", 0), ("serves", 1))
        for head in range(entities)
        for tail in range(entities)
        if head != tail and (tail - head) % 6 == step and rng.random() < 0.5
    ]
    return pd.DataFrame(rows, columns=["src", "relation", "dst"]).sample(frac=1, random_state=seed, ignore_index=True)


def edge_job(parties, data=None, **tables):
    return kit.job(parties, "edge-classification", data={"directed": True} | (data or {}), **tables)


def link_job(parties, **tables):
    return kit.job(parties, "link-prediction", **tables)


def read(folder, file="predictions.csv"):
    """All parties' rows of one file, with a column for the party."""
    text = dict.fromkeys(["src", "dst", "split"], str)
    paths = sorted(Path(folder).glob(f"parties/*/{file}"))
    frames = [pd.read_csv(path, dtype=text).assign(party=path.parent.name) for path in paths]
    return pd.concat(frames, ignore_index=True).fillna({"split": ""} if "split" in frames[0] else {})
