"""Readings that no sensor gives. One would move the shared scale, the chosen round and every forecast made from it."""

import numpy as np

from fedweave.data.outliers import FEW, spreads

_NARROWEST = 6.0
"""The least multiple of the fifth greatest distance at which a reading is far out."""
_ALL_SENSORS = 100
"""A sensor's limits widen towards those of all the party's sensors together, up to this factor."""


def _reach(distances: np.ndarray, *, any_tail: bool) -> float:
    """How far from zero the fences lie. NaN where too few values show it.

    A few jams in a steady flow look like a heavy tail to a column's fences, so only the very end of the tail counts.
    """
    distances = distances[np.abs(distances) > 0]
    if len(distances) < FEW:
        return np.nan
    fences = spreads(lambda _: distances, 1, np.asarray)[0].fences
    sizes = np.sort(np.abs(distances))[::-1]
    multiple = _NARROWEST
    if any_tail:
        growth = sizes[FEW - 1] / sizes[min(FEW**2, len(sizes)) - 1]
        multiple = max(multiple, growth**3)
    return min(max(-fences.low, fences.high), multiple * sizes[FEW - 1])


def limits_of(readings: np.ndarray) -> np.ndarray:
    """`[2, sensors]`: each sensor's median, and the distance from it beyond which a reading is far out.

    A quiet road may see its first jam, so a sensor is also allowed what the party's others have shown.
    """
    centres = np.ma.median(np.ma.masked_invalid(readings), axis=0).filled(np.nan)
    distances = readings - centres
    together = _reach(distances, any_tail=True)
    own = np.array([_reach(column, any_tail=False) for column in distances.T])
    reach = np.fmax(own, np.fmin(together, _ALL_SENSORS * own))
    return np.stack([centres, np.where(np.isnan(reach), np.inf, reach)])


def far_out_of(limits: np.ndarray, readings: np.ndarray) -> np.ndarray:
    """A mask of the readings from which the limits were taken."""
    centres, reach = limits
    return np.abs(readings - centres) > reach


def spikes(limits: np.ndarray, readings: np.ndarray) -> np.ndarray:
    """A mask for later readings. A sensor may move to a new level, so one must also be far from those around it."""
    centres, reach = limits
    far = far_out_of(limits, readings) | (np.isnan(centres) & ~np.isnan(readings))
    for sensor in np.flatnonzero(far.any(axis=0)):
        rows = np.flatnonzero(~np.isnan(readings[:, sensor]))
        values = readings[rows, sensor]
        around = np.lib.stride_tricks.sliding_window_view(np.pad(values, FEW - 1, "reflect"), 2 * FEW - 1)
        far[rows, sensor] &= np.abs(values - np.median(around, axis=1)) > reach[sensor]
    return far
