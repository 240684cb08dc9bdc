"""Reads one sheet of an Excel workbook, with every cell as text, as from a CSV file."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import datetime, time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedweave.data import limits
from fedweave.data.delimited import Delimited
from fedweave.data.headers import TOP_ROWS, find_header
from fedweave.errors import InputError
from fedweave.names import folded, some
from fedweave.settings.tables import DataKeys

_EXACT = 10**15
"""A spreadsheet keeps 15 digits of a number."""


def _text(cell: Any) -> str:
    value = cell.value
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime):
        return value.isoformat(" ") if value.time() != time() else value.date().isoformat()
    if isinstance(value, int | float) and abs(value) >= _EXACT:
        return np.format_float_scientific(float(value), trim="-")
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        shown = cell.number_format or ""  # A code such as 007 is often the number 7, shown with zeros.
        return f"{int(value):0{len(shown) if re.fullmatch('0+', shown) else 1}}"
    return str(value)


def _rows(sheet: Any, path: Path) -> Iterator[list[Any]]:
    sheet.reset_dimensions()  # The size that a sheet states is often wrong.
    count = 0
    for row in sheet.iter_rows():
        count += max(len(row), 1)
        limits.refuse_over(path, count, limits.WORKBOOK_CELLS, "cells", "save it as CSV")
        yield row


def _sheet(book: Any, path: Path, table: str, asked: str | None) -> Any:
    """The one that is named as the table is in the job, or else the one asked for, or else the only one."""
    sheets = {folded(sheet.title): sheet for sheet in book.worksheets}
    named = sheets.get(folded(table)) or sheets.get(folded(asked or ""))
    if named:
        return named
    visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
    filled = [sheet for sheet in visible if any(cell.value is not None for row in _rows(sheet, path) for cell in row)]
    if asked or len(filled) != 1:
        held = f"has the sheets {some(sheet.title for sheet in filled)}" if filled else "is empty"
        raise InputError(f"{path}: {held}; name the one to read as data.sheet, or call it {table!r}")
    return filled[0]


def _refuse_uncomputed(path: Path, title: str) -> None:
    """A program that writes a formula stores no value for it, and the cell would pass for a gap."""
    import openpyxl

    with path.open("rb") as first, path.open("rb") as second:
        sheets = (
            openpyxl.load_workbook(file, read_only=True, data_only=file is first)[title] for file in (first, second)
        )
        for values, formulas in zip(*(_rows(sheet, path) for sheet in sheets), strict=True):
            for value, formula in zip(values, formulas, strict=True):
                if formula.data_type == "f" and value.value is None and value.data_type == "n":
                    raise InputError(
                        f"{path} cell {formula.coordinate}: a formula with no stored value; "
                        "open the workbook in a spreadsheet program, and save it"
                    )


def _cells(path: Path, table: str, asked: str | None) -> list[list[str]]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        limits.refuse_over(path, size, limits.WORKBOOK_BYTES, "bytes once unpacked", "save it as CSV")
        sheets = (name for name in archive.namelist() if "worksheets/" in name)
        has_formulas = any(re.search(rb"[<:]f[ >]", archive.read(name)) for name in sheets)
    with path.open("rb") as file, closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
        sheet = _sheet(book, path, table, asked)
        rows = [list(map(_text, row)) for row in _rows(sheet, path)]
    if has_formulas and not all(map(all, rows)):
        _refuse_uncomputed(path, sheet.title)
    return rows


def read_workbook(path: Path, table: str, keys: DataKeys, given: Sequence[str] | None) -> Delimited:
    """`table` is its key in the job, and `given` the names that the job has for its columns."""
    try:
        with warnings.catch_warnings(action="ignore"):
            rows = _cells(path, table, keys.sheet)
    except InputError:
        raise
    except Exception as error:  # The library fails on a damaged workbook in every way.
        raise InputError(
            f"{path}: not an Excel workbook that can be read ({error!s:.100}); save it as .xlsx or CSV"
        ) from None
    width = max(map(len, rows), default=0)
    limits.refuse_over(
        path, width * len(rows), limits.WORKBOOK_CELLS, "cells", "remove any stray cell far from the table"
    )
    rows = [row + [""] * (width - len(row)) for row in rows]
    skipped = keys.header_row - 1 if keys.header_row else 0
    if not any(map(any, rows[skipped:])):
        raise InputError(f"{path}: the sheet is empty from row {skipped + 1} on; its first row must name the columns")
    used = [place for place, column in enumerate(zip(*rows, strict=True)) if any(column)]
    rows = [[row[place] for place in used] for row in rows] if len(used) < width else rows
    header = find_header(path, rows[: skipped + TOP_ROWS], keys, given, ())
    columns = [column for column in zip(header.names, *rows[header.start :], strict=True) if any(column)]
    arrays = [pa.array(column[1:], pa.string()) for column in columns]
    cells = pa.table(arrays, names=[column[0] for column in columns])
    return Delimited(cells, range(header.start + 1, len(rows) + 1), header.is_in_file)
