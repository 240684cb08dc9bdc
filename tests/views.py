"""Small vertical federations, and the plaintext twin of the secret-shared layer."""

import kit
import numpy as np
import pandas as pd

from fedweave.comm.disclosure import Kind
from fedweave.features.split_network import joint, provider, server


def graph_views(count=3, nodes=120, classes=3):
    """Party "a" has the labels. Columns and edges are dealt out, and each party has its own order of rows."""
    toy, views = kit.toy(nodes, classes=classes), {}
    for index, name in enumerate("abcd"[:count]):
        columns = ["id", *["label", "split"] * (index == 0), *["x0", "x1", "x2", "x3"][index::count]]
        rows = toy.nodes[columns].sample(frac=1, random_state=index)
        views[name] = {"nodes": rows, "edges": toy.edges[index::count]}
    return views


def table_views(rows=300, seed=0, share=0.3):
    """The label needs all three parties' columns, and least of all those of "a", which holds it."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 5)), columns=list("pqrst")).assign(id=[f"r{n:05}" for n in range(rows)])
    signal = 0.2 * table.p + table.q - table.r + table.s + 0.3 * rng.normal(size=rows)
    table = table.assign(label=(signal > signal.quantile(1 - share)).astype(int), amount=signal)
    table["split"] = rng.choice(["train", "val", "test"], rows, p=[0.6, 0.2, 0.2])
    columns = {"a": ["label", "split", "p"], "b": ["q", "r"], "c": ["s", "t"]}
    views = {name: table[["id", *own]].sample(frac=1, random_state=len(own)) for name, own in columns.items()}
    return {name: {"table": view} for name, view in views.items()}, table


def job(parties, task="node-classification", **tables):
    return kit.job(parties, task, setting="vertical", **tables)


class NoDealer:
    def __init__(self, *arguments):
        self.forward = self.backward = lambda rows: None


class PlainLayer:
    """`JointLayer` in floats and in the clear: every member has all features and the whole of W."""

    def __init__(self, link, widths, x, hidden):
        self._link, self._members = link, list(widths)
        blocks = self._gathered(np.asarray(x.toarray() if hasattr(x, "toarray") else x, float)[:, : widths[link.name]])
        self._x = np.hstack(blocks)
        self.share = sum(self._gathered(joint.secret_weights((self._x.shape[1], hidden), len(widths)))).view(np.uint64)

    def _gathered(self, own):
        for other in set(self._members) - {self._link.name}:
            self._link.send(other, Kind.EMBEDDINGS, "plain", {"values": own})
        return [own if name == self._link.name else self._link.recv(name, "plain")["values"] for name in self._members]

    def forward(self, rows):
        return self._x[rows] @ self.share.view(float)

    def step(self, rows, change, kept):
        self.share = (kept * self.share.view(float) - self._x[rows].T @ sum(self._gathered(change))).view(np.uint64)


def same_start(patch):
    """Every member's term of the initial W is then the same in every run. `patch` is like `setattr`."""

    def weights(shape, members):
        return np.random.default_rng(0).normal(size=shape) * np.sqrt(2 / sum(shape)) / members

    patch(joint, "secret_weights", weights)


def in_the_clear(patch):
    patch(provider, "JointLayer", PlainLayer)
    patch(server, "Dealer", NoDealer)


def credit_job(rows=300, label="label", count=3, messy=False, task="classification"):
    """`messy` adds gaps, a category and a row that only the holder has."""
    table = table_views(rows)[1]
    table["grade"] = np.digitize(table.amount, [-1, 1])
    table["q"] += table.s / 2 + table.p / 2
    columns = {"a": ["split", "p"], "b": ["q", "r"], "c": ["s", "t"]}
    if messy:
        table["t"] = np.array(["low", "mid", "high"])[np.digitize(table.s + table.t, [-0.5, 0.5])]
        table.loc[table.index % 7 == 0, "r"] = np.nan
    if count == 2:
        columns["b"] += columns.pop("c")
    parties = {name: {"table": table[["id", *own]].sample(frac=1, random_state=1)} for name, own in columns.items()}
    parties["a"]["table"]["label"] = table[label]
    parties["b"]["table"] = parties["b"]["table"][int(messy) :]
    return {"task": task, "setting": "vertical", "parties": parties, "model": {"name": "linear"}}, table
