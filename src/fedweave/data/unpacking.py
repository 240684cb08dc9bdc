"""Opens a file that may be gzipped."""

import gzip
from pathlib import Path
from typing import IO

from fedweave.data import limits


def unpacked(path: Path) -> IO[bytes] | gzip.GzipFile:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if zipped else path.open("rb")


def refuse_large(path: Path) -> None:
    size = path.stat().st_size
    with unpacked(path) as file:
        # Deflate packs at most about a thousand bytes into one, so only a large archive needs unpacking for this.
        if isinstance(file, gzip.GzipFile) and size * 1032 > limits.FILE_BYTES:
            size = file.seek(limits.FILE_BYTES + 1)
    limits.refuse_over(path, size, limits.FILE_BYTES, "bytes of text")
