"""A party's readings, as the network is given them."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedweave.features.forecasting.data import Series
from fedweave.features.forecasting.seasons import SeasonalProfile, other_periods
from fedweave.training.config import TrainingConfig

INPUTS = 4
"""For each step: the reading, its distance from the window's last, whether it is a gap, and a constant."""
_WILDEST = 10
"""In a sensor's deviations. Further inputs are cut off, and reach the forecast only as its last value."""


def encoder_inputs(values: Tensor, gaps: Tensor) -> Tensor:
    """From standardised readings, `[history, sensors, windows]`."""
    return torch.stack([values, values - values[-1], gaps, values.new_ones(()).expand_as(values)], 2)


def extra_count(horizon: int) -> int:
    """The seasonal mean now and at each horizon, the time of day as two waves, and the sensor's spread."""
    return horizon + 4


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
        self._values = self._standard(known).nan_to_num()
        self._gaps = self._tensor(np.isnan(readings))
        self._profile = self._standard(self._seasonal)
        self._training_profile = self._profile
        self._spread = self._tensor(self._deviation / terms.scale)[:, None, None]
        angles = 2 * math.pi * (steps % terms.period) / terms.period if terms.period else np.zeros(len(steps))
        self._waves = self._tensor(np.stack([np.sin(angles), np.cos(angles)]))

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(values)).to(self._config.device, self._config.dtype)

    def _standard(self, values: np.ndarray) -> Tensor:
        return self._tensor(np.clip((values - self._mean) / self._deviation, -_WILDEST, _WILDEST))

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
