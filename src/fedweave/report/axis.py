"""Chart axes. Positions are percentages, so a chart stretches to any width while its text keeps its size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[float]
    logarithmic: bool = False

    def place(self, value: float) -> float:
        """0 at the low end, 100 at the high end."""
        low = self.low
        high = self.high
        if self.logarithmic:
            low = math.log(low)
            high = math.log(high)
            value = math.log(value)
        return round(100 * ((value - low) / (high - low)), 2)

    def labels(self, factor: float = 1, suffix: str = "") -> list[tuple[float, str]]:
        """Each tick's place and text."""
        return [(self.place(tick), _short(tick * factor) + suffix) for tick in self.ticks]


def linear_axis(values: Sequence[float], *, steps: int = 4, least_step: float = 0) -> Axis:
    """An axis that covers `values` and ends on round numbers."""
    low = min(values)
    high = max(values)
    if high - low <= 1e-9 * abs(high):
        margin = abs(high) / 10 or 0.01
        low = low - margin
        high = high + margin
    rough = max((high - low) / steps, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(multiple * power for multiple in (1, 2, 5, 10, 20) if multiple * power >= rough)
    ticks = [index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return Axis(ticks[0], ticks[-1], ticks)


def fitting_axis(values: Sequence[float]) -> Axis:
    """Logarithmic where positive values span more than two powers of ten, else linear."""
    low = min(values)
    high = max(values)
    if low <= 0 or high <= 100 * low:
        return linear_axis(values, steps=5)
    first = math.floor(math.log10(low))
    last = math.ceil(math.log10(high))
    powers = range(first, last + 1, math.ceil((last - first) / 5))
    return Axis(10.0**first, 10.0**last, [10.0**power for power in powers], logarithmic=True)


def _short(value: float) -> str:
    units = [(1e12, 1, ""), (1e9, 1e9, "B"), (1e6, 1e6, "M"), (1e4, 1e3, "k"), (0, 1, "")]
    unit, letter = next((unit, letter) for least, unit, letter in units if abs(value) >= least)
    return f"{value / unit:.10g}{letter}".replace("-", "\N{MINUS SIGN}")
