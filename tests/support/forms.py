"""A tiny job for each setting, task and form of data, and the table of what each allows."""

import tempfile
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import get_args

import edge_toys
import graph_kit
import halves
import kit
import rating_kit
import sensors
import views
from detection_kit import three_parties
from features.rows.test_rows import reviews
from few_labels_kit import blobs, pictures

import fedweave
from fedweave.job.job import Job
from fedweave.job.registry import MODELS
from fedweave.runs.resume import why_not_resumed

SETTINGS, TASKS = (get_args(Job.model_fields[key].annotation) for key in ("setting", "task"))
_FOLDER = tempfile.TemporaryDirectory()


def _rows(task, tables, **data):
    parties = {name: {"table": table} for name, table in zip("abc", tables, strict=True)}
    return {"task": task, "parties": parties, "data": data}


def _tables():
    return [blobs(30, 10, 10, seed) for seed in range(3)]


def _texts():
    return [reviews(rows).assign(stars=lambda table: table.review.str.len()) for rows in (30, 40, 50)]


def _pictures(task):
    parties = pictures()["parties"]
    whole = parties["c"]["images"].dropna().query("label != ''")
    parties = {
        name: {"images": whole.drop(columns="split").sample(30, replace=True, random_state=seed).reset_index(drop=True)}
        for seed, name in enumerate("abc")
    }
    for party in parties.values():
        party["images"] = party["images"].drop(columns="id", errors="ignore")
        if task == "regression":
            party["images"]["label"] = party["images"].label.factorize(sort=True)[0] + 0.5
    return {"task": task, "parties": parties}


def _vertical_regression():
    parties, table = views.table_views(200)
    parties["a"]["table"] = table[["id", "split", "p"]].assign(label=table.amount)
    return views.job(parties, "regression")


FORMS = {
    ("horizontal", "node-classification", ""): lambda: kit.job(kit.toy(60).parties()),
    ("horizontal", "node-regression", ""): lambda: kit.job(kit.toy(60).parties(), "node-regression"),
    ("horizontal", "node-clustering", ""): lambda: kit.job(
        kit.toy(240).parties(), "node-clustering", model={"clusters": 3}
    ),
    ("horizontal", "edge-classification", ""): lambda: edge_toys.edge_job(edge_toys.ratings(24, 150).parties()),
    ("horizontal", "link-prediction", ""): lambda: edge_toys.link_job(
        edge_toys.communities(45, 3, inside=0.8).parties()
    ),
    ("horizontal", "graph-classification", ""): lambda: kit.job(graph_kit.ring_parties(15), "graph-classification"),
    ("horizontal", "graph-regression", ""): lambda: kit.job(graph_kit.ring_parties(15), "graph-regression"),
    ("horizontal", "graph-generation", ""): lambda: kit.job(
        graph_kit.ring_parties(10), "graph-generation", model={"max_nodes": 8}
    ),
    ("horizontal", "classification", "table"): lambda: _rows("classification", _tables()),
    ("horizontal", "classification", "text"): lambda: _rows("classification", _texts(), text="review", ignore="stars"),
    ("horizontal", "classification", "pictures"): lambda: _pictures("classification"),
    ("horizontal", "regression", "table"): lambda: _rows("regression", _tables(), label="x0", ignore="label"),
    ("horizontal", "regression", "text"): lambda: _rows("regression", _texts(), text="review", label="stars"),
    ("horizontal", "regression", "pictures"): lambda: _pictures("regression"),
    ("horizontal", "detection", ""): lambda: three_parties(Path(_FOLDER.name), 20),
    ("vertical", "node-classification", ""): lambda: views.job(views.graph_views(3, 45)),
    ("vertical", "node-regression", ""): lambda: views.job(views.graph_views(3, 45), "node-regression"),
    ("vertical", "classification", ""): lambda: views.job(views.table_views(200)[0], "classification"),
    ("vertical", "regression", ""): _vertical_regression,
    ("transfer", "classification", ""): lambda: halves.job(halves.halves(20, 10)[0]),
    ("devices", "rating", "parties"): lambda: rating_kit.job(rating_kit.dealt(rating_kit.ratings(), "abc")),
    ("devices", "rating", "`[devices]`"): lambda: rating_kit.job(rating_kit.ratings()),
    ("devices", "forecasting", "parties"): lambda: sensors.job(*sensors.road(5), [2, 2, 1]),
    ("devices", "forecasting", "`[devices]`"): lambda: sensors.job(*sensors.road(5)),
}


def job(form, model):
    keys = FORMS[form]()
    own = {key: value for key, value in keys.get("model", {}).items() if key != "hidden"}
    return keys | {"model": own | {"name": model}, "training": keys.get("training", {}) | {"rounds": 3}}


def why_not_sent(loaded):
    return list(loaded.spec.unsendable())


@cache
def accepted():
    """By form and model, the job, if its keys are not refused."""
    jobs = {}
    for form in FORMS:
        for model in MODELS:
            try:
                jobs[form, model] = fedweave.load_job(job(form, model))
            except fedweave.InputError as refusal:
                assert "model" in str(refusal), refusal
    return jobs


def table():
    rows = defaultdict(list)
    for (form, model), loaded in accepted().items():
        rows[form, not why_not_resumed(loaded), not why_not_sent(loaded)].append(f"`{model}`")
    alike = defaultdict(list)
    for ((setting, task, data), *flags), models in rows.items():
        answers = ["yes" if flag else "refused" for flag in flags]
        alike[setting, f": {data}" if data else "", ", ".join(models), *answers].append(f"`{task}`")
    lines = ["| Setting | Task | Models | `--resume` | Across machines |", "|---|---|---|---|---|"]
    for (setting, data, *cells), tasks in alike.items():
        lines.append(f"| {' | '.join([setting, ', '.join(tasks) + data, *cells])} |")
    return "\n".join(lines)
