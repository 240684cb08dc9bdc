"""One absurd edge weight, amount, time, rating, reading, pixel or box corner changes little, and is named."""

import io
import re
import shutil
from functools import cache
from pathlib import Path

import edge_toys
import kit
import numpy as np
import pandas as pd
import pytest
import rating_kit
import sensors
from PIL import Image

import fedweave
from fedweave import InputError
from fedweave.data.outliers import bounded_weights
from fedweave.data.tables import open_table
from fedweave.errors import Problems
from fedweave.features.detection.formats import Labelled, write_voc
from fedweave.features.forecasting.data import far_out_of, limits_of, spikes
from fedweave.features.links.pairs import periods
from fedweave.features.rating.data import off_the_scale
from fedweave.job.tables import DataKeys

ABSURD = (1e25, -1e9, 1e9)


def _weighted(toy):
    toy.edges["weight"] = np.random.default_rng(1).uniform(0.5, 1.5, len(toy.edges)).round(2)
    return toy


def _nodes(**tables):
    return kit.job(_weighted(kit.toy(nodes=300)).parties(), data={"weight": "weight"}, **tables)


def _derived():
    toy = _weighted(kit.toy(nodes=300))
    return kit.job(toy.parties(), data={"derive": True})


def _vertical():
    toy = _weighted(kit.toy(nodes=300))
    holder = {"nodes": toy.nodes[["id", "label", "split", "x0"]], "edges": toy.edges[::2].reset_index(drop=True)}
    partner = {"nodes": toy.nodes[["id", "x1", "x2"]], "edges": toy.edges[1::2].reset_index(drop=True)}
    return kit.job({"b": holder, "a": partner}, setting="vertical", data={"weight": "weight"})


def _edges(**data):
    """Trained until it has learned the task, with no round to choose. Else any change to the draws moves the metric."""
    return edge_toys.edge_job(
        _weighted(edge_toys.ratings()).parties(),
        data,
        model={"hidden": 32},
        training={"rounds": 40, "validate_every": 40},
    )


def _links():
    return edge_toys.link_job(_weighted(edge_toys.communities()).parties(), data={"weight": "weight"})


def _ratings():
    table = rating_kit.ratings(users=80).astype({"rating": float})
    table["split"] = np.resize(["train"] * 5 + ["val", "test"], len(table))
    return rating_kit.job(rating_kit.dealt(table, "ab"))


def _road():
    return sensors.job(*sensors.road(sensors=16, steps=120), held=[10, 6])


CELLS = {
    "gcn weight": (lambda: _nodes(model={"name": "gcn"}), "edges", "weight"),
    "gin weight, exact": (lambda: _nodes(model={"name": "gin"}, privacy={"cross_edges": "exact"}), "edges", "weight"),
    "weight, scores": (lambda: _nodes(privacy={"cross_edges": "scores"}), "edges", "weight"),
    "derived": (_derived, "edges", "weight"),
    "vertical weight": (_vertical, "edges", "weight"),
    "edge weight": (lambda: _edges(weight="weight"), "edges", "weight"),
    "edge amount": (_edges, "edges", "amount"),
    "edge time": (lambda: _edges(time="day", val_from="480", test_from="560"), "edges", "day"),
    "link weight": (_links, "edges", "weight"),
    "rating": (_ratings, "ratings", "rating"),
    "reading": (_road, "series", "km03"),
    "step": (_road, "series", "step"),
    "road weight": (_road, "edges", "weight"),
}
SLOW = {"gin weight, exact", "weight, scores", "edge weight", "edge amount", "edge time"}


def _spoiled(job, key, column, row, value):
    table = job["parties"]["a"][key].astype({column: float})
    table.loc[row, column] = value
    return job | {"parties": job["parties"] | {"a": job["parties"]["a"] | {key: table}}}


def _names(messages, key, column, row):
    """A file's header is its row 1."""
    return any(re.search(rf"{key}\.csv row {row + 2}\b.*'{column}'", text) for text in messages)


@cache
def _clean(name):
    return fedweave.run(CELLS[name][0]())


def _assert_close(result, clean):
    found, wanted = result.test["federated"], clean.test["federated"]
    if "rmse" in wanted:
        assert found["rmse"] == pytest.approx(wanted["rmse"], rel=0.05)
    else:
        assert found[clean.metric] == pytest.approx(wanted[clean.metric], abs=0.02)


def _run_or_refusal(name, row, value, folder):
    make, key, column = CELLS[name]
    job = kit.write_job(folder, _spoiled(make(), key, column, row, value))
    try:
        result = fedweave.run(job)
    except InputError as error:
        assert _names(error.problems, key, column, row)
        return "refused"
    assert _names(result.warnings, key, column, row)
    _assert_close(result, _clean(name))
    return "ran"


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
@pytest.mark.parametrize("name", [pytest.param(name, marks=pytest.mark.slow if name in SLOW else ()) for name in CELLS])
def test_one_absurd_cell_barely_moves_the_metric_or_is_refused_with_its_row(name, seed, tmp_path):
    make, key, _ = CELLS[name]
    rng = np.random.default_rng([seed, *name.encode()])
    row = int(rng.integers(len(make()["parties"]["a"][key])))
    _run_or_refusal(name, row, ABSURD[seed % 3], tmp_path)


@pytest.mark.parametrize(
    ("name", "row", "value", "outcome"),
    [
        ("gcn weight", 3, 999, "ran"),
        ("rating", 0, 30, "ran"),
        ("rating", 1, 999, "ran"),
        ("reading", 30, 999, "ran"),
        ("reading", 90, 999, "ran"),
        ("reading", 110, 999, "refused"),
    ],
)
def test_a_milder_cell_is_named_too(name, row, value, outcome, tmp_path):
    assert _run_or_refusal(name, row, value, tmp_path) == outcome


@pytest.mark.parametrize(("split", "outcome"), [("val", "ran"), ("test", "refused")])
def test_a_held_out_rating_does_not_choose_the_round_or_the_error(split, outcome, tmp_path):
    row = int((_ratings()["parties"]["a"]["ratings"].split == split).argmax())
    assert _run_or_refusal("rating", row, 99, tmp_path) == outcome


def _predicted(folder):
    return pd.read_csv(folder / "parties/a/predictions.csv").drop(columns="split")


@pytest.mark.parametrize(
    ("name", "rows", "row", "stands_for"),
    [("gcn weight", slice(None), 3, 1.5), ("rating", slice(4), 2, np.nan), ("reading", slice(-6, None), 5, np.nan)],
)
def test_at_prediction_a_cell_is_named_and_counts_as_a_usual_one_or_a_gap(name, rows, row, stands_for, tmp_path):
    make, key, column = CELLS[name]
    job = make()
    fedweave.run(job, tmp_path / "run")
    for party in job["parties"].values():
        party[key] = party[key][rows].reset_index(drop=True)
    for folder, value in (("spoiled", 999), ("mended", stands_for)):
        path = kit.write_job(tmp_path / "files", _spoiled(job, key, column, row, value))
        predicted = fedweave.predict(tmp_path / "run", path, tmp_path / folder)
        assert _names(predicted.warnings, key, column, row) == (folder == "spoiled")
    pd.testing.assert_frame_equal(_predicted(tmp_path / "spoiled"), _predicted(tmp_path / "mended"))


def test_a_model_of_the_first_release_takes_a_reading_as_it_is_and_says_so(tmp_path):
    home = shutil.copytree(Path(__file__).parents[1] / "stored/0.2.0/forecasting", tmp_path / "home")
    series = pd.read_csv(home / "a/series.csv")
    series.iloc[-1, 1] = 1e6
    series.to_csv(home / "a/series.csv", index=False)
    predicted = fedweave.predict(home / "run", home / "job.toml", tmp_path / "again")
    assert any("takes it as it is" in text for text in predicted.warnings)
    assert _predicted(tmp_path / "again").prediction.max() == pytest.approx(1e6, rel=0.01)


@pytest.mark.parametrize("sigma", [1, 2, 3])
def test_honest_heavy_tails_stay_as_they_are(sigma):
    amounts = np.random.default_rng(sigma).lognormal(5, sigma, 5000)
    table = open_table({"amount": amounts}, "edges", DataKeys())
    problems = Problems()
    assert np.array_equal(bounded_weights(table, "amount", amounts, problems, bounded=True), amounts)
    assert not problems.warnings
    assert not off_the_scale(amounts.round()).any()
    earlier, later = np.split(amounts.reshape(-1, 10), [400])
    assert not far_out_of(limits_of(earlier), earlier).any()
    assert not spikes(limits_of(earlier), later).any()


def test_a_first_jam_and_a_new_level_are_no_spikes_but_a_dead_sensor_can_have_one():
    readings = 60 + np.random.default_rng(0).normal(size=(200, 3)) * (15, 1, 0)
    earlier, later = np.split(readings, [150])
    later[20:, 0] += 5000
    later[10, 1] = 15
    later[30, 2] = 999
    assert np.argwhere(spikes(limits_of(earlier), later)).tolist() == [[30, 2]]


@pytest.mark.parametrize("early", [-1e25, -1e9, -999])
def test_one_early_time_does_not_put_off_the_renewal_of_views(early):
    days = np.arange(500.0)
    assert periods(np.append(days, early), renewed=True)[6] == pytest.approx(periods(days, renewed=True)[6], abs=1)


def _tiff(levels):
    file = io.BytesIO()
    Image.fromarray(levels.astype(np.float32)).save(file, "TIFF")
    return file.getvalue()


@pytest.mark.parametrize("value", [1e25, -1e9])
def test_a_float_pixel_is_cut_off_and_named(value, tmp_path):
    levels = np.random.default_rng(0).random((30, 8, 8))
    for folder, pixel in (("spoiled", value), ("mended", float(value > 0))):
        levels[4, 2, 2] = pixel
        table = pd.DataFrame({"image": list(map(_tiff, levels)), "label": np.arange(30) % 2})
        job = {"task": "classification", "parties": {"a": {"images": table}}, "training": {"rounds": 1}}
        result = fedweave.run(job, tmp_path / folder)
        assert any(f"a pixel of {value:g}" in text for text in result.warnings) == (folder == "spoiled")
    assert np.array_equal(kit.scores(tmp_path / "spoiled"), kit.scores(tmp_path / "mended"))


@pytest.mark.parametrize("corner", range(4))
@pytest.mark.parametrize("value", [*ABSURD, 999])
def test_a_box_with_an_absurd_corner_is_refused_with_its_file(corner, value, tmp_path):
    (tmp_path / "images").mkdir()
    Image.new("RGB", (64, 48)).save(tmp_path / "images/0.png")
    boxes = np.array([[10.0, 10, 30, 30]])
    boxes[0, corner] = value
    write_voc([Labelled("0.png", (64, 48), ["car"], boxes)], tmp_path / "labels")
    party = {key: str(tmp_path / key) for key in ("images", "labels")}
    with pytest.raises(InputError, match=r"0\.xml.*the box"):
        fedweave.check({"task": "detection", "parties": {"a": party}})


def test_a_table_with_ids_trains_alike_in_any_order_of_its_rows(tmp_path):
    table = kit.toy().nodes.drop(columns="split")
    for name, rows in (("listed", table), ("shuffled", table.sample(frac=1, random_state=0))):
        fedweave.run(kit.job({"a": {"table": rows}}, "classification"), tmp_path / name)
    np.testing.assert_allclose(kit.scores(tmp_path / "listed"), kit.scores(tmp_path / "shuffled"), atol=1e-5)
