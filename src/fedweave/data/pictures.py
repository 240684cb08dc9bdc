"""Pictures from folders, IDX files or a column, decoded into bytes of one shape.

A cell holds an encoded picture, or a struct with its `bytes` or its `path`.
"""

import io
import math
import os
import re
import struct
import warnings
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from fedweave.data.depth import FULL, Depth, Extent, Ranges, upright_bytes
from fedweave.data.limits import unpacked
from fedweave.data.splits import NONE, SPLIT_NAMES, split_named
from fedweave.data.tables import Table
from fedweave.errors import InputError

Shape = tuple[int, int, int]
"""Height, width and colour channels."""

SHAPES = "picture shapes"
"""The fact under which each party tells the usual shape of its pictures."""
LONGEST_SIDE = 48
MOST_PIXELS = 64_000_000
"""Of one picture. A small file can claim a size that would fill the memory."""

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
"""Left to itself, Pillow would hand some other formats to outside programs."""
_GREY = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_RAW = re.compile(rb"P([56])\n(\d+) (\d+)\n255\n")
_SHOWN = 10

PICTURE = "image"
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm")

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MOST_BYTES = 2**32


@dataclass(frozen=True)
class Pictures:
    pixels: np.ndarray
    """`uint8 [count, height, width, channels]`."""
    decode: Callable[[Mapping[str, Any]], np.ndarray] | None = None

    def under(self, facts: Mapping[str, Any]) -> np.ndarray:
        """Another shape or range of values comes from the originals, as it will when the model predicts."""
        return self.pixels if self.decode is None else self.decode(facts)


def shape_name(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def agreed_shape(facts: Mapping[str, Any]) -> Shape:
    """The largest of the parties' shapes, in colour if any is."""
    shapes = [tuple(map(int, name.split("x"))) for name in facts[SHAPES]]
    height, width, _ = max(shapes, key=lambda shape: (shape[0] * shape[1], shape))
    return height, width, max(shape[2] for shape in shapes)


def picture_columns(table: Table) -> list[str]:
    def holds_pictures(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return bool({"bytes", "path"} & {field.name for field in kind})
        return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)

    return [name for name, column in table.columns.items() if holds_pictures(column.type)]


def as_netpbm(pixels: np.ndarray) -> pa.Array:
    """`uint8 [count, height, width, 1 or 3]` as PGM or PPM files, which take no time to write or to read."""
    count, height, width, channels = pixels.shape
    header = np.frombuffer(f"P{5 if channels == 1 else 6}\n{width} {height}\n255\n".encode(), np.uint8)
    files = np.hstack([np.tile(header, (count, 1)), pixels.reshape(count, height * width * channels)])
    offsets = np.arange(count + 1, dtype=np.int64) * files.shape[1]
    return pa.Array.from_buffers(pa.large_binary(), count, [None, pa.py_buffer(offsets), pa.py_buffer(files)])


def _sources(column: pa.ChunkedArray) -> list[bytes | Path]:
    def source(cell: Any) -> bytes | Path:
        if not isinstance(cell, dict):
            return cell or b""
        return cell.get("bytes") or (Path(os.fsdecode(cell["path"])) if cell.get("path") else b"")

    return list(map(source, column.to_pylist()))


def embedded(column: pa.ChunkedArray) -> pa.Array:
    """With each file's bytes in place of its path."""
    return pa.array((one.read_bytes() if isinstance(one, Path) else one for one in _sources(column)), pa.large_binary())


def _raw(sources: Sequence[bytes | Path]) -> np.ndarray | None:
    """The pixels, if all pictures are as `as_netpbm` writes them."""
    header = _RAW.match(sources[0]) if isinstance(sources[0], bytes) else None
    if not header:
        return None
    shape = int(header[3]), int(header[2]), 1 if header[1] == b"5" else 3
    size = header.end() + shape[0] * shape[1] * shape[2]
    start = header[0]
    alike = [one for one in sources if isinstance(one, bytes) and len(one) == size and one.startswith(start)]
    if len(alike) < len(sources) or not all(shape):
        return None
    return np.frombuffer(b"".join(alike), np.uint8).reshape(-1, size)[:, header.end() :].reshape(-1, *shape).copy()


@contextmanager
def _opened(source: bytes | Path) -> Iterator[Image.Image]:
    """Raises `InputError` with the cause alone. Pillow's decoders fail on damaged files in every way."""
    try:
        with Image.open(source if isinstance(source, Path) else io.BytesIO(source), formats=_FORMATS) as picture:
            if picture.width * picture.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            yield picture
    except Image.DecompressionBombError:
        raise InputError(f"a picture of over {MOST_PIXELS:,} pixels; make it smaller, or remove it") from None
    except Image.UnidentifiedImageError:
        raise InputError(f"not a picture in {', '.join(_FORMATS)}; convert it, or remove it") from None
    except Exception as error:
        raise InputError(f"the picture cannot be read ({error!s:.100}); replace it, or remove it") from None


def converted(picture: Image.Image, shape: Shape, ranges: Ranges = FULL) -> tuple[np.ndarray, Extent | None]:
    """Also gives the extent of a picture that had more than 8 bits."""
    height, width, channels = shape
    picture.draft(None, (2 * max(height, width),) * 2)  # A large JPEG decodes far faster at a fraction of its size.
    picture, extent = upright_bytes(picture, ranges)
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    picture = picture.convert("L" if channels == 1 else "RGB").resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(picture).reshape(shape), extent


def _where(source: bytes | Path, locate: Callable[[int], str], row: int) -> str:
    return str(source) if isinstance(source, Path) else locate(row)


def each_picture(
    sources: Sequence[bytes | Path], locate: Callable[[int], str], use: Callable[[int, Image.Image], Any]
) -> list[str]:
    """Calls `use` with each row and its picture. Returns what went wrong, by file."""
    errors = []
    with warnings.catch_warnings(action="ignore"):
        for row, source in enumerate(sources):
            try:
                with _opened(source) as picture:
                    use(row, picture)
            except InputError as error:
                errors.append(f"{_where(source, locate, row)}: {error}")
    if len(errors) > _SHOWN:
        errors[_SHOWN - 1] += f" (and {len(errors) - _SHOWN:,} more pictures cannot be read)"
    return errors[:_SHOWN]


def decoded(
    sources: Sequence[bytes | Path], locate: Callable[[int], str], shape: Shape, ranges: Ranges
) -> tuple[np.ndarray, dict[int, Extent]]:
    """The pixels and, by row, the extents."""
    raw = _raw(sources)
    if raw is not None and raw.shape[1:] == shape:
        return raw, {}
    pixels = np.empty((len(sources), *shape), np.uint8)
    extents = {}

    def use(row: int, picture: Image.Image) -> None:
        pixels[row], extent = converted(picture, shape, ranges)
        if extent:
            extents[row] = extent

    errors = each_picture(sources, locate, use)
    if errors:
        raise InputError(errors)
    return pixels, extents


def usual_shape(table: Table, name: str, longest_side: int | None) -> Shape:
    """The commonest size among some of the pictures, scaled to `longest_side` or to no more than `LONGEST_SIDE`."""
    sample = _sources(table.columns[name].take(np.arange(0, len(table), len(table) // 200 + 1)))
    seen: list[tuple[tuple[int, int], str]] = []
    raw = _raw(sample)
    if raw is not None:
        seen.append(((raw.shape[2], raw.shape[1]), "L" if raw.shape[3] == 1 else "RGB"))
    else:
        each_picture(sample, table.locate, lambda _, picture: seen.append((picture.size, picture.mode)))
    width, height = Counter(size for size, _ in seen).most_common(1)[0][0] if seen else (1, 1)
    scale = (longest_side or min(LONGEST_SIDE, max(height, width))) / max(height, width)
    channels = 1 if all(mode in _GREY for _, mode in seen) else 3
    return max(1, round(height * scale)), max(1, round(width * scale)), channels


def read_pictures(table: Table, name: str, shape: Shape, depth: Depth | None = None) -> Pictures:
    """`depth` surveys the pictures. Without one, they are taken to use their type's full range."""
    column = table.columns[name]
    locate = table.locate
    sources = _sources(column)
    ranges = depth.ranges() if depth else FULL
    pixels, extents = decoded(sources, locate, shape, ranges)
    deep = depth if extents else None
    if deep:
        deep.survey(extents, lambda row: _where(sources[row], locate, row), table.name)
        pixels = pixels if deep.ranges() == ranges else decoded(sources, locate, shape, deep.ranges())[0]
        ranges = deep.ranges()

    def decode(facts: Mapping[str, Any]) -> np.ndarray:
        wanted = agreed_shape(facts), deep.ranges(facts) if deep else ranges
        return pixels if wanted == (shape, ranges) else decoded(_sources(column), locate, *wanted)[0]

    return Pictures(pixels, decode)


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
