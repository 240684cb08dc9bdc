"""Reads CSV and TSV, plain or gzipped. Every cell arrives as text, so nothing is guessed here."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedweave.errors import InputError

_BLOCK_BYTES = 1 << 24


@dataclass(frozen=True)
class _Header:
    names: list[str]
    delimiter: str
    row: int
    """Its number, which is 1 unless blank lines come first."""
    has_rows: bool


def _open(path: Path) -> IO[bytes] | gzip.GzipFile:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if zipped else path.open("rb")


def _header(path: Path, encoding: str, delimiter: str | None) -> _Header:
    with _open(path) as file:
        start = codecs.getincrementaldecoder(encoding)().decode(file.read(_BLOCK_BYTES // 4))
    text = io.StringIO(start.removeprefix("\ufeff"), newline="")
    row, line = next(((row, line) for row, line in enumerate(text, 1) if line.strip()), (0, ""))
    if not line:
        raise InputError(f"{path}: the file is empty; its first line must name the columns")
    if "\0" in line:
        raise UnicodeError
    delimiter = delimiter or max(",\t;|", key=re.sub(r'"[^"]*"', "", line).count)
    text.seek(text.tell() - len(line))
    return _Header(next(csv.reader(text, delimiter=delimiter)), delimiter, row, bool(text.read(1)))


def _undecodable(path: Path, encoding: str) -> InputError:
    with _open(path) as file:
        lines = io.TextIOWrapper(file, encoding, errors="replace")
        try:
            number = next((number for number, line in enumerate(lines, 1) if "\ufffd" in line), 1)
        except UnicodeError:
            number = 1
    return InputError(
        f"{path} line {number}: not {encoding} text; save the file as UTF-8, or name its encoding, "
        'such as encoding = "cp1252", "utf-16" or "gb18030"'
    )


def _parse(path: Path, encoding: str, header: _Header, on_ragged: Callable[[Any], str] | None = None) -> pa.Table:
    if not header.has_rows:
        return pa.table([pa.array([], pa.string())] * len(header.names), names=header.names)
    with _open(path) as file:
        return pyarrow.csv.read_csv(
            file,
            pyarrow.csv.ReadOptions(
                encoding=encoding.removesuffix("-sig"),
                block_size=_BLOCK_BYTES,
                skip_rows=header.row - 1,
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
    with _open(path) as file:
        text = io.TextIOWrapper(file, encoding)
        while text.read(_BLOCK_BYTES):  # Undecodable bytes raise here, where they can be told from other faults.
            pass
    ragged: list[Any] = []

    def note(row: Any) -> str:
        ragged.append(row)
        return "error" if row.text.strip() else "skip"

    try:
        table = _parse(path, encoding, header, note)
    except pa.ArrowInvalid as error:
        _check_quotes(path, encoding, header.delimiter)
        if not ragged or not (row := ragged[-1]).text.strip():
            raise InputError(f"{path}: cannot be read as CSV ({error!s:.200}); export it again") from None
        raise InputError(
            f"{path} row {row.number}: {row.actual_columns} cells under a header of {row.expected_columns}; "
            "remove any title above the header, give every row one cell per column, and quote cells that hold "
            "the delimiter"
        ) from None
    numbers = header.row + 1 + np.arange(table.num_rows + len(ragged))
    return table, np.setdiff1d(numbers, [row.number for row in ragged]).tolist()


def _has_line_break(table: pa.Table) -> bool:
    texts = (chunk.buffers()[2] for column in table.itercolumns() for chunk in column.chunks)
    return any(b"\n" in text or b"\r" in text for text in map(bytes, filter(None, texts)))


def _check_quotes(path: Path, encoding: str, delimiter: str) -> None:
    """Arrow lets a stray quote swallow the rows that follow it into one cell."""
    row, limit = 1, csv.field_size_limit(2**31 - 1)
    try:
        with _open(path) as file:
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


def read_delimited(path: Path, encoding: str, delimiter: str | None) -> tuple[pa.Table, Sequence[int]]:
    """The table, and the number of each of its rows in the file.

    Without a `delimiter`, take whichever of comma, tab, semicolon and bar the header has most.
    """
    numbers: Sequence[int]
    try:
        header = _header(path, encoding, delimiter)
        try:
            table = _parse(path, encoding, header)
            numbers = range(header.row + 1, header.row + 1 + table.num_rows)
        except pa.ArrowInvalid:
            table, numbers = _parse_carefully(path, encoding, header)
        if _has_line_break(table):
            _check_quotes(path, encoding, header.delimiter)
    except UnicodeError:
        raise _undecodable(path, encoding) from None
    except (EOFError, zlib.error, csv.Error) as error:
        raise InputError(f"{path}: damaged or cut short ({error}); export it again") from None
    return _unpadded(table), numbers
