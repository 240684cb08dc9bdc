"""Reads text with a row on each line, plain or gzipped. Every cell arrives as text, so nothing is guessed here."""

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
from fedweave.data.decoding import REMEDY, encoding_of, read_text
from fedweave.data.headers import TOP_ROWS, Header, find_header, named_columns, usual_width
from fedweave.data.limits import refuse_large, unpacked
from fedweave.data.margins import COMMENT, MOST_NOTES, Ragged, ragged_error
from fedweave.errors import InputError
from fedweave.names import folded
from fedweave.settings.tables import DataKeys

_LINE_END = "\r\n"
_BLOCK = 1 << 16
_PREAMBLE = re.compile(rf"(?:[ \t]*(?:({COMMENT})[^\r\n]*)?(?:\r\n|\r|\n))*")
_REWRITTEN = {" ": " ", "::": "\x1e"}
"""The delimiters that are no single character, each with the one that takes its place. A space means any run."""


@dataclass(frozen=True)
class _Start:
    """What the top of a file shows."""

    header: Header
    delimiter: str
    row: int
    """The number of the first row of data, which is 2 under a plain header."""
    lines_above: int
    has_rows: bool


class Delimited(NamedTuple):
    table: pa.Table
    numbers: Sequence[int]
    """Of each of its rows in the file."""
    has_header: bool
    delimiter: str = ""
    encoding: str = "utf-8"
    ragged: Sequence[Ragged] = ()
    """The lines that are neither rows, comments nor blank."""


def _rewritten(text: str, delimiter: str) -> str:
    if delimiter != " ":
        return text.replace(delimiter, _REWRITTEN.get(delimiter, delimiter))
    if not (
        text.startswith(" ") or text.endswith(" ") or any(gap in text for gap in ("  ", "\t", " \n", "\n ", " \r"))
    ):
        return text
    return "\n".join(" ".join(line.split()) for line in io.StringIO(text, newline=None)) + "\n"


def _top_rows(text: str, delimiter: str, count: int) -> tuple[list[list[str]], list[int]]:
    """With the number of lines that each ends after."""
    lines = (_rewritten(line, delimiter) for line in io.StringIO(text, newline=""))
    reader = csv.reader(lines, delimiter=_REWRITTEN.get(delimiter, delimiter))
    rows = []
    ends = []
    with suppress(csv.Error):  # A cell too long for this reader.
        for row in islice(reader, count):
            rows.append(row)
            ends.append(reader.line_num)
    return rows, ends


def _delimiter(text: str, skipped: int, named: set[str]) -> str:
    """The one that gives most rows the same width. A decimal comma can do as well in all rows but the header."""

    def merit(delimiter: str) -> tuple[bool, int, int, bool]:
        rows = _top_rows(text, delimiter, skipped + TOP_ROWS)[0][skipped:]
        width, count = usual_width(rows)
        first = next((row for row in rows if row), [])
        even_rows = count if width > 1 else 0
        header_width = len(first) if len(first) == width else 0
        return max(width, len(first)) > 1, even_rows, header_width, width > 1 and delimiter != ","

    merits = {delimiter: merit(delimiter) for delimiter in (",", "\t", ";", "|", "::")}
    best = max(merits, key=merits.__getitem__)
    # Spaces also stand in names and texts, so they count only where nothing else parts the rows.
    _, even_rows, header_width, _ = merit(" ")
    is_one_name = folded(text.lstrip()[:200].partition("\n")[0]) in named
    return " " if even_rows > 1 and header_width and not (merits[best][1] or is_one_name) else best


def _remark(comment: str, delimiter: str, named: set[str]) -> list[str]:
    """The cells of a comment that may be a header. Any sentence has cells that spaces part."""
    text = comment.strip()
    text = text if text.startswith(("%", f"#{delimiter}")) and delimiter != " " else text.lstrip("#% ")
    cells = next(iter(_top_rows(text, delimiter, 1)[0]), [])
    is_sure = len(named.intersection(map(folded, cells))) > (delimiter == " ")
    return cells if is_sure or (delimiter != " " and len(cells) > 1) else []


def _start(path: Path, encoding: str, keys: DataKeys, given: Sequence[str] | None) -> _Start:
    with unpacked(path) as file:
        start = file.read(limits.HEADER_BYTES + 1)  # With the end of the line.
        goes_on = bool(file.read(1))
    text = codecs.getincrementaldecoder(encoding)().decode(start).removeprefix("\ufeff")
    if "\0" in text.lstrip().partition("\n")[0]:
        raise UnicodeError
    is_cut = len(start) > limits.HEADER_BYTES and not text.endswith(("\r", "\n"))
    if is_cut and not re.search(r"[\r\n]", text.lstrip()):
        raise InputError(f"{path}: its first row is over {limits.HEADER_BYTES:,} bytes; it must name the columns")
    preamble = "" if keys.header_row else _PREAMBLE.match(text)[0]  # type: ignore[index]
    if preamble.startswith("%%MatrixMarket"):  # Its next line gives the matrix's size.
        preamble += io.StringIO(text[len(preamble) :], newline="").readline()
    comments = io.StringIO(preamble, newline="").readlines()
    text = text[len(preamble) :]
    named = set(map(folded, named_columns(keys)))
    skipped = keys.header_row - 1 if keys.header_row else 0
    delimiter = keys.delimiter or _delimiter(text, skipped, named)
    if delimiter == " " and not keys.delimiter and given == keys.id[:1]:
        delimiter = ","
    rows, ends = _top_rows(text, delimiter, skipped + TOP_ROWS)
    header = find_header(path, rows, keys, given, _remark("".join(comments[-1:]), delimiter, named))
    lines = ends[header.start - 1] if header.start else 0
    is_last = len(rows) == header.start and len(io.StringIO(text, newline="").readlines()) == lines
    row = len(comments) + header.start
    if is_last and is_cut:
        raise InputError(f"{path} row {row}: the header is over {limits.HEADER_BYTES:,} bytes; shorten the names")
    limits.refuse_over(path, len(header.names), limits.COLUMNS, "columns", "list sparse features in a features table")
    if not header.is_in_file:
        header = header._replace(names=_padded_like(header.names, rows[header.start :]))
    return _Start(header, delimiter, row + 1, len(comments) + lines, goes_on or not is_last)


def _padded_like(names: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """For `_unpadded`, in a file that has no names to show its layout."""
    is_padded = any(cell != cell.strip() for row in rows if len(row) == len(names) for cell in row)
    return [f" {name}" if is_padded and name else name for name in names]


def _parse(path: Path, encoding: str, start: _Start, on_ragged: Callable[[Any], str] | None = None) -> pa.Table:
    names = start.header.names
    if not start.has_rows:
        return pa.table([pa.array([], pa.string())] * len(names), names=names)
    is_rewritten = start.delimiter in _REWRITTEN
    with (
        io.BytesIO(_rewritten(read_text(path, encoding), start.delimiter).encode()) if is_rewritten else unpacked(path)
    ) as file:
        return pyarrow.csv.read_csv(
            file,
            pyarrow.csv.ReadOptions(
                encoding="utf-8" if is_rewritten else encoding.removesuffix("-sig"),
                block_size=limits.ROW_BYTES + len(_LINE_END),
                skip_rows=start.lines_above,
                column_names=names,
                use_threads=on_ragged is None,  # Only a reader on one thread knows row numbers.
            ),
            # Empty lines are kept, and dropped later, so that row numbers are those a spreadsheet shows.
            pyarrow.csv.ParseOptions(
                delimiter=_REWRITTEN.get(start.delimiter, start.delimiter),
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )


def _undecodable(path: Path, encoding: str) -> InputError:
    number = 1
    with unpacked(path) as file, suppress(UnicodeError):
        text = io.TextIOWrapper(file, encoding, errors="replace")
        while block := text.read(_BLOCK):
            odd = min((block.index(mark) for mark in "\ufffd\0" if mark in block), default=None)
            number += block.count("\n", 0, odd)
            if odd is not None:
                break
    return InputError(f"{path} line {number}: not {encoding} text; {REMEDY}")


def _refuse_long_lines(path: Path, encoding: str) -> None:
    """Undecodable bytes also raise here, where they can be told from other faults."""
    number = 1
    length = 0
    with unpacked(path) as file:
        text = io.TextIOWrapper(file, encoding)
        while block := text.read(min(_BLOCK, limits.ROW_BYTES // 4)):
            first, ends, rest = block.partition("\n")
            length += len(first.encode())
            if length > limits.ROW_BYTES:
                raise InputError(f"{path} line {number}: is over {limits.ROW_BYTES:,} bytes; shorten or remove it")
            if ends:
                number += block.count("\n")
                length = len(rest.rpartition("\n")[2].encode())


def _parse_carefully(path: Path, encoding: str, start: _Start) -> tuple[pa.Table, Sequence[int], list[Ragged]]:
    """The slow way, which passes over lines that are no rows, and can say where a file goes wrong."""
    _refuse_long_lines(path, encoding)
    delimiter = _REWRITTEN.get(start.delimiter, start.delimiter)
    skipped = []
    ragged: list[Ragged] = []

    def note(row: Any) -> str:
        skipped.append(row.number - start.lines_above - 1)
        if row.text.strip() and not re.match(COMMENT, row.text.lstrip()):
            cells = row.text[:1000].split(delimiter)
            ragged.append(Ragged(start.row + skipped[-1], cells, row.actual_columns))
        return "error" if len(ragged) > MOST_NOTES else "skip"

    try:
        table = _parse(path, encoding, start, note)
    except pa.ArrowInvalid as error:
        if len(ragged) <= MOST_NOTES or '"' in "".join(ragged[0].cells):
            _check_quotes(path, encoding, start)
        if len(ragged) <= MOST_NOTES:
            raise InputError(f"{path}: cannot be read as CSV ({error!s:.200}); export it again") from None
        raise ragged_error(str(path), ragged[0], len(start.header.names)) from None
    if any("".join(row.cells).count('"') % 2 for row in ragged):
        _check_quotes(path, encoding, start)
    return table, (start.row + np.delete(np.arange(table.num_rows + len(skipped)), skipped)).tolist(), ragged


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


def _check_quotes(path: Path, encoding: str, start: _Start) -> None:
    """Arrow lets a stray quote swallow the rows that follow it into one cell."""
    row = start.row
    limit = csv.field_size_limit(2**31 - 1)
    try:
        with unpacked(path) as file:
            lines = islice(io.TextIOWrapper(file, encoding, newline=""), start.lines_above, None)
            for _ in csv.reader(lines, delimiter=start.delimiter[0], strict=True):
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


def _read(path: Path, encoding: str, keys: DataKeys, given: Sequence[str] | None) -> Delimited:
    numbers: Sequence[int]
    ragged: list[Ragged] = []
    start = _start(path, encoding, keys, given)
    try:
        table = _parse(path, encoding, start)
        numbers = range(start.row, start.row + table.num_rows)
    except pa.ArrowInvalid:
        table, numbers, ragged = _parse_carefully(path, encoding, start)
    if _has_line_break(table):
        _check_quotes(path, encoding, start)
    _refuse_long_rows(path, table, numbers)
    return Delimited(_unpadded(table), numbers, start.header.is_in_file, start.delimiter, encoding, ragged)


def read_delimited(path: Path, keys: DataKeys, given: Sequence[str] | None) -> Delimited:
    """Whatever `keys` do not say of the encoding, the delimiter and the header's row is worked out.

    Args:
        given: the names that the job has for this file's columns.
    """
    try:
        refuse_large(path)
        encoding = keys.encoding or encoding_of(path)
        return _read(path, encoding, keys, given)
    except UnicodeError:
        raise _undecodable(path, encoding) from None
    except (EOFError, zlib.error, csv.Error) as error:
        raise InputError(f"{path}: damaged or cut short ({error}); export it again") from None
