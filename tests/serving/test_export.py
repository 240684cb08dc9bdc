"""An exported model scores under onnxruntime as fedweave does, from the columns as they are written."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import serving_kit
from torch import nn

import fedweave
from fedweave.runs.exporting import trees

STORED = Path(__file__).parents[1] / "stored" / "0.2.0"
slow = pytest.mark.slow


def assert_exports(folder, rows, home, **options):
    fedweave.export(folder, home / "model.onnx", **options)
    expected = fedweave.load_predictor(folder, **options).predict(rows).to_pandas().drop(columns=["id", "split"])
    assert len(expected.drop_duplicates()) > 3
    pd.testing.assert_frame_equal(
        serving_kit.under_onnx(home / "model.onnx", rows), expected, rtol=0, atol=1e-5, check_dtype=False
    )
    assert str(Path(fedweave.__file__).parent).encode() not in (home / "model.onnx").read_bytes()


def train(home, table, task, model, data=None, rounds=8):
    job = {"task": task, "data": data or {}, "parties": {"a": {"table": table}}, "model": {"name": model}}
    fedweave.run(job | {"training": {"rounds": rounds, "patience": 0}}, home / "run")
    return home / "run"


@pytest.mark.parametrize("model", ["boosted-trees", pytest.param("mlp", marks=slow)])
def test_every_kind_of_column_with_gaps_outliers_and_other_spellings(model, tmp_path_factory, tmp_path):
    rows = serving_kit.applicants(300, seed=3).astype({"branch": str})
    rows.loc[:9, "housing"] = [" RENT", "Rent.", "With\xa0 Parents ", "owner", "", None, "NA", "rent own", "r.nt", "é"]
    rows.loc[10:15, "branch"] = ["2.0", "+2.", "02", "2.5", "22", "+2"]
    rows.loc[20:23, "income"] = [np.nan, 1e6, -1e6, 1e15]
    rows.loc[30, "opened"] = pd.NaT
    assert_exports(serving_kit.trained(tmp_path_factory, model), rows, tmp_path)


def wide_table(count=300):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.poisson(0.05, (count, 70)).astype(float)).add_prefix("word ")
    table["prediction"] = np.where(rng.random(count) < 0.1, -999, rng.normal(size=count))
    table["kind"] = rng.choice([*"aAb", "x+y", "(z)", "Straße", *(f"k{number}" for number in range(12))], count)
    table["y"] = table.prediction.clip(-3) + table["word 0"] + table.kind.str.len() + (table.kind == "A")
    return table.assign(z=table.y * table.y, high=table.y > 2, low=table.y < 1, band=table.y.clip(0, 3).round())


@pytest.mark.parametrize("model", ["boosted-trees", pytest.param("linear", marks=slow)])
@pytest.mark.parametrize(
    ("task", "labels"), [("regression", ["y", "z"]), ("classification", ["high", "low"]), ("classification", ["band"])]
)
def test_each_form_of_label_on_a_wide_table(model, task, labels, tmp_path):
    table = wide_table()
    keys = {"label": labels, "ignore": sorted({"y", "z", "high", "low", "band"} - {*labels}), "missing": ["-999"]}
    assert_exports(train(tmp_path, table, task, model, keys, rounds=4), table, tmp_path)


@pytest.mark.parametrize("kind", ["trees", *(pytest.param(one, marks=slow) for one in ("private-table", "few-labels"))])
def test_a_released_versions_model(kind, tmp_path):
    assert_exports(STORED / kind / "run/parties/a", pd.read_csv(STORED / kind / "a/table.csv"), tmp_path)


@slow
def test_pictures_and_a_users_own_module(tmp_path):
    assert_exports(STORED / "pictures/run/parties/a", pd.read_parquet(STORED / "pictures/a/images.parquet"), tmp_path)
    rows = pd.read_csv(STORED / "own-module/a/table.csv")
    (tmp_path / "own").mkdir()
    assert_exports(STORED / "own-module/run/parties/a", rows, tmp_path / "own", model="stored.modules:normalised")


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


@slow
def test_a_module_that_torch_cannot_export_is_refused(tmp_path):
    run = train(tmp_path, wide_table()[["prediction", "y"]], "regression", Branching, {"label": "y"}, rounds=1)
    with pytest.raises(fedweave.InputError, match="torch cannot write this network"):
        fedweave.export(run, tmp_path / "model.onnx", model=Branching)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("text", "hashes them"),
        ("molecules", "RDKit"),
        ("nodes", "reads a graph"),
        ("detection", "steps of its own"),
        ("vertical", "jointly with a, b, c"),
    ],
)
def test_what_onnx_cannot_hold_is_refused(kind, cause, tmp_path):
    with pytest.raises(fedweave.InputError, match=cause):
        fedweave.export(STORED / kind / "run/parties/a", tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_graph_that_scores_otherwise_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(trees, "_LESS", 0)  # Less or equal, which differs only right on a cut.
    with pytest.raises(fedweave.InputError, match="scores of made-up rows differ"):
        fedweave.export(STORED / "trees/run/parties/a", tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_no_file_is_replaced_unasked(tmp_path):
    for name, overwrite in (("model.onnx", False), ("table.csv", True)):
        (tmp_path / name).write_text("mine")
        with pytest.raises(fedweave.InputError, match="exists"):
            fedweave.export(STORED / "trees/run/parties/a", tmp_path / name, overwrite=overwrite)
        assert (tmp_path / name).read_text() == "mine"
