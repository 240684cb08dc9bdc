"""`fedweave demo traffic`, and its generated data."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from fedweave.core.demo import Demo, write_tables

_JOB = """\
# Three road authorities forecast the speeds on one ring road. The data is synthetic.
task = "forecasting"
seed = 0

[data]
directed = true

[model]
hidden = 16

[training]
rounds = 80

[report]
synthetic = true
"""
_STEPS_A_DAY = 96


def ring_road(sensors: int, days: int, seed: int) -> tuple[pa.Table, pa.Table]:
    """The series and the edges. Rush hours come daily, and a jam moves one sensor upstream in each step.

    So a sensor's own past tells it of the first, and only its neighbours of the second. One reading in 50 is lost.
    """
    rng = np.random.default_rng(seed)
    steps = days * _STEPS_A_DAY
    names = [f"km{one:02}" for one in range(sensors)]
    hours = np.arange(steps)[:, None] % _STEPS_A_DAY * 24 / _STEPS_A_DAY
    rush = sum(rng.uniform(5, 25, sensors) * np.exp(-np.square((hours - peak) / 1.3)) for peak in (8, 17.5))
    jams = np.where(rng.random((steps, sensors)) < 0.006, rng.uniform(20, 40, (steps, sensors)), 0.0)
    for step in range(1, steps):
        jams[step] += 0.65 * np.roll(jams[step - 1], -1) + 0.28 * jams[step - 1]
    speeds = np.maximum(rng.uniform(90, 110, sensors) - rush - jams + rng.normal(0, 1, jams.shape), 3).round(1)
    times = np.datetime64("2024-03-04T00:00") + np.arange(steps) * np.timedelta64(24 * 60 // _STEPS_A_DAY, "m")
    columns = {name: pa.array(one, mask=rng.random(steps) < 0.02) for name, one in zip(names, speeds.T, strict=True)}
    # An edge runs the way that news of a jam does.
    return pa.table({"step": np.datetime_as_string(times), **columns}), pa.table(
        {"src": np.roll(names, -1), "dst": names}
    )


def _write(folder: Path) -> None:
    series, edges = ring_road(sensors=15, days=10, seed=0)
    authorities = {}
    for start, authority in zip((1, 6, 11), ("north", "east", "west"), strict=True):
        sensors = series.column_names[start : start + 5]
        touching = [bool({*edge.values()} & {*sensors}) for edge in edges.to_pylist()]
        authorities[authority] = {"series": series.select(["step", *sensors]), "edges": edges.filter(touching)}
    write_tables(folder, _JOB, authorities, {"series": "speeds.csv", "edges": "roads.csv"})


DEMO = Demo("traffic", "Three road authorities forecast the speeds on a synthetic ring road", _write, rank=50)
