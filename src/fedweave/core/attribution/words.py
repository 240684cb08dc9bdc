"""A model's inputs in plain words, with a row's values in the units of the user's files."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from fedweave.core.attribution.fragments import Fragments
from fedweave.core.attribution.titles import AGGREGATE, OF_AN_END, plain
from fedweave.data import chemistry
from fedweave.data.derived import is_derived
from fedweave.data.party import PartyData
from fedweave.data.special import code_column, is_code_column
from fedweave.data.time_units import DATES, LOCAL, ZONED
from fedweave.names import folded

_FINGERPRINT = re.compile(r"fingerprint (\d+)")
_OF_MOLECULES = {"number of nodes": "heavy atoms", "number of edges": "bonds"}
_CALENDAR = 700_000
"""Days on either side of 1970 that a date can hold."""


def _unlogged(value: float) -> float:
    """The last digits are only the rounding of the logarithm."""
    return float(f"{np.sign(value) * np.expm1(abs(value)):.12g}")


def _short(value: float) -> str:
    return f"{value:.15g}"


def _rounded(value: float) -> float:
    return round(value, 2) if abs(value) >= 100 else float(f"{value:.4g}")


class Said(NamedTuple):
    """One input of one row."""

    title: str
    value: float | None = None
    date: str | None = None
    state: str = ""
    """What is said in place of a value, such as "is missing"."""

    def __str__(self) -> str:
        if self.value is None:
            return f"{self.title} {self.state}".rstrip()
        return f"{self.title} = {self.date or _short(self.value)}"


class Wording:
    """For one party's rows. `derived` are the values of the inputs that the model makes itself."""

    def __init__(self, data: PartyData, derived: Mapping[str, np.ndarray], fingerprint: int = 0) -> None:
        self._data = data
        self._derived = derived
        self._is_chemical = getattr(data.content, "chemistry", None) is not None
        self._fragments = Fragments(data, fingerprint) if self._is_chemical and fingerprint else None
        self._dense: dict[str, np.ndarray] = {}
        self._middles: dict[str, float] = {}

    def _is_own(self, name: str) -> bool:
        columns = self._data.columns
        return not is_derived(name) and (name in columns.numbers or name in columns.categories)

    def title(self, name: str) -> str:
        if self._is_own(name):
            return name
        bit = _FINGERPRINT.fullmatch(name)
        if bit and self._fragments:
            return self._fragments.usual(int(bit[1]))
        return (_OF_MOLECULES.get(name) or chemistry.descriptor_title(name)) if self._is_chemical else plain(name)

    def _dated(self, title: str, column: str, value: float) -> Said:
        if folded(column) in self._data.ages:
            return Said(f"days since {title}", _rounded(value))
        if self._data.times.get(folded(column)) not in (DATES, LOCAL, ZONED) or abs(value) > _CALENDAR:
            return Said(title, value)
        moment = datetime(1970, 1, 1) + timedelta(seconds=round(value * 86_400))
        return Said(title, value, str(moment).removesuffix(" 00:00:00"))

    def _category(self, name: str, row: int) -> str | None:
        words = self._data.columns.categories.get(name)
        return None if words is None or words.codes[row] < 0 else words.names[words.codes[row]].as_py()

    def _cell(self, name: str, row: int) -> Said:
        columns = self._data.columns
        column = name.removesuffix(code_column("")) if is_code_column(name) else name
        word = self._category(code_column(column), row) or self._category(column, row)
        if word is not None:
            return Said(column, state=f"= {word}")
        if column not in columns.numbers:
            return Said(column, state="is missing")
        numbers = columns.numbers[column]
        if column not in self._dense:
            self._dense[column] = numbers.dense(columns.count)
        value = self._dense[column][row]
        if np.isnan(value):
            return Said(self.title(column), state="is missing")
        if is_derived(column):
            return Said(plain(column), _rounded(_unlogged(value)))
        # By way of its text, a 32-bit 0.1 stays 0.1.
        return self._dated(column, column, float(str(numbers.values.dtype.type(value))))

    def _level(self, name: str, value: float) -> Said:
        """For an input whose unit is none of the user's."""
        if name not in self._middles:
            self._middles[name] = float(np.nanmedian(self._derived[name]))
        middle = self._middles[name]
        return Said(plain(name), state="is high" if value > middle else "is low" if value < middle else "")

    def _made(self, name: str, row: int) -> Said:
        value = float(self._derived[name][row])
        bit = _FINGERPRINT.fullmatch(name)
        if bit and self._fragments:
            return Said(self._fragments.describe(int(bit[1]), row))
        if self._is_chemical:
            return Said(self.title(name), _rounded(chemistry.descriptor_value(name, value)))
        if np.isnan(value):
            return Said(plain(name), state="is missing")
        found = OF_AN_END.fullmatch(name) or AGGREGATE.fullmatch(name)
        if found and is_derived(found["column"]) and found.groupdict().get("statistic") in (None, "least", "most"):
            return Said(plain(name), _rounded(float(f"{_unlogged(value):.6g}")))  # It has been a 32-bit number.
        if "derived: " in name or " of earlier edges " in name:
            return self._level(name, value)
        if found and found.groupdict().get("statistic") not in ("sum", "deviation"):
            said = self._dated(plain(name), found["column"], value)
            return said._replace(value=_rounded(value))
        return Said(plain(name), _rounded(value))

    def of(self, name: str, row: int) -> Said:
        if name in self._derived:
            return self._made(name, row)
        columns = self._data.columns
        return self._cell(name, row) if name in columns.numbers or name in columns.categories else Said(plain(name))
