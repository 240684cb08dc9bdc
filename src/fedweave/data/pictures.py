"""Decodes a column of pictures into bytes of one shape.

A cell holds an encoded picture, or a struct with its `bytes` or its `path`.
"""

import io
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

from fedweave.data.tables import Locator, Table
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


@dataclass(frozen=True)
class Pictures:
    pixels: np.ndarray
    """`uint8 [count, height, width, channels]`."""
    decode: Callable[[Shape], np.ndarray] | None = None

    def at(self, shape: Shape) -> np.ndarray:
        """Another shape comes from the originals, as it will when the model predicts."""
        return self.pixels if self.decode is None or self.pixels.shape[1:] == shape else self.decode(shape)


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


def converted(picture: Image.Image, shape: Shape) -> np.ndarray:
    height, width, channels = shape
    picture.draft(None, (2 * max(height, width),) * 2)  # A large JPEG decodes far faster at a fraction of its size.
    ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode.startswith("I") or picture.mode == "F":  # Pillow would clip these at 255.
        levels = np.nan_to_num(np.asarray(picture, np.float32)) * (255 if picture.mode == "F" else 1 / 257)
        picture = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
    elif picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    picture = picture.convert("L" if channels == 1 else "RGB").resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(picture).reshape(shape)


def _stray_pixel(picture: Image.Image) -> str | None:
    """Only floats and 32-bit integers can lie far beyond black and white."""
    if picture.mode not in ("F", "I"):
        return None
    white = 1 if picture.mode == "F" else 65535
    levels = np.asarray(picture)
    stray = levels[(levels < -white) | (levels > 2 * white)]
    return f"a pixel of {stray[0]:g} is cut off; scale the picture from 0 to {white}" if len(stray) else None


def each_picture(
    sources: Sequence[bytes | Path],
    locate: Callable[[int], str],
    use: Callable[[int, Image.Image], Any],
    notes: list[str] | None = None,
) -> list[str]:
    """Calls `use` with each row and its picture. Returns what went wrong, by file, and adds warnings to `notes`."""
    errors = []
    strays = []

    def where(row: int) -> str:
        return str(sources[row]) if isinstance(sources[row], Path) else locate(row)

    with warnings.catch_warnings(action="ignore"):
        for row, source in enumerate(sources):
            try:
                with _opened(source) as picture:
                    use(row, picture)
                    if notes is not None:
                        strays.append((row, _stray_pixel(picture)))
            except InputError as error:
                errors.append(f"{where(row)}: {error}")
    named = [f"{where(row)}: {cause}" for row, cause in strays if cause]
    if len(named) > _SHOWN:
        named[_SHOWN - 1] += f" (and likewise in {len(named) - _SHOWN:,} more pictures)"
    if notes is not None:
        notes += named[:_SHOWN]
    if len(errors) > _SHOWN:
        errors[_SHOWN - 1] += f" (and {len(errors) - _SHOWN:,} more pictures cannot be read)"
    return errors[:_SHOWN]


def _decode(column: pa.ChunkedArray, locate: Locator, shape: Shape, notes: list[str] | None = None) -> np.ndarray:
    sources = _sources(column)
    raw = _raw(sources)
    if raw is not None and raw.shape[1:] == shape:
        return raw
    pixels = np.empty((len(sources), *shape), np.uint8)
    errors = each_picture(sources, locate, lambda row, one: np.copyto(pixels[row], converted(one, shape)), notes)
    if errors:
        raise InputError(errors)
    return pixels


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


def read_pictures(table: Table, name: str, shape: Shape, notes: list[str] | None = None) -> Pictures:
    """Adds warnings to `notes`."""
    decode = partial(_decode, table.columns[name], table.locate)
    return Pictures(decode(shape, notes), decode)
