"""Folders of pictures and IDX files, as tables."""

import math
import os
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from fedweave.data.limits import unpacked
from fedweave.data.pictures import as_netpbm
from fedweave.data.splits import NONE, SPLIT_NAMES, split_named
from fedweave.errors import InputError

PICTURE = "image"
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm")

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MOST_BYTES = 2**32


def picture_paths(folder: Path) -> Iterator[Path]:
    return files_in(folder, SUFFIXES)


def files_in(folder: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """At any depth, in the order of their names. Hidden files are left out, and no folder is entered twice."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        yield from (Path(parent, name) for name in sorted(files) if name.lower().endswith(suffixes) and name[0] != ".")


def split_in_name(name: str | Path) -> int:
    """The split that a file's or folder's name marks, as `seg_train` and `t10k-images` do, if any."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name).replace("t10k", "test")).lower())
    return next((split for word in reversed(words) if (split := split_named("val" if word == "dev" else word))), NONE)


def _split_folders(parents: Sequence[list[str]]) -> dict[str, str]:
    """The top folders that stand for a split, with that split."""
    tops = {parts[0] for parts in parents if parts}
    marked = {top: split for top in tops if (split := split_in_name(top))}
    if len(marked) < len(tops) or len(set(marked.values())) < 2:
        marked = {top: split for top in tops if (split := split_named(top))}
    # Beside `bus` and `car`, and with no folders in it, `train` is a class.
    if len(marked) == 1 < len(tops) and not any(len(parts) > 1 and parts[0] in marked for parts in parents):
        return {}
    return {top: SPLIT_NAMES[split] for top, split in marked.items()}


def folder_table(folder: Path, *, id_column: str, label: str, split: str, prefix: str = "") -> pa.Table:
    """For pictures at `[split/][class/]name`. The id is that path, after `prefix`."""
    paths = list(picture_paths(folder))
    if not paths:
        raise InputError(
            f"{folder}: no picture in here; put files ending in {', '.join(SUFFIXES[:3])} in class folders"
        )
    names = [os.fsencode(path.relative_to(folder).as_posix()).decode(errors="backslashreplace") for path in paths]
    # An archive that is unpacked into a folder of its own name gives `train/train/cat`.
    parents = [name.split("/")[:-1] for name in names]
    doubled = {parts[0] for parts in parents if len(parts) > 2 and parts[0] == parts[1]}
    parents = [parts[1:] if parts[1:] and parts[0] == parts[1] and parts[0] in doubled else parts for parts in parents]
    columns = {id_column: [prefix + name for name in names]}
    marked = _split_folders(parents)
    if marked:
        odd = [name for name, parts in zip(names, parents, strict=True) if parts and parts[0] not in marked]
        if odd:
            raise InputError(f"{folder / odd[0]}: lies beside the folders of the splits; move it into one of them")
        splits = [marked[parts.pop(0)] if parts else "" for parts in parents]
        columns |= {split: splits} if len(set(splits)) > 1 else {}
    if any(parents):
        columns[label] = [parts[0] if parts else "" for parts in parents]
    return pa.table(columns | {PICTURE: [{"path": os.fsencode(path)} for path in paths]})


def picture_ids(listed: Iterable[str], ids: Collection[str]) -> list[str]:
    """For what a table calls each picture, its id. The folders or the suffix may be left out, if only one picture fits,
    and folders above the pictures' may be named. What fits none is kept as it is."""
    fitting: dict[str, set[str]] = defaultdict(set)
    for one in ids:
        for short in (one, one.rpartition("/")[2]):
            fitting[short].add(one)
            fitting[short.rpartition(".")[0]].add(one)
    known = set(ids)

    def found(name: str) -> str:
        parts = name.replace("\\", "/").split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        fits = fitting.get("/".join(parts), ())
        return next((one for one in endings if one in known), next(iter(fits)) if len(fits) == 1 else name)

    return list(map(found, listed))


def idx_shape(path: Path) -> tuple[int, ...] | None:
    """None for any other kind of file."""
    try:
        with unpacked(path) as file:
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
        with unpacked(path) as file:
            kind = np.dtype(_IDX_TYPES[file.read(4 + 4 * len(shape))[2]])
            size = math.prod(shape) * kind.itemsize
            if size > _MOST_BYTES:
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
