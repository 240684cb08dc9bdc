"""Long lists of rows, which the protocols for alignment send and compare in pieces."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link

PIECE = 2**16
"""Rows in one message."""
TAG_BYTES = 16
"""What is compared of a token, a point or a PRF's value."""


def pieces(count: int) -> list[slice]:
    return [slice(start, min(start + PIECE, count)) for start in range(0, max(count, 1), PIECE)]


def texts(ids: pa.Array) -> list[bytes]:
    return ids.cast(pa.large_binary()).to_pylist()


def tags(rows: np.ndarray) -> pa.Array:
    content = pa.py_buffer(np.ascontiguousarray(rows.view(np.uint8)[:, :TAG_BYTES]))
    return pa.FixedSizeBinaryArray.from_buffers(pa.binary(TAG_BYTES), len(rows), [None, content])


def places_among(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each of `rows`, that of the `others` with the same tag, or -1."""
    return np.asarray(pc.fill_null(pc.index_in(tags(rows), tags(others)), -1))


def send_rows(link: Link, to: str, tag: str, rows: np.ndarray) -> None:
    for piece in pieces(len(rows)):
        link.send(to, Kind.OVERLAP, tag, {"rows": rows[piece], "last": piece.stop >= len(rows)})


def received_rows(link: Link, sender: str, tag: str) -> Iterator[np.ndarray]:
    while True:
        message = link.recv(sender, tag)
        yield message["rows"]
        if message["last"]:
            return
