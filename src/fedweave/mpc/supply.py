"""The dealer's random values, which fit together.

Each party shares a seed with the dealer, and both expand it. Where a value is given, the last computing party is sent
what its share must be for that. Seeds come from the operating system and are stored nowhere, so no value is used twice.
"""

import math
import os
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.crypto.masks import Stream
from fedweave.errors import ProtocolError
from fedweave.mpc.values import WORD, Shape
from fedweave.names import COORDINATOR

SEED = "the dealer's seed"
DEALT = "dealt values"
_READY = "ready for more dealt values"
_MESSAGE_BYTES = 2**22
_PADDING = np.zeros(8, np.uint8)


def _joined(dtype: type) -> tuple[np.ufunc, np.ufunc]:
    """How to add a share and how to take one away. All but words are joined bit by bit."""
    return (np.add, np.subtract) if dtype is WORD else (np.bitwise_xor, np.bitwise_xor)


class Supply:
    """Its arrays have the first axis of a part."""

    def __init__(self, link: Link, parties: Sequence[str], computing: Sequence[str]) -> None:
        self._link = link
        self._computing = computing
        self.deals = link.name == COORDINATOR
        if self.deals:
            seeds = {party: os.urandom(32) for party in parties}
            for party, seed in seeds.items():
                link.send(party, Kind.SEALED, SEED, {"seed": np.frombuffer(seed, np.uint8)})
        else:
            seeds = {link.name: link.recv(COORDINATOR, SEED)["seed"].tobytes()}
        self._streams = {party: Stream(seed) for party, seed in seeds.items()}
        self._own = self._streams[link.name] if link.name in computing else None
        """The stream of a computing party's shares."""
        self._unsent: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        self._unsent_bytes = 0
        self._unread = np.zeros(0, np.uint8)
        self._is_ahead = False

    def private(self, party: str, shape: Shape, dtype: type = WORD) -> np.ndarray:
        """Random values that this party and the dealer know."""
        stream = self._streams.get(party)
        return stream.draw((1, *shape), dtype) if stream else np.zeros((0, *shape), dtype)

    def random(self, shape: Shape, dtype: type = WORD) -> np.ndarray:
        """Shares of random values. The dealer gets them whole."""
        if not self.deals:
            return self._own.draw((1, *shape), dtype) if self._own else np.zeros((0, *shape), dtype)
        whole = self.private(self._computing[0], shape, dtype)
        for party in self._computing[1:]:
            _joined(dtype)[0](whole, self.private(party, shape, dtype), out=whole)
        return whole

    def deal(self, values: np.ndarray | None, shape: Shape, dtype: type = WORD) -> np.ndarray:
        """Shares of the dealer's `values`, of which the dealer keeps nothing."""
        *seeded, last = self._computing
        if not self.deals and self._link.name != last:
            return self.random(shape, dtype)
        for party in seeded if self.deals else ():
            share = self.private(party, shape, dtype)
            values = _joined(dtype)[1](values, share, out=share)
        return self.tell(last, values, shape, dtype)

    def tell(self, party: str, values: np.ndarray | None, shape: Shape, dtype: type = WORD) -> np.ndarray:
        """The dealer's `values`, at that party alone."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if self.deals and size:
            assert values is not None and values.nbytes == size
            self._unsent[party] += [values.ravel().view(np.uint8), _PADDING[: -size % 8]]
            self._unsent_bytes += size
            if self._unsent_bytes > _MESSAGE_BYTES:
                self.flush()
        if self._link.name != party:
            return np.zeros((0, *shape), dtype)
        if size and not len(self._unread):
            self._unread = self._link.recv(COORDINATOR, DEALT)["bytes"]
        if len(self._unread) < size:
            raise ProtocolError("the dealer is at another step than this party")
        values = self._unread[:size]
        self._unread = self._unread[size + -size % 8 :]
        return values.view(dtype).reshape(1, *shape)

    def flush(self) -> None:
        """The dealer must call this before it waits for anything."""
        for party, pieces in self._unsent.items():
            self._link.send(party, Kind.SEALED, DEALT, {"bytes": np.concatenate(pieces)})
        self._unsent.clear()
        self._unsent_bytes = 0

    def pace(self) -> None:
        """The dealer goes on once the last computing party has reached the call before this one."""
        last = self._computing[-1]
        if self._link.name == last:
            self._link.send(COORDINATOR, Kind.SEALED, _READY, {})
        elif self.deals:
            self.close()
            self._is_ahead = True

    def close(self) -> None:
        self.flush()
        if self._is_ahead:
            self._link.recv(self._computing[-1], _READY)
            self._is_ahead = False
