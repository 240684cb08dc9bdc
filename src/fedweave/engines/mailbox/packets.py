"""What a carrier moves: numbered packets of records and their answers, within a job's deadlines and sizes.

A packet with no record is a heartbeat. An answer says how many packets have been taken so far, or why
the sender is no longer listened to.
"""

import math
import struct
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from fedweave.errors import Problems, ProtocolError

_LARGEST_PIECE = 256 << 20

VERSION = 1
REASON_BYTES = 2000

_PACKET = struct.Struct("!BQ")
_RECORD = struct.Struct("!BHHQI")
_ANSWER = struct.Struct("!?Q")

HEARTBEAT = _PACKET.pack(VERSION, 0)


@dataclass(frozen=True, kw_only=True)
class MailboxSettings:
    timeout: float = 60.0
    """Seconds of silence after which a role is gone. One piece must be able to cross in this time."""
    start_timeout: float = 120.0
    """Seconds that a role has to show up."""
    piece_size: int = 4 << 20
    """Larger frames travel in pieces of this many bytes."""
    message_limit: int = 1 << 30
    """The bytes of the largest frame that is sent or accepted."""

    def __post_init__(self) -> None:
        problems = Problems()
        for key in ("timeout", "start_timeout", "message_limit"):
            if not 0 < getattr(self, key) < math.inf:
                problems.error(f"federation.{key}: must be a finite number above 0, not {getattr(self, key)}")
        if not 0 < self.piece_size <= _LARGEST_PIECE:
            problems.error(f"federation.piece_size: must be 1 to {_LARGEST_PIECE:,} bytes, not {self.piece_size}")
        problems.raise_errors()

    @property
    def heartbeat(self) -> float:
        """Seconds between two signs of life."""
        return min(self.timeout / 8, 2.0)

    @property
    def patience(self) -> float:
        """Seconds to wait for one answer."""
        return min(self.timeout / 4, 5.0)


class Topic(IntEnum):
    PIECE = 0
    """Part of a frame. The value is the size of the whole frame."""
    START = 1
    """Every party has shown up or is gone."""
    GOODBYE = 2
    """The origin has ended. The value is its exit status, and the body its reason."""
    LOST = 3
    """The coordinator has given the origin up. The body is the reason."""


class Record(NamedTuple):
    """Roles go by number: 0 is the coordinator, and the parties follow in the job's order."""

    topic: Topic
    origin: int = 0
    target: int = 0
    value: int = 0
    body: bytes | memoryview = b""


class Answer(NamedTuple):
    taken: int
    dismissal: str | None = None

    def encode(self) -> bytes:
        return _ANSWER.pack(self.dismissal is not None, self.taken) + encode_reason(self.dismissal or "")

    @classmethod
    def decode(cls, data: bytes | None) -> "Answer | None":
        if data is None or not _ANSWER.size <= len(data) <= _ANSWER.size + REASON_BYTES:
            return None
        dismissed, taken = _ANSWER.unpack_from(data)
        return cls(taken, decode_reason(data[_ANSWER.size :]) if dismissed else None)


def encode_reason(reason: str) -> bytes:
    return reason.encode(errors="replace")[:REASON_BYTES]


def decode_reason(data: bytes | memoryview) -> str:
    """Text that is safe to show on a terminal."""
    text = bytes(data[:REASON_BYTES]).decode(errors="ignore")
    return "".join(character if character.isprintable() or character == "\n" else " " for character in text)


def _largest_packet(piece_size: int) -> int:
    return _PACKET.size + _RECORD.size + piece_size + REASON_BYTES


def pack(number: int, queue: deque[Record], piece_size: int) -> bytes:
    """Take from the front of the queue as many records as fit in one packet."""
    parts: list[bytes | memoryview] = [_PACKET.pack(VERSION, number)]
    room = _largest_packet(piece_size) - _PACKET.size
    while queue and (room := room - _RECORD.size - len(queue[0].body)) >= 0:
        topic, origin, target, value, body = queue.popleft()
        parts += [_RECORD.pack(topic, origin, target, value, len(body)), body]
    return b"".join(parts)


def unpack(packet: bytes, roles: int, piece_size: int) -> tuple[int, list[Record]]:
    """A packet's number and records, whose bodies are views of it. Raises `ProtocolError` if it is malformed."""
    if len(packet) > _largest_packet(piece_size):
        raise ProtocolError(f"sent a packet of {len(packet):,} bytes, where federation.piece_size is {piece_size:,}")
    try:
        version, number = _PACKET.unpack_from(packet)
        if version != VERSION:
            raise ProtocolError(f"speaks version {version} of the mailbox, not {VERSION}; use one fedweave everywhere")
        return number, list(_records(memoryview(packet)[_PACKET.size :], roles, piece_size))
    except (struct.error, ValueError):
        raise ProtocolError("sent a malformed packet") from None


def _records(rest: memoryview, roles: int, piece_size: int) -> Iterator[Record]:
    while rest:
        topic, origin, target, value, length = _RECORD.unpack_from(rest)
        rest = rest[_RECORD.size :]
        longest = piece_size if topic == Topic.PIECE else REASON_BYTES
        if max(origin, target) >= roles or length > min(longest, len(rest)):
            raise ValueError
        yield Record(Topic(topic), origin, target, value, rest[:length])
        rest = rest[length:]
