"""Small forecasting jobs."""

from pathlib import Path

import numpy as np
import pandas as pd


def road(sensors=4, steps=90):
    """Numbered steps with gaps, and a path of sensors with uneven weights."""
    from fedweave.features.forecasting.demo import ring_road  # The tests of other features run without it.

    series, edges = (table.to_pandas() for table in ring_road(sensors, days=3, seed=1))
    return series[:steps].assign(step=range(steps)), edges[:-1].assign(weight=np.arange(1, sensors) / 2)


def job(series, edges, held=None, **tables):
    """Simulated devices or, with `held`, parties a, b and so on, each with that many of the sensors."""
    keys = {"task": "forecasting", **tables}
    small = {
        "data": {"weight": "weight"},
        "model": {"hidden": 4, "history": 4, "horizon": 2, "period": 12},
        "training": {"rounds": 2, "local_steps": 2, "batch_size": 8, "validate_every": 1, "dtype": "float64"},
    }
    keys |= {table: small[table] | tables.get(table, {}) for table in small}
    if held is None:
        return keys | {"devices": {"series": series} | ({} if edges is None else {"edges": edges})}
    parties = {}
    for name, sensors in zip("abcdef", np.split(series.columns[1:].to_numpy(), np.cumsum(held)[:-1]), strict=False):
        touching = edges[edges.src.isin(sensors) | edges.dst.isin(sensors)].reset_index(drop=True)
        parties[name] = {"series": series[["step", *sensors]], "edges": touching}
    return keys | {"parties": parties}


def forecasts(*folders):
    """Of all parties or of the devices, by step, sensor and horizon."""
    patterns = "predictions.csv", "parties/*/predictions.csv"
    paths = [path for folder in folders for pattern in patterns for path in Path(folder).glob(pattern)]
    frame = pd.concat(pd.read_csv(path, dtype={"sensor": str}) for path in paths).fillna({"split": ""})
    return frame.set_index(["step", "sensor", "horizon"]).sort_index()
