"""Reads CSV and TSV, plain or gzipped. Every cell arrives as text, so nothing is guessed here."""

import codecs
import csv
import gzip
import io
import zlib
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.csv

from fedweave.errors import InputError

_BLOCK_BYTES = 1 << 24


def _open(path: Path) -> IO[bytes] | gzip.GzipFile:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if zipped else path.open("rb")


def _header(path: Path, encoding: str, delimiter: str | None) -> tuple[list[str], str, bool]:
    """The column names, the delimiter, and whether anything follows the header."""
    with _open(path) as file:
        start = codecs.getincrementaldecoder(encoding)().decode(file.read(_BLOCK_BYTES // 4))
    text = io.StringIO(start.removeprefix("\ufeff"), newline="")
    first_line = text.readline()
    if not first_line.strip():
        raise InputError(f"{path}: the first line is empty; it must name the columns")
    if "\0" in first_line:
        raise UnicodeError
    delimiter = delimiter or max(",\t;|", key=first_line.count)
    text.seek(0)
    return next(csv.reader(text, delimiter=delimiter)), delimiter, bool(text.read(1))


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


def _parse(path: Path, encoding: str, delimiter: str | None, ragged_rows: list[Any] | None = None) -> pa.Table:
    names, delimiter, has_rows = _header(path, encoding, delimiter)
    if not has_rows:
        return pa.table([pa.array([], pa.string())] * len(names), names=names)

    def note(row: Any) -> str:
        assert ragged_rows is not None
        ragged_rows.append(row)
        return "error"

    with _open(path) as file:
        return pyarrow.csv.read_csv(
            file,
            pyarrow.csv.ReadOptions(
                encoding=encoding.removesuffix("-sig"),
                block_size=_BLOCK_BYTES,
                use_threads=ragged_rows is None,
            ),
            # Empty lines are kept, and dropped later, so that row numbers are those a spreadsheet shows.
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=None if ragged_rows is None else note,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )


def _diagnose(path: Path, encoding: str, delimiter: str | None, error: pa.ArrowInvalid) -> InputError:
    if "UTF8" in str(error):
        return _undecodable(path, encoding)
    ragged_rows: list[Any] = []
    try:
        _parse(path, encoding, delimiter, ragged_rows)  # Only a reader on one thread knows row numbers.
    except pa.ArrowInvalid:
        for row in ragged_rows:
            return InputError(
                f"{path} row {row.number}: {row.actual_columns} cells under a header of {row.expected_columns}; "
                "give every row one cell per column, and quote cells that hold the delimiter"
            )
    return InputError(f"{path}: cannot be read as CSV ({error!s:.200}); export it again")


def read_delimited(path: Path, encoding: str, delimiter: str | None) -> pa.Table:
    """Without a `delimiter`, take whichever of comma, tab, semicolon and bar the header has most."""
    try:
        try:
            table = _parse(path, encoding, delimiter)
        except pa.ArrowInvalid as error:
            raise _diagnose(path, encoding, delimiter, error) from None
        except UnicodeError:
            raise _undecodable(path, encoding) from None
    except (EOFError, zlib.error, csv.Error) as error:
        raise InputError(f"{path}: damaged or cut short ({error}); export it again") from None
    if table.num_rows and "\n" in (last := table.column(table.num_columns - 1)[-1].as_py()):
        # Arrow lets a quote that never closes swallow the rest of the file into one cell.
        with _open(path) as file:
            ending = io.TextIOWrapper(file, encoding).read().rstrip()[-1:]
        if ending != '"':
            raise InputError(f"{path} row {table.num_rows + 1}: the quote before {last[:20]!r} never closes; close it")
    return table
