"""Stores a small run of each kind for this version. Once it is released, its folder never changes.

cd tests && python -m stored.write
"""

import shutil
from pathlib import Path

import pandas as pd
import tomlkit
from PIL import Image
from support import forms

import fedweave

KINDS = {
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
    if "devices" in keys:
        keys["devices"] = saved(keys["devices"], home / "data", home)
    else:
        keys["parties"] = {party: saved(own, home / party, home) for party, own in keys["parties"].items()}
    narrow = {} if model in ("linear", "boosted-trees", "yolo") else {"model.hidden": 4}
    for path, value in (narrow | MORE.get(name, {})).items():
        table, key = path.split(".")
        keys[table] = keys.get(table, {}) | {key: value}
    (home / "job.toml").write_text(tomlkit.dumps(keys), encoding="utf-8")
    fedweave.run(home / "job.toml", home / "run")
    result = home / "run" / "result.json"  # Its warnings name files.
    result.write_text(result.read_text(encoding="utf-8").replace(f"{home}/", ""), encoding="utf-8")
    (home / "run" / "report.html").unlink()


if __name__ == "__main__":
    for kind in KINDS:
        write(kind, Path(__file__).parent.resolve() / fedweave.__version__ / kind)
