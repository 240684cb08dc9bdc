"""Which row of a file names its columns, and how those names are matched to a job's."""

import re
from collections import Counter
from collections.abc import Sequence

from fedweave.settings.tables import DataKeys

TOP_ROWS = 40
"""That are looked at to find the header."""
_FIXED = ("node", "feature", "value", "rating", "step")
_NUMBER = re.compile(r"[\s\d.,+-]*")


def usual_width(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """The commonest number of cells in the rows that are not blank, and how many have it."""
    widths = Counter(len(row) for row in rows if any(map(str.strip, row)))
    return max(widths.items(), key=lambda item: item[::-1], default=(0, 0))


def header_position(rows: Sequence[Sequence[str]]) -> int:
    """Of the first row that fills the table's width with names, if all above it are mostly empty, as titles are.

    Otherwise of the first that is not blank.
    """
    filled = [[place for place, cell in enumerate(row) if cell.strip()] for row in rows]
    first = next((number for number, own in enumerate(filled) if own), 0)
    width, _ = usual_width(rows)
    used = {place for row, own in zip(rows, filled, strict=True) if len(row) == width for place in own}
    for number, (row, own) in enumerate(zip(rows, filled, strict=True)):
        if len(own) > 1 and len(row) == width and used - {0} <= set(own):
            is_named = not all(map(_NUMBER.fullmatch, row)) and len({row[place] for place in own}) == len(own)
            has_no_figure = not any(_NUMBER.fullmatch(row[place]) for place in own)
            above = max(map(len, filled[:number]), default=0)
            is_apart = has_no_figure and (above <= len(own) / 2 or not filled[number - 1])
            return number if is_named and (above <= 1 or is_apart) else first
    return first


def named_columns(keys: DataKeys) -> list[str]:
    """Those that a job gives a part."""
    return [*keys.named_columns(), *_FIXED]
