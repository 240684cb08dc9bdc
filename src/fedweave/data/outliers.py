"""Fences around the usual values of a column, from histograms that parties can add up.

A value beyond a fence is an outlier. The fence lies a multiple of the fifth most extreme value away, so no four cells
can move it far. The multiple grows with the weight of the tail, so that amounts of money stay inside.

Outliers among the numbers of edges. These reach a model without passing through the columns' shared scaling.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedweave.data.tables import Table
from fedweave.errors import Problems

Total = Callable[[np.ndarray], np.ndarray]
"""Adds an array up over the parties. Counts come as integers, which are cheaper to sum."""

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
    """Counts by factors of the square root of two, without gaps; and last, the count of zeros."""
    squares = np.square(distances, dtype=np.float64)
    exponents = np.frexp(squares[squares > 0])[1]
    counts = np.bincount((exponents - _LOWEST_BIN).clip(0, _BINS - 1), minlength=_BINS)
    return np.append(counts, np.count_nonzero(squares == 0))


def _before_chasm(histogram: np.ndarray) -> np.ndarray:
    """The counts without zeros, and without a small group far beyond all others, such as a code for "unknown"."""
    counts = histogram[:-1]
    most = min(_BEYOND_CHASM * histogram.sum(), counts.sum() / 2)
    occupied = np.flatnonzero(counts)
    for last in occupied[:-1][np.diff(occupied) > _CHASM]:
        if counts[last + 1 :].sum() <= most:
            return counts[: last + 1]
    return counts


def _reach(histogram: np.ndarray, narrowest: float = _NARROWEST) -> float:
    """The distance from the centre to the fences."""
    counts = _before_chasm(histogram)
    if not counts.any():
        return np.inf
    from_inside = np.cumsum(counts)
    rows = int(from_inside[-1])
    median = (rows + 1) // 2
    outer = np.searchsorted(from_inside, rows + 1 - min(FEW, median))
    inner = np.searchsorted(from_inside, rows + 1 - min(10 * FEW, median))
    if rows < 4 * FEW:
        narrowest = max(narrowest, _SHORT)
    elif np.count_nonzero(counts[: outer + 1]) < FEW:
        narrowest = max(narrowest, _COARSE)
    # The tail's growth from the 50th value to the 5th, taken twice more.
    multiple = np.clip(2.0 ** (outer - inner), narrowest, _WIDEST)
    return float(multiple * 2 ** ((outer + _LOWEST_BIN) / 2))


def _summed(rows: Sequence[np.ndarray], total: Total) -> np.ndarray:
    return total(np.array(rows)).reshape(len(rows), -1)


def pooled_fences(values: np.ndarray, total: Total) -> Fences:
    """Around zero, for the non-zero cells of many sparse columns together. Each alone has too few."""
    reach = _reach(total(_histogram(values[values != 0])), _SHORT)
    return Fences(-reach, reach)


def _moments(values: np.ndarray, centre: float) -> np.ndarray:
    offsets = values - centre
    return np.array([len(values), offsets.sum(), np.square(offsets).sum()])


def _spreads_within(
    column: Callable[[int], np.ndarray], fences: Sequence[Fences], centres: Sequence[float], total: Total
) -> list[Spread]:
    """A deviation is exact only around a centre near the mean: from raw squares it drowns in the rounding."""
    own = [_moments(one.within(column(index)), centres[index]) for index, one in enumerate(fences)]
    found = []
    for (count, offsets, squares), centre, one in zip(_summed(own, total), centres, fences, strict=True):
        shift = offsets / max(count, 1)
        mean = float(centre + shift)
        deviation = float(np.sqrt(max(squares / max(count, 1) - shift**2, 0)))
        found.append(Spread(mean, deviation if deviation > _ROUNDING * abs(mean) else 0.0, one))
    return found


def _narrowed(column: Callable[[int], np.ndarray], rough: Sequence[Spread], total: Total) -> list[Spread]:
    """With fences around the mean for the columns that lie away from zero, as years do."""
    own = [_histogram(one.fences.within(column(index)) - one.mean) for index, one in enumerate(rough)]
    fences = []
    for one, histogram in zip(rough, _summed(own, total), strict=True):
        reach = _reach(histogram)
        if reach < _NARROWEST * abs(one.mean):
            fences.append(Fences(max(one.fences.low, one.mean - reach), min(one.fences.high, one.mean + reach)))
        else:
            fences.append(one.fences)
    return _spreads_within(column, fences, [one.mean for one in rough], total)


def _has_moved(before: Spread, after: Spread) -> bool:
    return abs(after.mean - before.mean) > max(after.deviation, _ROUNDING * abs(after.mean))


def spreads(column: Callable[[int], np.ndarray], count: int, total: Total) -> list[Spread]:
    """Of `count` columns, mostly in four sums. Every role gets the same, as if all rows were in one place.

    Outliers are sought by their size, which needs no centre, and then by their distance from the mean of the rest.

    Args:
        column: gives the own values of a column, with NaN for a gap.
    """
    if not count:
        return []
    sizes = _summed([_histogram(column(index)) for index in range(count)], total)
    wide = [Fences(-reach, reach) for reach in map(_reach, sizes)]
    rough = _spreads_within(column, wide, [0.0] * count, total)
    found = _narrowed(column, rough, total)
    if not any(map(_has_moved, rough, found)):
        return [one if one.deviation else replace(one, fences=fences) for one, fences in zip(found, wide, strict=True)]

    # Outliers had drawn a mean away from all other values.
    found = _narrowed(column, found, total)
    # The few zeros of a flag that is nearly always set are far from its mean, and are all that it has to say.
    whole = _spreads_within(column, wide, [one.mean for one in rough], total)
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
