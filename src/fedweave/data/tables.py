"""The one way in which a table is opened, whatever it is stored as."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from fedweave.data import limits
from fedweave.data.delimited import read_delimited
from fedweave.data.headers import named_columns
from fedweave.data.notation import Notation, matching, notation_in
from fedweave.data.paths import matching_files
from fedweave.data.workbooks import read_workbook
from fedweave.errors import InputError, Problems
from fedweave.names import ByName, respelt
from fedweave.settings.messages import suggestion
from fedweave.settings.tables import DataKeys

INDEX_COLUMN = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
"""The names under which pandas and R write row numbers."""

_SHOWN = 5
_TOTALS = re.compile(r"(?i)\s*((grand )?totals?|sum(me)?|gesamt(ergebnis)?|合计|总计):?\s*")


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

    def require(self, names: Iterable[str], key: str) -> None:
        """Raise unless the table has these columns, which the job names under `key`."""
        shown = ", ".join(list(self.columns)[:12]) + (", ..." if len(self.columns) > 12 else "")
        absent = [name for name in names if name not in self.columns]
        if absent:
            raise InputError(
                f"{self.name}: no column {name!r} in the header ({shown}); add it, or name the right one as {key}"
                + suggestion(name, self.columns)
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


def _parquet(path: Path) -> pa.Table:
    with pyarrow.parquet.ParquetFile(path) as parquet:
        about = parquet.metadata
        size = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        limits.refuse_over(path, size, limits.FILE_BYTES, "bytes once unpacked")
        limits.refuse_over(path, about.num_rows * about.num_columns, limits.CELLS, "cells")
        return parquet.read()


def _with_notation(table: pa.Table, part: FilePart, keys: DataKeys, delimiter: str) -> FilePart:
    """Columns that hold no quantities are no evidence."""
    unread = {*keys.id, *keys.source, *keys.target, *keys.ignore, *keys.categorical, keys.text}
    head = table.slice(0, 500).select([name for name in table.column_names if name not in unread][:200])
    columns = [column.combine_chunks() for column in head.columns]
    if not columns or (delimiter != ";" and not matching(pa.concat_arrays(columns), r"\d[,/]\d|^\d\d?-").any()):
        return part
    usual, doubtful = notation_in(columns)
    part = replace(part, usual=usual, form=[*part.form, "decimal commas"] if usual.decimal == "," else part.form)
    if doubtful and delimiter == ";" and not (usual.decimal or keys.decimal):
        doubt = f'{part.name}: {doubtful!r} is read with a decimal point; if it has thousands, set data.decimal = ","'
        return replace(part, warnings=[*part.warnings, doubt])
    return part


def _about_totals(table: pa.Table, part: FilePart) -> Iterator[str]:
    """A spreadsheet's last row may add up the others. It could also be a firm called Total, so it is kept."""
    for column in table.columns[:2] if len(table) > 1 else ():
        word = column[-1].as_py()
        if _TOTALS.fullmatch(word) and pc.sum(pc.equal(column, word)).as_py() == 1:
            yield f"{part.name} row {part.numbers[-1]}: {word!r} is read as data; if that row holds totals, remove it"


def _read_file(path: Path, name: str, keys: DataKeys) -> tuple[pa.Table, FilePart]:
    warnings = []
    try:
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == b"PAR1" or path.suffix.lower() == ".parquet":
            return _tidied(_parquet(path), str(path), keys)
        if magic == b"\xd0\xcf\x11\xe0":
            raise InputError(f"{path}: an old or locked Excel workbook; save it as .xlsx with no password, or as CSV")
        if magic == b"PK\x03\x04":
            table, numbers = read_workbook(path, name.rpartition(".")[2], keys)
            delimiter = ""
            form = ["a workbook"]
        else:
            table, numbers, delimiter, encoding = read_delimited(path, keys)
            form = [] if encoding == "utf-8" else [encoding]
            if delimiter != ",":
                form.append(f"cells parted by {delimiter!r}")
            if not (keys.encoding or encoding.startswith("utf")):
                warnings.append(f"{path}: is read as {encoding}; if its text is garbled, set data.encoding")
    except IsADirectoryError:
        raise InputError(f"{path}: a folder; name a file in it, or several, as in {path.name}/*.csv") from None
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: cannot be read ({error!s:.200}); check the file, or export it again") from None
    form += [f"the header in row {numbers[0] - 1}"] if numbers and numbers[0] > 2 else []
    table, part = _tidied(table, str(path), keys, numbers)
    part = replace(part, form=form, warnings=[*warnings, *_about_totals(table, part)])
    # A workbook's numbers are written with a point here, whatever its text cells have.
    if not delimiter:
        return table, replace(part, given=replace(part.given, decimal=None))
    return table, _with_notation(table, part, keys, delimiter)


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


def _rows_of_only(table: pa.Table, texts: Sequence[str]) -> np.ndarray:
    """A mask of the rows that have, in each column, the text given for it."""
    found = np.full(table.num_rows, table.num_columns > 0)
    for column, text in zip(table.itercolumns(), texts, strict=True):
        if not found.any():
            break
        found &= pc.equal(column, text).to_numpy()
    return found


def _named_columns(table: pa.Table, name: str, keys: DataKeys) -> pa.Table:
    """Spelt as the job spells them. Only the first column, of row numbers, or an empty one may be without a name."""
    stripped = [column.strip() for column in table.column_names]
    spellings = respelt(stripped, named_columns(keys))
    names = [spellings[column] for column in stripped]
    errors = [
        f"{name}: more than one column is named {column!r}; rename or remove one"
        for column, count in Counter(names).items()
        if count > 1 and column
    ]
    nameless = [index for index, column in enumerate(names) if index and not column]
    for index in nameless:
        if table.column(index).type != pa.string() or pc.any(pc.not_equal(table.column(index), "")).as_py():
            errors.append(f"{name}: column {index + 1} has values but no name; name it, or set data.header_row")
    if errors:
        raise InputError(errors)
    return table.rename_columns(names).select([index for index in range(len(names)) if index not in nameless])


def _tidied(
    table: pa.Table, name: str, keys: DataKeys, numbers: Sequence[int] | None = None
) -> tuple[pa.Table, FilePart]:
    """From a text file, whose rows have `numbers`, also drop empty rows and repeats of the header."""
    filler = (
        _rows_of_only(table, table.column_names) if numbers and table.num_columns > 1 else np.zeros(len(table), bool)
    )
    table = _named_columns(table, name, keys)
    part = partial(FilePart, name, given=Notation(keys.decimal, keys.dates))
    if numbers is None:
        if pa.string_view() in table.schema.types:  # Few of Arrow's functions take these.
            fields = (one.with_type(pa.large_string()) if one.type == pa.string_view() else one for one in table.schema)
            table = table.cast(pa.schema(fields))
        return table, part(range(1, table.num_rows + 1))
    filler |= _rows_of_only(table, [""] * table.num_columns)
    if not filler.any():
        return table, part(numbers)
    return table.filter(~filler), part(np.asarray(numbers)[~filler].tolist())


def _pieces(source: Any, name: str, keys: DataKeys, problems: Problems) -> Iterator[tuple[pa.Table, FilePart]]:
    if isinstance(source, list | tuple):
        for part in source:
            yield from _pieces(part, name, keys, problems)
    elif isinstance(source, str | os.PathLike):
        paths = matching_files(source)
        if not paths:
            siblings = (path.name for path in Path(source).parent.glob("*"))
            problems.error(f"{source}: no such file; correct {name}{suggestion(Path(source).name, siblings)}")
        for path in paths:
            with problems.gathering():
                yield _read_file(path, name, keys)
    else:
        yield _tidied(_from_memory(source, name), name, keys)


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


def open_table(source: Any, name: str, keys: DataKeys) -> Table:
    """Read a path, a glob, a pandas or Arrow table, or a list of those, whose columns match by name.

    Args:
        name: the job's key for this table, for messages.
    """
    problems = Problems()
    pieces = list(_pieces(source, name, keys, problems))
    files = Counter(os.path.realpath(part.name) for _, part in pieces if part.name != name)
    problems.errors += [f"{name}: {path} is named more than once; name it once" for path in files if files[path] > 1]
    problems.raise_errors()
    if not pieces:
        raise InputError(f"{name}: the list is empty; name at least one file")
    tables, parts = zip(*pieces, strict=True)
    if len(tables) == 1:
        return Table(parts[0].name, tables[0], parts)
    return Table(str(source) if isinstance(source, str) else name, _stacked(tables, parts), parts)
