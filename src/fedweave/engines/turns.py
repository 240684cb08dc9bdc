"""Roles in one process, as threads that take turns.

Only one role runs at a time, until it waits for a message. Each has its own torch random state, so a run repeats
exactly. The clock is virtual: when all roles wait it jumps to the next event.
"""

import math
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from fedweave.comm.link import Transport
from fedweave.errors import PartyGoneError, ProtocolError

WAKING_SECONDS = 0.1
"""The longest that the main thread waits at once. After RDKit has set `SA_RESTART`, Ctrl-C ends no wait by itself."""


@dataclass(frozen=True)
class Line:
    """A role's connection. In each direction it carries one message at a time."""

    latency: float = 0.0
    bytes_per_second: float = math.inf


class _Stopped(BaseException):
    """Unwinds a role when the run has ended without it."""


class _RandomState:
    """That of torch. Only a job with a network loads torch, and a role seeds it before its first draw."""

    def __init__(self) -> None:
        torch = sys.modules.get("torch")
        self._torch = torch
        if torch:
            self._cpu = torch.get_rng_state()
            self._cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []

    def restore(self) -> None:
        if self._torch:
            self._torch.set_rng_state(self._cpu)
            self._torch.cuda.set_rng_state_all(self._cuda)


def _own_backward_thread() -> AbstractContextManager[object]:
    """On CUDA all roles would otherwise share one, which a collective would block."""
    torch = sys.modules.get("torch")
    return torch.autograd.set_multithreading_enabled(False) if torch else nullcontext()


class Seat:
    """One role's transport, and its place in the queue."""

    def __init__(self, engine: "Turns", name: str, delay: float, line: Line) -> None:
        self.engine = engine
        self.name = name
        self.delay = delay
        self.line = line
        self.sent_by = 0.0
        self.received_by = 0.0
        """When the line is next free, in each direction."""
        self.inbox: defaultdict[str, deque[tuple[float, bytes]]] = defaultdict(deque)
        self.turn = threading.Semaphore(0)
        self.ended = threading.Event()
        """Waited for in place of the thread, which Python takes for ended once a `join` has been interrupted."""
        self.awaited: Collection[str] | None = None
        self.deadline: float | None = None
        self.idle = False
        """Known to wait for something that has not been sent yet, which spares asking at every switch."""

    def send(self, to: str, frame: bytes) -> None:
        self.engine.carry(self, to, frame)

    def deliver(self, sender: str, frame: bytes, arrival: float) -> None:
        self.inbox[sender].append((arrival, frame))
        self.idle = False

    def receive(self, senders: Collection[str], deadline: float | None) -> tuple[str, bytes] | None:
        self.awaited = senders
        self.deadline = deadline
        self.idle = False
        while (wake := self.wake_time()) is None or wake > self.now():
            state = _RandomState()
            self.engine.pass_turn(self)
            self.wait_for_turn()
            state.restore()
        if self.engine.stopping:
            raise _Stopped
        arrivals = [(time, sender) for time, sender in self._arrivals() if time <= self.now()]
        if arrivals:
            sender = min(arrivals)[1]
            return sender, self.inbox[sender].popleft()[1]
        if self._abandoned():
            raise PartyGoneError(self.name, senders)
        return None

    def now(self) -> float:
        return self.engine.clock

    def wait_for_turn(self) -> None:
        self.turn.acquire()
        if self.engine.stopping:
            raise _Stopped

    def wake_time(self) -> float | None:
        """When this role can go on, as far as is known now."""
        if self.awaited is None or self._abandoned():
            return self.now()
        times = [time for time, _ in self._arrivals()]
        return min(times if self.deadline is None else [*times, self.deadline], default=None)

    def _arrivals(self) -> list[tuple[float, str]]:
        return [(self.inbox[sender][0][0], sender) for sender in self.awaited or () if self.inbox[sender]]

    def _abandoned(self) -> bool:
        left = self.engine.left
        return bool(self.awaited) and all(one in left and not self.inbox[one] for one in self.awaited or ())


class Turns:
    """Decides which role runs, and carries the frames between them."""

    def __init__(self, names: Collection[str], delays: Mapping[str, float], lines: Mapping[str, Line]) -> None:
        self.seats = {name: Seat(self, name, delays.get(name, 0.0), lines.get(name, Line())) for name in names}
        self.left: set[str] = set()
        self.clock = 0.0
        self.stopping = False
        self.failure: BaseException | None = None

    def play(self, roles: Mapping[str, Callable[[Transport], None]]) -> None:
        """Runs each seat's role to its end, and raises the first error of any."""
        seats = list(self.seats.values())
        threads = [
            threading.Thread(target=self._play, args=[seat, roles[seat.name]], name=seat.name, daemon=True)
            for seat in seats
        ]
        callers_state = _RandomState()
        try:
            for thread in threads:
                thread.start()
            seats[0].turn.release()
            for seat in seats:
                while not seat.ended.wait(WAKING_SECONDS):
                    pass
        except BaseException as interruption:
            self.stop(interruption)
            raise
        finally:
            for thread in threads:
                if thread.is_alive():
                    thread.join()
            callers_state.restore()
        if self.failure:
            raise self.failure

    def _play(self, seat: Seat, role: Callable[[Transport], None]) -> None:
        try:
            seat.wait_for_turn()
            with _own_backward_thread():
                role(seat)
            self.leave(seat.name)
            self.pass_turn(seat)
        except BaseException as error:
            self.stop(error)
        finally:
            seat.ended.set()

    def carry(self, sender: Seat, to: str, frame: bytes) -> None:
        seat = self.seats.get(to)
        if not seat or to in self.left:
            return
        sender.sent_by = max(sender.sent_by, self.clock) + len(frame) / sender.line.bytes_per_second
        arrival = sender.sent_by + sender.delay + sender.line.latency + seat.line.latency
        if seat.line.bytes_per_second < math.inf:
            arrival = max(seat.received_by, arrival) + len(frame) / seat.line.bytes_per_second
            seat.received_by = arrival
        seat.deliver(sender.name, frame, arrival)

    def leave(self, name: str) -> None:
        self.left.add(name)
        for seat in self.seats.values():
            seat.idle = False

    def pass_turn(self, current: Seat) -> None:
        """Wake the next role that can go on, moving the clock if none can yet."""
        seats = list(self.seats.values())
        start = seats.index(current) + 1
        waiting = [seat for seat in seats[start:] + seats[:start] if seat.name not in self.left]
        while waiting and not self.stopping:
            soonest = self._soonest(waiting)
            if soonest:
                time, seat = soonest
                self.clock = max(self.clock, time)
                seat.turn.release()
                return
            self.when_all_wait(waiting)

    def _soonest(self, waiting: Sequence[Seat]) -> tuple[float, Seat] | None:
        timed = []
        for seat in waiting:
            if seat.idle:
                continue
            time = seat.wake_time()
            seat.idle = time is None
            if time is not None:
                timed.append((time, seat))
                if time <= self.clock:
                    break
        return min(timed, key=lambda pair: pair[0], default=None)

    def when_all_wait(self, waiting: Sequence[Seat]) -> None:
        waits = "; ".join(f"{seat.name} waits for {', '.join(seat.awaited or ())}" for seat in waiting)
        self.stop(ProtocolError(f"deadlock: {waits}"))

    def stop(self, failure: BaseException) -> None:
        self.failure = self.failure or failure
        self.stopping = True
        for seat in self.seats.values():
            seat.turn.release()
