"""Steps, periods and seasonal means."""

import numpy as np
import pandas as pd
import pytest
import sensors

import fedweave
from fedweave.errors import InputError, Problems
from fedweave.features.forecasting.data import read_series
from fedweave.features.forecasting.windows import lagged_products, other_periods, period_in
from fedweave.job.registry import feature_of


def read(series, **data):
    job, problems = fedweave.load_job(sensors.job(series, None, data=data)), Problems()
    return read_series(job, feature_of(job).open("devices", problems), problems, None)


@pytest.mark.parametrize(
    ("spacing", "form", "period"),
    [("5min", "%Y-%m-%d %H:%M:%S", 288), ("h", "%Y-%m-%dT%H:%M", 24), ("D", "%Y-%m-%d", 7), ("MS", "%Y-%m-%d", 12)],
)
def test_dates_give_the_period_and_name_missing_and_future_steps_as_the_table_does(spacing, form, period):
    times = pd.date_range("2023-01-01", periods=42, freq=spacing).strftime(form)
    table = pd.DataFrame({"when": times[:40], "007": np.arange(40.0)}).drop([9, 10]).sample(frac=1, random_state=0)
    data = read(table, time="when")
    assert data.content.span.clock.calendar_period == period
    assert data.key_columns["step"].dictionary.to_pylist() == list(times)
    np.testing.assert_equal(data.content.readings[8:12, 0], [8, np.nan, np.nan, 11])
    assert data.ids.to_pylist() == ["007"]


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("step", "4", "row 6: 'step' is '4', which an earlier row has too"),
        ("step", "4.5", "row 6: 'step' is '4.5', but the steps are 1 apart"),
        ("step", "", "row 6: 'step' is blank"),
        ("step", "20240101", "row 6: 'step' is '20240101', far from the other steps"),
        ("km01", "slow", "row 6: 'slow' in column 'km01' is not a number"),
    ],
)
def test_a_bad_cell_is_named_with_its_row(column, value, message):
    series = sensors.road()[0].astype(str).fillna("")
    series.loc[5, column] = value
    with pytest.raises(InputError, match=message):
        fedweave.check(sensors.job(series, None))


@pytest.mark.parametrize("period", [0, 7, 24, 50, 288])
def test_the_period_is_found_despite_noise_gaps_and_a_trend(period):
    rng, steps = np.random.default_rng(period), np.arange(1500)[:, None]
    readings = steps / 200 + rng.normal(size=(1500, 6))
    if period:
        readings += 4 * np.exp(3 * np.cos(2 * np.pi * steps / period + rng.normal(size=6)) - 3)
    readings[rng.random(readings.shape) < 0.1] = np.nan
    assert period_in(lagged_products(readings), len(readings)) == period


def test_the_seasonal_input_of_a_training_step_holds_other_periods_only():
    readings = np.random.default_rng(0).normal(size=(600, 1))
    changed = readings.copy()
    changed[250] += 100
    moved = (other_periods(changed, 200) - other_periods(readings, 200))[:, 0]
    assert np.flatnonzero(abs(moved) > 1e-9).tolist() == [*range(48, 53), *range(448, 453)]
