"""A holder and a learner with different columns of few of the same rows."""

import kit
import numpy as np
import pandas as pd

FAST = {"model": {"hidden": 48, "embedding": 12}, "privacy": {"alignment": "matcher"}}


def halves(shared=60, more=60, classes=3, noise=0.7, seed=0):
    """Also gives the whole table. Of the shared rows a quarter are test rows."""
    rng, count = np.random.default_rng(seed), shared + 2 * more
    y = rng.integers(classes, size=count)
    angles = 2 * np.pi * y[:, None] / classes + np.arange(6)
    table = pd.DataFrame(2 * np.cos(angles) + noise * rng.normal(size=(count, 6)), columns=list("pqrstu"))
    table = table.assign(id=[f"r{row:04}" for row in rng.permutation(count)], label=[f"class {one}" for one in y])
    table["split"] = np.where(np.arange(count) % 4, "train", "test")
    holder = table[["id", "label", "split", "p", "q", "r"]][: shared + more].sample(frac=1, random_state=1)
    learner = pd.concat([table[:shared], table[shared + more :]])[["id", "s", "t", "u"]].sample(frac=1, random_state=2)
    return {"a": {"table": holder}, "b": {"table": learner}}, table.set_index("id")


def job(parties, **tables):
    keys = {name: FAST.get(name, {}) | tables.get(name, {}) for name in FAST.keys() | tables.keys()}
    return kit.job(parties, "classification", setting="transfer", **keys)


def under_paillier(parties, **tables):
    return job(parties, **tables | {"privacy": {"sealed": False} | tables.get("privacy", {})})
