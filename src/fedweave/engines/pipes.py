"""What passes between a forked process and the one that started it: notes in JSON, each with a body of bytes."""

import json
import socket
import struct
import threading
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fedweave import errors

Note = dict[str, Any]

_SIZES = struct.Struct("<QQ")
_PASSED_ON = {
    kind.__name__: kind
    for kind in (
        errors.FedweaveError,
        errors.InputError,
        errors.RefusalError,
        errors.DisclosureError,
        errors.RangeError,
        errors.DivergenceError,
        errors.ProtocolError,
        MemoryError,
        OSError,
    )
}
"""An error arrives as the nearest of these that it is."""


class Pipe:
    """One end. Any thread may write, and one reads."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self._writing = threading.Lock()

    def write(self, note: Note, body: bytes = b"") -> None:
        """If the other end has gone, its reader finds that out."""
        header = json.dumps(note).encode()
        parts = [_SIZES.pack(len(header), len(body)), header, body]
        with self._writing, suppress(OSError):
            sent = self._socket.sendmsg(parts, (), socket.MSG_NOSIGNAL)
            if sent < sum(map(len, parts)):
                self._socket.sendall(memoryview(b"".join(parts))[sent:], socket.MSG_NOSIGNAL)

    def __iter__(self) -> Iterator[tuple[Note, bytes]]:
        """Until the other end has gone."""
        with suppress(EOFError, ConnectionError):
            while True:
                header, body = _SIZES.unpack(self._read(_SIZES.size))
                yield json.loads(self._read(header)), self._read(body)

    def _read(self, size: int) -> bytes:
        """In one call where it can, since each call must win Python's lock back from the role that is running."""
        content = b""
        while len(content) < size:
            more = self._socket.recv(size - len(content), socket.MSG_WAITALL)
            if not more:
                raise EOFError
            content += more
        return content

    def close(self) -> None:
        self._socket.close()


def failure_note(error: BaseException) -> Note:
    kind = next((one.__name__ for one in type(error).__mro__ if one in _PASSED_ON.values()), None)
    said = error.problems if isinstance(error, errors.InputError) else str(error)
    return {
        "failure": kind,
        "said": said if kind else f"{type(error).__name__}: {said}",
        "where": "".join(traceback.format_exception(error)),
    }


def failure_of(note: Note) -> Exception:
    failure = _PASSED_ON.get(note["failure"], RuntimeError)(note["said"])
    failure.__cause__ = RuntimeError(f"in a party's process:\n{note['where']}")
    return failure
