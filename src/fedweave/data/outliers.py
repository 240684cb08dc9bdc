"""Fences around the usual values of a column, from histograms that parties can add up.

A value beyond a fence is an outlier. The fence lies a multiple of the fifth most extreme value away, so no four cells
can move it far. The multiple grows with the weight of the tail, so that amounts of money stay inside.

Outliers among the numbers of edges. These reach a model without passing through the columns' shared scaling.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedweave.data.pool import Pool, Total, as_pool
from fedweave.data.tables import Table
from fedweave.errors import Problems

FEW = 5
"""Fewer values than this do not show how far a column reaches."""

ABSURD_LABEL = 5
ABSURD_INPUT = 500
"""By so many times the distance between the fences, a value beyond them is no measurement at all."""

_LOWEST_BIN = -80
_BINS = 284
"""Bin i ends at 2 ** ((i + _LOWEST_BIN) / 2), so the bins span distances from 1e-12 to over 2e30."""

_ROUNDING = 1e-13
"""A deviation under this share of the mean is none."""

_CHASM = 20
_BEYOND_CHASM = 0.02
"""Values that so many empty bins part from the rest, a factor of 1,000, are outliers up to this share of the rows."""

_NARROWEST = 6.0
_COARSE = 16.0
_SHORT = 64.0
_WIDEST = 1024.0
"""Multiples: for a light tail, for a column of a few levels, for one of a few rows, and for the heaviest tail."""


@dataclass(frozen=True)
class Fences:
    low: float = -np.inf
    high: float = np.inf

    def outside(self, values: np.ndarray, widths: float = 0) -> np.ndarray:
        """A mask of the values beyond a fence, by more than `widths` times the distance between the two."""
        margin = widths * (self.high - self.low) if widths else 0
        return (values < self.low - margin) | (values > self.high + margin)

    def within(self, values: np.ndarray) -> np.ndarray:
        """The values that are neither gaps nor outliers."""
        return values[(values >= self.low) & (values <= self.high)]


@dataclass(frozen=True)
class Spread:
    """Of the values between the fences."""

    mean: float
    deviation: float
    fences: Fences


def _histogram(distances: np.ndarray) -> np.ndarray:
    """The count of zeros, and then counts by factors of the square root of two, without gaps."""
    squares = np.square(distances, dtype=np.float64)
    exponents = np.frexp(squares[squares > 0])[1]
    counts = np.bincount((exponents - _LOWEST_BIN).clip(0, _BINS - 1), minlength=_BINS)
    return np.append(np.count_nonzero(squares == 0), counts)


def _before_chasm(histogram: np.ndarray) -> np.ndarray:
    """The counts without zeros, and without a small group far beyond all others, such as a code for "unknown"."""
    counts = histogram[1:]
    most = min(_BEYOND_CHASM * histogram.sum(), counts.sum() / 2)
    occupied = np.flatnonzero(counts)
    for last in occupied[:-1][np.diff(occupied) > _CHASM]:
        if counts[last + 1 :].sum() <= most:
            return counts[: last + 1]
    return counts


def _reach(histogram: np.ndarray, least: int, narrowest: float = _NARROWEST) -> float:
    """The distance from the centre to the fences. The histogram shows nothing of the last `least` values but one."""
    few = max(FEW, least)
    counts = _before_chasm(histogram)
    if not counts.any():
        return np.inf
    from_inside = np.cumsum(counts)
    rows = int(from_inside[-1])
    median = (rows + 1) // 2
    outer = np.searchsorted(from_inside, rows + 1 - min(few, median))
    inner = np.searchsorted(from_inside, rows + 1 - min(10 * few, median))
    if rows < 2 * least and least > 1:
        narrowest = _WIDEST
    elif rows < 4 * few:
        narrowest = max(narrowest, _SHORT)
    elif np.count_nonzero(counts[: outer + 1]) < FEW:
        narrowest = max(narrowest, _COARSE)
    # The tail's growth from the 50th value to the 5th, taken twice more.
    multiple = np.clip(2.0 ** (outer - inner), narrowest, _WIDEST)
    return float(multiple * 2 ** ((outer + _LOWEST_BIN) / 2))


def pooled_fences(values: np.ndarray, total: Total) -> Fences:
    """Around zero, for the non-zero cells of many sparse columns together. Each alone has too few."""
    pool = as_pool(total)
    reach = _reach(pool.sizes(_histogram(values[values != 0])[None])[0][0], pool.least, _SHORT)
    return Fences(-reach, reach)


def _pulled_together(values: np.ndarray, least: int) -> np.ndarray:
    """With the fewer than `least` most extreme values at each end moved to the next one."""
    depth = min(least - 1, (len(values) - 1) // 2)
    return values.clip(*np.partition(values, [depth, -1 - depth])[[depth, -1 - depth]]) if depth > 0 else values


def _blurred(values: np.ndarray, pool: Pool) -> np.ndarray:
    """Pulled together, and then moved and stretched to a round mean and deviation.

    Exact sums of these, taken from those of the values themselves, would leave the extreme ones.
    """
    pulled = _pulled_together(values, pool.least)
    if pool.least == 1 or not pool.opens_sums or not len(pulled):
        return pulled
    mean = pulled.mean()
    deviation = pulled.std()
    if deviation <= _ROUNDING * abs(mean):
        return pulled
    step = 2 ** np.floor(np.log2(deviation)) / 4
    return step * (np.rint(mean / step) + np.rint(deviation / step) * (pulled - mean) / deviation)


def _spreads_within(column: Callable[[int], np.ndarray], around: Sequence[Spread], pool: Pool) -> list[Spread]:
    """Within the fences of `around`, whose means are the centres. A column with no values keeps its centre."""
    found = pool.moments(lambda index: around[index].fences.within(column(index)), [one.mean for one in around])
    return [
        Spread(float(mean), float(deviation) if deviation > _ROUNDING * abs(mean) else 0.0, one.fences)
        for mean, deviation, one in zip(*found, around, strict=True)
    ]


def _only(column: Callable[[int], np.ndarray], chosen: np.ndarray) -> Callable[[int], np.ndarray]:
    return lambda index: column(index) if chosen[index] else np.zeros(0)


def _distances(values: np.ndarray, centre: float) -> np.ndarray:
    offsets = values - centre
    return np.where(np.abs(offsets) > _ROUNDING * abs(centre), offsets, 0)


def _narrowed(
    column: Callable[[int], np.ndarray], rough: Sequence[Spread], pool: Pool
) -> tuple[list[Spread], np.ndarray]:
    """With fences around the mean for the columns that lie away from zero, as years do.

    Also returns a mask of the columns in which enough values differ from the mean. Any other counts as constant.
    """
    own = [_histogram(_distances(one.fences.within(column(index)), one.mean)) for index, one in enumerate(rough)]
    histograms, varies = pool.sizes(np.array(own))
    around = []
    for one, histogram in zip(rough, histograms, strict=True):
        reach = _reach(histogram, pool.least)
        fences = Fences(max(one.fences.low, one.mean - reach), min(one.fences.high, one.mean + reach))
        around.append(replace(one, fences=fences) if reach < _NARROWEST * abs(one.mean) else one)
    return _spreads_within(_only(column, varies), around, pool), varies


def _has_moved(before: Spread, after: Spread) -> bool:
    return abs(after.mean - before.mean) > max(after.deviation, _ROUNDING * abs(after.mean))


def spreads(column: Callable[[int], np.ndarray], count: int, total: Total) -> list[Spread]:
    """Of `count` columns, mostly in four sums. Every role gets the same.

    Outliers are sought by their size, which needs no centre, and then by their distance from the mean of the rest.

    Args:
        column: gives the own values of a column, with NaN for a gap.
    """
    if not count:
        return []
    pool = as_pool(total)
    sizes, is_filled = pool.sizes(np.array([_histogram(column(index)) for index in range(count)]))
    column = _only(column, is_filled)
    wide = [Fences(-reach, reach) for reach in (_reach(one, pool.least) for one in sizes)]
    # An outlier that only the second sum lacked would show in the difference.
    rough = _spreads_within(
        lambda index: _blurred(wide[index].within(column(index)), pool),
        [Spread(0.0, 0.0, fences) for fences in wide],
        pool,
    )
    found, varies = _narrowed(column, rough, pool)
    if not any(map(_has_moved, rough, found)):
        return [one if one.deviation else replace(one, fences=fences) for one, fences in zip(found, wide, strict=True)]

    # Outliers had drawn a mean away from all other values.
    found = _narrowed(column, found, pool)[0]
    # The few zeros of a flag that is nearly always set are far from its mean, and are all that it has to say.
    is_flat = np.array([not one.deviation for one in found])
    whole = _spreads_within(_only(column, varies & is_flat), rough, pool)
    return [one if one.deviation else other for one, other in zip(found, whole, strict=True)]


def _is_plain(values: np.ndarray) -> bool:
    """A quick look that spares most columns the histograms: enough values lie near both ends."""
    enough = max(FEW, _BEYOND_CHASM * len(values))
    sizes = np.abs(values)
    if np.count_nonzero(sizes > sizes.max() / _NARROWEST) <= enough:
        return False
    distances = np.abs(values - values.mean())
    return int(np.count_nonzero(distances > distances.max() / _NARROWEST)) > enough


def own_fences(values: np.ndarray) -> Fences:
    """From one party's values alone. They may be infinitely far where there is plainly no outlier."""
    known = values[~np.isnan(values)].astype(np.float64)
    if not len(known) or _is_plain(known):
        return Fences()
    return spreads(lambda _: known, 1, np.asarray)[0].fences


def far_out(value: float, column: str) -> str:
    """The cause, to follow a file and row in a message."""
    return f"{value:g} in column {column!r} is far outside the column's other values"


def name_outliers(table: Table, column: str, values: np.ndarray, far: np.ndarray, then: str) -> list[str]:
    """Messages for a mask of rows. `then` gives the effect and the remedy."""
    return table.locate.each(np.flatnonzero(far), lambda row: f"{far_out(values[row], column)}{then}")


def _pulled_in(
    table: Table, column: str, values: np.ndarray, far: np.ndarray, problems: Problems, *, bounded: bool
) -> np.ndarray:
    if not far.any():
        return values
    effect = "so it counts as the nearest of them" if bounded else "and this model takes it as it is"
    for message in name_outliers(table, column, values, far, f", {effect}; correct it if it is wrong"):
        problems.warn(message)
    if not bounded:
        return values
    usual = values[~far]
    return np.where(far, values.clip(np.nanmin(usual), np.nanmax(usual)), values)


def bounded_numbers(table: Table, column: str, values: np.ndarray, problems: Problems, *, bounded: bool) -> np.ndarray:
    """With each outlier at the nearest usual value. Unless `bounded`, they are only named."""
    return _pulled_in(table, column, values, own_fences(values).outside(values), problems, bounded=bounded)


def bounded_weights(table: Table, column: str, values: np.ndarray, problems: Problems, *, bounded: bool) -> np.ndarray:
    """As `bounded_numbers`, but a small weight does no harm, and zero has a meaning."""
    far = values > own_fences(values[values > 0]).high
    return _pulled_in(table, column, values, far, problems, bounded=bounded)
