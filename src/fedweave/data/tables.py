"""The one way in which a table is opened, whatever it is stored as."""

import glob
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from fedweave.data.delimited import read_delimited
from fedweave.errors import InputError, Problems
from fedweave.job import DataKeys, Job, JobSource
from fedweave.job.messages import suggestion
from fedweave.job.sections import FILE_KEYS

_SHOWN = 5


@dataclass(frozen=True)
class _Part:
    """Where a run of a table's rows came from."""

    name: str
    numbers: Sequence[int]


@dataclass(frozen=True)
class Table:
    """Rows that remember their file and their number in it. A CSV's header is its row 1."""

    name: str
    arrow: pa.Table
    _parts: Sequence[_Part]

    def __len__(self) -> int:
        return self.arrow.num_rows

    @cached_property
    def columns(self) -> dict[str, pa.ChunkedArray]:
        return dict(zip(self.arrow.column_names, self.arrow.columns, strict=True))

    @cached_property
    def locate(self) -> "Locator":
        return Locator(self._parts)

    def require(self, names: Iterable[str], key: str) -> None:
        """Raise unless the table has these columns, which the job names under `key`."""
        shown = ", ".join(list(self.columns)[:12]) + (", ..." if len(self.columns) > 12 else "")
        if absent := [name for name in names if name not in self.columns]:
            raise InputError(
                f"{self.name}: no column {name!r} among {shown}; add it, or name the right one as {key}"
                + suggestion(name, self.columns)
                for name in absent
            )


@dataclass(frozen=True)
class Locator:
    """Names a table's rows in messages, without keeping the table alive."""

    _parts: Sequence[_Part]

    def __call__(self, row: int) -> str:
        for part in self._parts:
            if row < len(part.numbers):
                return f"{part.name} row {part.numbers[row]}"
            row -= len(part.numbers)
        raise IndexError(row)

    def each(self, rows: np.ndarray, describe: Any) -> list[str]:
        """A message for each of the first few rows, from `describe(row)`, and a count of the rest."""
        messages = [f"{self(row)}: {describe(row)}" for row in rows[:_SHOWN].tolist()]
        if len(rows) > _SHOWN:
            messages[-1] += f" (and likewise in {len(rows) - _SHOWN:,} more rows)"
        return messages


def matching_files(pattern: str | os.PathLike[str]) -> list[Path]:
    """The file of that name or, failing that, those that the glob matches, in the order of their names."""
    if os.path.lexists(pattern):
        return [Path(pattern)]
    return [Path(match) for match in sorted(glob.glob(os.fspath(pattern), recursive=True))]  # noqa: PTH207


def input_files(source: JobSource, job: Job) -> Iterator[Path]:
    """The job file, and every file that it names."""
    named = [source, *(getattr(party, key) for party in job.parties.values() for key in FILE_KEYS)]
    for item in named:
        for part in item if isinstance(item, list | tuple) else [item]:
            if isinstance(part, str | os.PathLike):
                yield from matching_files(part)


def _read_file(path: Path, keys: DataKeys) -> tuple[pa.Table, int]:
    """The table, and the number of its first row."""
    try:
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == b"PAR1" or path.suffix.lower() == ".parquet":
            with pyarrow.parquet.ParquetFile(path) as parquet:
                return parquet.read(), 1
        if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            raise InputError(f"{path}: a workbook or zip archive; save the table as CSV or Parquet")
        return read_delimited(path, keys.encoding, keys.delimiter), 2
    except IsADirectoryError:
        raise InputError(f"{path}: a folder; name a file in it, or several, as in {path.name}/*.csv") from None
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: cannot be read ({error!s:.200}); check the file, or export it again") from None


def _from_memory(source: Any, name: str) -> pa.Table:
    try:
        if hasattr(source, "iloc"):
            return pa.Table.from_pandas(source, preserve_index=any(source.index.names))
        return pa.table(source)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(
            f"{name}: expected a path, or a pandas or Arrow table with one type in each column ({error!s:.200})"
        ) from None


def _tidied(table: pa.Table, name: str, first: int) -> tuple[pa.Table, _Part]:
    """Strip the column names, and drop the rows in which every cell is empty."""
    names = [column.strip() for column in table.column_names]
    if repeated := [column for column, count in Counter(names).items() if count > 1 and column]:
        raise InputError(
            f"{name}: more than one column is named {column!r}; rename or remove one" for column in repeated
        )
    table = table.rename_columns(names)
    if names.count("") > 1:
        table = table.select([index for index, column in enumerate(names) if column or index == names.index("")])
    empty = np.ones(table.num_rows, bool)
    for column in table.itercolumns():
        empty &= pc.fill_null(pc.equal(column, ""), True).to_numpy() if column.type == pa.string() else False
        if not empty.any():
            return table, _Part(name, range(first, first + table.num_rows))
    return table.filter(~empty), _Part(name, (np.flatnonzero(~empty) + first).tolist())


def _pieces(source: Any, name: str, keys: DataKeys, problems: Problems) -> Iterator[tuple[pa.Table, _Part]]:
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
                table, first = _read_file(path, keys)
                yield _tidied(table, str(path), first)
    else:
        yield _tidied(_from_memory(source, name), name, 1)


def _stacked(tables: Sequence[pa.Table], parts: Sequence[_Part]) -> pa.Table:
    names = tables[0].column_names
    if odd := [
        f"{part.name} and {parts[0].name} differ in the column {column!r}; give all files of a table the same columns"
        for table, part in zip(tables, parts, strict=True)
        for column in sorted(set(names) ^ set(table.column_names))
    ]:
        raise InputError(odd)
    columns = []
    for name in names:
        pieces = [table[name] for table in tables]
        if len({piece.type for piece in pieces}) > 1:
            try:
                pieces = [piece.cast(pa.string()) for piece in pieces]
            except pa.ArrowException:
                raise InputError(
                    f"{parts[0].name}: column {name!r} has another type in another file; align them"
                ) from None
        columns.append(pa.chunked_array([chunk for piece in pieces for chunk in piece.chunks], pieces[0].type))
    return pa.table(columns, names=names)


def open_table(source: Any, name: str, keys: DataKeys) -> Table:
    """Read a path, a glob, a pandas or Arrow table, or a list of those, whose columns match by name.

    Args:
        name: the job's key for this table, for messages.
    """
    problems = Problems()
    pieces = list(_pieces(source, name, keys, problems))
    problems.raise_errors()
    if not pieces:
        raise InputError(f"{name}: the list is empty; name at least one file")
    tables, parts = zip(*pieces, strict=True)
    if len(tables) == 1:
        return Table(parts[0].name, tables[0], parts)
    return Table(str(source) if isinstance(source, str) else name, _stacked(tables, parts), parts)
