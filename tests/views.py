"""Small vertical federations."""

import kit
import numpy as np
import pandas as pd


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
