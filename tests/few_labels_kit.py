import numpy as np
import pandas as pd

from fedweave.features.few_labels.demo import hand_marks


def blobs(labelled, unlabelled, tested, seed, classes=(0, 1, 2)):
    rng = np.random.default_rng(seed)
    y = np.concatenate([np.resize(classes, labelled), rng.integers(3, size=unlabelled + tested)]).astype(int)
    rows = pd.DataFrame(rng.normal(size=(len(y), 12)) + 1.5 * np.kron(np.eye(3), np.ones(4))[y]).add_prefix("x")
    rows["label"] = [f"c{one}" if not labelled <= row < labelled + unlabelled else "" for row, one in enumerate(y)]
    return rows.assign(split=["train"] * (labelled + unlabelled) + ["test"] * tested)


def job(tables, key="table", **keys):
    usual = {"model": {"name": "fedssl"}, "training": {"rounds": 2, "local_steps": 2}}
    parties = {name: {key: table} for name, table in zip("abcd", tables, strict=False)}
    return (
        {"task": "classification", "parties": parties} | keys | {one: usual[one] | keys.get(one, {}) for one in usual}
    )


def mixed(**keys):
    """One party has labels, one has none, and one has both kinds of rows."""
    return job([blobs(6, 0, 30, 0), blobs(0, 90, 30, 1), blobs(6, 60, 30, 2)], **keys)


def pictures(**keys):
    rng = np.random.default_rng(0)
    tables = [hand_marks(*counts, 12, rng).to_pandas() for counts in ((6, 0), (0, 20), (6, 10))]
    return job(tables, "images", **keys | {"model": {"channels": 4, "hidden": 8} | keys.get("model", {})})
