"""Small federations for tests."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import tomlkit

COMMAND = str(Path(sys.executable).with_name("fedweave"))


@dataclass
class Toy:
    """A graph whose features and edges both tell something of the label, and the party of each node."""

    nodes: pd.DataFrame
    edges: pd.DataFrame
    owner: np.ndarray

    def parties(self):
        """Each party's tables. An edge between two parties is listed by both."""
        tables = {}
        for name in sorted(set(self.owner)):
            nodes = self.nodes[self.owner == name].reset_index(drop=True)
            edges = self.edges[self.edges.src.isin(nodes.id) | self.edges.dst.isin(nodes.id)].reset_index(drop=True)
            tables[str(name)] = {"nodes": nodes, "edges": edges}
        return tables


def toy(nodes=180, parties=3, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    label = rng.integers(classes, size=nodes)
    ids = np.array([f"n{number}" for number in range(nodes)])
    features = rng.normal(size=(nodes, 4)) + rng.normal(size=(classes, 4))[label] * 0.7
    table = pd.DataFrame({"id": ids, "label": label, "split": rng.choice(["train", "val", "test"], nodes)})
    table[["x0", "x1", "x2", "x3"]] = features
    source, target = rng.integers(nodes, size=(2, nodes * 8))
    kept = (source != target) & ((label[source] == label[target]) | (rng.random(len(source)) < 0.1))
    edges = pd.DataFrame({"src": ids[source[kept]], "dst": ids[target[kept]]})
    return Toy(table, edges, np.array(list("abcdefghijklmnopqrst"))[rng.permutation(nodes) % parties])


def job(parties, task="node-classification", **tables):
    """A job's keys, with few rounds and a narrow model unless `tables` says otherwise."""
    small = {"training": {"rounds": 10, "device": "cpu"}, "model": {"hidden": 8}}
    return {"task": task, "parties": parties, **tables} | {key: small[key] | tables.get(key, {}) for key in small}


def write_job(folder, keys):
    """Save a job's data frames as CSV files in a folder for each party, and the job beside them."""
    parties = {}
    for name, party in keys["parties"].items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        parties[name] = dict(party)
        for key, table in party.items():
            if isinstance(table, pd.DataFrame):
                table.to_csv(folder / name / f"{key}.csv", index=False)
                parties[name][key] = f"{name}/{key}.csv"
    (folder / "job.toml").write_text(tomlkit.dumps(keys | {"parties": parties}), encoding="utf-8")
    return folder / "job.toml"


def predictions(folder):
    """All parties' predictions under a folder, by id, with ids and classes as text."""
    text = dict.fromkeys(["id", "split", "prediction"], str)
    paths = sorted(Path(folder).glob("parties/*/predictions.csv"))
    frames = [pd.read_csv(path, dtype=text, keep_default_na=False) for path in paths]
    return pd.concat(frames).set_index("id").sort_index()


def scores(folder):
    return predictions(folder).filter(like="score_").to_numpy()


def result(folder):
    return json.loads((Path(folder) / "result.json").read_text(encoding="utf-8"))


def command(*arguments, cwd=None):
    """Run the installed `fedweave`."""
    return subprocess.run([COMMAND, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=300)
