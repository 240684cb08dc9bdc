"""The bytes of a message: a JSON header, then raw arrays. Nothing in it is ever executed.

    b"FW" | version: uint16 | header size: uint32 | header | arrays, each starting at a multiple of 8

All numbers are little-endian. A text array is `int64` offsets followed by UTF-8 bytes.
"""

import json
import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fedweave.comm.disclosure import Kind
from fedweave.errors import ProtocolError

WIRE_VERSION = 1
_PREFIX = struct.Struct("<2sHI")
_DTYPES = {name: np.dtype(name) for name in ("|b1", "|u1", "<i4", "<i8", "<u8", "<f4", "<f8")}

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


def encode(kind: Kind, tag: str, payload: Payload) -> bytes:
    values = {}
    specs = []
    buffers = []
    for name, value in payload.items():
        if isinstance(value, pa.Array):
            offsets, data = _text_parts(value)
            specs.append([name, "text", [len(value), len(data)]])
            buffers += [offsets, data]
        elif isinstance(value, np.ndarray):
            if value.dtype.str not in _DTYPES:
                raise TypeError(f"{name}: arrays of {value.dtype} have no wire form")
            specs.append([name, value.dtype.str, value.shape])
            buffers.append(value)
        else:
            values[name] = value
    header = json.dumps({"kind": kind, "tag": tag, "values": values, "arrays": specs}).encode()
    parts: list[Any] = [_PREFIX.pack(b"FW", WIRE_VERSION, len(header)), header, bytes(-len(header) % 8)]
    for buffer in buffers:
        parts += [np.ravel(buffer).data, bytes(-buffer.nbytes % 8)]
    return b"".join(parts)


class _Reader:
    def __init__(self, frame: bytes, position: int) -> None:
        self.frame = frame
        self.position = position

    def array(self, dtype: str, shape: list[int]) -> np.ndarray:
        if not all(type(size) is int and size >= 0 for size in shape):
            raise ValueError("bad shape")
        array = np.frombuffer(self.frame, _DTYPES[dtype], math.prod(shape), self.position)
        self.position += array.nbytes + -array.nbytes % 8
        return array.reshape(shape)

    def text(self, count: int, size: int) -> pa.Array:
        buffers = pa.py_buffer(self.array("<i8", [count + 1])), pa.py_buffer(self.array("|u1", [size]))
        texts = pa.LargeStringArray.from_buffers(count, *buffers)
        texts.validate(full=True)
        return texts


def decode(frame: bytes) -> Message:
    """Raises `ProtocolError` for anything malformed, without setting memory aside for what it claims."""
    try:
        magic, version, size = _PREFIX.unpack_from(frame)
        if (magic, version) != (b"FW", WIRE_VERSION):
            raise ValueError(f"not a fedweave message of version {WIRE_VERSION}")
        header = json.loads(frame[_PREFIX.size : _PREFIX.size + size])
        reader = _Reader(frame, _PREFIX.size + size + -size % 8)
        payload = dict(header["values"])
        for name, dtype, shape in header["arrays"]:
            payload[name] = reader.text(*shape) if dtype == "text" else reader.array(dtype, shape)
        if reader.position != len(frame) or not isinstance(header["tag"], str):
            raise ValueError("the header does not describe the content")
        return Message(Kind(header["kind"]), header["tag"], payload)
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
