"""What the tests of `explain` share."""

import kit
import numpy as np
import pandas as pd

import fedweave

TOY = kit.toy(90)
NODE = TOY.nodes.id[TOY.owner == "a"].iloc[0]


def trained(folder, task="node-classification", parties=None, **tables):
    keys = kit.job(parties or TOY.parties(), task, training={"rounds": 5, "dtype": "float64"}, **tables)
    fedweave.run(keys, folder / "run")
    return keys


def predicted_from(folder, keys, **tables):
    """Party a's predictions, with some of its tables replaced."""
    alone = keys | {"parties": {"a": keys["parties"]["a"] | tables}}
    fedweave.predict(folder / "run", alone, folder / "again", overwrite=True, allow_local=True)
    return pd.read_csv(folder / "again" / "parties" / "a" / "predictions.csv")


def between(edges, reason):
    return edges[["src", "dst"]].isin([reason.src, reason.dst]).all(axis=1)


def values(folder, keys, **question):
    fedweave.run(keys, folder / "run")
    found = fedweave.explain(folder / "run", keys, party="a", top=100, **question)
    return {(one.of, one.feature): one for one in found.features}


def amounts(count):
    return np.random.default_rng(0).lognormal(6, 1, count).round()
