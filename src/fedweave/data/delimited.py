"""Reads CSV and TSV, plain or gzipped. Every cell arrives as text, so nothing is guessed here."""

import codecs
import csv
import io
import re
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedweave.data import limits
from fedweave.data.decoding import REMEDY, encoding_of
from fedweave.data.headers import TOP_ROWS, header_position, usual_width
from fedweave.data.limits import refuse_large, unpacked
from fedweave.errors import InputError
from fedweave.settings.tables import DataKeys

_LINE_END = "\r\n"


@dataclass(frozen=True)
class _Header:
    names: list[str]
    delimiter: str
    row: int
    """Its number, which is 1 unless a title or blank lines come first."""
    lines_above: int
    has_rows: bool


class Delimited(NamedTuple):
    table: pa.Table
    numbers: Sequence[int]
    """Of each of its rows in the file."""
    delimiter: str
    encoding: str


def _top_rows(text: str, delimiter: str, count: int) -> tuple[list[list[str]], list[int]]:
    """With the number of lines that each ends after."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    rows = []
    ends = []
    with suppress(csv.Error):  # A cell too long for this reader.
        for row in islice(reader, count):
            rows.append(row)
            ends.append(reader.line_num)
    return rows, ends


def _delimiter(text: str, skipped: int) -> str:
    """The one that gives most rows the same width. A decimal comma can do as well in all rows but the header."""

    def merit(delimiter: str) -> tuple[bool, int, int, bool]:
        rows = _top_rows(text, delimiter, skipped + TOP_ROWS)[0][skipped:]
        width, count = usual_width(rows)
        first = next((len(row) for row in rows if row), 0)
        even_rows = count if width > 1 else 0
        header_width = first if first == width else 0
        return max(width, first) > 1, even_rows, header_width, width > 1 and delimiter != ","

    return max(",\t;|", key=merit)


def _header(path: Path, encoding: str, keys: DataKeys) -> _Header:
    with unpacked(path) as file:
        start = file.read(limits.HEADER_BYTES + 1)  # With the end of the line.
        goes_on = bool(file.read(1))
    text = codecs.getincrementaldecoder(encoding)().decode(start).removeprefix("\ufeff")
    if "\0" in text.lstrip().partition("\n")[0]:
        raise UnicodeError
    is_cut = len(start) > limits.HEADER_BYTES and not text.endswith(("\r", "\n"))
    if is_cut and not re.search(r"[\r\n]", text.lstrip()):
        raise InputError(f"{path}: its first row is over {limits.HEADER_BYTES:,} bytes; it must name the columns")
    skipped = keys.header_row - 1 if keys.header_row else text[: len(text) - len(text.lstrip())].count("\n")
    delimiter = keys.delimiter or _delimiter(text, skipped)
    rows, ends = _top_rows(text, delimiter, skipped + TOP_ROWS)
    place = skipped + (0 if keys.header_row else header_position(rows[skipped:]))
    if place >= len(rows) or not any(map(str.strip, rows[place])):
        where = f"data.header_row is {place + 1}, where no names are" if keys.header_row else "the file is empty"
        raise InputError(f"{path}: {where}; a row must name the columns")
    is_last = len(rows) == place + 1 and len(io.StringIO(text, newline="").readlines()) == ends[place]
    if is_last and is_cut:
        raise InputError(f"{path} row {place + 1}: the header is over {limits.HEADER_BYTES:,} bytes; shorten the names")
    limits.refuse_over(path, len(rows[place]), limits.COLUMNS, "columns", "list sparse features in a features table")
    has_rows = goes_on or not is_last
    return _Header(rows[place], delimiter, place + 1, ends[place - 1] if place else 0, has_rows)


def _undecodable(path: Path, encoding: str) -> InputError:
    with unpacked(path) as file:
        text = io.TextIOWrapper(file, encoding, errors="replace")
        lines = iter(lambda: text.readline(limits.ROW_BYTES), "")
        try:
            number = next((number for number, line in enumerate(lines, 1) if "\ufffd" in line or "\0" in line), 1)
        except UnicodeError:
            number = 1
    return InputError(f"{path} line {number}: not {encoding} text; {REMEDY}")


def _parse(path: Path, encoding: str, header: _Header, on_ragged: Callable[[Any], str] | None = None) -> pa.Table:
    if not header.has_rows:
        return pa.table([pa.array([], pa.string())] * len(header.names), names=header.names)
    with unpacked(path) as file:
        return pyarrow.csv.read_csv(
            file,
            pyarrow.csv.ReadOptions(
                encoding=encoding.removesuffix("-sig"),
                block_size=limits.ROW_BYTES + len(_LINE_END),
                skip_rows=header.lines_above,
                use_threads=on_ragged is None,  # Only a reader on one thread knows row numbers.
            ),
            # Empty lines are kept, and dropped later, so that row numbers are those a spreadsheet shows.
            pyarrow.csv.ParseOptions(
                delimiter=header.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(header.names, pa.string())),
        )


def _parse_carefully(path: Path, encoding: str, header: _Header) -> tuple[pa.Table, Sequence[int]]:
    """The slow way, which skips lines of spaces and can say where a file goes wrong."""
    with unpacked(path) as file:
        text = io.TextIOWrapper(file, encoding)
        # Undecodable bytes raise here, where they can be told from other faults.
        for number, line in enumerate(iter(lambda: text.readline(limits.ROW_BYTES + 1), ""), 1):
            if len(line.rstrip(_LINE_END).encode()) > limits.ROW_BYTES:
                raise InputError(f"{path} line {number}: is over {limits.ROW_BYTES:,} bytes; shorten or remove it")
    ragged: list[Any] = []

    def note(row: Any) -> str:
        ragged.append(row)
        return "error" if row.text.strip() else "skip"

    try:
        table = _parse(path, encoding, header, note)
    except pa.ArrowInvalid as error:
        _check_quotes(path, encoding, header.delimiter)
        if not ragged or not ragged[-1].text.strip():
            raise InputError(f"{path}: cannot be read as CSV ({error!s:.200}); export it again") from None
        row = ragged[-1]
        raise InputError(
            f"{path} row {row.number}: {row.actual_columns} cells under a header of {row.expected_columns}; "
            "give every row one cell per column, and quote cells that hold the delimiter; "
            "below a title, name the header's row as data.header_row"
        ) from None
    numbers = header.row + 1 + np.arange(table.num_rows + len(ragged))
    return table, np.setdiff1d(numbers, [row.number for row in ragged]).tolist()


def _refuse_long_rows(path: Path, table: pa.Table, numbers: Sequence[int]) -> None:
    """Arrow takes a row of up to two blocks, depending on where it starts."""
    if table.nbytes <= limits.ROW_BYTES:
        return
    sizes = np.full(table.num_rows, table.num_columns - 1)
    for column in table.itercolumns():
        sizes += pc.binary_length(column).to_numpy()
    for row in np.flatnonzero(sizes > limits.ROW_BYTES).tolist():
        raise InputError(f"{path} row {numbers[row]}: is over {limits.ROW_BYTES:,} bytes; shorten or remove it")


def _has_line_break(table: pa.Table) -> bool:
    texts = (chunk.buffers()[2] for column in table.itercolumns() for chunk in column.chunks)
    return any(b"\n" in text or b"\r" in text for text in map(bytes, filter(None, texts)))


def _check_quotes(path: Path, encoding: str, delimiter: str) -> None:
    """Arrow lets a stray quote swallow the rows that follow it into one cell."""
    row = 1
    limit = csv.field_size_limit(2**31 - 1)
    try:
        with unpacked(path) as file:
            for _ in csv.reader(io.TextIOWrapper(file, encoding, newline=""), delimiter=delimiter, strict=True):
                row += 1
    except csv.Error:
        raise InputError(
            f'{path} row {row}: a quote opens a cell but does not close it; close it, and write a quote inside as ""'
        ) from None
    finally:
        csv.field_size_limit(limit)


def _unpadded(table: pa.Table) -> pa.Table:
    """Spaces around a column's name, as in `src, dst`, show that those around its cells are layout too."""
    for index, name in enumerate(table.column_names):
        if name != name.strip():
            texts = pa.chunked_array([[name], *table.column(index).chunks], pa.string())
            texts = pc.replace_substring_regex(pc.utf8_trim_whitespace(texts), r'^"([^"]*)"$', r"\1")
            table = table.set_column(index, texts[0].as_py(), texts[1:])
    return table


def _read(path: Path, encoding: str, keys: DataKeys) -> Delimited:
    numbers: Sequence[int]
    header = _header(path, encoding, keys)
    try:
        table = _parse(path, encoding, header)
        numbers = range(header.row + 1, header.row + 1 + table.num_rows)
    except pa.ArrowInvalid:
        table, numbers = _parse_carefully(path, encoding, header)
    if _has_line_break(table):
        _check_quotes(path, encoding, header.delimiter)
    _refuse_long_rows(path, table, numbers)
    return Delimited(_unpadded(table), numbers, header.delimiter, encoding)


def read_delimited(path: Path, keys: DataKeys) -> Delimited:
    """Whatever `keys` do not say of the encoding, the delimiter and the header's row is worked out."""
    try:
        refuse_large(path)
        encoding = keys.encoding or encoding_of(path)
        return _read(path, encoding, keys)
    except UnicodeError:
        raise _undecodable(path, encoding) from None
    except (EOFError, zlib.error, csv.Error) as error:
        raise InputError(f"{path}: damaged or cut short ({error}); export it again") from None
