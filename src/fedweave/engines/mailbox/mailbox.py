"""One role's end of a star of reliable lines.

Each party has one line, to the coordinator, whose mailbox relays what parties send each other. News of
a departure travels on the same lines, so it never overtakes the last frame of the role that left.
Parties send the heartbeats, and the answers show that the coordinator lives.
"""

import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from types import TracebackType
from typing import Protocol, Self

from fedweave.engines.mailbox import packets
from fedweave.engines.mailbox.packets import Answer, MailboxSettings, Record, Topic
from fedweave.errors import FedweaveError, PartyGoneError, ProtocolError, RefusalError
from fedweave.names import COORDINATOR

Tap = Callable[[str, str, bytes], None]
"""Called with the sender, the receiver and the frame, for each frame that a mailbox sends, receives or relays."""

_log = logging.getLogger(__name__)


class Carrier(Protocol):
    """Moves packets between the coordinator and the parties. It may fail, or lose, repeat or delay any of them."""

    def send(self, to: str, packet: bytes, patience: float) -> bytes | None:
        """Hand a packet to `deliver` of that role's mailbox. Its result, or None after about `patience` seconds."""


class StoppedError(FedweaveError):
    """The job was stopped from outside."""


@dataclass(frozen=True)
class Departure:
    reason: str
    """Public words that follow the role's name, such as "was silent for 60 s". May be empty."""
    status: int | None
    """The exit status with which it said goodbye, or None if it was given up."""


@dataclass
class _Line:
    peer: str
    changed: threading.Condition
    queue: deque[Record] = field(default_factory=deque)
    in_flight: bool = False
    taken: int = 0
    heard: bool = False
    silence: float = 0.0
    dismissal: str | None = None
    """Once the line is closed: what its peer is told."""

    @property
    def open(self) -> bool:
        return self.dismissal is None

    def put(self, record: Record) -> None:
        if self.open:
            self.queue.append(record)
            self.changed.notify_all()

    def close(self, dismissal: str) -> None:
        if self.open:
            self.dismissal = dismissal
            self.queue.clear()
            self.changed.notify_all()


@dataclass
class _Frame:
    """A frame of which some pieces have come."""

    target: int
    size: int
    arrived: int = 0
    pieces: list[bytes | memoryview] = field(default_factory=list)


class Mailbox:
    """A `Transport` across machines. Entering it waits for the other roles, and leaving it says goodbye.

    Args:
        parties: all parties of the job, in the same order for every role.
        absent: for the coordinator, parties that it need not wait for.
        tap: at the coordinator, it sees every frame of the job.
    """

    def __init__(
        self,
        name: str,
        parties: Sequence[str],
        carrier: Carrier,
        settings: MailboxSettings,
        *,
        absent: Collection[str] = (),
        tap: Tap | None = None,
    ) -> None:
        self.name = name
        self.parties = tuple(parties)
        self.settings = settings
        self._roles = (COORDINATOR, *parties)
        self._numbers = {role: number for number, role in enumerate(self._roles)}
        self._number = self._numbers[name]
        self._relays = name == COORDINATOR
        self._carrier = carrier
        self._tap = tap
        lock = threading.RLock()
        self._changed = threading.Condition(lock)
        peers = parties if self._relays else [COORDINATOR]
        self._lines = {peer: _Line(peer, threading.Condition(lock)) for peer in peers}
        self._inbox: dict[str, deque[tuple[int, bytes]]] = {role: deque() for role in self._roles}
        self._arrivals = itertools.count()
        self._partial: dict[str, _Frame] = {}
        self._departures: dict[str, Departure] = {}
        self._awaited: Collection[str] = ()
        self._overdue = 2.5 * settings.heartbeat
        self._started = False
        self._stopped = False
        self._ended = threading.Event()
        with self._changed:
            for party in absent:
                self._give_up(self._lines[party], "could not be reached when the job started")

    def __enter__(self) -> Self:
        """Wait until every party has shown up or is gone."""
        for line in self._lines.values():
            self._spawn(self._transmit, line)
        self._spawn(self._watch)
        lines = self._lines.values()
        if not self._relays:
            self._spawn(self._beat, self._lines[COORDINATOR])
        with self._changed:
            if self._relays:
                self._changed.wait_for(lambda: all(line.heard or not line.open for line in lines))
                self._announce(Record(Topic.START))
            else:
                self._changed.wait_for(lambda: self._started or not self._lines[COORDINATOR].open)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        """An error's own text may hold private values, so only its exit status travels."""
        if error is None:
            self.close()
        else:
            self.close("stopped on an error", error.exit_status if isinstance(error, FedweaveError) else 1)

    def send(self, to: str, frame: bytes) -> None:
        """Queue a frame and return at once. One for a role that is gone is discarded."""
        if to == self.name or to not in self._numbers:
            raise ProtocolError(f"{self.name} cannot send to {to!r}, which is not another role of this job")
        limit = self.settings.message_limit
        step = self.settings.piece_size
        if len(frame) > limit:
            raise RefusalError(
                f"a message of {len(frame):,} bytes from {self.name} to {to} is over the limit of {limit:,} bytes; "
                "raise federation.message_limit"
            )
        with self._changed:
            if to in self._departures or self.name in self._departures:
                return
            if self._tap:
                self._tap(self.name, to, frame)
            line = self._lines[to if self._relays else COORDINATOR]
            view = memoryview(frame)
            for start in range(0, len(frame) or 1, step):
                line.put(Record(Topic.PIECE, self._number, self._numbers[to], len(frame), view[start : start + step]))

    def receive(self, senders: Collection[str], deadline: float | None) -> tuple[str, bytes] | None:
        """The earliest frame from any of these, or None once `now()` is `deadline`.

        Raises:
            PartyGoneError: all of them are gone, and none has a frame left.
            StoppedError: after `abort`.
        """
        with self._changed:
            while not self._stopped:
                waiting = [(self._inbox[sender][0][0], sender) for sender in senders if self._inbox[sender]]
                self._awaited = () if waiting else tuple(senders)
                if waiting:
                    sender = min(waiting)[1]
                    return sender, self._inbox[sender].popleft()[1]
                if all(sender in self._departures for sender in senders):
                    raise PartyGoneError(self.name, senders)
                if self._ended.is_set():
                    raise ProtocolError(f"{self.name} waited for a message after closing its mailbox")
                if deadline is not None and deadline <= self.now():
                    return None
                self._changed.wait(None if deadline is None else min(deadline - self.now(), threading.TIMEOUT_MAX))
        raise StoppedError("the job was stopped")

    def now(self) -> float:
        return time.monotonic()

    def departures(self) -> dict[str, Departure]:
        """The roles that are gone, in the order of leaving. This role is among them once closed or given up."""
        with self._changed:
            return dict(self._departures)

    def close(self, reason: str = "", status: int = 0) -> None:
        """Flush what was sent and say goodbye. Every role can read the reason. Only the first call counts.

        A coordinator that ends with status 0 goes on relaying until every party has left. With any other
        status it ends the job for all.
        """
        body = packets.encode_reason(reason)
        lines = self._lines.values()
        with self._changed:
            if self.name not in self._departures:
                self._departures[self.name] = Departure(packets.decode_reason(body), status)
                self._announce(Record(Topic.GOODBYE, self._number, 0, status, body))
            if self._relays and status == 0:
                self._changed.wait_for(lambda: not any(line.open for line in lines))
            self._changed.wait_for(lambda: not any(line.open and (line.queue or line.in_flight) for line in lines))
            self._end()

    def dismiss(self, party: str, reason: str) -> None:
        """Coordinator: give a party up now, from any thread."""
        with self._changed:
            self._give_up(self._lines[party], reason)

    def awaited(self) -> list[str]:
        """The roles whose heartbeats are overdue, since they hold all others up. Else those that this one waits for."""
        with self._changed:
            overdue = [peer for peer, line in self._lines.items() if line.open and line.silence > self._overdue]
            return overdue or [role for role in self._awaited if role not in self._departures]

    def abort(self) -> None:
        """End every wait now, from any thread. Nothing more is sent."""
        with self._changed:
            # A party that has lost the coordinator waits for nothing, and knows better what happened.
            if self._relays or self._lines[COORDINATOR].open:
                self._stopped = True
                self._departures.setdefault(self.name, Departure("was stopped", StoppedError.exit_status))
                self._end()

    def deliver(self, sender: str, packet: bytes) -> bytes | None:
        """Take a packet from the carrier, and return the answer for its sender. Never waits."""
        with self._changed:
            line = self._lines.get(sender)
            if line is None or self._ended.is_set():
                return None
            if not line.open:
                return Answer(line.taken, line.dismissal).encode()
            self._hear(line)
            try:
                number, records = packets.unpack(packet, len(self._roles), self.settings.piece_size)
                if records and number == line.taken:
                    line.taken += 1
                    for record in records:
                        self._take(line, record)
                    self._changed.notify_all()
            except ProtocolError as error:
                self._give_up(line, str(error))
                return Answer(line.taken, line.dismissal).encode()
            return Answer(line.taken).encode()

    # These are called with the lock held.

    def _take(self, line: _Line, record: Record) -> None:
        origin = self._roles[record.origin]
        from_party = origin == line.peer and record.topic in (Topic.PIECE, Topic.GOODBYE)
        if origin == self.name or origin in self._departures or (self._relays and not from_party):
            raise ProtocolError("sent a record that is out of place")
        if record.topic == Topic.PIECE:
            self._take_piece(origin, record)
        elif record.topic == Topic.START:
            self._started = True
        else:
            status = record.value if record.topic == Topic.GOODBYE else None
            self._depart(origin, Departure(packets.decode_reason(record.body), status))
            if self._relays:
                self._cut(line, "has said goodbye")
                self._announce(record)
            elif origin == COORDINATOR and status != 0:
                self._cut(line, "has said goodbye")

    def _take_piece(self, origin: str, piece: Record) -> None:
        target = self._roles[piece.target]
        limit = self.settings.message_limit
        if piece.value > limit:
            raise ProtocolError(f"sent a message of {piece.value:,} bytes, where federation.message_limit is {limit:,}")
        frame = self._partial.setdefault(origin, _Frame(piece.target, piece.value))
        expected = (frame.target, frame.size, min(self.settings.piece_size, frame.size - frame.arrived))
        addressed = target != origin if self._relays else target == self.name
        if not addressed or (piece.target, piece.value, len(piece.body)) != expected:
            raise ProtocolError("sent a piece that does not fit its message")
        frame.arrived += len(piece.body)
        if target != self.name:
            self._lines[target].put(piece)
        if target == self.name or self._tap:
            frame.pieces.append(piece.body)
        if frame.arrived == frame.size:
            whole = b"".join(self._partial.pop(origin).pieces)
            if target == self.name:
                self._inbox[origin].append((next(self._arrivals), whole))
            if self._tap:
                self._tap(origin, target, whole)

    def _hear(self, line: _Line) -> None:
        line.silence = 0.0
        if not line.heard:
            line.heard = True
            line.changed.notify_all()
            self._changed.notify_all()

    def _announce(self, record: Record) -> None:
        for line in self._lines.values():
            line.put(record)

    def _depart(self, role: str, departure: Departure) -> None:
        self._departures.setdefault(role, departure)
        self._partial.pop(role, None)
        self._changed.notify_all()

    def _cut(self, line: _Line, dismissal: str) -> None:
        line.close(dismissal)
        if not self._relays:
            for role in self._roles:
                if role != self.name:
                    self._depart(role, Departure("is out of reach", None))

    def _give_up(self, line: _Line, reason: str) -> None:
        if line.open:
            self._depart(line.peer, Departure(reason, None))
            self._cut(line, reason)
            self._announce(Record(Topic.LOST, self._numbers[line.peer], body=packets.encode_reason(reason)))

    def _end(self) -> None:
        self._ended.set()
        for line in self._lines.values():
            line.close("outlasted the job")
        self._changed.notify_all()

    # These run on the mailbox's own threads.

    def _spawn(self, work: Callable[..., None], *arguments: _Line) -> None:
        threading.Thread(target=work, args=arguments, name=f"mailbox of {self.name}", daemon=True).start()

    def _ask(self, line: _Line, packet: bytes) -> Answer | None:
        try:
            answer = Answer.decode(self._carrier.send(line.peer, packet, self.settings.patience))
        except Exception:
            _log.debug("the carrier failed on a packet for %s", line.peer, exc_info=True)
            return None
        with self._changed:
            if answer and line.open:
                self._hear(line)
                if answer.dismissal is not None and self._relays:
                    self._give_up(line, "has lost the coordinator")
                elif answer.dismissal is not None:
                    self._depart(self.name, Departure(answer.dismissal, None))
                    self._cut(line, "has given this party up")
        return answer

    def _transmit(self, line: _Line) -> None:
        """Send one packet at a time. What is queued meanwhile shares the next."""
        for number in itertools.count():
            with line.changed:
                line.changed.wait_for(lambda: (line.heard and line.queue) or not line.open)
                if not line.open:
                    return
                packet = packets.pack(number, line.queue, self.settings.piece_size)
                line.in_flight = True
            self._insist(line, number, packet)
            with self._changed:
                line.in_flight = False
                if self.name in self._departures:
                    self._changed.notify_all()

    def _insist(self, line: _Line, number: int, packet: bytes) -> None:
        started = self.now()
        answer = self._ask(line, packet)
        while line.open and not (answer and answer.taken > number):
            if answer and self.now() - started > 4 * self.settings.timeout:
                with self._changed:
                    self._give_up(line, "answers heartbeats but takes no message; try a smaller federation.piece_size")
                return
            self._ended.wait(min(self.settings.heartbeat / 20, 0.1))
            # A packet without an answer may still be under way on a slow link: ask before sending it again.
            answer = self._ask(line, packet if answer else packets.HEARTBEAT)

    def _beat(self, line: _Line) -> None:
        while line.open:
            answered = self._ask(line, packets.HEARTBEAT)
            self._ended.wait(self.settings.heartbeat / (1 if answered else 10))

    def _watch(self) -> None:
        tick = self.settings.heartbeat / 2
        before = self.now()
        while not self._ended.wait(tick):
            with self._changed:
                # Time during which this process itself stood still is not held against the others.
                elapsed = min(self.now() - before, 2 * tick)
                before = self.now()
                for line in self._lines.values():
                    line.silence += elapsed
                    if line.heard and line.silence > self.settings.timeout:
                        self._give_up(line, f"was silent for {self.settings.timeout:g} s")
                    elif not line.heard and line.silence > self.settings.start_timeout:
                        self._give_up(line, f"did not show up within {self.settings.start_timeout:g} s")
