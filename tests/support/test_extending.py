"""The walk-through of docs/extending.md, installed in a copy of the package."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import kit
import numpy as np
import pandas as pd
import pytest

import fedweave
from fedweave.testing import made_up_job

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"
SCRIPT = """
import sys
from pathlib import Path

import fedweave

site, *jobs = map(Path, sys.argv[1:])
assert Path(fedweave.__file__).is_relative_to(site)
for job in jobs:
    fedweave.check(job)
    fedweave.run(job, job.parent / "run", compare=True)
    fedweave.predict(job.parent / "run", job, job.parent / "scores")
"""


def blocks(language):
    """The first line's comment, and the code below it."""
    page = PAGE.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n# ([^\n]+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)


def install(package):
    for name, code in blocks("python"):
        path = package / name
        assert not path.exists(), name
        path.parent.mkdir(exist_ok=True)
        path.write_text(code, encoding="utf-8")
    for place, added in blocks("diff"):
        name, table = place.split(", at the end of ")
        (line,) = added.removeprefix("+").splitlines(keepends=True)
        source = (package / name).read_text(encoding="utf-8")
        end = re.search(rf"^{table} = .*?^(?=[)}}])", source, re.MULTILINE | re.DOTALL).end()
        (package / name).write_text(source[:end] + line + source[end:], encoding="utf-8")


def claims(seed):
    rng = np.random.default_rng(seed)
    risk = rng.normal(size=200)
    return {"table": pd.DataFrame({"risk": risk, "label": rng.poisson(np.exp(0.5 + 0.7 * risk))})}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has a folder for each addition, with its run and its later scores."""
    folder = tmp_path_factory.mktemp("extending")
    site = folder / "site"
    install(shutil.copytree(Path(fedweave.__file__).parent, site / "fedweave"))
    training = {"rounds": 30}
    parties = {name: claims(seed) for seed, name in enumerate("abc")}
    jobs = [
        kit.write_job(folder / "counts", {"task": "counts", "parties": parties, "training": training}),
        made_up_job(folder / "gated", "classification", model={"name": "gated"}, training=training),
        made_up_job(
            folder / "max-sage", "node-classification", graph=True, model={"name": "max-sage"}, training=training
        ),
        made_up_job(folder / "fedavgm", "classification", training={"rounds": 10, "strategy": "fedavgm"}),
    ]
    command = [sys.executable, "-c", SCRIPT, site, *jobs]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.mark.xdist_group("extending")
def test_the_new_task_learns_the_rates(folder):
    predicted = pd.read_csv(folder / "counts" / "scores" / "parties" / "a" / "predictions.csv").prediction
    rates = np.exp(0.5 + 0.7 * claims(0)["table"].risk)
    assert (predicted > 0).all()
    assert np.abs(predicted - rates).mean() < np.abs(rates.mean() - rates).mean() / 3


@pytest.mark.xdist_group("extending")
@pytest.mark.parametrize("name", ["gated", "max-sage", "fedavgm"])
def test_a_new_model_or_strategy_learns(folder, name):
    result = kit.result(folder / name / "run")
    assert name in (result["settings"]["model"]["name"], result["settings"]["training"]["strategy"])
    assert result["test"]["federated"]["auc"] > 0.8
