"""The monthly round: `init` finds the moments, `predict` scores one, and the tutorial's commands run."""

import json
import re
import shlex
from pathlib import Path

import kit
import numpy as np
import pandas as pd
import pytest
import tomlkit
from moments_kit import KEYS, MONTHS, PERIODS, bank, by_row
from sklearn.metrics import roc_auc_score

import fedweave
import fedweave.cli
from fedweave.errors import InputError
from fedweave.features.sealed import demo

BANK = bank(accounts=60)
TUTORIAL = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text(encoding="utf-8")
GUESSED = {"id": "id", "as_of": "month", "val_from": MONTHS[3], "test_from": MONTHS[4]}
OF_EDGES = {"time": "date", "window": "28d"}


def guessed(parties, folder):
    kit.write_job(folder, {"parties": parties})
    notes = fedweave.init([folder / name for name in parties], folder / "guessed.toml")
    return tomlkit.parse((folder / "guessed.toml").read_text(encoding="utf-8")), notes


@pytest.mark.parametrize(
    ("parties", "task", "keys"),
    [
        pytest.param(BANK.parties(), "node-classification", GUESSED | OF_EDGES, marks=pytest.mark.slow),
        (BANK.parties(snapshots=True), "node-classification", GUESSED | OF_EDGES),
        (BANK.tables(), "classification", GUESSED),
    ],
)
def test_init_finds_the_moments_the_window_and_the_periods(parties, task, keys, tmp_path):
    job, _ = guessed(parties, tmp_path)
    assert job["task"] == task
    assert {key: job["data"].get(key) for key in keys} == keys
    counts = fedweave.check(tmp_path / "guessed.toml").counts["a"]
    assert (counts.train, counts.val, counts.test) == (90, 30, 30)


def test_init_takes_no_other_date_for_a_moment_but_says_that_one_could_be_named(tmp_path):
    rows = BANK.tables()["a"]["table"].query("month == @MONTHS[0]").drop(columns="month")
    job, notes = guessed({"a": {"table": rows}}, tmp_path)
    assert "as_of" not in job["data"]
    assert any("'last_login'" in note and "data.as_of" in note for note in notes)


def _job(form):
    keys = {"model": {"name": "boosted-trees"}, "training": {"rounds": 3}}
    if form == "table":
        return keys | {"task": "classification", "parties": BANK.tables(), "data": PERIODS}
    return keys | {"task": "node-classification", "parties": BANK.parties(snapshots=form == "snapshots"), "data": KEYS}


@pytest.mark.parametrize(
    "form", ["table", *(pytest.param(one, marks=pytest.mark.slow) for one in ("labels", "snapshots"))]
)
def test_predict_scores_every_id_at_one_moment_and_measures_only_that_moments_labels(form, tmp_path):
    keys = _job(form)
    fedweave.run(keys, tmp_path / "run")
    found = fedweave.predict(tmp_path / "run", keys, tmp_path / "known", overrides={"data.score_at": MONTHS[4]})
    known = by_row(tmp_path / "known")
    assert known.index.tolist() == [(name, MONTHS[4]) for name in BANK.accounts.id]
    np.testing.assert_allclose(known.score_1, by_row(tmp_path / "run").score_1[known.index], atol=1e-6)
    own = BANK.reviews.merge(BANK.accounts).query("bank == 'a' and month == @MONTHS[4]")
    expected = roc_auc_score(own.label, known.score_1.droplevel("as_of")[own.id])
    assert found.parties["a"].measured.metrics["auc"] == pytest.approx(expected)

    found = fedweave.predict(tmp_path / "run", keys, tmp_path / "later", overrides={"data.score_at": "2024-06-03"})
    assert by_row(tmp_path / "later").index.tolist() == [(name, "2024-06-03") for name in BANK.accounts.id]
    assert found.parties["a"].measured is None
    assert not [text for text in found.warnings if "label" in text]


def test_training_refuses_a_moment_to_score():
    with pytest.raises(InputError, match="for `fedweave predict` alone"):
        fedweave.check(fedweave.load_job(_job("table"), {"data.score_at": MONTHS[4]}))


@pytest.mark.slow
def test_the_tutorial_ends_in_a_monthly_queue_of_mules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in "".join(re.findall(r"^```sh\n(.*?)^```", TUTORIAL, re.MULTILINE | re.DOTALL)).splitlines():
        _, *words = shlex.split(line)
        short = {"demo": ["--set", "training.rounds=1"], "run": ["--set", "training.rounds=8"]}.get(words[0], [])
        assert not fedweave.cli.app([*words, *short], standalone_mode=False)

    shown = tomlkit.parse(re.search(r"^```toml\n(.*?)^```", TUTORIAL, re.MULTILINE | re.DOTALL)[1])
    written = tomlkit.parse(Path("job.toml").read_text(encoding="utf-8"))
    assert all(written[table][key] == value for table in shown for key, value in shown[table].items())
    for name, tables in demo.monthly_exports(300, 0).items():
        june = pd.read_csv(f"june/parties/{name}/alerts.csv")
        assert june["rank"].tolist() == list(range(1, 16))
        assert set(june.as_of) == {"2024-06-01"}
        assert june.reason_1.notna().all()
        reviews = tables["labels"].to_pandas().astype(str).query("month == '2024-05-01'").set_index("id")
        assert (reviews.label[pd.read_csv(f"may/parties/{name}/alerts.csv").id] == "mule").mean() > 0.6
        assert (
            json.loads(Path("may/predicted.json").read_text(encoding="utf-8"))["parties"][name]["measured"]["rows"]
            == 300
        )
