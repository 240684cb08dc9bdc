"""Records what small seeded jobs of every kind give, to show that a change of structure changes no behaviour.

From `tests/`: `python -m support.behaviour before.json` writes the record, and the same command with `--compare`
lists what differs from it. Further words choose the jobs whose names hold one of them.
"""

import argparse
import json
import math
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import small_keys
from federation.kinds import small_jobs
from support import forms

import fedweave

_STOPPING = {"training.rounds": 14, "training.patience": 2}
_STEEP = _STOPPING | {"training.learning_rate": 0.2}
_NODES = ("horizontal", "node-classification", "")
_TABLE = ("horizontal", "classification", "table")
_FURTHER = {
    "scores": (_NODES, "gcn", {"privacy.cross_edges": "scores"}),
    "exact": (_NODES, "gcn", _STEEP | {"privacy.cross_edges": "exact"}),
    "stopping": (_NODES, "gcn", _STEEP),
    "stopping among peers": (_NODES, "gcn", _STEEP | {"topology": "peers"}),
    "stopping gossip": (_NODES, "gcn", _STEEP | {"topology": "peers", "training.peer_graph": [["a", "b"], ["b", "c"]]}),
    "stopping fedbuff": (_TABLE, "mlp", _STEEP | {"training.strategy": "fedbuff"}),
    "stopping trees": (_TABLE, "boosted-trees", _STEEP),
    "stopping split network": (("vertical", "classification", ""), "mlp", _STEEP),
    "stopping vertical trees": (("vertical", "classification", ""), "boosted-trees", _STEEP | {"model.own_trees": 3}),
    "stopping rating": (("devices", "rating", "parties"), "fedgnn", _STOPPING),
    "stopping forecasting": (("devices", "forecasting", "parties"), "gru", _STEEP),
}


def jobs():
    """By name, a function that gives the job's keys, and overrides."""
    found = {name: (job.keys, {}) for name, job in small_jobs().items() if not job.has_noise}
    found |= {name: (partial(forms.job, form, model), keys) for name, (form, model, keys) in _FURTHER.items()}
    seen = set()
    for form, model in forms.accepted():
        if not {form, (form[0], model)} <= seen:
            found[" ".join([*form, model]).replace("`", "")] = (partial(forms.job, form, model), {})
        seen |= {form, (form[0], model)}
    return found


def _flat(value, path):
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in items:
            if key not in ("seconds", "version", "bytes", "bytes_sent"):
                yield from _flat(item, f"{path}/{key}")
    else:
        yield path, value


def record(keys, overrides):
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        aligns = keys.get("setting") in ("vertical", "transfer")
        if aligns:
            small_keys.use(patch)
        folder = Path(scratch)
        fedweave.run(keys, folder / "run", compare=True, overrides=overrides)
        fedweave.predict(folder / "run", keys, folder / "scores", overrides=overrides)
        files = {
            path: json.loads(path.read_bytes())
            for path in (folder / "run/result.json", folder / "scores/predicted.json")
        }
        files |= {path: pd.read_csv(path).head(40).to_dict("list") for path in folder.rglob("*.csv")}
        found = _flat({str(path.relative_to(folder)): content for path, content in files.items()}, "")
        # The version of a model whose parties share no weight is a random name.
        return {path: value for path, value in found if not (aligns and path.endswith("model_version"))}


def _same(before, after):
    if isinstance(before, float) and isinstance(after, float):
        return math.isclose(before, after, rel_tol=1e-6, abs_tol=1e-9) or (math.isnan(before) and math.isnan(after))
    return before == after


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("record", type=Path)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--compare", action="store_true")
    arguments = parser.parse_args()
    os.environ["FEDWEAVE_SECRET_FILE"] = str(Path(__file__).parents[1] / "known_secret.json")
    records = json.loads(arguments.record.read_bytes()) if arguments.record.exists() else {}
    differ = False
    for name, (keys, overrides) in jobs().items():
        if arguments.words and not any(word in name for word in arguments.words):
            continue
        after = record(keys(), overrides)
        before = records.get(name, {}) if arguments.compare else after
        changed = [path for path in before | after if not _same(before.get(path), after.get(path))]
        print(name, *(f"\n  {path}: {before.get(path)!r} -> {after.get(path)!r}" for path in changed[:4]), flush=True)
        differ |= bool(changed)
        if not arguments.compare:
            records[name] = after
            arguments.record.write_text(json.dumps(records), encoding="utf-8")
    sys.exit(differ)


if __name__ == "__main__":
    main()
