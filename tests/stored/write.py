"""Stores a small run of each kind for this version. Once it is released, its folder never changes.

cd tests && python -m stored.write [KIND...]
"""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

import graph_kit
import pandas as pd
import tomlkit
from PIL import Image
from support import forms

import fedweave
from fedweave.runs.resume import why_not_resumed

KINDS = {
    "nodes": ("horizontal", "node-classification", "", "gcn"),
    "scores": ("horizontal", "node-classification", "", "gcn"),
    "own-module": ("horizontal", "classification", "table", "stored.modules:normalised"),
    "molecules": ("horizontal", "graph-classification", "", "gin"),
    "nodeformer": ("horizontal", "node-regression", "", "nodeformer"),
    "clustering": ("horizontal", "node-clustering", "", "gcn"),
    "edges": ("horizontal", "edge-classification", "", "sage"),
    "links": ("horizontal", "link-prediction", "", "gcn"),
    "graphs": ("horizontal", "graph-classification", "", "gin"),
    "generation": ("horizontal", "graph-generation", "", "mlp"),
    "private-table": ("horizontal", "classification", "table", "mlp"),
    "trees": ("horizontal", "regression", "table", "boosted-trees"),
    "few-labels": ("horizontal", "classification", "table", "fedssl"),
    "text": ("horizontal", "classification", "text", "linear"),
    "pictures": ("horizontal", "classification", "pictures", "cnn"),
    "detection": ("horizontal", "detection", "", "yolo"),
    "vertical": ("vertical", "node-classification", "", "vfgnn"),
    "encrypted-linear": ("vertical", "classification", "", "linear"),
    "encrypted-trees": ("vertical", "regression", "", "boosted-trees"),
    "transfer": ("transfer", "classification", "", "mlp"),
    "rating": ("devices", "rating", "`[devices]`", "fedgnn"),
    "forecasting": ("devices", "forecasting", "parties", "gru"),
}
MORE = {
    "nodes": {"training.dtype": "float64"},
    "scores": {"training.dtype": "float64", "privacy.cross_edges": "scores", "privacy.folds": 2},
    "molecules": {"model.fingerprint": 16},
    "private-table": {"privacy.epsilon": 8},
    "text": {"model.buckets": 64},
    "pictures": {"model.channels": 2},
    "detection": {"model.channels": 1, "model.image_size": 32},
    "transfer": {"model.embedding": 4},
}


def saved(tables, folder, home):
    """The party's keys, with its files under `folder`."""
    folder.mkdir(parents=True)
    keys = dict(tables)
    for key, source in tables.items():
        if isinstance(source, pd.DataFrame):
            path = folder / f"{key}.{'parquet' if key == 'images' else 'csv'}"
            source.to_parquet(path, index=False) if key == "images" else source.round(3).to_csv(path, index=False)
        else:
            path = folder / key
            path.mkdir()
            for file in sorted(Path(source).iterdir())[:6]:
                Image.open(file).quantize(4).save(path / file.name) if key == "images" else shutil.copy(file, path)
        keys[key] = path.relative_to(home).as_posix()
    return keys


def write(name, home):
    *form, model = KINDS[name]
    keys = forms.job(tuple(form), model)
    if name == "molecules":
        keys["parties"] = graph_kit.molecule_parties(table=graph_kit.molecules()[:60])
    if "devices" in keys:
        keys["devices"] = saved(keys["devices"], home / "data", home)
    else:
        keys["parties"] = {party: saved(own, home / party, home) for party, own in keys["parties"].items()}
    narrow = {} if model in ("linear", "boosted-trees", "yolo") or ":" in model else {"model.hidden": 4}
    for path, value in (narrow | MORE.get(name, {})).items():
        table, key = path.split(".")
        keys[table] = keys.get(table, {}) | {key: value}
    (home / "job.toml").write_text(tomlkit.dumps(keys), encoding="utf-8")
    fedweave.run(home / "job.toml", home / "run")
    result = home / "run" / "result.json"  # Its warnings name files.
    result.write_text(result.read_text(encoding="utf-8").replace(f"{home}/", ""), encoding="utf-8")
    (home / "run" / "report.html").unlink()


def stop_in_round_two(title, done, total):
    if title != "reading" and (done, total) == (2, 3):
        raise KeyboardInterrupt


def write_stopped(home):
    if not why_not_resumed(fedweave.load_job(home / "job.toml")):
        with suppress(KeyboardInterrupt):
            fedweave.run(home / "job.toml", home / "stopped", progress=stop_in_round_two)


if __name__ == "__main__":
    for kind in sys.argv[1:] or KINDS:
        home = Path(__file__).parent.resolve() / fedweave.__version__ / kind
        if not home.exists():
            write(kind, home)
        if not (home / "stopped").exists():
            write_stopped(home)
