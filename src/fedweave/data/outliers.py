"""Fences around the usual values of a column, from histograms that parties can add up.

A value beyond a fence is an outlier. The fence lies a multiple of the fifth most extreme value away, so no four cells
can move it far. The multiple grows with the weight of the tail, so that amounts of money stay inside.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

Total = Callable[[np.ndarray], np.ndarray]
"""Adds an array up over the parties. Counts come as integers, which are cheaper to sum."""

FEW = 5
"""Fewer values than this do not show how far a column reaches."""

ABSURD_LABEL, ABSURD_INPUT = 5, 500
"""By so many times the distance between the fences, a value beyond them is no measurement at all."""

_LOWEST_BIN = -80
_BINS = 284
"""Bin i ends at 2 ** ((i + _LOWEST_BIN) / 2), so the bins span distances from 1e-12 to over 2e30."""

_CHASM = 20
_BEYOND_CHASM = 0.02
"""Values that so many empty bins part from the rest, a factor of 1,000, are outliers up to this share of the rows."""

_NARROWEST, _COARSE, _SHORT, _WIDEST = 6.0, 16.0, 64.0, 1024.0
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
    """Counts by factors of the square root of two, without gaps and zeros."""
    squares = np.square(distances, dtype=np.float64)
    exponents = np.frexp(squares[squares > 0])[1]
    return np.bincount((exponents - _LOWEST_BIN).clip(0, _BINS - 1), minlength=_BINS)


def _before_chasm(counts: np.ndarray) -> np.ndarray:
    """Without a small group that lies far beyond all others, such as a code for "unknown"."""
    occupied = np.flatnonzero(counts)
    for last in occupied[:-1][np.diff(occupied) > _CHASM]:
        if counts[last + 1 :].sum() <= _BEYOND_CHASM * counts.sum():
            return counts[: last + 1]
    return counts


def _reach(counts: np.ndarray, narrowest: float = _NARROWEST) -> float:
    """The distance from the centre to the fences."""
    if not counts.any():
        return np.inf
    counts = _before_chasm(counts)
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
    reach = _reach(total(_histogram(values)), _SHORT)
    return Fences(-reach, reach)


def _moments(values: np.ndarray, centre: float) -> np.ndarray:
    offsets = values - centre
    return np.array([len(values), offsets.sum(), np.square(offsets).sum()])


def _spread(moments: np.ndarray, centre: float, fences: Fences) -> Spread:
    count, offsets, squares = moments
    shift = offsets / max(count, 1)
    variance = squares / max(count, 1) - shift**2
    mean = float(centre + shift)
    is_constant = variance <= 1e-12 * shift**2 or variance <= (1e-13 * mean) ** 2
    return Spread(mean, 0.0 if is_constant else float(np.sqrt(variance)), fences)


def spreads(column: Callable[[int], np.ndarray], count: int, total: Total) -> list[Spread]:
    """Of `count` columns, in four sums. Every role gets the same, as if all rows were in one place.

    Outliers are sought twice: by their size, which needs no centre, and then by their distance from the mean of the
    rest, which finds a 0 among years. The deviation comes from that mean too, since from raw squares it would drown
    in the rounding of a large one.

    Args:
        column: gives the own values of a column, with NaN for a gap.
    """
    if not count:
        return []
    sizes = _summed([_histogram(column(index)) for index in range(count)], total)
    wide = [Fences(-reach, reach) for reach in map(_reach, sizes)]

    def usual(index: int) -> np.ndarray:
        return wide[index].within(column(index))

    rows, sums, _ = _summed([_moments(usual(index), 0) for index in range(count)], total).T
    centres = sums / np.maximum(rows, 1)
    distances = _summed([_histogram(usual(index) - centres[index]) for index in range(count)], total)
    narrow = [
        Fences(max(fences.low, float(centre - reach)), min(fences.high, float(centre + reach)))
        for fences, centre, reach in zip(wide, centres, map(_reach, distances), strict=True)
    ]

    def both_moments(index: int) -> np.ndarray:
        values = usual(index)
        return np.append(_moments(narrow[index].within(values), centres[index]), _moments(values, centres[index]))

    found = []
    for index, moments in enumerate(_summed([both_moments(index) for index in range(count)], total)):
        spread = _spread(moments[:3], centres[index], narrow[index])
        # The few ones of a rare flag are far from its mean, and are all that it has to say.
        found.append(spread if spread.deviation else _spread(moments[3:], centres[index], wide[index]))
    return found


def _is_plain(values: np.ndarray) -> bool:
    """A quick look that spares most columns the histograms: enough values lie near both ends."""
    enough = max(FEW, _BEYOND_CHASM * len(values))
    sizes = np.abs(values)
    if np.count_nonzero(sizes > sizes.max() / _NARROWEST) <= enough:
        return False
    distances = np.abs(values - values.mean())
    return np.count_nonzero(distances > distances.max() / _NARROWEST) > enough


def own_fences(values: np.ndarray) -> Fences:
    """From one party's values alone. They may be infinitely far where there is plainly no outlier."""
    known = values[~np.isnan(values)].astype(np.float64)
    if not len(known) or _is_plain(known):
        return Fences()
    return spreads(lambda _: known, 1, np.asarray)[0].fences


def far_out(value: float, column: str) -> str:
    """The cause, to follow a file and row in a message."""
    return f"{value:g} in column {column!r} is far outside the column's other values"
