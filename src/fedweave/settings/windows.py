"""How `data.window` is written."""

import re
from typing import NamedTuple

_IN_DAYS = {
    "s second": 1 / 86_400,
    "min minute": 1 / 1440,
    "h hour": 1 / 24,
    "d day": 1.0,
    "w week": 7.0,
}


class Window(NamedTuple):
    amount: float
    unit: float | None
    """In days. None for a bare number, which counts in the unit of the times."""


def parse_window(text: str) -> Window:
    """Raises `ValueError`. Months and years differ in length, so they are no units."""
    units = {word: days for words, days in _IN_DAYS.items() for word in (*words.split(), f"{words.split()[1]}s")}
    found = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) ?([a-z]*)", text.strip().lower())
    if not found or (found[2] and found[2] not in units) or not float(found[1]):
        raise ValueError(
            'must be a length above 0 in s, min, h, d or w, such as "90d", or a bare number where times are numbers'
        )
    return Window(float(found[1]), units.get(found[2]))
