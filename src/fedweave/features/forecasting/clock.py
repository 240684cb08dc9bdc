"""The evenly spaced steps of a series: numbers, moments, or calendar months."""

from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from fedweave.data import cells
from fedweave.data.notation import ANY_DATE
from fedweave.data.outliers import FEW
from fedweave.data.tables import Table
from fedweave.errors import InputError

Unit = Literal["number", "second", "month"]

_DAY = 86_400
_JITTER = 0.25
"""How far a time may lie from its step, as a share of the spacing."""
_EMPTIEST = 20
"""The most steps for each row. More is likelier a wrong time than a gap."""


def _in_units(times: np.ndarray, unit: Unit) -> np.ndarray:
    """From numbers, or from days since 1970."""
    if unit == "number":
        return times
    seconds = np.round(times * _DAY, 3)
    return seconds if unit == "second" else seconds.astype("datetime64[s]").astype("datetime64[M]").astype(float)


def is_dated(table: Table, column: str) -> bool:
    kind = table.columns[column].type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return True
    return cells.is_text(table.columns[column]) and bool(cells.as_plain_words(table, column).matching(ANY_DATE).any())


def _usual_distance(values: np.ndarray) -> float:
    """The commonest distance between neighbours, which missing rows leave alone. With jitter, the median."""
    distances = np.diff(np.unique(values))
    _, first, counts = np.unique(distances.astype(np.float32), return_index=True, return_counts=True)
    return float(distances[first[counts.argmax()]] if counts.max() > len(distances) / 4 else np.median(distances))


def refuse_stray_times(table: Table, column: str, times: np.ndarray) -> None:
    """Before any step is counted from the first time, which may be the stray one."""
    distinct = np.unique(times)
    if len(distinct) < FEW:
        return
    longest = 2 * _EMPTIEST * len(times) * np.median(np.diff(distinct))
    stray = np.flatnonzero(np.abs(times - np.median(distinct)) > longest)
    if len(stray):
        texts = cells.as_text(table, column)
        cause = "far from the other steps; correct it"
        raise InputError(table.locate.each(stray, lambda row: f"{column!r} is {texts[row].as_py()!r}, {cause}"))


class Clock(BaseModel, frozen=True):
    """Step 0 is the first of the table that a model was trained on."""

    unit: Unit
    first: float
    spacing: float

    @classmethod
    def of(cls, times: np.ndarray, *, dated: bool) -> "Clock":
        """`times` are numbers or, if `dated`, days since 1970. At least two must differ."""
        unit: Unit = "second" if dated else "number"
        if dated and np.diff(np.unique(times)).min() >= 28:
            unit = "month"
        values = _in_units(times, unit)
        return cls(unit=unit, first=values.min(), spacing=float(f"{_usual_distance(values):.12g}"))

    @property
    def calendar_period(self) -> int:
        """The steps in a day or, for days, weeks and months, in a week or a year. Zero if the calendar does not say."""
        if self.unit == "number":
            return 0
        length = (
            12 if self.unit == "month" else _DAY * (1 if self.spacing < _DAY else 7 if self.spacing == _DAY else 364)
        )
        return int(length // self.spacing) if length % self.spacing == 0 and length > self.spacing else 0

    @property
    def spacing_in_words(self) -> str:
        if self.unit == "number":
            return f"{self.spacing:g}"
        longer = {"day": _DAY, "hour": 3600, "minute": 60} if self.unit == "second" else {}
        unit, size = next((one for one in longer.items() if self.spacing % one[1] == 0), (self.unit, 1))
        plural = "" if self.spacing == size else "s"
        return f"{self.spacing / size:g} {unit}{plural}"

    def steps(self, table: Table, column: str, times: np.ndarray) -> np.ndarray:
        """The step of each row. Raises `InputError` for rows that share a step, or lie between two."""
        exact = (_in_units(times, self.unit) - self.first) / self.spacing
        steps = np.rint(exact).astype(np.int64)
        texts = cells.as_text(table, column)

        def refuse(rows: np.ndarray, cause: str) -> None:
            if len(rows):
                raise InputError(table.locate.each(rows, lambda row: f"{column!r} is {texts[row].as_py()!r}, {cause}"))

        apart = f"the steps are {self.spacing_in_words} apart"
        refuse(np.flatnonzero(abs(exact - steps) > _JITTER), f"but {apart}; resample the series to even steps")
        order = np.argsort(steps, kind="stable")
        jumps = np.diff(steps[order])
        refuse(order[1:][jumps == 0], "which an earlier row has too; keep one row a step, and a column for each sensor")
        if jumps.sum() > _EMPTIEST * len(steps):
            refuse(order[1:][[jumps.argmax()]], f"{jumps.max():,} steps after the row before it; correct one of them")
        return steps

    def labels(self, steps: np.ndarray, like: str = "") -> list[str]:
        """Names for steps, in the form of `like` as far as that is plain."""
        values = self.first + steps * self.spacing
        if self.unit == "number":
            return [f"{value:.15g}" for value in values]
        moments = np.rint(values).astype("datetime64[M]" if self.unit == "month" else "datetime64[s]")
        texts = np.datetime_as_string(moments.astype("datetime64[s]")).tolist()
        if len(like) in (10, 16, 19) and like[10:11] in "T ":
            return [text[: len(like)].replace("T", like[10:11]) for text in texts]
        return [f"{text}Z" for text in texts]
