"""A party's readings as the network is given them: in windows, against what is usual for each sensor."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.fft
import torch
from scipy.ndimage import convolve1d, maximum_filter1d
from torch import Tensor

from fedweave.features.forecasting.data import Series
from fedweave.training.config import TrainingConfig

_LONGEST = 2100
"""Of a period that is found, and not given. It covers a week of five-minute steps."""
_COMMON = np.array([24, 48, 96, 144, 168, 240, 288, 336, 365, 480, 672, 720, 1440, 2016])
_CLEAR = 0.1
"""The least autocorrelation at a period, and half its least rise from the trough before."""

INPUTS = 4
"""For each step: the reading, its distance from the window's last, whether it is a gap, and a constant."""
_RECENT = 6
"""The steps of the neighbours' mean that a sensor reads."""
_WILDEST = 10
"""In a sensor's deviations. Further inputs are cut off, and reach the forecast only as its last value."""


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


def encoder_inputs(values: Tensor, gaps: Tensor) -> Tensor:
    """From standardised readings, `[history, sensors, windows]`."""
    return torch.stack([values, values - values[-1], gaps, values.new_ones(()).expand_as(values)], 2)


def extra_count(horizon: int) -> int:
    """The seasonal mean now and at each horizon, the time of day as two waves, and the sensor's spread."""
    return horizon + 4


def neighbour_count(history: int) -> int:
    """The neighbours' mean now, how it has moved, and whether there is one."""
    return min(history, _RECENT) + 1


@dataclass(frozen=True)
class Terms:
    """What all parties agree on, from their training steps."""

    level: float
    scale: float
    """The usual deviation of a sensor from its own mean."""
    period: int


class Windows:
    """A gap takes the last reading before it. Each sensor is standardised by its own profile."""

    def __init__(self, series: Series, profile: SeasonalProfile, terms: Terms, config: TrainingConfig) -> None:
        self.series = series
        self.scale = terms.scale
        self._period = terms.period
        self._config = config
        readings = series.readings
        steps = series.start + np.arange(len(series.readings) + series.horizon)
        # A sensor that was silent in training is measured from its first reading, and before that from the others'.
        first = readings[np.isnan(readings).argmin(axis=0), np.arange(readings.shape[1])]
        silent = np.isnan(profile.mean)
        known = series.latest()
        self._mean = np.where(silent, np.nan_to_num(first), profile.mean)
        self._usual = np.where(silent, terms.level, profile.mean)
        self._deviation = np.maximum(np.nan_to_num(profile.deviation, nan=terms.scale), terms.scale / 100)
        self._last = np.where(np.isnan(known), self._usual, known)
        self._seasonal = profile.seasonal(steps)
        self.standard = self._standardised(known)
        """`[steps, sensors]`: the latest reading, in the sensor's own deviations. NaN before its first."""
        self._values = self._tensor(self.standard).nan_to_num()
        self._around: Tensor | None = None
        self._gaps = self._tensor(np.isnan(readings))
        self._profile = self._standard(self._seasonal)
        self._training_profile = self._profile
        self._spread = self._tensor(self._deviation / terms.scale)[:, None, None]
        angles = 2 * math.pi * (steps % terms.period) / terms.period if terms.period else np.zeros(len(steps))
        self._waves = self._tensor(np.stack([np.sin(angles), np.cos(angles)]))

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(values)).to(self._config.device, self._config.dtype)

    def _standardised(self, values: np.ndarray) -> np.ndarray:
        return np.clip((values - self._mean) / self._deviation, -_WILDEST, _WILDEST)

    def _standard(self, values: np.ndarray) -> Tensor:
        return self._tensor(self._standardised(values))

    def add_neighbours(self, means: np.ndarray) -> None:
        """`[steps, sensors]`: the mean of `standard` over each sensor's neighbours, or NaN."""
        self._around = self._tensor(means)

    def hide_own_period(self) -> None:
        """A training window's seasonal means must not hold the very readings that it is to predict."""
        if self._period:
            train = self.series.readings[: self.series.span.val_from]
            others = self._standard(other_periods(train, self._period))
            self._training_profile = torch.cat([others, self._profile[len(train) :]])

    def inputs(self, origins: np.ndarray, *, training: bool) -> tuple[Tensor, Tensor]:
        """For the GRU, `[history, sensors, INPUTS, origins]`; for the head, `[sensors, extras, origins]`."""
        past = torch.from_numpy(origins + np.arange(1 - self.series.history, 1)[:, None])
        ahead = torch.from_numpy(origins + np.arange(self.series.horizon + 1)[:, None])
        values = self._values[past].transpose(1, 2)
        gaps = self._gaps[past].transpose(1, 2)
        seasonal = (self._training_profile if training else self._profile)[ahead].permute(2, 0, 1)
        now = seasonal[:, :1]
        sensors = len(seasonal)
        extras = [
            (now - values[-1][:, None]).nan_to_num(),
            (seasonal[:, 1:] - now).nan_to_num(),
            self._waves[:, ahead[0]].expand(sensors, -1, -1),
            self._spread.log().expand(-1, 1, len(origins)),
        ]
        if self._around is not None:
            around = self._around[past[-_RECENT:]].permute(2, 0, 1)
            latest = around[:, -1:]
            extras += [latest.nan_to_num(), (latest - around[:, :-1]).nan_to_num(), latest.isnan().to(latest)]
        return encoder_inputs(values, gaps), torch.cat(extras, 1)

    def in_common_units(self, outputs: Tensor) -> Tensor:
        """The network's changes, which are in each sensor's own deviations, as multiples of the common scale."""
        return outputs * self._spread

    def changes(self, origins: np.ndarray, until: int) -> Tensor:
        """What really followed, in common units: `[sensors, horizon, origins]`. NaN for a gap, and from `until` on."""
        ahead = origins + np.arange(1, self.series.horizon + 1)[:, None]
        moved = (self.series.readings[np.minimum(ahead, until - 1)] - self._last[origins]) / self.scale
        moved[ahead >= until] = np.nan
        return self._tensor(moved.transpose(2, 0, 1))

    def forecasts(self, origins: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """`[origins, sensors, horizon]`, in the readings' units."""
        return self._last[origins][:, :, None] + changes.transpose(2, 0, 1) * self.scale

    def last_values(self) -> np.ndarray:
        """A baseline, in the shape of the forecasts."""
        return self.series.repeated(self._last)

    def seasonal_means(self) -> np.ndarray:
        """Another. Where a sensor has no mean for a time of day, its overall mean."""
        means = np.where(np.isnan(self._seasonal), self._usual, self._seasonal)
        return means[self.series.predicted].transpose(0, 2, 1)
