"""Small tables for tests, dealt out to parties."""

import numpy as np
import pandas as pd


def table(rows=360, seed=0):
    """Numbers, some with gaps, and a category. The label, 0 or 1, depends on all of them."""
    rng = np.random.default_rng(seed)
    x, y, city = *rng.normal(size=(2, rows)), rng.choice(list("uvwx"), rows)
    value = 2 * x - y + 2 * np.isin(city, ["u", "w"]) - 1 + rng.normal(size=rows) / 2
    return pd.DataFrame(
        {
            "id": [f"r{number}" for number in range(rows)],
            "split": rng.choice(["train", "val", "test"], rows, p=[0.6, 0.2, 0.2]),
            "x": x,
            "y": np.where(rng.random(rows) < 0.1, np.nan, y),
            "city": city,
            "label": (value > 0).astype(int),
        }
    )


def job(rows, parties="abc", task="classification", **tables):
    shares = {name: {"table": rows[index :: len(parties)].reset_index(drop=True)} for index, name in enumerate(parties)}
    return {"task": task, "parties": shares, **tables, "training": {"rounds": 4} | tables.get("training", {})}
