"""Pictures of more than 8 bits, and of floats: which of their values is black, and which white.

Such a file does not say how much of its type's range it uses. Each party finds a round range for its own pictures,
and all take the one that covers them all.
"""

import io
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from fedweave.data.party import Known
from fedweave.errors import Problems
from fedweave.settings.base import Settings
from fedweave.settings.dp import WHOLE_UNITS
from fedweave.settings.tables import DataKeys

Range = tuple[float, float]
Ranges = Mapping[str, Range]
"""By the kind of value."""

RANGES = "ranges of pixel values"
"""The fact that lists each party's, such as "integers 0 1023". A model without it takes the `FULL` ones."""
FULL: Ranges = {"integers": (0.0, 65535.0), "floats": (0.0, 1.0)}

_DEEP_COLOUR = re.compile(r"(RGB[AX]?|LA);16[BLN]")
_FAR = 8
"""Spans of the usual values, beyond which a pixel has no say in the range."""
_SHOWN = 10
_REMEDY = "set data.pixel_range to the values of black and white"


class Extent(NamedTuple):
    """Of one picture's values. `low` and `high` leave out a few at each end, such as a sensor's hot pixels."""

    kind: str
    least: float
    low: float
    high: float
    most: float


def _raw_mode(tile: Sequence[Any]) -> str:
    return str(tile[3][0] if isinstance(tile[3], tuple) and tile[3] else tile[3])


def _in_mode(tile: Any, mode: str) -> Any:
    changed = (*tile[:3], (mode, *tile[3][1:]) if isinstance(tile[3], tuple) else mode)
    return tile._make(changed) if hasattr(tile, "_make") else changed


def _low_bytes(picture: Any) -> np.ndarray | None:
    """Of 16-bit colours, of which Pillow keeps the high bytes. Told the other byte order, it keeps the low ones."""
    tiles = getattr(picture, "tile", None)
    if not tiles or not _DEEP_COLOUR.fullmatch(_raw_mode(tiles[0])):
        return None
    channels, _, order = _raw_mode(tiles[0]).partition(";")
    picture.fp.seek(0)
    twin: Any = Image.open(io.BytesIO(picture.fp.read()), formats=[picture.format])
    mode = "RGBA" if channels == "LA" else f"{channels};{'16L' if order == '16B' else '16B'}"
    twin.tile = [_in_mode(tile, mode) for tile in twin.tile]
    ImageOps.exif_transpose(twin, in_place=True)
    return np.asarray(twin)[..., [1, 1, 1] if channels == "LA" else [0, 1, 2]]


def _extent(kind: str, values: np.ndarray) -> Extent | None:
    values = values[np.isfinite(values)]
    if not len(values):
        return None
    few = min(max(1, len(values) // 1000), (len(values) - 1) // 2)
    places = [0, few, len(values) - 1 - few, len(values) - 1]
    return Extent(kind, *np.partition(values, places)[places].tolist())


def upright_bytes(picture: Image.Image, ranges: Ranges) -> tuple[Image.Image, Extent | None]:
    """The picture with 8 bits to a channel. One that had no more has no extent."""
    low_bytes = _low_bytes(picture)
    ImageOps.exif_transpose(picture, in_place=True)
    if low_bytes is None and not (picture.mode.startswith("I") or picture.mode == "F"):
        return picture, None
    kind = "floats" if picture.mode == "F" else "integers"
    values = np.asarray(picture, np.float32)
    values = values if low_bytes is None else values[..., :3] * 256 + low_bytes
    black, white = ranges[kind]
    if low_bytes is None or ranges[kind] != FULL[kind]:
        levels = np.nan_to_num((values - black) * (255 / (white - black))).round().clip(0, 255).astype(np.uint8)
        picture = Image.fromarray(
            np.dstack([levels, np.asarray(picture)[..., 3]]) if picture.mode == "RGBA" else levels
        )
    return picture, _extent(kind, values)


def _used(extents: Sequence[Extent]) -> Range:
    """The least and the most of all values that are not far from the usual ones."""
    ends = np.array([one[1:] for one in extents])
    low = np.quantile(ends[:, 1], 0.1, method="higher")
    high = np.quantile(ends[:, 2], 0.9, method="lower")
    reach = _FAR * (high - low) if high > low else np.inf
    near = ends[(ends >= low - reach) & (ends <= high + reach)]
    return float(near.min()), float(near.max())


def _rounded(kind: str, used: Range) -> Range:
    """From 0 to 1 or to the top of so many bits, where the values fill a quarter of that. Else a close round range."""
    low, high = used
    white = 1.0 if high <= 1.1 else 2.0 ** math.ceil(math.log2(high + 1)) - 1
    if low == high or (low >= -white / 10 and high - low >= white / 4):
        return (0.0, white) if low < high else FULL[kind]
    step = 2.0 ** math.ceil(math.log2((high - low) / 8))
    return math.floor(low / step) * step, math.ceil(high / step) * step


def _fits(used: Range, ends: Range) -> bool:
    width = ends[1] - ends[0]
    is_flat = used[0] == used[1]
    is_inside = used[0] >= ends[0] - width / 4 and used[1] <= ends[1] + width / 4
    return is_inside and (is_flat or used[1] - used[0] >= width / 8)


def _told(facts: Mapping[str, Any]) -> dict[str, list[Range]]:
    told: dict[str, list[Range]] = {}
    for kind, black, white in map(str.split, facts.get(RANGES, ())):
        told.setdefault(kind, []).append((float(black), float(white)))
    return told


def _agreed(facts: Mapping[str, Any]) -> dict[str, Range]:
    return {kind: (min(one[0] for one in told), max(one[1] for one in told)) for kind, told in _told(facts).items()}


def _shown(ends: Range) -> str:
    return f"{ends[0]:g} to {ends[1]:g}"


def about_ranges(facts: Mapping[str, Any]) -> Iterator[str]:
    """A warning where one party's pictures take up little of the range that all use."""
    for kind, told in _told(facts).items():
        agreed = _agreed(facts)[kind]
        if any(3 * (white - black) < agreed[1] - agreed[0] for black, white in told):
            yield (
                f"the parties' pictures differ in their values ({', '.join(map(_shown, told[:5]))}), and all are "
                f"scaled by {_shown(agreed)}; if their devices differ, {_REMEDY} for each party"
            )


class Depth:
    """How one party's pictures are scaled: as its keys say, else as the parties have agreed, else by themselves."""

    def __init__(self, job: Settings, keys: DataKeys, known: Known | None, problems: Problems) -> None:
        self._job = job
        self._declared = keys.pixel_range
        self._known = known
        self._problems = problems
        self._own: dict[str, Range] = {}

    @property
    def facts(self) -> dict[str, Any]:
        """The model's, or else the party's own as `survey` has found them."""
        if self._known:
            return {name: fact for name, fact in self._known.facts.items() if name == RANGES}
        told = [f"{kind} {black:.17g} {white:.17g}" for kind, (black, white) in self._own.items()]
        return {RANGES: told} if self._job.edition > 1 else {}

    def ranges(self, facts: Mapping[str, Any] | None = None) -> Ranges:
        if self._declared:
            return dict.fromkeys(FULL, (self._declared[0], self._declared[1]))
        return {**FULL, **self._own, **_agreed(self.facts if facts is None else facts)}

    def _settle(self, kind: str, used: Range, source: str) -> None:
        problems = self._problems
        values = f"{source}: its pictures hold {kind} from {_shown(used)}"
        agreed = _agreed(self.facts)
        if self._declared or RANGES not in self.facts or kind in agreed:
            ends = self.ranges()[kind]
            if not _fits(used, ends):
                problems.warn(f"{values}, but are scaled by {_shown(ends)}; if that is wrong, {_REMEDY}")
        elif self._known:
            fitting = [ends for ends in (*agreed.values(), FULL[kind]) if _fits(used, ends)]
            ends = fitting[0] if fitting else _rounded(kind, used)
            self._own[kind] = ends
            if not fitting:
                problems.warn(f"{values}, unlike any in training, and are scaled by {_shown(ends)}; {_REMEDY}")
        elif self._job.privacy.unit not in WHOLE_UNITS:
            self._own[kind] = _rounded(kind, used)
        elif not _fits(used, FULL[kind]):
            problems.error(f"{values}, and under privacy.unit no range may be taken from the data; {_REMEDY}")

    def survey(self, extents: Mapping[int, Extent], where: Callable[[int], str], source: str) -> None:
        """Finds the own ranges, given the extents by row, and names the pictures that reach far beyond them."""
        for kind in sorted({one.kind for one in extents.values()}):
            self._settle(kind, _used([one for one in extents.values() if one.kind == kind]), source)
        ranges = self.ranges()
        strays = []
        for row, one in extents.items():
            black, white = ranges[one.kind]
            beyond = [value for value in (one.least, one.most) if not 2 * black - white <= value <= 2 * white - black]
            if beyond:
                remedy = f"scale the picture from {_shown((black, white))}"
                strays.append(f"{where(row)}: a pixel of {beyond[0]:g} is cut off; {remedy}")
        if len(strays) > _SHOWN:
            strays[_SHOWN - 1] += f" (and likewise in {len(strays) - _SHOWN:,} more pictures)"
        self._problems.warnings += strays[:_SHOWN]
