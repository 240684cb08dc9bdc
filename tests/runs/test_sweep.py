"""A grid of runs: its figures, its choice, and what an interruption leaves."""

import json

import dealt
import kit
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import fedweave
from fedweave import InputError
from fedweave.cli import app
from fedweave.cli.sweep import parse_grid

RATE = "training.learning_rate"


def small(rows=None, **tables):
    tables["training"] = {"rounds": 3, "optimizer": "sgd"} | tables.get("training", {})
    return dealt.job(dealt.table(150) if rows is None else rows, model={"hidden": 4}, **tables)


def test_the_command_exports_means_and_spreads_and_test_rows_never_choose(tmp_path):
    rows = dealt.table(150)
    rows.loc[rows.split == "test", "label"] ^= 1  # So the better a setting is, the worse its test figure.
    job, out = kit.write_job(tmp_path, small(rows)), tmp_path / "out"
    done = CliRunner().invoke(app, ["sweep", str(job), "--out", str(out), "--grid", f"{RATE}=1e-4,2", "--seeds", "2"])
    assert f"Best on validation rows: {RATE}=2." in done.output
    found, means = json.loads((out / "sweep.json").read_text()), pd.read_csv(out / "sweep.csv")
    assert (found["format"], found["selected"], means.selected.tolist()) == (1, 1, [False, True])
    assert means["test auc mean"][1] < means["test auc mean"][0]

    results = [kit.result(out / run["folder"]) for run in found["points"][1]["runs"]]
    assert [(one["settings"]["seed"], one["settings"]["training"]["learning_rate"]) for one in results] == [
        (0, 2),
        (1, 2),
    ]
    aucs = [one["test"]["federated"]["auc"] for one in results]
    assert means.loc[1, ["test auc mean", "test auc deviation"]].tolist() == pytest.approx(
        [np.mean(aucs), np.std(aucs, ddof=1)]
    )
    page = (out / "report.html").read_text()
    assert 'class="spread"' in page and "<script" not in page and "http" not in page.replace("http-equiv", "")


def test_every_point_is_checked_before_any_runs(tmp_path):
    with pytest.raises(InputError) as caught:
        fedweave.sweep(small(), tmp_path / "out", grid={RATE: [0.1, -1], "data.ignore": ["x", "typo"]})
    assert [problem.split(":")[0] for problem in caught.value.problems] == [
        f"with {RATE}=0.1, data.ignore=typo",
        f"with {RATE}=-1, data.ignore=x",
    ]
    for options in ({"grid": {"seed": [1]}}, {"grid": {RATE: []}}, {"grid": {RATE: [1, 1]}}, {"seeds": 0}):
        with pytest.raises(InputError, match=r"^--(grid|seeds)"):
            fedweave.sweep(small(), tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_an_interrupted_sweep_keeps_its_runs_but_never_for_other_data(tmp_path):
    def interrupt(title, done, total):
        if done == 1:
            raise KeyboardInterrupt

    options = {"grid": {RATE: [0.1, 1e30]}, "seeds": [7]}
    with pytest.raises(KeyboardInterrupt):
        fedweave.sweep(small(), tmp_path, progress=interrupt, **options)
    (finished,) = tmp_path.glob("runs/*/seed-7/result.json")
    written = finished.stat().st_mtime_ns
    assert not json.loads((tmp_path / "sweep.json").read_text())["complete"]
    with pytest.raises(InputError, match="add --resume"):
        fedweave.sweep(small(), tmp_path, **options)
    result = fedweave.sweep(small(), tmp_path, resume=True, **options)
    assert (finished.stat().st_mtime_ns, result.complete, result.selected) == (written, True, 0)
    assert "diverged" in result.warnings[0]
    other = fedweave.sweep(small(dealt.table(150, seed=1)), tmp_path, resume=True, **options)
    assert other.points[0].runs[0].folder != result.points[0].runs[0].folder


def test_without_validation_rows_nothing_is_chosen(tmp_path):
    keys = small(dealt.table(150).query("split != 'val'"), training={"validation": 0})
    result = fedweave.sweep(keys, tmp_path, grid={"training.optimizer": ["adam", None]}, seeds=1)
    assert result.selected is None and "test rows never choose" in result.warnings[0]


def test_private_runs_are_plotted_against_their_epsilon_and_the_strongest_attack(tmp_path):
    result = fedweave.sweep(small(dealt.table()), tmp_path, grid={"privacy.epsilon": [2, None]}, seeds=1, audit=True)
    private, plain = (point.runs[0] for point in result.points)
    assert 1.9 < private.figures["epsilon record"] <= 2 and "epsilon record" not in plain.figures
    assert "validation" in private.figures and "no epsilon here covers" in result.warnings[0]
    attacks = kit.result(tmp_path / plain.folder)["details"]["audit"]["attacks"]
    strongest = max(one["value"] for one in attacks if one["attack"] == "membership inference")
    assert plain.figures["attack membership inference (AUC)"] == strongest
    assert "Quality against leakage" in (tmp_path / "report.html").read_text()


def validation_auc(run, rows):
    scored = kit.predictions(run).query("split == 'val' and prediction != ''")
    return roc_auc_score(rows.set_index("id").label[scored.index], scored.score_1.astype(float))


@pytest.mark.slow
def test_each_model_goes_without_the_keys_of_the_others_and_all_are_measured_alike(tmp_path):
    rows = dealt.table(150)
    job = dealt.job(rows, "ab", training={"rounds": 2, "optimizer": "sgd"})
    grid = {"model.name": ["linear", "mlp", "boosted-trees"], "model.hidden": [2, 4]}
    found = fedweave.sweep(job, tmp_path / "out", grid=grid, seeds=1)
    assert [list(point.settings.values()) for point in found.points] == [
        ["linear", None],
        ["mlp", 2],
        ["mlp", 4],
        ["boosted-trees", None],
    ]
    assert found.warnings == [
        "linear runs without model.hidden, which it does not read",
        "boosted-trees runs without model.hidden, training.optimizer, which it does not read",
    ]
    aucs = [validation_auc(tmp_path / "out" / point.runs[0].folder, rows) for point in found.points]
    assert [point.figures["validation"].mean for point in found.points] == pytest.approx(aucs)
    assert found.selected == np.argmax(aucs)


@pytest.mark.slow
def test_vertical_models_are_compared_by_one_metric_though_their_losses_differ(tmp_path):
    rows = dealt.table(300)
    parties = {"a": {"table": rows[["id", "split", "x", "label"]]}, "b": {"table": rows[["id", "y", "city"]][20:]}}
    job = {"task": "classification", "setting": "vertical", "parties": parties, "training": {"rounds": 2}}
    found = fedweave.sweep(job, tmp_path / "out", grid={"model.name": ["linear", "boosted-trees", "mlp"]}, seeds=1)
    aucs = [validation_auc(tmp_path / "out" / point.runs[0].folder, rows) for point in found.points]
    assert [point.figures["validation"].mean for point in found.points] == pytest.approx(aucs)
    assert found.selected == np.argmax(aucs)


@pytest.mark.parametrize("key", [{"model.channels": 4}, {"model.monotone": {"x": 1}}, {"model.hidden": 0}])
def test_no_constraint_is_left_out_and_no_key_that_all_models_refuse(key, tmp_path):
    grid = {"model.name": ["mlp", "boosted-trees"]}
    with pytest.raises(InputError, match=next(iter(key))):
        fedweave.sweep(dealt.job(dealt.table(150)), tmp_path / "out", grid=grid, overrides=key)


@pytest.mark.slow
def test_compare_adds_the_baselines_and_reuses_no_run_without_them(tmp_path):
    job, out = kit.write_job(tmp_path, small()), tmp_path / "out"
    fedweave.sweep(job, out, seeds=1)
    done = CliRunner().invoke(app, ["sweep", str(job), "--out", str(out), "--seeds", "1", "--compare", "--resume"])
    assert "Alone" in done.output and "Pooled" in done.output
    (run,) = pd.read_csv(out / "runs.csv").itertuples()
    test = kit.result(out / run.folder)["headline"]["test"]
    assert [run.alone, run.pooled] == pytest.approx([test["alone"]["auc"], test["pooled"]["auc"]])


def test_grid_values_are_read_as_a_job_file_would():
    texts = ["a=1,0.5", "b=[gcn, sage]", "c=[1,2]", 'd=["x"],["x","y"]', "e=default,true", "f={},{k=1,m=2}"]
    lists = [[1, 0.5], ["gcn", "sage"], [1, 2], [["x"], ["x", "y"]], [None, True], [{}, {"k": 1, "m": 2}]]
    assert list(parse_grid(texts).values()) == lists
    with pytest.raises(InputError, match="expected each key once"):
        parse_grid(["a"])
