"""`fedweave demo recommend`, and its generated data."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from fedweave.core.demo import Demo, write_tables

_JOB = """\
# Three streaming services learn which films to recommend, and show nobody who watched what. The data is synthetic.
task = "rating"
seed = 0

[report]
synthetic = true
"""
_TASTES = 3


def film_ratings(users: int, films: int, each: int, seed: int) -> pa.Table:
    """One to five stars, from a film's quality, a user's generosity and their tastes. Few films are popular.

    Args:
        each: about how many films a user rates.
    """
    rng = np.random.default_rng(seed)
    quality = rng.normal(0, 0.5, films)
    traits = rng.normal(0, 0.4, (films, _TASTES))
    generosity = rng.normal(0, 0.4, users)
    tastes = rng.normal(size=(users, _TASTES))
    fame = 1 / (10 + rng.permutation(films))
    raters = np.repeat(np.arange(users), 2 + rng.geometric(1 / each, users))
    user, film = np.divmod(np.unique(raters * films + rng.choice(films, len(raters), p=fame / fame.sum())), films)
    liking = (
        quality[film] + generosity[user] + (tastes[user] * traits[film]).sum(axis=1) + rng.normal(0, 0.5, len(user))
    )
    ids = {"user": np.char.add("u", user.astype(str)), "item": np.char.add("film", film.astype(str))}
    return pa.table(ids | {"rating": np.rint(3.4 + liking).clip(1, 5).astype(int)})


def _write(folder: Path) -> None:
    ratings = film_ratings(users=900, films=400, each=25, seed=0)
    homes = ratings["user"].combine_chunks().dictionary_encode().indices.to_numpy() % 3
    services = {name: {"ratings": ratings.filter(homes == home)} for home, name in enumerate(("north", "east", "west"))}
    write_tables(folder, _JOB, services, {"ratings": "ratings.csv"})


DEMO = Demo("recommend", "Three streaming services recommend films from synthetic ratings", _write, rank=30)
