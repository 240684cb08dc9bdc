"""Forecasting from files, simulated in batches and between organisations."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sensors import forecasts, job, road

import fedweave
from fedweave.errors import DivergenceError, InputError

FORMS = {
    "sums": {},
    "server": {"model": {"name": "gru"}},
    "no graph": {"model": {"graph": False}},
    "neighbours": {"topology": "peers"},
    "one way": {"topology": "peers", "data": {"directed": True}},
}


@pytest.mark.parametrize("form", [form for form in FORMS if form != "sums"])
def test_the_batch_equals_a_real_role_for_each_sensor_and_computes_their_ledger(form, tmp_path):
    sizes, talks = Counter(), set()

    def observe(receiver, sender, message):
        if sender != "coordinator" and message.kind in ("raw", "update", "embeddings"):
            sizes[message.kind] += sum(getattr(value, "nbytes", 0) for value in message.payload.values())
        if sizes["raw"] and message.kind != "sealed":
            talks.add(sender + receiver)

    series, edges = road()
    series.loc[10:40, "km01"] = np.nan  # So that the clients weigh differently in the average.
    real = fedweave.run(job(series, edges, [1, 1, 1, 1], **FORMS[form]), tmp_path / "real", observer=observe)
    batched = fedweave.run(job(series, edges, **FORMS[form]), tmp_path / "batched")
    pd.testing.assert_frame_equal(forecasts(tmp_path / "batched"), forecasts(tmp_path / "real"), rtol=0, atol=1e-6)
    assert abs(batched.test["federated"]["mae"] - batched.variants["The last value"]["mae"]) > 1e-4
    ledger = batched.parties["devices"]
    assert ledger.computed
    assert {one.kind for one in ledger.disclosed} == {one.kind for one in real.parties["b"].disclosed}
    assert sizes == {one.kind: one.bytes for one in ledger.disclosed if one.kind in sizes}
    assert bool(sizes) == (form != "no graph")
    if "topology" in FORMS[form]:
        assert talks == {"ab", "ba", "bc", "cb", "cd", "dc"}


def test_the_figures_follow_from_the_predictions_and_the_baselines_from_the_readings(tmp_path):
    series, edges = road()
    result = fedweave.run(job(series, edges, [2, 1, 1]), tmp_path, compare=True)
    wide = series.set_index("step").rename_axis(columns="sensor")
    tested = forecasts(tmp_path).query("split == 'test'")
    assert set(tested.index.get_level_values("step")) == set(range(72, 90))
    assert set(forecasts(tmp_path).query("split == ''").index.get_level_values("step")) == {90, 91}
    rows, seasonal = list(tested.index), wide[:63].groupby(np.arange(63) % 12).mean()
    truth = np.array([wide.loc[step, sensor] for step, sensor, _ in rows])
    expected = {
        "The last value": [wide.ffill().loc[step - ahead, sensor] for step, sensor, ahead in rows],
        "The seasonal mean": [seasonal.loc[step % 12, sensor] for step, sensor, _ in rows],
        "federated": tested.prediction,
        **{arm: forecasts(tmp_path / arm).loc[rows].prediction for arm in ("alone", "pooled")},
    }
    for name, values in expected.items():
        errors = values - truth
        figures = {"rmse": np.nanmean(errors**2) ** 0.5, "mae": np.nanmean(abs(errors))}
        assert (result.test | result.variants)[name] == pytest.approx(figures)
    squares, details = (tested.prediction - truth) ** 2, result.details["forecasts"]
    for key in ("horizon", "sensor"):
        assert details[f"by_{key}"]["federated"] == pytest.approx(list(squares.groupby(key).mean() ** 0.5), rel=1e-5)
    without = fedweave.run(job(series, edges, [2, 1, 1], **FORMS["no graph"]))
    assert result.variants["FedAvg with no graph"] == pytest.approx(without.test["federated"])
    page = (tmp_path / "report.html").read_text()
    assert all(text in page for text in ("Forecasts against the truth", "Error by horizon", "The seasonal mean: "))


@pytest.mark.parametrize("form", ["sums", "server", "neighbours"])
def test_the_test_period_leaves_the_weights_the_scaling_and_earlier_forecasts_unchanged(form, tmp_path):
    series, edges = road(7, 200)
    series.loc[:170, "km03"] = np.nan
    other = series.copy()
    other.iloc[160:, 1:] = other.iloc[160:, 1:] * 3 + 50
    for name, table in {"one": series, "other": other}.items():
        fedweave.run(
            job(table, edges, **FORMS[form] | {"model": FORMS[form].get("model", {}) | {"period": None}}),
            tmp_path / name,
        )
    for file in ("weights.safetensors", "own.safetensors", "model.json"):
        assert len({(path / "parties/devices/model" / file).read_bytes() for path in tmp_path.iterdir()}) == 1
    before, after = (forecasts(tmp_path / name) for name in ("one", "other"))
    pd.testing.assert_frame_equal(before.loc[:160], after.loc[:160])
    assert np.isfinite(after.prediction).all()


@pytest.mark.parametrize("form", ["server", "no graph", "neighbours"])
def test_a_stored_model_forecasts_from_the_latest_rows_with_shuffled_columns_and_a_new_sensor(form, tmp_path):
    series, edges = road()
    fedweave.run(job(series, edges, **FORMS[form]), tmp_path / "run")
    latest = series[71:].assign(new=series.km00 + 5).iloc[:, ::-1]
    fedweave.predict(tmp_path / "run", job(latest, edges), tmp_path / "scores")
    scores = forecasts(tmp_path / "scores")
    known = scores.drop(index="new", level="sensor").loc[80:]
    pd.testing.assert_frame_equal(known, forecasts(tmp_path / "run").loc[80:])
    assert scores.loc[(91, "new", 2), "prediction"] == pytest.approx(latest.new.iloc[-1], abs=10)
    latest.loc[89, "new"] += 30
    fedweave.predict(tmp_path / "run", job(latest, edges), tmp_path / "changed")
    pd.testing.assert_frame_equal(forecasts(tmp_path / "changed").loc[:89], scores.loc[:89], check_exact=True)
    with pytest.raises(InputError, match="from the last 4 steps; add earlier rows"):
        fedweave.predict(tmp_path / "run", job(series[-3:], edges), tmp_path / "short")


def test_a_sensor_alone_learns_from_its_own_readings_only(tmp_path):
    series, edges = road()
    other = series.copy()
    other.loc[:62, "km01"] = series.km01[62::-1].to_numpy()  # The common scale stays.
    for name, table in {"one": series, "other": other}.items():
        fedweave.run(job(table, edges, **FORMS["server"]), tmp_path / name, compare=True)

    def moved(arm):
        one, other = (forecasts(tmp_path / name / arm).query("sensor == 'km02'") for name in ("one", "other"))
        return abs(one.prediction - other.prediction).max()

    assert moved("alone") < 1e-9 < 1e-3 < moved("")


def test_the_graph_helps_where_only_a_neighbour_knows_and_the_audit_reads_the_states(tmp_path):
    noise = np.random.default_rng(0).normal(size=302)
    series = pd.DataFrame({"step": range(300), "up": noise[2:], "down": noise[:-2]})
    edges = pd.DataFrame({"src": ["up"], "dst": ["down"], "weight": 1})
    training = {"rounds": 15, "local_steps": 4, "batch_size": 32, "learning_rate": 0.03, "validate_every": 5}
    keys = job(series, edges, model={"name": "gru", "hidden": 12, "period": 0}, training=training)
    result = fedweave.run(keys, tmp_path, audit=True)
    up, down = result.details["forecasts"]["by_sensor"]["federated"]
    assert down < 0.7 < up
    assert result.details["audit"]["attacks"][0]["value"] > 0.5


def test_init_and_split_lead_from_a_folder_to_parties_that_hold_the_same_data(tmp_path):
    series, edges = road(6)
    (tmp_path / "all").mkdir()
    series.rename(columns={"step": "Time"}).to_csv(tmp_path / "all" / "flows.csv", index=False)
    edges.rename(columns={"src": "from", "dst": "to"}).to_csv(tmp_path / "all" / "roads.csv", index=False)
    fedweave.init([tmp_path / "all"], tmp_path / "job.toml")
    whole = fedweave.check(tmp_path / "job.toml")
    assert "[devices]" in (tmp_path / "job.toml").read_text()
    assert set(whole.discloses) == {"sealed", "schema", "totals", "overlap"}
    division = fedweave.split(tmp_path / "job.toml", tmp_path / "parts", parties=3)
    fedweave.init(sorted((tmp_path / "parts").glob("party*")), tmp_path / "again.toml")
    for path in (division.job, tmp_path / "again.toml"):
        counts = fedweave.check(path).counts.values()
        assert fedweave.load_job(path).data.weight == "weight"
        assert sum(one.train for one in counts) == whole.counts["devices"].train
        assert sum(one.edges + one.cross_edges / 2 for one in counts) == 5


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"privacy": {"unit": "record", "epsilon": 1.0}}, "privacy.epsilon: forecasting with gru-sums cannot honour"),
        ({"training": {"strategy": "fedadam"}}, "training.strategy: forecasting with gru-sums cannot honour"),
        ({"topology": "peers", "model": {"graph": False}}, "talks only to its neighbours"),
        ({"topology": "peers", "training": {"patience": 3}}, "nobody knows the overall error"),
        ({"topology": "peers", "model": {"name": "gru-sums"}}, "a coordinator forms the groups"),
        ({"model": {"name": "gru-sums", "layers": 3}}, "gru-sums has no graph network"),
        ({"model": {"history": 70}}, "only 63 of its steps train"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tables, message):
    with pytest.raises(InputError, match=message):
        fedweave.check(job(*road(), **tables))


def test_parties_must_cover_the_same_steps_and_a_wild_rate_stops_with_its_round():
    keys = job(*road(), [2, 2], training={"learning_rate": 1e6})
    with pytest.raises(DivergenceError, match=r"round 1 at [ab]"):
        fedweave.run(keys)
    keys["parties"]["b"]["series"] = keys["parties"]["b"]["series"][5:]
    with pytest.raises(InputError, match=r"the steps are 0 to 89, .* at a, but 5 to 89"):
        fedweave.check(keys)
