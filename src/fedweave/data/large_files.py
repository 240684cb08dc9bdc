"""Edge tables in Parquet that are too large to load, of which only the first rows are opened."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from fedweave.data.paths import matching_files

MOST_LOADED = 25_000_000
"""Edges, beyond which a job of one party streams them unless it says otherwise."""
_TOP = 1000


def parquet_in(folder: Path) -> list[Path]:
    """Without the hidden files and folders that writers such as Spark leave."""
    found = (path for path in folder.rglob("*") if path.suffix.lower() in (".parquet", ".pq") and path.is_file())
    return sorted(
        path for path in found if not any(one.startswith((".", "_")) for one in path.relative_to(folder).parts)
    )


def table_files(pattern: str | os.PathLike[str]) -> list[Path]:
    """`matching_files`, where a folder with Parquet files stands for those."""
    return [file for path in matching_files(pattern) for file in (parquet_in(path) if path.is_dir() else []) or [path]]


def parquet_rows(files: Iterable[Path]) -> int | None:
    """None unless all are Parquet."""
    try:
        return sum(pyarrow.parquet.read_metadata(path).num_rows for path in files)
    except (OSError, pa.ArrowException):
        return None


def rows_under(source: Any) -> int | None:
    """Of a table that a job names. None unless it is in Parquet files."""
    parts = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(part, str | os.PathLike) for part in parts):
        return None
    return parquet_rows(file for part in parts for file in table_files(part))


def top_of(parquet: pyarrow.parquet.ParquetFile) -> pa.Table:
    first = next(parquet.iter_batches(_TOP), None)
    return pa.Table.from_batches([first] if first else [], parquet.schema_arrow)
