"""Torch takes seconds and 200 MiB to load, so a job that trains no network does without it."""

import subprocess
import sys

import kit
import pytest
import views
from few_labels_kit import blobs

_SCRIPT = """
import sys
from pathlib import Path
import pyarrow.csv
import fedweave
from fedweave.cli import app

job = Path(sys.argv[1])
run = job.parent / "run"
commands = [["check", job], ["run", job, "--out", run, *sys.argv[2:]], ["predict", run, job, "--out", f"{run}-again"]]
commands.append(["init", job.parent / "a", job.parent / "b", "--out", job.parent / "found.toml"])
for command in commands:
    assert not app(list(map(str, command)), standalone_mode=False), command
    assert "torch" not in sys.modules, command
if fedweave.load_job(job).task == "classification" and not fedweave.load_job(job).joint:
    rows = pyarrow.csv.read_csv(job.parent / "a" / "table.csv")
    assert len(fedweave.load_predictor(run / "parties/a/model").predict(rows)) == len(rows)
    assert "torch" not in sys.modules
"""


def _without_torch(job, *options):
    command = [sys.executable, "-c", _SCRIPT, str(job), "--set", "training.rounds=2", *options]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr


@pytest.mark.parametrize("options", [[], pytest.param(["--compare"], marks=pytest.mark.slow)])
def test_a_table_job_loads_no_torch(tmp_path, options):
    parties = {name: {"table": blobs(40, 15, 15, seed)} for seed, name in enumerate("ab")}
    keys = {"task": "classification", "parties": parties}
    _without_torch(kit.write_job(tmp_path, keys), *options)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["boosted-trees", "linear"])
def test_a_vertical_job_loads_no_torch(tmp_path, model):
    keys = {"task": "classification", "setting": "vertical", "parties": views.table_views(200)[0], "model": model}
    _without_torch(kit.write_job(tmp_path, keys))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "mode"), [("boosted-trees", "drop"), ("boosted-trees", "sealed"), ("linear", "sealed")]
)
def test_trees_and_linear_models_on_a_graph_load_no_torch(tmp_path, model, mode):
    keys = {"task": "node-classification", "parties": kit.toy().parties(), "model": model}
    keys["privacy"] = {"cross_edges": mode}
    _without_torch(kit.write_job(tmp_path, keys))
