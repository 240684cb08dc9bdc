"""Runs groups of parties in forked processes, all at once. Within a group they take turns.

The coordinator stays in the calling process, which relays all frames and keeps all ledgers. Each frame travels with
its ledger entry, so nothing arrives that is not in a ledger. No clock runs, so no role may set a deadline, and a
deadlock is not noticed. A forked process ends, with any that it started, as soon as the caller's does.
"""

import gc
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

from fedweave.comm import wire
from fedweave.comm.disclosure import Gate, Kind, Learner
from fedweave.comm.link import Transport
from fedweave.engines.local import Outcome, Role, linked
from fedweave.engines.pipes import Note, Pipe, failure_note, failure_of
from fedweave.engines.turns import WAKING_SECONDS, Seat, Turns
from fedweave.errors import FedweaveError, ProtocolError
from fedweave.names import COORDINATOR


@dataclass(frozen=True)
class Group:
    """The parties of one process, and what they run within, such as a limit on threads."""

    parties: Sequence[str]
    within: AbstractContextManager[object]


class Errand:
    """A call that is made in the caller's process, while the coordinator waits, whichever role asks for it."""

    def __init__(self, call: Callable[[], None]) -> None:
        self.call = call

    def __call__(self) -> None:
        self.call()


class _JoinedTurns(Turns):
    """Those of one process among several. What the others send waits in `arrivals` until no role here can go on."""

    def __init__(self, names: Collection[str]) -> None:
        super().__init__(names, {}, {})
        self.arrivals: SimpleQueue[tuple[Note, bytes]] = SimpleQueue()

    def post(self, note: Note, body: bytes = b"") -> None:
        raise NotImplementedError

    def carry(self, sender: Seat, to: str, frame: bytes) -> None:
        if to in self.seats:
            super().carry(sender, to, frame)
        else:
            self.post({"from": sender.name, "to": to}, frame)

    def pass_turn(self, current: Seat) -> None:
        if current.deadline is not None:
            raise ProtocolError(f"{current.name} has set a deadline, which needs the roles in one process")
        super().pass_turn(current)

    def when_all_wait(self, waiting: Sequence[Seat]) -> None:
        self.take(*self.arrivals.get())

    def take(self, note: Note, body: bytes) -> None:
        match note:
            case {"from": sender, "to": to} if to not in self.left:
                self.seats[to].deliver(sender, body, self.clock)
            case {"left": name}:
                self.leave(name)

    def stop(self, failure: BaseException) -> None:
        super().stop(failure)
        self.arrivals.put(({}, b""))  # Wakes the role that waits for an arrival.


class _ReportingGate(Gate):
    """Refuses what the role's gate in the caller's process would, and notes for that one what it admits."""

    def __init__(self, gate: Gate, entries: list[Any]) -> None:
        super().__init__(gate.role, gate.allowed)
        self.bytes_sent = gate.bytes_sent
        self._entries = entries

    def admit(self, learners: Collection[Learner], topic: str, size: int, *, sent: bool = True) -> None:
        super().admit(learners, topic, size, sent=sent)
        self._entries.append([self.role, list(learners), topic, size, sent])


class _Forked(_JoinedTurns):
    def __init__(self, group: Group, pipe: Pipe, outcome: Outcome) -> None:
        super().__init__(group.parties)
        self._group = group
        self._pipe = pipe
        self._results = outcome.results
        self._entries: list[Any] = []
        outcome.gates.update({name: _ReportingGate(outcome.gates[name], self._entries) for name in group.parties})

    def post(self, note: Note, body: bytes = b"") -> None:
        self._pipe.write(note | {"entries": self._entries}, body)
        self._entries.clear()

    def carry(self, sender: Seat, to: str, frame: bytes) -> None:
        if to in self.seats:
            self.post({})  # The frame stays here, but its entry must outlast this process.
        super().carry(sender, to, frame)

    def leave(self, name: str) -> None:
        super().leave(name)
        if name in self.seats:
            self.post({"left": name}, wire.encode(Kind.RAW, "result", self._results.pop(name)))

    def _listen(self) -> None:
        try:
            for arrival in self._pipe:
                self.arrivals.put(arrival)
        finally:
            os.killpg(os.getpid(), signal.SIGKILL)

    def live(self, roles: Mapping[str, Callable[[Transport], None]]) -> None:
        listener = threading.Thread(target=self._listen)
        listener.start()
        try:
            with self._group.within:
                self.play(roles)
        except BaseException as error:
            self.post(failure_note(error))
        listener.join()


def _become_forked() -> None:
    gc.freeze()  # Or the collector would write to every page, and so copy it.
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, signal.SIG_IGN)  # The caller's process gets these too, and ends this one.
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # Outside the terminal's group, a warning could stop it.
    os.setpgid(0, 0)  # So that workers, which may hold a party's key, end with it.
    # The caller's streams may be locked by a thread that this process does not have.
    sys.stdout = os.fdopen(1, "w", buffering=1, closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, closefd=False)


class _Caller(_JoinedTurns):
    def __init__(self, outcome: Outcome, errand: Errand) -> None:
        super().__init__([COORDINATOR])
        self._outcome = outcome
        self._errand = errand
        self._pipes: dict[int, Pipe] = {}
        """By process id."""
        self._pipe_of: dict[str, Pipe] = {}
        self._relays: list[threading.Thread] = []

    def fork(self, group: Group, roles: Mapping[str, Callable[[Transport], None]]) -> None:
        near, far = map(Pipe, socket.socketpair())
        process = os.fork()
        if not process:
            try:
                _become_forked()
                for pipe in (near, *self._pipes.values()):
                    pipe.close()
                forked = _Forked(group, far, self._outcome)
                self._errand.call = lambda: forked.post({"errand": True})
                forked.live(roles)
            finally:
                os._exit(1)
        self._pipes[process] = near
        os.setpgid(process, process)  # Also here, so that the group exists whichever process is first.
        self._pipe_of |= dict.fromkeys(group.parties, near)
        self._relays.append(threading.Thread(target=self._relay, args=[near, group], daemon=True))
        far.close()

    def post(self, note: Note, body: bytes = b"") -> None:
        self._pipe_of[note["to"]].write(note, body)

    def _announce(self, left: str) -> None:
        for pipe in self._pipes.values():
            if pipe is not self._pipe_of.get(left):
                pipe.write({"left": left})

    def _relay(self, pipe: Pipe, group: Group) -> None:
        try:
            for note, body in pipe:
                for role, learners, topic, size, sent in note.pop("entries"):
                    self._outcome.gates[role].admit([(Kind(kind), to) for kind, to in learners], topic, size, sent=sent)
                if "left" in note:
                    self._announce(note["left"])
                if note.get("to", COORDINATOR) == COORDINATOR:
                    self.arrivals.put((note, body))
                else:
                    self.post(note, body)
            raise FedweaveError(
                f"the process of {', '.join(group.parties)} was ended, perhaps for want of memory; with "
                "training.threads = 1 the parties take turns in one process"
            )
        except Exception as error:
            self.arrivals.put((failure_note(error), b""))

    def take(self, note: Note, body: bytes) -> None:
        match note:
            case {"failure": _}:
                self.stop(failure_of(note))
            case {"errand": _}:
                self._errand()
            case {"left": name}:
                self._outcome.results[name] = wire.decode(body).payload
        super().take(note, body)

    def lead(self, roles: Mapping[str, Callable[[Transport], None]]) -> None:
        for relay in self._relays:
            relay.start()
        self.play(roles)
        self._announce(COORDINATOR)
        while not (self.stopping or self.left.issuperset(roles)):
            with suppress(Empty):
                self.take(*self.arrivals.get(timeout=WAKING_SECONDS))
        if self.failure:
            raise self.failure

    def stop(self, failure: BaseException) -> None:
        """The parties end first, so that the ledgers are whole when the coordinator unwinds and saves them."""
        self._kill()
        super().stop(failure)

    def _kill(self) -> None:
        for process in self._pipes:
            with suppress(ProcessLookupError):
                os.killpg(process, signal.SIGKILL)
        for relay in self._relays:
            if relay.is_alive():
                relay.join()

    def close(self) -> None:
        self._kill()
        for process, pipe in self._pipes.items():
            with suppress(ChildProcessError):  # A program that ignores SIGCHLD has nothing to wait for.
                os.waitpid(process, 0)
            pipe.close()


def run_in_processes(
    roles: Mapping[str, Role], groups: Sequence[Group], gates: Mapping[str, Gate], errand: Errand, *, pair_keys: bool
) -> Outcome:
    """As `run_local`, on Linux. Each party is in one of the `groups`, and must return what a message can hold."""
    outcome = Outcome({}, dict(gates))
    played = linked(roles, outcome, None, pair_keys=pair_keys)
    caller = _Caller(outcome, errand)
    try:
        for group in groups:
            caller.fork(group, played)
        caller.lead(played)
    finally:
        caller.close()
    return outcome
