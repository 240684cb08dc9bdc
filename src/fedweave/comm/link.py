"""The only way in which one role reaches another."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Protocol

from fedweave.comm import wire
from fedweave.comm.disclosure import Gate, Kind
from fedweave.comm.wire import Message, Payload
from fedweave.crypto.keys import Channel, KeyPair
from fedweave.errors import ProtocolError
from fedweave.job import COORDINATOR

Observer = Callable[[str, str, Message], None]
"""Called with the receiver, the sender and the opened message, for each message that arrives."""

_KEYS = "public keys"


class Transport(Protocol):
    """What an engine gives a role. Frames from one sender arrive once each, in order."""

    def send(self, to: str, frame: bytes) -> None: ...

    def receive(self, senders: Collection[str], deadline: float | None) -> tuple[str, bytes] | None:
        """The next frame from any of these, or None at the deadline. `PartyGoneError` if all have left."""

    def now(self) -> float:
        """Seconds on the engine's clock."""


class Link:
    """One role's end. Messages between two parties are encrypted, since the coordinator relays them.

    A tag says what a message is about, in words fit for the ledger. Messages with the same sender
    and tag are received in the order in which they were sent.
    """

    def __init__(
        self, gate: Gate, parties: Sequence[str], transport: Transport, observer: Observer | None = None
    ) -> None:
        self.name = gate.role
        self.parties = tuple(parties)
        self.peers = tuple(party for party in parties if party != self.name)
        """The other parties; for the coordinator, all of them."""
        self.secrets: dict[str, bytes] = {}
        """Agreed with each peer by `connect`."""
        self._gate = gate
        self._transport = transport
        self._observer = observer
        self._outgoing: dict[str, Channel] = {}
        self._incoming: dict[str, Channel] = {}
        self._waiting: defaultdict[tuple[str, str], deque[Message]] = defaultdict(deque)
        self._masks_drawn = 0

    def connect(self) -> None:
        """Agree fresh keys with every other party. An engine calls this before it starts a role."""
        if self.name == COORDINATOR:
            return
        keys = KeyPair()
        for peer in self.peers:
            self.send(peer, Kind.SEALED, _KEYS, {"key": keys.public.hex()})
        for peer in self.peers:
            self.secrets[peer] = secret = keys.multiply(bytes.fromhex(self.recv(peer, _KEYS)["key"]))
            self._outgoing[peer] = Channel(secret, self.name, peer)
            self._incoming[peer] = Channel(secret, peer, self.name)

    def next_mask_number(self) -> int:
        """Counts the masked sums under `secrets`. It lives beside them so that no mask is ever used twice."""
        self._masks_drawn += 1
        return self._masks_drawn

    def send(self, to: str, kind: Kind, tag: str, arrays: Payload, *, onward: Iterable[tuple[Kind, str]] = ()) -> None:
        """Pass a message through the gate and on its way.

        Args:
            kind: what `to` learns from it.
            onward: what other roles learn once it has been opened or passed on, and who they are.
        """
        if to == self.name or to not in (COORDINATOR, *self.parties):
            raise ProtocolError(f"{self.name} cannot send to {to!r}, which is not another role of this run")
        frame = wire.encode(kind, tag, arrays)
        learners = {(kind, to), *onward}
        relayed = COORDINATOR not in (self.name, to)
        if relayed:
            learners.add((Kind.SEALED, COORDINATOR))
        channel = self._outgoing[to] if relayed and tag != _KEYS else None
        self._gate.admit(learners, tag, len(frame) + (Channel.OVERHEAD if channel else 0))
        self._transport.send(to, channel.seal(frame) if channel else frame)

    def recv(self, sender: str, tag: str) -> dict[str, Any]:
        """Wait for a message. Raises `PartyGoneError` if its sender has left."""
        received = self.recv_any([sender], tag)
        assert received is not None
        return received[1]

    def recv_any(
        self, senders: Collection[str], tag: str, deadline: float | None = None
    ) -> tuple[str, dict[str, Any]] | None:
        """The first message with this tag from any of the senders, or None once `now()` is `deadline`."""
        while True:
            for sender in senders:
                if queue := self._waiting.get((sender, tag)):
                    return sender, queue.popleft().payload
            arrival = self._transport.receive(senders, deadline)
            if arrival is None:
                return None
            sender, frame = arrival
            channel = self._incoming.get(sender)
            message = wire.decode(channel.open(frame) if channel else frame)
            if self._observer:
                self._observer(self.name, sender, message)
            self._waiting[sender, message.tag].append(message)

    def now(self) -> float:
        return self._transport.now()
