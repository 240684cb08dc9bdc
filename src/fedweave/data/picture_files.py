"""Folders of pictures and IDX files, as tables."""

import gzip
import math
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from fedweave.data.pictures import as_netpbm
from fedweave.data.splits import split_named
from fedweave.errors import InputError

PICTURE = "image"
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm")

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MOST_BYTES = 2**32


def picture_paths(folder: Path) -> Iterator[Path]:
    """At any depth, in the order of their names. Hidden files are left out, and no folder is entered twice."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        yield from (Path(parent, name) for name in sorted(files) if name.lower().endswith(SUFFIXES) and name[0] != ".")


def folder_table(folder: Path, *, id_column: str, label: str, split: str, prefix: str = "") -> pa.Table:
    """For pictures at `[split/][class/]name`. The id is that path, after `prefix`."""
    paths = list(picture_paths(folder))
    if not paths:
        raise InputError(
            f"{folder}: no picture in here; put files ending in {', '.join(SUFFIXES[:3])} in class folders"
        )
    names = [os.fsencode(path.relative_to(folder).as_posix()).decode(errors="backslashreplace") for path in paths]
    parents = [name.split("/")[:-1] for name in names]
    columns = {id_column: [prefix + name for name in names]}
    if any(parts and split_named(parts[0]) for parts in parents):
        if odd := [name for name, parts in zip(names, parents, strict=True) if parts and not split_named(parts[0])]:
            raise InputError(f"{folder / odd[0]}: lies beside the folders of the splits; move it into one of them")
        splits = [parts.pop(0) if parts else "" for parts in parents]
        columns |= {split: splits} if len(set(splits)) > 1 else {}
    if any(parents):
        columns[label] = [parts[0] if parts else "" for parts in parents]
    return pa.table(columns | {PICTURE: [{"path": os.fsencode(path)} for path in paths]})


def _open(path: Path) -> IO[bytes] | gzip.GzipFile:
    with path.open("rb") as file:
        is_zipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if is_zipped else path.open("rb")


def idx_shape(path: Path) -> tuple[int, ...] | None:
    """None for any other kind of file."""
    try:
        with _open(path) as file:
            zeros, kind, rank = struct.unpack(">HBB", file.read(4))
            is_idx = zeros == 0 and kind in _IDX_TYPES and 1 <= rank <= 4
            return struct.unpack(f">{rank}I", file.read(4 * rank)) if is_idx else None
    except (OSError, EOFError, zlib.error, struct.error):
        return None


def read_idx(path: Path) -> np.ndarray:
    shape = idx_shape(path)
    if shape is None:
        raise InputError(f"{path}: not an IDX file, as the party's other files are; check the path")
    try:
        with _open(path) as file:
            kind = np.dtype(_IDX_TYPES[file.read(4 + 4 * len(shape))[2]])
            if (size := math.prod(shape) * kind.itemsize) > _MOST_BYTES:
                raise InputError(f"{path}: its header claims {size:,} bytes, over {_MOST_BYTES:,}; cut it into files")
            content = file.read(size + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read ({error!s:.200}); copy the file again") from None
    if len(content) != size:
        raise InputError(f"{path}: is not as long as its header says; copy the file again")
    return np.frombuffer(content, kind).astype(kind.newbyteorder("="), copy=False).reshape(shape)


def idx_table(images: Path, labels: Path | None, label: str) -> pa.Table:
    pixels = read_idx(images)
    if pixels.dtype != np.uint8 or pixels.ndim < 3 or pixels.shape[3:] not in ((), (1,), (3,)) or not pixels.size:
        raise InputError(
            f"{images}: holds {pixels.dtype} of shape {pixels.shape}, and no pictures of unsigned bytes; "
            "name the file of pictures as images, and the other as labels"
        )
    columns = {}
    if labels is not None:
        columns[label] = read_idx(labels)
        if columns[label].shape != (len(pixels),):
            raise InputError(
                f"{labels}: has the shape {columns[label].shape}, but {images} has {len(pixels):,} pictures; "
                "name the file with one label for each"
            )
    return pa.table(columns | {PICTURE: as_netpbm(pixels.reshape(*pixels.shape[:3], -1))})
