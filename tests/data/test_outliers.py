"""The fences and the shared scaling, against numpy on the clean values."""

import numpy as np
import pytest

from fedweave.data.outliers import own_fences, spreads
from fedweave.data.schema import Scaling

HONEST = {
    "normal": lambda rng, rows: rng.normal(size=rows),
    "years": lambda rng, rows: rng.integers(2005, 2021, rows).astype(float),
    "latitude": lambda rng, rows: 40.7 + 0.03 * rng.normal(size=rows),
    "timestamps": lambda rng, rows: 1.7e12 + 1e3 * rng.normal(size=rows),
    "money": lambda rng, rows: rng.lognormal(6, 1.5, rows),
    "profits": lambda rng, rows: 100 * rng.standard_t(4, rows),
    "stars": lambda rng, rows: rng.integers(1, 6, rows).astype(float),
    "rare flag": lambda rng, rows: (np.arange(rows) < 3).astype(float),
    "common flag": lambda rng, rows: (np.arange(rows) >= 2).astype(float),
    "claims": lambda rng, rows: np.where(rng.random(rows) < 0.1, rng.gamma(2, 500, rows), 0),
    "tiny": lambda rng, rows: 1e-9 * rng.normal(size=rows),
}


def spread_of(values):
    return spreads(
        lambda _: values,
        1,
        np.asarray,
    )[0]


def among_parties(parts):
    """Plays each party up to the next sum that is not yet known, and adds their terms."""

    class UnknownError(Exception):
        pass

    sums = []

    def play(values):
        told = iter(sums)

        def total(own):
            if (known := next(told, None)) is None:
                raise UnknownError(own)
            return known

        try:
            return spreads(lambda _: values, 1, total)[0]
        except UnknownError as waiting:
            return waiting.args[0]

    while isinstance((terms := [play(values) for values in parts])[0], np.ndarray):
        sums.append(sum(terms))
    return terms


@pytest.mark.parametrize("kind", HONEST)
@pytest.mark.parametrize("rows", [60, 500, 20_000])
def test_honest_columns_keep_their_mean_and_deviation(kind, rows):
    values = HONEST[kind](np.random.default_rng(rows), rows)
    spread = spread_of(np.append(values, np.nan))
    assert spread.mean == pytest.approx(values.mean(), rel=1e-9)
    assert spread.deviation == pytest.approx(values.std(), rel=1e-6)
    assert not spread.fences.outside(values).any()
    assert not own_fences(values).outside(values).any()


@pytest.mark.parametrize("kind", HONEST)
@pytest.mark.parametrize("absurd", [[-1e9], [1e25], [1e18, -1e22, 1e25], [9.99e17] * 8])
def test_absurd_cells_leave_the_scaling_as_it_was_without_them(kind, absurd):
    values = HONEST[kind](np.random.default_rng(0), 500)
    if kind == "rare flag" and len(absurd) > 1:
        values = np.where(np.arange(500) < 400, 1.0, 0.0)  # They would outnumber its three ones.
    spoiled = np.append(values, absurd)
    spread = spread_of(spoiled)
    assert spread.mean == pytest.approx(values.mean(), rel=1e-9)
    assert spread.deviation == pytest.approx(values.std(), rel=1e-6)
    assert np.flatnonzero(own_fences(spoiled).outside(spoiled)).tolist() == list(range(500, len(spoiled)))


@pytest.mark.parametrize(("kind", "cell"), [("normal", 40), ("years", 0), ("latitude", 0), ("stars", 999)])
def test_a_cell_that_is_absurd_only_for_its_column_is_found(kind, cell):
    values = HONEST[kind](np.random.default_rng(1), 300)
    spoiled = np.append(values, cell)
    assert spread_of(spoiled).deviation == pytest.approx(values.std(), rel=1e-6)
    assert np.flatnonzero(own_fences(spoiled).outside(spoiled)).tolist() == [300]


@pytest.mark.parametrize("kind", ["money", "latitude", "claims"])
def test_parties_get_the_scaling_of_the_pooled_rows(kind):
    values = HONEST[kind](np.random.default_rng(2), 400)
    parts = [np.array([1e25]), values[:30], values[30:], np.zeros(0)]
    for spread in among_parties(parts):
        assert spread.mean == pytest.approx(values.mean(), rel=1e-9)
        assert spread.deviation == pytest.approx(values.std(), rel=1e-6)


def test_an_outlier_keeps_its_side_and_an_absurd_value_becomes_the_mean():
    values = np.array([12, 30, 31, -500, 1e9, np.nan])
    Scaling(mean=10, deviation=2, low=-10, high=30).standardise(values)
    assert values.tolist() == [1, 10, 3, -3, 0, 0]


def test_a_scaling_stored_without_fences_has_none():
    values = np.array([12, 1e9])
    Scaling.model_validate({"mean": 10, "deviation": 2}).standardise(values)
    assert values.tolist() == [1, (1e9 - 10) / 2]
