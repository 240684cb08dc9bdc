"""A loaded model scores as `predict` does, whether it is given one row or all."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import serving_kit
import torch

import fedweave
from fedweave.data import plain_cells
from fedweave.store.predictions import write_csv
from fedweave.training.boosting import stored_forest
from fedweave.training.flat_forest import FlatForest

STORED = Path(__file__).parents[1] / "stored" / "0.2.0"
OFFLINE = "clustering detection edges few-labels generation graphs links molecules nodeformer nodes own-module"
OFFLINE += " pictures private-table rating text trees"


@pytest.fixture(scope="module", params=["boosted-trees", pytest.param("mlp", marks=pytest.mark.slow)])
def folder(request, tmp_path_factory):
    return serving_kit.trained(tmp_path_factory, request.param)


def as_frame(table, path):
    write_csv(table, path)
    return pd.read_csv(path)


@pytest.mark.parametrize("kind", OFFLINE.split())
def test_each_kind_of_stored_model_scores_as_predict_does(kind, tmp_path):
    keys = fedweave.load_job(STORED / kind / "job.toml").as_dict()
    name = next(iter(keys["parties"]))
    job = fedweave.load_job(keys | {"parties": {name: keys["parties"][name]}, "privacy": {}})
    shutil.copytree(STORED / kind / "run" / "parties" / name / "model", tmp_path / "model")
    fedweave.predict(tmp_path / "model", job, tmp_path / "out")
    (path,) = (tmp_path / "out").rglob("predictions.csv")

    predictor = fedweave.load_predictor(tmp_path / "model", model=None if job.model.built_in else job.model.name)
    tables = {key: source for key, source in job.parties[name].files().items() if key != "labels"}
    first = tables.pop(predictor.tables[0])
    for _ in range(2):
        pd.testing.assert_frame_equal(
            as_frame(predictor.predict(first, **tables), tmp_path / "p.csv"), pd.read_csv(path)
        )


@pytest.mark.parametrize("kind", ["encrypted-linear", "scores", "vertical"])
def test_a_joint_model_names_its_parties(kind):
    for folder in (STORED / kind / "run", STORED / kind / "run" / "parties" / "b" / "model"):
        with pytest.raises(fedweave.InputError, match="predicts jointly with a, b, c"):
            fedweave.load_predictor(folder)


@pytest.mark.parametrize(
    ("path", "overrides", "message"),
    [
        ("own-module/run/parties/a", {}, "loaded only if you name it"),
        ("trees/run", {}, "holds the models of 3 parties"),
        ("trees/a", {}, "no model in here"),
        ("trees/run/parties/a", {"model.depth": 2}, "model.depth: the model has fixed this"),
    ],
)
def test_what_cannot_be_loaded_says_why(path, overrides, message):
    with pytest.raises(fedweave.InputError, match=message):
        fedweave.load_predictor(STORED / path, overrides=overrides)


def test_a_graph_model_is_not_run_without_its_edges():
    predictor = fedweave.load_predictor(STORED / "nodes" / "run" / "parties" / "a")
    nodes = pd.read_csv(STORED / "nodes" / "a" / "nodes.csv")
    with pytest.raises(fedweave.InputError, match="edges: the model reads this table too"):
        predictor.predict(nodes)
    with pytest.raises(fedweave.InputError, match="edge: the model reads no such table"):
        predictor.predict(nodes, edge=nodes)


def test_each_row_alone_scores_as_in_its_file(folder, tmp_path):
    """The file shows decimal commas and days before months, and many of its rows alone do not."""
    written = serving_kit.as_exported(serving_kit.applicants(40, seed=1))
    assert written.income.str.fullmatch(r"\d+\.\d{3}").any() and (written.opened.str[:2] < "13").any()
    expected = serving_kit.batch(folder, written, tmp_path)
    predictor = fedweave.load_predictor(folder)
    alone = pa.concat_tables(predictor.predict(written.iloc[[row]]) for row in range(len(written)))
    for table in (alone, predictor.predict(written)):
        pd.testing.assert_frame_equal(as_frame(table, tmp_path / "p.csv"), expected, atol=1e-6)
    assert expected.score_yes.nunique() > 5


def test_the_short_cut_reads_as_the_readers_do(folder, monkeypatch):
    predictor = fedweave.load_predictor(folder)
    usual = serving_kit.applicants(1).iloc[0].to_dict()
    odd = [None, np.nan, "", "NA", " 7", "7", "-0", "1.5", "1,5", "1e3", 0, True, -9, 3.0, 2**60, 1e9, np.inf, "x"]
    odd += ["rent", "RENT", "rent ", "2", 2, np.float32(0.1)]

    def outcomes():
        for name in ("age", "debt", "bureau", "housing", "branch"):
            for cell in odd:
                row = usual | {name: cell}
                table = pd.DataFrame([row]) if name in ("age", "branch") else pa.Table.from_pylist([row])
                try:
                    scored = predictor.score(table)
                    yield scored.table.to_pylist(), scored.warnings
                except fedweave.InputError as error:
                    yield error.problems

    plain = plain_cells.PlainCells(predictor.stored.schema, predictor.keys).take(pa.Table.from_pylist([usual]))[1]
    assert plain.kinds().keys() == {"age", "income", "debt", "housing", "branch"}
    quick = list(outcomes())
    monkeypatch.setattr(plain_cells, "FEW_ROWS", 0)
    assert quick == list(outcomes())


def test_rows_need_no_ids_and_a_bad_cell_is_named(folder):
    predictor = fedweave.load_predictor(folder)
    rows = serving_kit.applicants(3)
    named = predictor.predict(rows.set_index("customer"))
    counted = predictor.predict(rows.drop(columns="customer"))
    assert named["id"].to_pylist() == rows.customer.tolist()
    assert counted["id"].to_pylist() == ["0", "1", "2"]
    assert counted["score_yes"] == named["score_yes"]
    with pytest.raises(fedweave.InputError, match=r"^table row 2: 'old' in column 'age' is not a number"):
        predictor.predict(rows.assign(age=["30", "old", "40"]))
    with pytest.raises(fedweave.InputError, match="no column 'debt'"):
        predictor.predict(rows.drop(columns="debt"))


def test_threads_share_a_predictor_and_the_random_state_stays(folder):
    before = torch.get_rng_state()
    predictor = fedweave.load_predictor(folder)
    rows = [serving_kit.applicants(2, seed=seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(predictor.predict, rows)) == list(map(predictor.predict, rows))
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("rows", [0, 1, 30_000])
def test_the_flat_forest_gives_the_margins_of_the_forest(rows, tmp_path_factory):
    weights = fedweave.load_predictor(serving_kit.trained(tmp_path_factory, "boosted-trees")).stored.weights
    forest = stored_forest(weights)
    codes = np.random.default_rng(0).integers(forest.bins.widths, size=(rows, len(forest.bins.widths)), dtype=np.uint8)
    assert len(forest.batches) > 1
    np.testing.assert_array_equal(FlatForest.stored(weights).margins(codes), forest.margins(codes))


def test_a_row_whose_vector_is_a_gap_scores_alone_as_among_others(tmp_path):
    rng = np.random.default_rng(0)
    table = pa.table({"label": rng.normal(size=60), "feat": [None, *rng.normal(size=(59, 3)).tolist()]})
    job = {"task": "regression", "parties": {"a": {"table": table}}, "model": {"name": "linear"}}
    fedweave.run(job | {"training": {"rounds": 3}}, tmp_path / "run")
    predictor = fedweave.load_predictor(tmp_path / "run")
    expected = predictor.predict(table)["prediction"][0].as_py()
    assert predictor.predict(table[:1])["prediction"][0].as_py() == pytest.approx(expected)
