"""The only way in which one role reaches another."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Protocol

from fedweave.comm import wire
from fedweave.comm.disclosure import Gate, Kind, Learner
from fedweave.comm.wire import Message, Payload
from fedweave.crypto.keys import Channel, KeyPair, Trust
from fedweave.crypto.neighbours import Circle, joint_seed
from fedweave.errors import ProtocolError
from fedweave.names import COORDINATOR

Observer = Callable[[str, str, Message], None]
"""Called with the receiver, the sender and the opened message, for each message that arrives."""

SESSION_KEYS = "public keys"


class Transport(Protocol):
    """What an engine gives a role. Frames from one sender arrive once each, in order."""

    def send(self, to: str, frame: bytes) -> None:
        """Never waits. A frame for a role that has left is dropped."""

    def receive(self, senders: Collection[str], deadline: float | None) -> tuple[str, bytes] | None:
        """The next frame from any of these, or None at the deadline. `PartyGoneError` if all have left."""

    def now(self) -> float:
        """Seconds on the engine's clock."""


class StandIn(Protocol):
    """Plays the coordinator for one party, where there is none."""

    def post(self, kind: Kind, tag: str, arrays: Payload, onward: Iterable[Learner]) -> None: ...

    def fetch(self) -> Message: ...


class Link:
    """One role's end. Messages between two parties are encrypted, since the coordinator relays them.

    A tag says what a message is about, in words fit for the ledger. Messages with the same sender
    and tag are received in the order in which they were sent.

    Args:
        hosts: the parties at which the coordinator sits. They learn all that it learns.
    """

    def __init__(
        self,
        gate: Gate,
        parties: Sequence[str],
        transport: Transport,
        observer: Observer | None = None,
        hosts: Collection[str] = (),
    ) -> None:
        self.name = gate.role
        self.parties = tuple(parties)
        self.peers = tuple(party for party in parties if party != self.name)
        """The other parties; for the coordinator, all of them."""
        self.hosts = tuple(hosts)
        self.secrets: dict[str, bytes] = {}
        """Agreed with each peer by `connect`."""
        self.stand_in: StandIn | None = None
        self._roles = {COORDINATOR, *parties}
        self._gate = gate
        self._transport = transport
        self._observer = observer
        self._outgoing: dict[str, Channel] = {}
        self._incoming: dict[str, Channel] = {}
        self._waiting: defaultdict[tuple[str, str], deque[Message]] = defaultdict(deque)
        self._services: dict[str, Callable[[], object]] = {}
        self._masks_drawn: Counter[str] = Counter()
        self._session_seed = b""
        self.bytes_received = 0

    def connect(self, trust: Trust) -> None:
        """Party: agree fresh, signed keys with every other party. It comes before all else."""
        keys = KeyPair()
        for peer in self.peers:
            self.send(peer, Kind.SEALED, SESSION_KEYS, trust.vouch(keys.public, "session", self.name, peer))
        publics = [keys.public]
        for peer in self.peers:
            public = trust.accept(peer, self.recv(peer, SESSION_KEYS), "session", peer, self.name)
            secret = keys.multiply(public)
            self.secrets[peer] = secret
            self._outgoing[peer] = Channel(secret, self.name, peer)
            self._incoming[peer] = Channel(secret, peer, self.name)
            publics.append(public)
        self._session_seed = joint_seed(publics)

    def mask_neighbours(self, group: Collection[str]) -> list[str]:
        """Those with which this party masks a sum that needs the whole `group`."""
        return Circle(group, self._session_seed).neighbours(self.name)

    def next_mask(self, peer: str) -> tuple[bytes, int]:
        """The secret agreed with a peer, and the count of masks drawn from it, so that none is ever used twice."""
        if peer not in self.secrets:
            raise ProtocolError(f"{self.name} has agreed no key with {peer}, so it cannot mask a sum")
        self._masks_drawn[peer] += 1
        return self.secrets[peer], self._masks_drawn[peer]

    @property
    def bytes_sent(self) -> int:
        return self._gate.bytes_sent

    def send(
        self, to: str, kind: Kind, tag: str, arrays: Payload, *, onward: Iterable[Learner] = (), topic: str = ""
    ) -> None:
        """Pass a message through the gate and on its way.

        Args:
            kind: what `to` learns from it.
            onward: what other roles learn once it has been opened or passed on, and who they are.
            topic: for the ledger, where the tag does not say what the message is about.
        """
        if to == COORDINATOR and self.stand_in and to != self.name:
            self.stand_in.post(kind, tag, arrays, onward)
        else:
            self._post(to, kind, tag, self._frame(kind, tag, arrays), onward, topic or tag)

    def send_each(self, receivers: Iterable[str], kind: Kind, tag: str, arrays: Payload) -> None:
        """As `send` to each of them."""
        frame = self._frame(kind, tag, arrays)
        for to in receivers:
            if to == COORDINATOR:
                self.send(to, kind, tag, arrays)
            else:
                self._post(to, kind, tag, frame, (), tag)

    def _frame(self, kind: Kind, tag: str, arrays: Payload) -> bytes:
        try:
            return wire.encode(kind, tag, arrays)
        except TypeError as error:
            raise ProtocolError(f"{self.name} cannot send {tag} ({error}); use NumPy arrays and JSON values") from None

    def _post(self, to: str, kind: Kind, tag: str, frame: bytes, onward: Iterable[Learner], topic: str) -> None:
        if to == self.name or to not in self._roles:
            raise ProtocolError(f"{self.name} cannot send to {to!r}, which is not another role of this run")
        relayed = COORDINATOR not in (self.name, to)
        channel = self._outgoing.get(to)
        if relayed and not channel and tag != SESSION_KEYS:
            raise ProtocolError(f"{self.name} has agreed no key with {to}, so it cannot send {tag}")
        size = len(frame) + (Channel.OVERHEAD if channel else 0)
        self.disclose([(kind, to), *onward, *[(Kind.SEALED, COORDINATOR)] * relayed], topic, size, sent=True)
        self._transport.send(to, channel.seal(frame) if channel else frame)

    def disclose(self, learners: Iterable[Learner], topic: str, size: int, *, sent: bool = False) -> None:
        """Pass the gate for something sent earlier as `sealed`, before helping to open it."""
        known = set(learners)
        # A stand-in tells each peer directly, so there the coordinator is only a relay.
        for host in () if self.stand_in else self.hosts:
            if host == self.name:
                continue
            # What a sum tells a host that has a part in it is for the sum to say: it may be more than totals.
            seen = (kind for kind, to in known if to == COORDINATOR and (kind != Kind.TOTALS or host not in self.peers))
            known |= {(kind, host) for kind in seen}
        self._gate.admit(known, topic, size, sent=sent)

    def disclose_beyond(self, receivers: Collection[str], kind: Kind, topic: str, size: int) -> None:
        """Pass the gate for values that their receivers work into what they send their own neighbours.

        Those may be any of the other parties, and can often take the rest away again.
        """
        if receivers and len(receivers) < len(self.peers):
            self.disclose([(kind, peer) for peer in self.peers if peer not in receivers], f"{topic}, passed on", size)

    def recv(self, sender: str, tag: str) -> dict[str, Any]:
        """Wait for a message. Raises `PartyGoneError` if its sender has left."""
        received = self.recv_any([sender], tag)
        assert received is not None
        return received[1]

    def recv_any(
        self, senders: Collection[str], tag: str, deadline: float | None = None
    ) -> tuple[str, dict[str, Any]] | None:
        """The first message with this tag from any of the senders, or None once `now()` is `deadline`."""
        if not self._roles.issuperset(senders):
            unknown = set(senders) - self._roles
            raise ProtocolError(f"{self.name} waits for {min(unknown)!r}, which is no role of this run")
        while True:
            for sender in senders:
                queue = self._waiting.get((sender, tag))
                if queue:
                    return sender, queue.popleft().payload
            arrival = self._next_message(senders, deadline)
            if arrival is None:
                return None
            sender, message = arrival
            self._waiting[sender, message.tag].append(message)
            service = self._services.pop(message.tag, None)
            if service:
                service()
                self._services[message.tag] = service

    def serve(self, tag: str, service: Callable[[], object]) -> None:
        """Whenever a message with this tag arrives during a wait, call `service`, which must receive it."""
        self._services[tag] = service

    def now(self) -> float:
        return self._transport.now()

    def pause(self, seconds: float) -> None:
        """Let time pass on the local engine's clock."""
        self._transport.receive((), self.now() + seconds)

    def _next_message(self, senders: Collection[str], deadline: float | None) -> tuple[str, Message] | None:
        if self.stand_in and COORDINATOR in senders:
            return COORDINATOR, self.stand_in.fetch()
        arrival = self._transport.receive(senders, deadline)
        if arrival is None:
            return None
        sender, frame = arrival
        self.bytes_received += len(frame)
        channel = self._incoming.get(sender)
        message = wire.decode(channel.open(frame) if channel else frame)
        # Anything else that comes before the key could be the relay's own work.
        if not channel and COORDINATOR not in (self.name, sender) and message.tag != SESSION_KEYS:
            raise ProtocolError(f"a message in the name of {sender} came before its key; it is refused")
        if self._observer is not None:
            self._observer(self.name, sender, message)
        return sender, message
