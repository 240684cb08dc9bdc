"""What each role received during a run."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.comm.wire import Message

_MOST_BYTES = 2**26
"""For one role and topic."""
_MOST_IN_ALL = 2**29
"""For one topic."""
_ALWAYS = 2
_MOST_UPDATES = 5


@dataclass(frozen=True)
class SeenUpdate:
    """One party's update, or a sum, as the coordinator had it once unmasked and decoded."""

    senders: tuple[str, ...]
    start: Mapping[str, np.ndarray]
    """The parameters and buffers that it was computed from."""
    values: np.ndarray


class Recording:
    """An observer that keeps the start of each topic: two messages from each sender, and then as many as fit.

    Sealed messages show only their size, so of those it keeps just the two.
    """

    def __init__(self, roles: int) -> None:
        self.received: defaultdict[str, list[tuple[str, Message]]] = defaultdict(list)
        self.updates: list[SeenUpdate] = []
        self.latest: dict[tuple[str, str, str], Message] = {}
        """The last embeddings, by receiver, sender and tag."""
        self.seen = 0
        self._limit = min(_MOST_BYTES, _MOST_IN_ALL // roles)
        self._counts: Counter[tuple[str, str, str]] = Counter()
        self._bytes: Counter[tuple[str, str]] = Counter()

    def __call__(self, receiver: str, sender: str, message: Message) -> None:
        self.seen += 1
        if self.is_embeddings(receiver, message):
            self.latest[receiver, sender, message.tag] = message
        self._counts[receiver, sender, message.tag] += 1
        self._bytes[receiver, message.tag] += sum(getattr(value, "nbytes", 0) for value in message.payload.values())
        fits = message.kind is not Kind.SEALED and self._bytes[receiver, message.tag] <= self._limit
        if fits or self._counts[receiver, sender, message.tag] <= _ALWAYS:
            self.received[receiver].append((sender, message))

    def is_embeddings(self, receiver: str, message: Message) -> bool:
        """Whether a message belongs in `latest`. It is asked of every message, in turn."""
        return message.kind is Kind.EMBEDDINGS

    def on_update(
        self, number: int, senders: Sequence[str], arrays: Mapping[str, np.ndarray], update: np.ndarray
    ) -> None:
        """Keeps the first of each party, or set of parties: an untrained model's gradients tell the most."""
        if len(self.updates) < _MOST_UPDATES and all(one.senders != tuple(senders) for one in self.updates):
            start = {name: arrays[name].copy() for name in ("parameters", "buffers")}
            self.updates.append(SeenUpdate(tuple(senders), start, np.array(update, float)))

    def payloads(self, role: str, tag: str, sender: str | None = None) -> list[dict[str, Any]]:
        return [one.payload for origin, one in self.received[role] if one.tag == tag and sender in (None, origin)]

    def rounds(self, role: str, opening: str) -> Iterator[tuple[dict[str, Any], list[tuple[str, Message]]]]:
        """Each message with the tag `opening`, and those that came after it and before the next."""
        starts = [index for index, (_, one) in enumerate(self.received[role]) if one.tag == opening]
        for start, end in zip(starts, [*starts[1:], None], strict=False):
            yield self.received[role][start][1].payload, self.received[role][start + 1 : end]
