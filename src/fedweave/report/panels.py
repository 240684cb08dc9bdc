"""The sections and statements of a report, described as data. All their text stays text.

Positions on axes are percentages, so a chart stretches to any width while its text keeps its size.
"""

import base64
import io
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from fedweave.report.figures import defined

Tone = Literal["good", "bad", "caution", "neutral"]
_ARMS = {"federated", "pooled", "alone"}
_TONES = ("federated", "pooled", "refit", "fourth", "alone")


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


class Finding(NamedTuple):
    """One statement of a verdict."""

    topic: str
    text: str
    tone: Tone = "neutral"


@dataclass(frozen=True)
class Table:
    """The first cell of a row names it. `figures` aligns the others as numbers."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    figures: bool = True


@dataclass(frozen=True)
class Series:
    name: str
    tone: str
    points: list[tuple[float, float]]
    """In percent of the frame, from its top left corner."""
    bars: list[tuple[float, float, float]]
    """Error bars: x, top and bottom."""

    @property
    def path(self) -> str:
        return "M" + "L".join(f"{x:g} {y:g}" for x, y in self.points)


@dataclass(frozen=True)
class Chart:
    """`series` has (x, y) pairs by name. Bars stand at whole x, one for each of `x_names`."""

    title: str
    x_title: str
    y_title: str
    series: Mapping[str, Sequence[Sequence[float | None]]]
    form: Literal["lines", "points", "bars"] = "lines"
    x_names: Sequence[str] = ()
    diagonal: bool = False
    """Draw the line x = y."""
    spreads: Mapping[str, Sequence[float | None]] = field(default_factory=dict)
    """By series, half the height of each point's error bar."""

    def _spans(self, name: str) -> list[tuple[float, float, float]]:
        points = zip(self.series[name], self.spreads.get(name, ()), strict=False)
        return [(x, y + half, y - half) for (x, y), half in points if defined(x) and defined(y) and defined(half)]

    def _defined(self) -> dict[str, list[tuple[float, float]]]:
        found = {name: [(x, y) for x, y in pairs if defined(x) and defined(y)] for name, pairs in self.series.items()}
        return {name: pairs for name, pairs in found.items() if pairs}

    def axes(self) -> tuple[Axis, Axis]:
        xs, ys = zip(*(pair for pairs in self._defined().values() for pair in pairs), strict=True)
        ys += tuple(end for name in self.series for span in self._spans(name) for end in span[1:])
        if self.form == "bars":
            return Axis(-0.5, len(self.x_names) - 0.5, list(range(len(self.x_names)))), linear_axis([0, *ys])
        if self.diagonal:
            both = linear_axis([*xs, *ys])
            return both, both
        return fitting_axis(xs), linear_axis(ys)

    def drawn(self) -> list[Series]:
        found = self._defined()
        if not found:
            return []
        across, up = self.axes()

        def height(y: float) -> float:
            return round(100 - up.place(y), 2)

        by_name = found.keys() <= _ARMS
        return [
            Series(
                name,
                name if by_name else _TONES[index % len(_TONES)],
                [(across.place(x), height(y)) for x, y in pairs],
                [(across.place(x), height(top), height(bottom)) for x, top, bottom in self._spans(name)],
            )
            for index, (name, pairs) in enumerate(found.items())
        ]


class Outline(NamedTuple):
    """A box on a picture, in its pixels. One with no title is dashed."""

    left: float
    top: float
    right: float
    bottom: float
    title: str = ""


@dataclass(frozen=True)
class Picture:
    caption: str
    pixels: np.ndarray
    """`uint8 [height, width, 3]`."""
    outlines: Sequence[Outline] = ()

    @property
    def address(self) -> str:
        """Holds the picture itself, so that the page needs no other file."""
        file = io.BytesIO()
        Image.fromarray(self.pixels).save(file, "JPEG", quality=90)
        return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


@dataclass(frozen=True)
class Panel:
    title: str
    paragraphs: Sequence[str] = ()
    callouts: Sequence[tuple[Tone, str]] = ()
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()
    notes: Sequence[str] = field(default_factory=list)
    """In small print, at the end."""
    private: bool = False
    """Whether it tells what was revealed, and so follows the ledger rather than the comparison."""
    pictures: Sequence[Picture] = ()


Panels = Iterator[Panel]


@dataclass(frozen=True)
class FeatureReport:
    """What a feature adds to the report of one result. Its `report.py` makes this, in `describe(result)`.

    That module may also have `exhibits(run)`, which yields the sections of a local run's page that show private rows.
    """

    panels: Sequence[Panel] = ()
    follows: Literal["risk", "errors", "privacy", "rounds"] = "errors"
    """The topic of every job that those sections come after."""
    shows_variants: bool = False
    """Those sections take the place of the plain table of the run's other models."""
    on_one_graph: bool = False
    """The parties hold pieces of a graph, so the page counts their edges."""

    caveats: Sequence[Finding] = ()
    """For the verdict: why the model is less good than it looks."""
    remarks: Sequence[str] = ()
    """What the terminal says after the verdict."""
    unmeasured: str = ""
    """Why the result has no test rows, if that is not for want of marking some."""
    teachers: Collection[str] = ()
    """The parties that get no predictions to measure."""
    guessers: Sequence[str] = ()
    """The parties that can only guess alone, where their own results do not tell."""
    pooled_model: str = "one trained on all data pooled"
    pooled_tile: str = "all data copied to one place."

    exposures: Sequence[Finding] = ()
    """For the verdict: what can be worked out from the feature's own messages."""
    raw_data: str = (
        "Treat the features and training labels of every node with an edge to another party as shared with that party."
    )
    """What follows if the run sent raw data."""
    privacy_cautions: Sequence[str] = ()
    takes_epsilon: bool = True
    protects_only: str = ""
    """The rows that the job's epsilon is for, if not all."""
