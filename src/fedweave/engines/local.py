"""Runs every role in this process, as threads that take turns.

Only one role runs at a time, until it waits for a message. Each has its own torch random state. So a
run repeats exactly, and each role gets every core. The clock is virtual: when all roles wait it
jumps to the next event.
"""

import math
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from fedweave.comm.disclosure import Gate, Kind
from fedweave.comm.link import Link, Observer
from fedweave.crypto.keys import Identity, Trust
from fedweave.errors import PartyGoneError, ProtocolError
from fedweave.names import COORDINATOR

Role = Callable[[Link], Any]


@dataclass(frozen=True)
class Outcome:
    """By role: what it returned, and its gate with the ledger."""

    results: dict[str, Any]
    gates: dict[str, Gate]


@dataclass(frozen=True)
class Line:
    """A role's connection. In each direction it carries one message at a time."""

    latency: float = 0.0
    bytes_per_second: float = math.inf


class _Stopped(BaseException):
    """Unwinds a role when the run has ended without it."""


class _RandomState:
    def __init__(self) -> None:
        self.cpu = torch.get_rng_state()
        self.cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []

    def restore(self) -> None:
        torch.set_rng_state(self.cpu)
        torch.cuda.set_rng_state_all(self.cuda)


class _Seat:
    """One role's transport, and its place in the queue."""

    def __init__(self, engine: "_Engine", name: str, delay: float, line: Line) -> None:
        self.engine = engine
        self.name = name
        self.delay = delay
        self.line = line
        self.sent_by = 0.0
        self.received_by = 0.0
        """When the line is next free, in each direction."""
        self.inbox: defaultdict[str, deque[tuple[float, bytes]]] = defaultdict(deque)
        self.turn = threading.Semaphore(0)
        self.awaited: Collection[str] | None = None
        self.deadline: float | None = None
        self.finished = False
        self.idle = False
        """Known to wait for something that has not been sent yet, which spares asking at every switch."""

    def send(self, to: str, frame: bytes) -> None:
        seat = self.engine.seats.get(to)
        if seat and not seat.finished:
            self.sent_by = max(self.sent_by, self.now()) + len(frame) / self.line.bytes_per_second
            arrival = self.sent_by + self.delay + self.line.latency + seat.line.latency
            if seat.line.bytes_per_second < math.inf:
                arrival = max(seat.received_by, arrival) + len(frame) / seat.line.bytes_per_second
                seat.received_by = arrival
            seat.inbox[self.name].append((arrival, frame))
            seat.idle = False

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
        seats = self.engine.seats
        return bool(self.awaited) and all(seats[one].finished and not self.inbox[one] for one in self.awaited or ())


class _Engine:
    def __init__(self, names: Collection[str], delays: Mapping[str, float], lines: Mapping[str, Line]) -> None:
        self.seats = {name: _Seat(self, name, delays.get(name, 0.0), lines.get(name, Line())) for name in names}
        self.clock = 0.0
        self.failure: BaseException | None = None
        self.stopping = False

    def pass_turn(self, current: _Seat) -> None:
        """Wake the next role that can go on, moving the clock if none can yet."""
        seats = list(self.seats.values())
        start = seats.index(current) + 1
        waiting = [seat for seat in seats[start:] + seats[:start] if not seat.finished]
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
        if timed:
            time, seat = min(timed, key=lambda pair: pair[0])
            self.clock = max(self.clock, time)
            seat.turn.release()
        elif waiting:
            waits = "; ".join(f"{seat.name} waits for {', '.join(seat.awaited or ())}" for seat in waiting)
            self.stop(ProtocolError(f"deadlock: {waits}"))

    def stop(self, failure: BaseException) -> None:
        self.failure = self.failure or failure
        self.stopping = True
        for seat in self.seats.values():
            seat.turn.release()


def run_local(
    roles: Mapping[str, Role],
    allowed: Collection[Kind],
    *,
    gates: Mapping[str, Gate] | None = None,
    observer: Observer | None = None,
    delays: Mapping[str, float] | None = None,
    lines: Mapping[str, Line] | None = None,
    pair_keys: bool = True,
) -> Outcome:
    """Run the roles to their end, and raise the first error of any. Each must seed torch for itself.

    Args:
        roles: by name. All but `COORDINATOR` are parties.
        allowed: the kinds that any role may disclose.
        gates: by role, a gate to use in place of a new one with an empty ledger.
        delays: by role, the virtual seconds that its messages take.
        lines: by role, the connection that its messages pass in both directions.
        pair_keys: whether the parties agree keys. Without them, masking or writing to a peer is an error.
    """
    parties = [name for name in roles if name != COORDINATOR]
    engine = _Engine(roles, delays or {}, lines or {})
    outcome = Outcome({}, {name: (gates or {}).get(name) or Gate(name, allowed) for name in roles})
    identities = {name: Identity() for name in parties}
    fingerprints = {name: identity.fingerprint for name, identity in identities.items()}

    def play(seat: _Seat) -> None:
        try:
            seat.wait_for_turn()
            link = Link(outcome.gates[seat.name], parties, seat, observer)
            if seat.name != COORDINATOR and pair_keys:
                link.connect(Trust(identities[seat.name], fingerprints, "local"))
            # On CUDA all roles would otherwise share one backward thread, which a collective would block.
            with torch.autograd.set_multithreading_enabled(False):
                outcome.results[seat.name] = roles[seat.name](link)
            seat.finished = True
            for other in engine.seats.values():
                other.idle = False
            engine.pass_turn(seat)
        except BaseException as error:
            engine.stop(error)

    seats = list(engine.seats.values())
    threads = [threading.Thread(target=play, args=[seat], name=seat.name, daemon=True) for seat in seats]
    callers_state = _RandomState()
    try:
        for thread in threads:
            thread.start()
        seats[0].turn.release()
        for thread in threads:
            thread.join()
    except BaseException as interruption:
        engine.stop(interruption)
        for thread in threads:
            if thread.is_alive():
                thread.join()
        raise
    finally:
        callers_state.restore()
    if engine.failure:
        raise engine.failure
    return outcome
