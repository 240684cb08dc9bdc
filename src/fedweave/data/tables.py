"""The one way in which a table is opened, whatever it is stored as."""

import os
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from fedweave.data import limits
from fedweave.data.delimited import Delimited, read_delimited
from fedweave.data.feature_maps import is_json, read_feature_map
from fedweave.data.headers import NAME_THEM, NoHeaderError, named_columns, told_apart
from fedweave.data.large_files import table_files, top_of
from fedweave.data.margins import Sheet, without_notes, without_totals, without_units
from fedweave.data.notation import Notation, doubtful_point, notation_in
from fedweave.data.workbooks import read_workbook
from fedweave.errors import InputError, Problems
from fedweave.names import ByName, respelt, some
from fedweave.settings.messages import suggestion
from fedweave.settings.tables import DataKeys

INDEX_COLUMN = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
"""The names under which pandas and R write row numbers."""

COUNTED = "rows numbered from 0"
"""A file's form, where that gives it its ids."""

_SHOWN = 5
_BY_ROW = ("nodes", "labels")
"""The tables whose rows stand for the nodes 0, 1, 2 and so on, if they have neither header nor id."""


@dataclass(frozen=True)
class FilePart:
    """Where a run of a table's rows came from."""

    name: str
    numbers: Sequence[int]
    given: Notation = field(default_factory=Notation)
    """What the job says of its numbers and dates."""
    usual: Notation = field(default_factory=Notation)
    """What the file itself shows."""
    form: Sequence[str] = ()
    """How it was read, where that is not as plain CSV or Parquet."""
    warnings: Sequence[str] = ()
    doubts: Sequence[str] = ()
    """Errors, except for a model of 0.2.0, which was trained in spite of them."""


@dataclass(frozen=True)
class Table:
    """Rows that remember their file and their number in it. A CSV's header is its row 1."""

    name: str
    arrow: pa.Table
    parts: Sequence[FilePart]

    def __len__(self) -> int:
        return self.arrow.num_rows

    @cached_property
    def columns(self) -> dict[str, pa.ChunkedArray]:
        return ByName(zip(self.arrow.column_names, self.arrow.columns, strict=True))

    @cached_property
    def locate(self) -> "Locator":
        return Locator(self.parts)

    def take(self, rows: np.ndarray, columns: Sequence[str] | None = None) -> "Table":
        """Some rows, in ascending order, which keep their files and numbers."""
        starts = np.cumsum([0, *(len(part.numbers) for part in self.parts)])
        pieces = np.split(rows, np.searchsorted(rows, starts[1:-1]))
        parts = [
            replace(part, numbers=np.asarray(part.numbers, np.int64)[own - start].tolist())
            for part, own, start in zip(self.parts, pieces, starts, strict=False)
        ]
        return Table(self.name, (self.arrow if columns is None else self.arrow.select(columns)).take(rows), parts)

    def with_columns(self, columns: Mapping[str, Any], form: str = "") -> "Table":
        """The same rows with other columns. `form` says how those came about."""
        parts = [replace(part, form=[*part.form, form]) for part in self.parts] if form else self.parts
        return Table(self.name, pa.table(list(columns.values()), names=list(columns)), parts)

    def require(self, names: Iterable[str], key: str) -> None:
        """Raise unless the table has these columns, which the job names under `key`."""
        shown = ", ".join(list(self.columns)[:12]) + (", ..." if len(self.columns) > 12 else "")
        absent = [name for name in names if name not in self.columns]
        if absent:
            raise InputError(
                f"{self.name}: no column {name!r} in the header ({shown}); add it, or name the right one as {key}"
                + (suggestion(name, self.columns) or f"; if the file has no header, {NAME_THEM}")
                for name in absent
            )


@dataclass(frozen=True)
class Locator:
    """Names a table's rows in messages, without keeping the table alive."""

    _parts: Sequence[FilePart]

    def __call__(self, row: int) -> str:
        for part in self._parts:
            if row < len(part.numbers):
                return f"{part.name} row {part.numbers[row]}"
            row -= len(part.numbers)
        raise IndexError(row)

    def each(self, rows: np.ndarray, describe: Callable[..., str]) -> list[str]:
        """A message for each of the first few rows, from `describe(row)`, and a count of the rest."""
        messages = [f"{self(row)}: {describe(row)}" for row in rows[:_SHOWN].tolist()]
        if len(rows) > _SHOWN:
            messages[-1] += f" (and likewise in {len(rows) - _SHOWN:,} more rows)"
        return messages


def column_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column as the user would write it, with nulls kept. Whole numbers lose their ".0"."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_decimal(column.type):
        return pc.replace_substring_regex(column.cast(pa.large_string()), r"\.0+$|^(0)E-\d+$", r"\1")
    if not pa.types.is_floating(column.type):
        return column.cast(pa.large_string())
    values = column.cast(pa.float64())
    whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**53))
    digits = pc.if_else(whole, values, None).cast(pa.int64()).cast(pa.large_string())
    return pc.coalesce(digits, pc.if_else(pc.or_(whole, pc.is_nan(values)), None, column).cast(pa.large_string()))


def _parquet(path: Path, *, whole: bool) -> pa.Table:
    with pyarrow.parquet.ParquetFile(path) as parquet:
        if not whole:
            return top_of(parquet)
        about = parquet.metadata
        size = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        limits.refuse_over(path, size, limits.FILE_BYTES, "bytes once unpacked")
        limits.refuse_over(path, about.num_rows * about.num_columns, limits.CELLS, "cells")
        return parquet.read()


def _notation(table: pa.Table, keys: DataKeys) -> tuple[Notation, dict[str, pa.Array]]:
    """Also the tops of the columns that show it. Those that hold no quantities are no evidence."""
    unread = {*keys.id, *keys.source, *keys.target, *keys.ignore, *keys.categorical, keys.text}
    head = table.slice(0, 500).select([name for name in table.column_names if name not in unread][:200])
    columns = {name: head[name].combine_chunks() for name in head.column_names}
    return notation_in(list(columns.values())), columns


def _form(read: Delimited) -> Iterator[str]:
    if not read.delimiter:
        yield "a workbook"
    if read.encoding != "utf-8":
        yield read.encoding
    if read.delimiter not in ("", ","):
        yield f"cells parted by {read.delimiter!r}"
    if not read.has_header:
        yield "no header"
    elif len(read.numbers) and read.numbers[0] > 2:
        yield f"the header in row {read.numbers[0] - 1}"


def _from_text(read: Delimited, name: str, key: str, keys: DataKeys) -> tuple[pa.Table, FilePart]:
    """The rows of a text file or a sheet, without all else that stands in it."""
    form = list(_form(read))
    sheet = without_units(without_notes(Sheet(name, read.table, read.numbers), read.ragged))
    table, warnings = _named_columns(sheet.table, name, keys)
    if not (keys.encoding or read.encoding.startswith("utf")):
        warnings.append(f"{name}: is read as {read.encoding}; if its text is garbled, set data.encoding")
    # A workbook's numbers are written with a point here, whatever its text cells have.
    given = Notation(keys.decimal if read.delimiter else None, keys.dates)
    usual, columns = _notation(table, keys) if read.delimiter else (Notation(), {})
    form += ["decimal commas"] if usual.decimal == "," else []
    doubts = []
    for column, texts in columns.items() if not keys.decimal and usual.decimal != "," else ():
        number, is_likely = doubtful_point(texts) or (None, False)
        if is_likely and not usual.decimal:
            doubts.append(
                f'{name}: {number!r} in column {column!r} can be read in two ways; set data.decimal = "," if its point '
                'parts thousands, or "." if not'
            )
        elif is_likely or (number and read.delimiter != "," and not usual.decimal):
            warnings.append(
                f'{name}: {number!r} is read with a decimal point; if it has thousands, set data.decimal = ","'
            )
    sheet = without_totals(sheet._replace(table=table), given, usual)
    table = sheet.table
    if key in _BY_ROW and not read.has_header and len(keys.id) == 1 and keys.id[0] not in table.column_names:
        places = np.asarray(sheet.numbers, np.int64) - (read.numbers[0] if len(table) else 0)
        table = table.add_column(0, keys.id[0], pa.array(places).cast(pa.string()))
        form.append(COUNTED)
        warnings.append(f"{name}: data.columns names no {keys.id[0]!r}, so its rows get the ids 0, 1, 2 and so on")
    return table, FilePart(name, sheet.numbers, given, usual, form, [*warnings, *sheet.warnings], doubts[:1])


def _from_columns(table: pa.Table, name: str, keys: DataKeys, *form: str) -> tuple[pa.Table, FilePart]:
    """The rows of a table whose columns have types."""
    table, warnings = _named_columns(table, name, keys)
    if pa.string_view() in table.schema.types:  # Few of Arrow's functions take these.
        fields = (one.with_type(pa.large_string()) if one.type == pa.string_view() else one for one in table.schema)
        table = table.cast(pa.schema(fields))
    numbers = range(1, table.num_rows + 1)
    return table, FilePart(name, numbers, Notation(keys.decimal, keys.dates), form=form, warnings=warnings)


def _read_file(path: Path, key: str, keys: DataKeys) -> tuple[pa.Table, FilePart]:
    kind = key.partition(".")[0]
    given = keys.columns.get(str(path)) or keys.columns.get(key) or keys.columns.get(kind)
    given = given or (keys.id if kind == "splits" else None)
    try:
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == b"PAR1" or path.suffix.lower() == ".parquet":
            is_streamed = keys.stream and kind in ("edges", "")
            return _from_columns(_parquet(path, whole=not is_streamed), str(path), keys)
        if magic == b"\xd0\xcf\x11\xe0":
            raise InputError(f"{path}: an old or locked Excel workbook; save it as .xlsx with no password, or as CSV")
        if magic == b"PK\x03\x04":
            read = read_workbook(path, key.rpartition(".")[2], keys, given)
        elif is_json(path):
            table, form = read_feature_map(path, kind or "features", keys.encoding)
            return _from_columns(table, str(path), keys, f"JSON with {form}")
        else:
            read = read_delimited(path, keys, given)
    except IsADirectoryError:
        raise InputError(f"{path}: a folder; name a file in it, or several, as in {path.name}/*.csv") from None
    except (EOFError, zlib.error) as error:
        raise InputError(f"{path}: damaged or cut short ({error}); export it again") from None
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: cannot be read ({error!s:.200}); check the file, or export it again") from None
    return _from_text(read, str(path), kind, keys)


def _from_memory(source: Any, name: str) -> pa.Table:
    try:
        if hasattr(source, "iloc") and hasattr(source, "columns"):
            return pa.Table.from_pandas(source, preserve_index=any(source.index.names))
        return pa.table(source)
    except (pa.ArrowException, TypeError, ValueError) as error:
        cause = "; ".join(map(str, error.args))
        raise InputError(
            f"{name}: expected a path, or a pandas or Arrow table with one type in each column ({cause:.200})"
        ) from None


def _named_columns(table: pa.Table, name: str, keys: DataKeys) -> tuple[pa.Table, list[str]]:
    """Spelt as the job spells them, with any warning.

    Only the first column, of row numbers, or an empty one may be without a name.
    """
    written = [column.strip() for column in table.column_names]
    apart = list(told_apart(written))
    named = named_columns(keys)
    spellings = respelt(apart, named)
    names = [spellings[column] for column in apart]
    repeats = {new: old for old, new in zip(written, apart, strict=True) if old != new and spellings[new] not in named}
    # A second copy of the label would be a feature.
    unclear = [old for old in dict.fromkeys(repeats.values()) if spellings[old] in named]
    if unclear:
        raise InputError(f"{name}: more than one column is named {some(unclear)}; rename or remove all but one")
    nameless = [index for index, column in enumerate(names) if index and not column]
    for index in nameless:
        if table.column(index).type != pa.string() or pc.any(pc.not_equal(table.column(index), "")).as_py():
            raise InputError(f"{name}: column {index + 1} has values but no name; name it, or set data.header_row")
    table = table.rename_columns(names).select(sorted(set(range(len(names))).difference(nameless)))
    repeated = f"{name}: more than one column is named {some(dict.fromkeys(repeats.values()))}"
    return table, [f"{repeated}, so the later ones are read as {some(repeats)}"] if repeats else []


def _pieces(
    source: Any, name: str, key: str, keys: DataKeys, problems: Problems
) -> Iterator[tuple[pa.Table, FilePart]]:
    if isinstance(source, list | tuple):
        for part in source:
            yield from _pieces(part, name, key, keys, problems)
    elif isinstance(source, str | os.PathLike):
        paths = table_files(source)
        if not paths:
            siblings = (path.name for path in Path(source).parent.glob("*"))
            problems.error(f"{source}: no such file; correct {name}{suggestion(Path(source).name, siblings)}")
        for path in paths:
            with problems.gathering():
                yield _read_file(path, key, keys)
    else:
        yield _from_columns(_from_memory(source, name), name, keys)


def lacks_header(path: Path, keys: DataKeys) -> bool:
    """False also for a file that cannot be read for another reason."""
    try:
        _read_file(path, "", keys)
    except InputError as error:
        return isinstance(error, NoHeaderError)
    return False


def _stacked(tables: Sequence[pa.Table], parts: Sequence[FilePart]) -> pa.Table:
    tables = [table.rename_columns(respelt(table.column_names, tables[0].column_names)) for table in tables]
    odd = [
        f"{part.name} and {parts[0].name} differ in the column {column!r}; give all files of a table the same columns"
        for table, part in zip(tables, parts, strict=True)
        for column in sorted(set(tables[0].column_names) ^ set(table.column_names))
        if not INDEX_COLUMN.fullmatch(column)
    ]
    if odd:
        raise InputError(odd)
    shared = set.intersection(*(set(table.column_names) for table in tables))
    names = [name for name in tables[0].column_names if name in shared]
    columns = []
    for name in names:
        pieces = [table[name] for table in tables]
        if len({piece.type for piece in pieces}) > 1:
            try:
                pieces = [column_text(piece) for piece in pieces]
            except pa.ArrowException:
                raise InputError(
                    f"{parts[0].name}: column {name!r} has another type in another file; align them"
                ) from None
        columns.append(pa.chunked_array([chunk for piece in pieces for chunk in piece.chunks], pieces[0].type))
    return pa.table(columns, names=names)


def joined(tables: Sequence[Table], name: str) -> Table:
    """One after another. Their columns match by name."""
    stacked = _stacked([table.arrow for table in tables], [table.parts[0] for table in tables])
    return Table(name, stacked, [part for table in tables for part in table.parts])


def open_table(source: Any, name: str, keys: DataKeys, key: str = "") -> Table:
    """Read a path, a glob, a folder of Parquet files, a pandas or Arrow table, or a list of those.

    Their columns match by name. Under `data.stream` it reads only the top of Parquet files that may hold edges.

    Args:
        name: its place in the job, for messages.
        key: its key among the party's files, such as "edges" or "edges.cites".
    """
    problems = Problems()
    pieces = list(_pieces(source, name, key, keys, problems))
    files = Counter(os.path.realpath(part.name) for _, part in pieces if part.name != name)
    problems.errors += [f"{name}: {path} is named more than once; name it once" for path in files if files[path] > 1]
    problems.raise_errors()
    if not pieces:
        raise InputError(f"{name}: the list is empty; name at least one file")
    tables, parts = zip(*pieces, strict=True)
    if len(tables) == 1:
        return Table(parts[0].name, tables[0], parts)
    return Table(str(source) if isinstance(source, str) else name, _stacked(tables, parts), parts)
