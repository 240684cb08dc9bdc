"""A federation without an aggregator: each party runs its own copy of the coordinator.

What a party would send to the coordinator it sends to every peer, encrypted. Each copy thus adds
up the same masked vectors and reaches the same decisions, and speaks only to its own party. Every
protocol runs unchanged, at the price of sending each vector to all peers.
"""

import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

import numpy as np

from fedweave.comm import wire
from fedweave.comm.disclosure import Gate, Kind, Learner
from fedweave.comm.link import Link
from fedweave.comm.wire import Message, Payload
from fedweave.errors import ProtocolError
from fedweave.names import COORDINATOR

P = TypeVar("P")
C = TypeVar("C")

_FOR_THE_COPY = "for the peer's own sums"


class _Abandoned(BaseException):
    """Unwinds the copy when its party has failed."""


class _Copy:
    """The party's `StandIn` and the copy's `Transport`. The two take turns, as coroutines do."""

    def __init__(self, link: Link, role: Callable[[Link], Any]) -> None:
        self._link = link
        self._role = role
        self._from_party: deque[bytes] = deque()
        self._to_party: deque[bytes] = deque()
        self._party_turn = threading.Semaphore(0)
        self._copy_turn = threading.Semaphore(0)
        self._ended = False
        self._abandoned = False
        self._failure: BaseException | None = None
        self.result: Any = None
        threading.Thread(target=self._play, daemon=True).start()

    def post(self, kind: Kind, tag: str, arrays: Payload, onward: Iterable[Learner]) -> None:
        frame = wire.encode(kind, tag, arrays)
        learners = list(onward)
        for peer in self._link.peers:
            inner = {"frame": np.frombuffer(frame, np.uint8)}
            opened = [learner for learner in learners if learner[1] == peer]
            self._link.send(peer, kind, _FOR_THE_COPY, inner, onward=opened, topic=tag)
        self._from_party.append(frame)

    def fetch(self) -> Message:
        if not self._to_party:
            self._let_copy_run()
        if not self._to_party:
            raise ProtocolError(f"deadlock: {self._link.name} and its own copy of the coordinator wait for each other")
        return wire.decode(self._to_party.popleft())

    def finish(self) -> None:
        self._let_copy_run()
        if not self._ended:
            raise ProtocolError(f"{self._link.name} ended before its own copy of the coordinator")

    def abandon(self) -> None:
        self._abandoned = True
        self._copy_turn.release()

    def _let_copy_run(self) -> None:
        if not self._ended:
            self._copy_turn.release()
            self._party_turn.acquire()
        if self._failure:
            raise self._failure

    def send(self, to: str, frame: bytes) -> None:
        if to == self._link.name:
            self._to_party.append(frame)

    def receive(self, senders: Collection[str], deadline: float | None) -> tuple[str, bytes]:
        (sender,) = senders
        own = sender == self._link.name
        # The party goes first whenever it can, since the peers may be waiting for it.
        while self._to_party or (own and not self._from_party):
            self._party_turn.release()
            self._wait()
        return sender, self._from_party.popleft() if own else self._link.recv(sender, _FOR_THE_COPY)["frame"].tobytes()

    def now(self) -> float:
        return self._link.now()

    def _wait(self) -> None:
        self._copy_turn.acquire()
        if self._abandoned:
            raise _Abandoned

    def _play(self) -> None:
        try:
            self._wait()
            self.result = self._role(Link(Gate(COORDINATOR, Kind), self._link.parties, self, hosts=self._link.hosts))
        except BaseException as error:
            self._failure = error
        self._ended = True
        self._party_turn.release()


def among_peers(link: Link, party: Callable[[Link], P], coordinator: Callable[[Link], C]) -> tuple[P, C]:
    """Play a party, and its copy of the coordinator. Every party must do so."""
    link.hosts = link.parties
    copy = _Copy(link, coordinator)
    link.stand_in = copy
    try:
        result = party(link)
        copy.finish()
        return result, copy.result
    finally:
        copy.abandon()
