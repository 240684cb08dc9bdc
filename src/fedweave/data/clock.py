"""How a party's tables tell time: the unit of its moments, their one spelling, and the columns that hold dates."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import cells, time_units
from fedweave.data.cells import Words
from fedweave.data.tables import Table
from fedweave.data.time_units import DATES, LOCAL, NUMBERS, PER_SECOND, ZONED
from fedweave.errors import InputError, Problems
from fedweave.names import folded
from fedweave.settings.tables import DataKeys
from fedweave.settings.windows import parse_window

CALENDAR = (DATES, LOCAL, ZONED)
"""The forms that are read as days since 1970."""
ALWAYS = -np.inf
"""The time of what has none, and so holds at every moment."""
_OF_TIME = re.compile(r"(?i)time|date|stamp|epoch|(^|[ _])(at|on|ts)$")


def form_of(table: Table, name: str) -> str:
    """Going by its first cells that are not gaps."""
    column = table.columns[name]
    forms = time_units.forms_in(column)
    if not forms and cells.is_text(column):
        texts = column.cast(pa.large_string())
        forms = time_units.forms_in(texts.filter(pc.match_substring_regex(texts, r"\d")))
    return time_units.most_telling(forms or time_units.forms_in(column.drop_null()))


def date_units(table: Table, names: Iterable[str]) -> dict[str, float]:
    """Of these columns, those that hold points in time, each with how many of its units make a day.

    Large numbers count as such only under a name that says so.
    """
    forms = {name: form_of(table, name) for name in names if name in table.columns}
    counted = {name: 86_400.0 * PER_SECOND[form] for name, form in forms.items() if form in PER_SECOND}
    found = {name: 1.0 for name, form in forms.items() if form in CALENDAR}
    return found | {name: unit for name, unit in counted.items() if _OF_TIME.search(name)}


def value_of(text: str) -> float:
    """Of a date or a number in a job, or NaN."""
    return float(cells.word_values(Words(np.zeros(1, int), pa.array([text], pa.large_string())))[0])


def read_moments(table: Table, name: str, keys: DataKeys) -> np.ndarray:
    """`ALWAYS` for a gap."""
    values = cells.as_numbers(table, name, cells.gap_words(keys), ", as a moment must be").astype(np.float64)
    return np.where(np.isnan(values), ALWAYS, values)


@dataclass(frozen=True)
class Clock:
    form: str
    """One of those in `time_units`."""

    @classmethod
    def of(cls, columns: Iterable[tuple[Table, str]]) -> "Clock":
        """Of all the columns whose times are compared with each other. Without any, it counts in days."""
        forms = {f"in {table.name} ({name!r})": (name, form_of(table, name)) for table, name in columns}
        told = {place: form for place, (_, form) in forms.items() if form != time_units.UNKNOWN}
        name = next((name for name, form in forms.values() if form not in CALENDAR), "")
        conflict = time_units.conflict(name or next(iter(forms.values()), ("",))[0], told)
        if conflict:
            raise InputError(conflict)
        return cls(time_units.most_telling(told.values()) if forms else DATES)

    @property
    def per_day(self) -> float | None:
        """None for plain numbers, whose unit nobody has named."""
        if self.form in PER_SECOND:
            return 86_400.0 * PER_SECOND[self.form]
        return 1.0 if self.form in CALENDAR else None

    def texts(self, moments: np.ndarray) -> pa.Array:
        """The same at all parties, however they write a moment. Empty for `ALWAYS`."""
        distinct, places = np.unique(moments, return_inverse=True)
        known = distinct[np.isfinite(distinct)]
        if self.form in CALENDAR:
            words = [text.replace("T00:00:00.000", "").removesuffix(".000") for text in _iso(known)]
        else:
            words = [repr(value).removesuffix(".0") for value in known.tolist()]
        return pa.array([""] * (len(distinct) - len(known)) + words, pa.large_string()).take(places)

    def window(self, keys: DataKeys, moments: np.ndarray, problems: Problems) -> float:
        """In the unit of the moments."""
        if keys.window is None:
            return np.inf
        amount, unit = parse_window(keys.window)
        if unit is None and self.form in CALENDAR:
            raise InputError(f'data.window: the times are dates, so say what it counts, as in "{amount:g}d"')
        if unit is None or self.per_day:
            return amount * (unit * self.per_day if unit and self.per_day else 1)
        if len(moments) and time_units.unit_of(moments) == "yyyymmdd":
            named = ", ".join(f'"{name}" = "yyyymmdd"' for name in dict.fromkeys((keys.as_of, keys.time)) if name)
            raise InputError(f"data.window: the times are numbers that look like dates; set data.times = {{ {named} }}")
        if unit != 1:
            raise InputError(
                f"data.window: the times are {NUMBERS}, so write a bare number, which counts in their unit"
            )
        problems.warn(f"data.window: the times are {NUMBERS}, and are taken for days; if they are not, drop the unit")
        return amount

    def moment(self, keys: DataKeys, key: str) -> float:
        """The date or the number under a key, in the unit of the moments."""
        text = getattr(keys, key)
        value = value_of(text)
        if not np.isfinite(value):
            raise InputError(
                f"data.{key}: {text!r} is neither a number nor a date like 2024-01-31; write it as the tables do"
            )
        is_number = bool(re.match(cells.NUMBER, text))
        if is_number and self.form in CALENDAR:
            raise InputError(f"data.{key}: is a number, and the moments are dates; write it like 2024-01-31")
        if not (is_number or self.per_day):
            raise InputError(f"data.{key}: is a date, and the moments are {NUMBERS}; write it as they are")
        return value if is_number else value * (self.per_day or 1)

    def in_its_unit(self, keys: DataKeys) -> DataKeys:
        """With `val_from` and `test_from` as numbers like those of the moments."""
        given = (key for key in ("val_from", "test_from") if getattr(keys, key))
        return keys.model_copy(update={key: repr(self.moment(keys, key)) for key in given})

    def ages(self, units: dict[str, float]) -> dict[str, float]:
        """Those of `date_units` that can be held against a moment, by folded name."""
        return {folded(name): unit for name, unit in units.items()} if self.per_day else {}

    def age(self, values: np.ndarray, unit: float, moments: np.ndarray) -> np.ndarray:
        """In days."""
        assert self.per_day
        return moments / self.per_day - values / unit

    def is_past(self, values: np.ndarray, unit: float, ends: np.ndarray) -> np.ndarray:
        """Whether each of these points in time came before its end. A date alone must be over by then."""
        assert self.per_day
        days = values / unit
        return np.where(days % 1 == 0, days + 1 <= ends / self.per_day, days < ends / self.per_day)


def _iso(days: np.ndarray) -> list[str]:
    return np.datetime_as_string(np.rint(days * 86_400e3).astype("datetime64[ms]")).tolist()


def _stamps(days: np.ndarray, zone: str | None = None) -> pa.Array:
    return pa.array(np.rint(days * 86_400e3).astype(np.int64), pa.timestamp("ms", zone))


def _as_days(stamps: pa.Array) -> np.ndarray:
    return np.asarray(stamps.cast(pa.int64())) / 86_400e3


@dataclass(frozen=True)
class Grain:
    """How finely moments and edges tell the time. A date alone names a whole day, in the `zone`."""

    zone: str | None = None
    moments_are_dates: bool = False
    edges_have_dates: bool = False
    """Whether some table of edges has dates alone."""
    edges_have_hours: bool = False

    def ends(self, moments: np.ndarray) -> np.ndarray:
        """For each moment, the time before which an edge must lie. A day counts only once it is over."""
        exact = moments
        days = np.floor(moments)
        if self.zone not in (None, "UTC") and self.moments_are_dates:
            exact = _as_days(
                pc.assume_timezone(_stamps(moments), self.zone, ambiguous="earliest", nonexistent="latest")
            )
        elif self.zone not in (None, "UTC"):
            days = np.floor(_as_days(pc.local_timestamp(_stamps(moments, self.zone))))
        if self.edges_have_dates:
            return np.minimum(days, exact) if self.edges_have_hours else days
        return exact if self.edges_have_hours else moments
