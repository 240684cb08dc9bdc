"""One table as a job of each setting and model. Its features are p, q and r."""

import dealt
import kit
import numpy as np
import pandas as pd

_TREES = {"name": "boosted-trees", "depth": 3, "bins": 8}
_CARD = {"name": "linear", "scorecard": True, "bins": 6}
_PLAIN = {"sealed": False}
_ALONG_EDGES = {"cross_edges": "sealed"}

CASES = {
    "trees": ("rows", _TREES, _PLAIN),
    "trees on shares": ("rows", _TREES, {}),
    "linear": ("rows", {"name": "linear"}, {}),
    "mlp": ("rows", {"name": "mlp", "hidden": 8}, {}),
    "fedssl": ("rows", {"name": "fedssl", "hidden": 8}, {}),
    "node trees": ("nodes", _TREES, _PLAIN),
    "node trees on shares": ("nodes", _TREES, {"cross_edges": "drop"}),
    "sage": ("nodes", {"name": "sage", "hidden": 8}, {"cross_edges": "drop"}),
    "exact sage": ("nodes", {"name": "sage", "hidden": 8}, {"cross_edges": "exact"}),
    "sage with scores": ("nodes", {"name": "sage", "hidden": 8}, {"cross_edges": "scores"}),
    "nodeformer": ("nodes", {"name": "nodeformer", "hidden": 8}, {"cross_edges": "drop"}),
    "trees along edges": ("nodes", _TREES | {"bins": 4}, _ALONG_EDGES),
    "linear along edges": ("nodes", {"name": "linear"}, _ALONG_EDGES),
    "vertical trees": ("columns", _TREES, {}),
    "vertical linear": ("columns", {"name": "linear"}, {}),
    "scorecard": ("columns", _CARD, {}),
    "paillier trees": ("columns", _TREES, _PLAIN),
    "paillier linear": ("columns", {"name": "linear"}, _PLAIN),
    "paillier scorecard": ("columns", _CARD, _PLAIN),
    "split network": ("columns", {"name": "mlp", "hidden": 8}, {}),
    "vertical node trees": ("views", _TREES, {}),
    "vertical node linear": ("views", {"name": "linear"}, {}),
    "vfgnn": ("views", {"name": "vfgnn", "hidden": 8}, {}),
}


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    found = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("pqr"))
    split = rng.choice(["train", "val", "test"], rows, p=[0.6, 0.2, 0.2])
    return found.assign(id=[f"r{number:05}" for number in range(rows)], split=split)


def _parties(form, rows):
    if form == "rows":
        return dealt.job(rows)["parties"]
    ends = np.random.default_rng(1).choice(rows.id, (2, len(rows) // 2))
    edges = pd.DataFrame({"src": ends[0], "dst": ends[1]}).query("src != dst")
    if form == "nodes":
        return kit.Toy(rows, edges, np.array(list("abc"))[np.arange(len(rows)) % 3]).parties()
    columns = {"a": rows.drop(columns=["q", "r"]), "b": rows[["id", "q"]], "c": rows[["id", "r"]]}
    if form == "columns":
        return {name: {"table": own} for name, own in columns.items()}
    return {name: {"nodes": own, "edges": edges[place::3]} for place, (name, own) in enumerate(columns.items())}


def job(case, rows, task="classification", **data):
    form, model, privacy = CASES[case]
    steps = {"boosted-trees": {"rounds": 4, "learning_rate": 0.5}, "linear": {"rounds": 12}}
    return {
        "task": f"node-{task}" if form in ("nodes", "views") else task,
        "setting": "vertical" if form in ("columns", "views") else "horizontal",
        "parties": _parties(form, rows),
        "data": data,
        "model": model,
        "privacy": privacy,
        "training": steps.get(model["name"], {"rounds": 30, "learning_rate": 0.03}),
    }


def outputs(folder, ids):
    """The scores of class 1, or the predicted numbers."""
    found = kit.predictions(folder).loc[ids]
    return found["score_1" if "score_1" in found else "prediction"].to_numpy(float)
