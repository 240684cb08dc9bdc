"""The largest files that are read, packed or not. `docs/data.md` states each limit."""

import gzip
from pathlib import Path
from typing import IO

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


def unpacked(path: Path) -> IO[bytes] | gzip.GzipFile:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if zipped else path.open("rb")


def refuse_large(path: Path, most: int | None = None) -> None:
    most = most or FILE_BYTES
    size = path.stat().st_size
    with unpacked(path) as file:
        # Deflate packs at most about a thousand bytes into one, so only a large archive needs unpacking for this.
        if isinstance(file, gzip.GzipFile) and size * 1032 > most:
            size = file.seek(most + 1)
    refuse_over(path, size, most, "bytes of text")
