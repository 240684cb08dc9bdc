"""The bytes of a message: a JSON header, then raw arrays. Nothing in it is ever executed.

    b"FW" | version: uint16 | header size: uint32 | header | arrays, each starting at a multiple of 8

All numbers are little-endian. A text array is `int64` offsets followed by UTF-8 bytes.
"""

import json
import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fedweave.comm.disclosure import Kind
from fedweave.errors import ProtocolError

WIRE_VERSION = 1
_PREFIX = struct.Struct("<2sHI")
_DTYPES = {name: np.dtype(name) for name in ("|b1", "|u1", "<i4", "<i8", "<u8", "<f4", "<f8")}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_NO_VALUES = b'"values": {}'
_SHORT = 256
"""Bytes of a header that is remembered. A program on shares sends the same few many thousand times."""

Spec = tuple[str, str, tuple[int, ...]]
"""An array's name, type and shape."""

Payload = Mapping[str, Any]
"""Each value is a numpy array, an Arrow array of text without nulls, or something JSON can hold."""


@dataclass(frozen=True)
class Message:
    kind: Kind
    tag: str
    payload: dict[str, Any]
    """Its arrays are read-only views of the frame."""


def _text_parts(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    texts = texts.cast(pa.large_string())
    if not len(texts):
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    _, offset_buffer, data = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    # A slice shares its parent's buffer, whose other texts must not travel along.
    return offsets - offsets[0], np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]


def _header(kind: Kind, tag: str, specs: tuple[Spec, ...], values: Mapping[str, Any] | None = None) -> bytes:
    header = json.dumps({"kind": kind, "tag": tag, "values": values or {}, "arrays": specs}).encode()
    return _PREFIX.pack(b"FW", WIRE_VERSION, len(header)) + header + bytes(-len(header) % 8)


_header_of_arrays = lru_cache(1024)(_header)


def encode(kind: Kind, tag: str, payload: Payload) -> bytes:
    values = {}
    specs: list[Spec] = []
    buffers = []
    for name, value in payload.items():
        if isinstance(value, np.ndarray):
            if value.dtype not in _NAMES:
                raise TypeError(f"{name}: arrays of {value.dtype} have no wire form")
            specs.append((name, _NAMES[value.dtype], value.shape))
            buffers.append(value)
        elif isinstance(value, pa.Array):
            offsets, data = _text_parts(value)
            specs.append((name, "text", (len(value), len(data))))
            buffers += [offsets, data]
        else:
            values[name] = value
    header = _header(kind, tag, tuple(specs), values) if values else _header_of_arrays(kind, tag, tuple(specs))
    parts: list[Any] = [header]
    for buffer in buffers:
        parts += [np.ascontiguousarray(buffer), bytes(-buffer.nbytes % 8)]
    return b"".join(parts)


class _Layout(NamedTuple):
    """What a header says. Each place has an array's name, type and shape, and its start behind the header."""

    kind: Kind
    tag: str
    values: dict[str, Any]
    places: list[tuple[str, str, tuple[int, ...], int]]
    size: int


def _bytes_of(dtype: str, shape: tuple[int, ...]) -> int:
    if not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError("bad shape")
    if dtype == "text":
        count, size = shape
        return 8 * (count + 1) + size
    return _DTYPES[dtype].itemsize * math.prod(shape)


def _layout(text: bytes) -> _Layout:
    header = json.loads(text)
    if not isinstance(header["tag"], str):
        raise ValueError("the tag is no text")
    places = []
    size = 0
    for name, dtype, shape in header["arrays"]:
        places.append((name, dtype, tuple(shape), size))
        size += _bytes_of(dtype, tuple(shape))
        size += -size % 8
    return _Layout(Kind(header["kind"]), header["tag"], dict(header["values"]), places, size)


@lru_cache(1024)
def _layout_of_arrays(text: bytes) -> _Layout | None:
    """None if the header has values, which its receiver may change."""
    layout = _layout(text)
    return None if layout.values else layout


def _array(frame: bytes, dtype: str, shape: tuple[int, ...], start: int) -> np.ndarray | pa.Array:
    if dtype != "text":
        return np.ndarray(shape, _DTYPES[dtype], frame, start)
    count, size = shape
    offsets = _array(frame, "<i8", (count + 1,), start)
    octets = _array(frame, "|u1", (size,), start + offsets.nbytes)
    texts = pa.LargeStringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(octets))
    texts.validate(full=True)
    return texts


def decode(frame: bytes) -> Message:
    """Raises `ProtocolError` for anything malformed, without setting memory aside for what it claims."""
    try:
        magic, version, size = _PREFIX.unpack_from(frame)
        if (magic, version) != (b"FW", WIRE_VERSION):
            raise ValueError(f"not a fedweave message of version {WIRE_VERSION}")
        header = bytes(frame[_PREFIX.size : _PREFIX.size + size])
        layout = _layout_of_arrays(header) if size <= _SHORT and _NO_VALUES in header else None
        layout = layout or _layout(header)
        first = _PREFIX.size + size + -size % 8
        if first + layout.size != len(frame):
            raise ValueError("the header does not describe the content")
        payload = dict(layout.values)
        for name, dtype, shape, start in layout.places:
            payload[name] = _array(frame, dtype, shape, first + start)
        return Message(layout.kind, layout.tag, payload)
    except (
        ValueError,
        TypeError,
        KeyError,
        OverflowError,
        RecursionError,
        struct.error,
        pa.ArrowException,
    ) as error:
        raise ProtocolError(f"malformed message: {error!s:.200}") from None
