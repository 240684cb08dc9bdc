"""Which row of a file names its columns, if any does, and how those names are matched to a job's."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fedweave.data.notation import is_figure
from fedweave.errors import InputError
from fedweave.names import folded, some
from fedweave.settings.tables import OTHER_COLUMNS, DataKeys

TOP_ROWS = 100
"""That are looked at to find the header."""
NAME_THEM = "name its columns under data.columns"
_FIXED = ("node", "feature", "value", "rating", "step")
_NUMBER = re.compile(r"[\s\d.,+-]*")
_BLANKS = ("", "?", "na", "n/a", "nan", "null", "none")
_BELOW_TITLE = 10
_JUDGED_COLUMNS = 200

Rows = Sequence[Sequence[str]]


class NoHeaderError(InputError):
    """A file starts with data, and the job does not name its columns."""


class Header(NamedTuple):
    names: list[str]
    start: int
    """How many of the rows come before the data."""
    is_in_file: bool = True


def usual_width(rows: Rows) -> tuple[int, int]:
    """The commonest number of cells in the rows that are not blank, and how many have it."""
    widths = Counter(len(row) for row in rows if any(map(str.strip, row)))
    return max(widths.items(), key=lambda item: item[::-1], default=(0, 0))


def _position(rows: Rows) -> int:
    """Of the first row that fills the table's width with names, if all above it are mostly empty, as titles are.

    Otherwise of the first that is not blank.
    """
    filled = [[place for place, cell in enumerate(row) if cell.strip()] for row in rows]
    first = next((number for number, own in enumerate(filled) if own), 0)
    width, _ = usual_width(rows)
    used = {place for row, own in zip(rows, filled, strict=True) if len(row) == width for place in own}
    for number, (row, own) in enumerate(zip(rows, filled, strict=True)):
        if len(own) > 1 and len(row) == width and used - {0} <= set(own):
            is_named = not all(map(_NUMBER.fullmatch, row))
            has_no_figure = not any(_NUMBER.fullmatch(row[place]) for place in own)
            above = max(map(len, filled[:number]), default=0)
            is_apart = has_no_figure and (above <= len(own) / 2 or not filled[number - 1])
            return number if is_named and (above <= 1 or is_apart) else first
    return first


def _is_code_like(cell: str, column: Sequence[str]) -> bool:
    """Whether it is built as the others are, as `n45` among `n7` and `n12`, or as one hash among others."""
    if not re.search(r"\d", cell):
        return False
    shapes = [re.sub(r"\d+", "0", one) for one in (cell, *column)]
    return 2 * shapes.count(shapes[0]) > len(shapes) or (len(cell) > 7 and {len(cell)} == set(map(len, column)))


def _counts_columns(row: Sequence[str]) -> bool:
    """As pandas names them. A shorter such row is more likely an edge."""
    return len(row) > 3 and list(row) == list(map(str, range(len(row))))


def _holds_data(row: Sequence[str], below: Rows, named: Collection[str]) -> bool:
    """Whether a row is like those below it. `named` are the folded names that the job gives a part."""
    cells = [cell.strip() for cell in row[:_JUDGED_COLUMNS]]
    others = [[cell.strip() for cell in one[: len(cells)]] for one in below if len(one) == len(row) and one != row]
    if _counts_columns(cells):
        return False
    if not others:
        return any(map(is_figure, cells)) and all(is_figure(cell) or folded(cell) not in named for cell in cells)
    anywhere = {cell for one in others for cell in one}
    votes: Counter[str] = Counter()
    for place, (cell, column) in enumerate(zip(cells, zip(*others, strict=True), strict=True)):
        filled = [one for one in column if one.lower() not in _BLANKS]
        has_figures = 2 * sum(map(is_figure, filled)) > len(filled)
        if cell.lower() in _BLANKS:
            if not (place or cell) and len(filled) == len(column):
                return False
        elif is_figure(cell):
            votes["figure" if has_figures or not filled else "odd"] += 1
            votes["fraction"] += has_figures and not cell.isdigit()
        elif cell in filled:
            votes["repeated"] += 1
        elif has_figures or folded(cell) in named:
            return False
        elif _is_code_like(cell, filled):
            votes["figure"] += 1
        elif cell in anywhere:
            votes["repeated"] += 1
        else:
            votes["odd" if 4 * len(set(filled)) <= len(filled) else "open"] += 1
    if votes["figure"]:
        return bool(votes["fraction"]) or votes["repeated"] >= votes["odd"]
    return votes["repeated"] > max(1, votes["odd"] + votes["open"])


def _spelt_out(path: Path, given: Sequence[str], width: int) -> list[str]:
    """`OTHER_COLUMNS` stands for as many as are left, which are named by their place."""
    if OTHER_COLUMNS in given and len(given) - 1 <= width:
        start = given.index(OTHER_COLUMNS)
        places = range(start, start + width - len(given) + 1)
        return [*given[:start], *(f"column_{place + 1}" for place in places), *given[start + 1 :]]
    if len(given) != width:
        raise InputError(
            f"{path}: its rows have {width:,} cells, but data.columns gives {len(given):,} names ({some(given)}); "
            f'name each column, or write "{OTHER_COLUMNS}" for a run of further ones'
        )
    return list(given)


def _first_row(rows: Rows) -> int:
    """Of a file without a header: the first that is neither blank nor a title."""
    wide = usual_width(rows)[0] > 1

    def is_title(row: Sequence[str]) -> bool:
        text = "".join(row).strip()
        return not text or (wide and sum(map(bool, row)) == 1 and " " in text)

    return next((number for number, row in enumerate(rows) if not is_title(row)), 0)


def _as_given(path: Path, rows: Rows, keys: DataKeys, given: Sequence[str]) -> Header:
    """The same job may also meet a file that has a header."""
    named = set(map(folded, given)) - {OTHER_COLUMNS}
    place = keys.header_row - 1 if keys.header_row else _position(rows)
    row = rows[place]
    if named and named <= set(map(folded, row)):
        return Header(list(row), place + 1)
    if (keys.header_row or _counts_columns(row)) and not _holds_data(row, rows[place + 1 :], named):
        return Header(_spelt_out(path, given, len(row)), place + 1)
    start = _first_row(rows)
    width, _ = usual_width(rows)
    used = max((place + 1 for one in rows[start:] for place, cell in enumerate(one[:width]) if cell.strip()), default=0)
    used = min(max(used, len(given)), width)
    names = [*_spelt_out(path, given, used), *[""] * (width - used)]
    below = [one for one in rows[place + 1 :] if len(one) == len(row)]
    tops = [cell for cell, *column in zip(row, *below, strict=True) if column and all(map(is_figure, column))]
    if tops and not any(is_figure(cell) or cell.strip().lower() in _BLANKS for cell in tops):
        raise InputError(
            f"{path}: has a header ({some(row, quoted=False)}), and data.columns gives other names; "
            f"remove that key, or set data.header_row = {place + 1} to replace the header"
        )
    return Header(names, start, is_in_file=False)


def _better_position(rows: Rows, place: int, named: Collection[str]) -> int:
    """A later row that has the job's names is the header. Below a title, the first row may be data."""
    width, _ = usual_width(rows)
    if any(folded(cell) in named for cell in rows[place]):
        return place
    for number, row in enumerate(rows[: place + _BELOW_TITLE]):
        has_names = len(row) == width and len({folded(cell) for cell in row if folded(cell) in named}) > 1
        if number > place and has_names and not _holds_data(row, rows[number + 1 :], named):
            return number
    first = _first_row(rows)
    return first if len(rows[place]) != width and _holds_data(rows[first], rows[first + 1 :], named) else place


def find_header(path: Path, rows: Rows, keys: DataKeys, given: Sequence[str] | None, remark: Sequence[str]) -> Header:
    """Among the top rows of a file.

    Args:
        given: the names that the job has for this file's columns.
        remark: the cells of a comment just above the rows, where some programs write the header.
    """
    place = keys.header_row - 1 if keys.header_row else _position(rows)
    if place >= len(rows) or not any(map(str.strip, rows[place])):
        where = f"data.header_row is {place + 1}, where no names are" if keys.header_row else "the file is empty"
        raise InputError(f"{path}: {where}; a row must name the columns")
    if given:
        return _as_given(path, rows, keys, given)
    if keys.header_row:
        return Header(list(rows[place]), place + 1)
    named = set(map(folded, named_columns(keys)))
    place = _better_position(rows, place, named)
    row = rows[place]
    is_data = _holds_data(row, rows[place + 1 :], named)
    could_name = len(remark) == len(row) and not any(map(is_figure, remark))
    if could_name and (is_data or (named & set(map(folded, remark)) and not named & set(map(folded, row)))):
        return Header(list(remark), place)
    if is_data:
        raise NoHeaderError(
            f"{path}: has no header, as its first row ({some(map(str.strip, row), quoted=False):.200}) looks like "
            f"data; {NAME_THEM}, which `fedweave init` proposes, or set data.header_row if that row does name them"
        )
    return Header(list(row), place + 1)


def told_apart(names: Sequence[str]) -> Iterator[str]:
    """A name that stands again gets a number, as in pandas: `Account`, `Account.1`."""
    taken = set(names)
    repeats: Counter[str] = Counter()
    for name in names:
        while repeats[name] and f"{name}.{repeats[name]}" in taken:
            repeats[name] += 1
        yield f"{name}.{repeats[name]}" if name and repeats[name] else name
        repeats[name] += 1


def named_columns(keys: DataKeys) -> list[str]:
    """Those that a job gives a part."""
    return [*keys.named_columns(), *_FIXED]
