"""Small rating jobs."""

import numpy as np
import pandas as pd


def ratings(users=40, films=25, each=8, seed=0):
    from fedweave.features.rating.demo import film_ratings  # The tests of other features run without it.

    return film_ratings(users, films, each, seed).to_pandas()


def dealt(table, names):
    """Each user whole, to the parties in turn."""
    homes = pd.factorize(table.user)[0] % len(names)
    return {name: {"ratings": table[homes == index].reset_index(drop=True)} for index, name in enumerate(names)}


def job(data, /, **tables):
    """Simulated devices for one table, and else these parties."""
    place = {"devices": {"ratings": data}} if isinstance(data, pd.DataFrame) else {"parties": data}
    small = {"training": {"rounds": 3, "dtype": "float64"}, "model": {"hidden": 2}}
    return {"task": "rating", **place, **tables} | {key: small[key] | tables.get(key, {}) for key in small}


def read(folder, file="predictions.csv"):
    paths = [*folder.glob(file), *sorted(folder.glob(f"parties/*/{file}"))]
    table = pd.concat([pd.read_csv(path, dtype={"user": str, "item": str}, keep_default_na=False) for path in paths])
    return table.sort_values(list(table.columns[:2]), kind="stable").reset_index(drop=True)


def assert_alike(one, other, tolerance=1e-8):
    pd.testing.assert_frame_equal(read(one), read(other), rtol=0, atol=tolerance)
    assert np.ptp(read(one).prediction) > 0.5
