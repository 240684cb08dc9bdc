"""What is usual for each sensor: its level, its spread, and its mean at each time of day. Also finds the period."""

from dataclasses import dataclass

import numpy as np
import scipy.fft
from scipy.ndimage import convolve1d, maximum_filter1d

_LONGEST = 2100
"""Of a period that is found, and not given. It covers a week of five-minute steps."""
_COMMON = np.array([24, 48, 96, 144, 168, 240, 288, 336, 365, 480, 672, 720, 1440, 2016])
_CLEAR = 0.1
"""The least autocorrelation at a period, and half its least rise from the trough before."""


def _centred(readings: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each sensor's count and mean, and its readings less that mean, with zero for a gap."""
    counts = np.sum(~np.isnan(readings), axis=0)
    means = np.nansum(readings, axis=0) / np.maximum(counts, 1)
    return counts, means, np.nan_to_num(readings - means)


def moments(readings: np.ndarray) -> np.ndarray:
    """The count, the sum, and the squares about each sensor's own mean. They add up over sensors."""
    counts, means, centred = _centred(readings)
    return np.array([counts.sum(), counts @ means, np.square(centred).sum()])


def lag_count(steps: int) -> int:
    """A period must fit twice into the steps."""
    return min(steps // 2, _LONGEST) + 2


def lagged_products(readings: np.ndarray) -> np.ndarray:
    """By lag, the sum over sensors of their autocovariances, once each has unit variance and no linear trend."""
    steps = len(readings)
    values = _centred(readings)[2]
    ramp = np.where(np.isnan(readings), 0, np.linspace(-1, 1, steps)[:, None])
    values -= ramp * (np.sum(ramp * values, axis=0) / np.maximum(np.square(ramp).sum(axis=0), 1e-12))
    sizes = np.square(values).sum(axis=0)
    power = np.square(abs(scipy.fft.rfft(values, 2 * steps, axis=0))) @ np.divide(1, sizes, 0 * sizes, where=sizes > 0)
    lags = np.arange(lag_count(steps))
    return scipy.fft.irfft(power)[lags] * steps / np.maximum(steps - lags, 1)


def period_in(products: np.ndarray, steps: int) -> int:
    """The first clear peak of the autocorrelation that is nearly as high as any, or zero.

    A few noisy days place a peak only roughly, so a common period within 3% of it is taken instead.
    """
    if products[0] <= 0:
        return 0
    correlation = products / products[0]
    least = max(_CLEAR, 4 / np.sqrt(steps * products[0]))
    rises = correlation - np.minimum.accumulate(correlation) > 2 * least
    tops = np.flatnonzero((correlation == maximum_filter1d(correlation, 3)) & (correlation > least) & rises)
    peaks = [lag for lag in tops if correlation[lag] == correlation[lag - lag // 4 : lag + lag // 4 + 1].max()]
    peaks = [lag for lag in peaks if lag < len(correlation) - 1]
    if not peaks:
        return 0
    lag = next(lag for lag in peaks if correlation[lag] >= 0.8 * correlation[peaks].max())
    nearest = _COMMON[abs(_COMMON - lag).argmin()]
    return int(nearest if abs(nearest - lag) <= 0.03 * lag else lag)


def _nearby(readings: np.ndarray, period: int) -> tuple[np.ndarray, np.ndarray]:
    """For each step, the sum and count of the readings within a hundredth of a period."""
    window = np.ones(1 + 2 * (period // 100))
    sums = convolve1d(np.nan_to_num(readings), window, axis=0, mode="constant")
    counts = convolve1d(np.isfinite(readings).astype(float), window, axis=0, mode="constant")
    return sums, counts


def _by_slot(values: np.ndarray, period: int) -> np.ndarray:
    padding = (0, -len(values) % period), (0, 0)
    return np.pad(values, padding).reshape(-1, period, values.shape[1]).sum(axis=0)


def _mean(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.divide(sums, counts, np.full(sums.shape, np.nan), where=counts > 0.5)


def other_periods(readings: np.ndarray, period: int) -> np.ndarray:
    """For each step, the seasonal mean of the other periods: what a model would know of a new one. NaN if nothing."""
    slots = np.arange(len(readings)) % period
    sums, counts = _nearby(readings, period)
    return _mean(_by_slot(sums, period)[slots] - sums, _by_slot(counts, period)[slots] - counts)


@dataclass(frozen=True)
class SeasonalProfile:
    """The last axis of each array has an entry for each sensor. NaN stands where a sensor had no reading."""

    mean: np.ndarray
    deviation: np.ndarray
    profile: np.ndarray
    """The mean at each step of the period. One row of NaN where there is no period."""

    @classmethod
    def of(cls, readings: np.ndarray, period: int) -> "SeasonalProfile":
        counts, means, centred = _centred(readings)
        profile = np.full((1, len(means)), np.nan)
        if period:
            profile = _mean(*(_by_slot(part, period) for part in _nearby(readings, period)))
        deviation = np.sqrt(_mean(np.square(centred).sum(axis=0), counts - 1))
        return cls(np.where(counts > 0, means, np.nan), deviation, profile)

    def seasonal(self, steps: np.ndarray) -> np.ndarray:
        return self.profile[steps % len(self.profile)]
