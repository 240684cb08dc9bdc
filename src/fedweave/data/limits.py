"""The largest files that are read. `docs/data.md` states each limit."""

from pathlib import Path

from fedweave.errors import InputError

FILE_BYTES = 8 << 30
"""Of one file, once unpacked."""
WORKBOOK_BYTES = 1 << 30
ROW_BYTES = 16 << 20
HEADER_BYTES = 4 << 20
COLUMNS = 100_000
CELLS = 4_000_000_000
"""Of one file. Parquet stores a long run of one value in a few bytes."""
WORKBOOK_CELLS = 50_000_000


def refuse_over(path: Path, count: int, most: int, unit: str, remedy: str = "cut it into several files") -> None:
    if count > most:
        raise InputError(f"{path}: holds over {most:,} {unit}, which is the limit; {remedy}")
