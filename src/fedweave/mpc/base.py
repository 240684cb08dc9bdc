"""The operations from which every program on shares is built."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.errors import ProtocolError
from fedweave.mpc.values import WORD, Bits, Masked, Shape, Shared, words

Bilinear = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Linear in each of two arrays of words. Both have the first axis of a part, which it keeps."""

LARGEST_BITS = 62
"""A value that is rescaled must be smaller than 2^62 in size. Overflow on shares is silent."""


@dataclass(frozen=True)
class Shuffle:
    """An order of the last axis that its owner alone knows, as one role holds it."""

    owner: str
    size: int
    dealt: np.ndarray | None = None
    """A random order, which the owner and the dealer know."""
    rest: np.ndarray | None = None
    """What then remains to be done, which the owner and the computing parties know."""


def inverse(order: np.ndarray) -> np.ndarray:
    places = np.empty_like(order)
    places[order] = np.arange(len(order), dtype=order.dtype)
    return places


class Mpc(ABC):
    """One role's part. Opened values are `int64`, and so are the values that an owner shares."""

    repeats = False
    """Whether every result follows from the inputs alone, and not from the shares. That takes a third more rounds."""

    def __init__(self, link: Link, parties: Sequence[str], computing: Sequence[str], everyone: Sequence[str]) -> None:
        self.link = link
        self.name = link.name
        self.parties = tuple(parties)
        self.everyone = tuple(everyone)
        self.computing = tuple(computing)
        self.holds = link.name in computing
        self.first = link.name == computing[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        if not any(error):
            self.close()

    def close(self) -> None:  # noqa: B027
        """After the last step, so that no message is left to send."""

    def zeros(self, *shape: int) -> Shared:
        return Shared(np.zeros((int(self.holds), *shape), WORD), first=self.first)

    def public(self, values: ArrayLike) -> Shared:
        """Shares of what all know."""
        return self.zeros(*np.shape(values)) + values

    def held(self, share: np.ndarray | None, shape: Shape) -> Shared:
        """A stored share. A role that computes nothing has None."""
        return self.zeros(*shape) if share is None else Shared(words(share).reshape(1, *shape), first=self.first)

    @abstractmethod
    def share(self, owner: str, shape: Shape, values: ArrayLike | None) -> Shared:
        """Only the owner's `values` are read."""

    @abstractmethod
    def share_bits(self, owner: str, shape: Shape, values: np.ndarray | None) -> Bits: ...

    def share_each(self, shapes: Mapping[str, Shape], values: ArrayLike | None) -> list[Shared]:
        """Each of these parties shares its own `values`."""
        return [self.share(party, shape, values) for party, shape in shapes.items()]

    def total(self, shape: Shape, values: ArrayLike | None) -> Shared:
        """The sum of all parties' `values`."""
        total = self.zeros(*shape)
        for party in self.parties:
            total = total + self.share(party, shape, values)
        return total

    def announce(self, topic: str, sizes: Sequence[int] | None) -> dict[str, list[int]]:
        """Each party tells every role some counts of rows."""
        for role in self.everyone if sizes is not None else ():
            if role != self.name:
                self.link.send(role, Kind.SCHEMA, topic, {"sizes": list(map(int, sizes or ()))})
        self.flush()
        told = {party: self.link.recv(party, topic)["sizes"] for party in self.parties if party != self.name}
        return {party: told[party] if party in told else list(map(int, sizes or ())) for party in self.parties}

    @abstractmethod
    def secret_order(self, count: int) -> np.ndarray:
        """A random order that no other role can guess."""

    def open(self, x: Shared, to: Collection[str], kind: Kind, topic: str) -> np.ndarray | None:
        """The only way in which a shared value becomes known. It passes the gate of every party, and is None elsewhere.

        Args:
            kind: what the value tells those roles.
        """
        if kind is Kind.SEALED or not to or not set(to) <= set(self.everyone):
            raise ProtocolError(f"{topic} cannot be opened without a kind of disclosure and a receiver")
        return self._open(x, [role for role in self.everyone if role in to], kind, topic)

    def publish(self, x: Shared, topic: str) -> np.ndarray:
        """Open totals to every role."""
        opened = self.open(x, self.everyone, Kind.TOTALS, topic)
        assert opened is not None
        return opened

    @abstractmethod
    def _open(self, x: Shared, to: Sequence[str], kind: Kind, topic: str) -> np.ndarray | None: ...

    @abstractmethod
    def mask(self, *arrays: Shared) -> list[Masked]:
        """One round. Each can then be a factor in any number of products."""

    @abstractmethod
    def product(self, x: Masked, y: Masked, how: Bilinear = np.multiply) -> Shared:
        """No round, and no rescaling."""

    def multiply(self, x: Shared | Masked, y: Shared | Masked) -> Shared:
        """Element by element. Both have the same number of axes."""
        fresh = self.mask(*(one for one in (x, y) if isinstance(one, Shared)))
        first, second = (one if isinstance(one, Masked) else fresh.pop(0) for one in (x, y))
        return self.product(first, second)

    def matmul(self, matrix: Masked, x: Shared) -> Shared:
        """`[m, n]` and `[k, n]` give `[k, m]`."""
        return self.product(self.mask(x)[0], matrix, inner)

    def rescale(self, x: Shared, bits: int, *, exact: bool = False) -> Shared:
        """x / 2^bits, rounded down if `exact`. Else it may be rounded up, with the chance that leaves no bias."""
        if exact or not (self.repeats and bits):
            return self._rescale(x, bits, exact=exact)
        if self.first:
            x = x + (np.random.PCG64(0).random_raw(x.shape) >> WORD(64 - bits))
        return self._rescale(x, bits, exact=True)

    @abstractmethod
    def _rescale(self, x: Shared, bits: int, *, exact: bool) -> Shared: ...

    def roughly_below(self, x: Shared, thresholds: ArrayLike, width: int, skip: int) -> Bits:
        """As `below`, but it may pass over that many low bits, which costs less."""
        skip = 0 if self.repeats else skip
        return self.below(x.coarse(skip), np.asarray(thresholds) >> skip, width - skip)

    @abstractmethod
    def below(self, x: Shared, thresholds: ArrayLike, width: int) -> Bits:
        """`[len(thresholds), *x.shape]`: whether x is less than each, which has one axis or broadcasts against x.

        Only the low `width` bits count, and must hold each difference with its sign.
        """

    def compare(self, x: Shared, y: Shared, width: int = 64) -> Shared:
        """1 where x < y, and else 0."""
        return self.numbers(self.below(x - y, [0], width)[0])

    @abstractmethod
    def all_of(self, bits: Bits) -> Bits:
        """Along the first axis."""

    @abstractmethod
    def numbers(self, bits: Bits) -> Shared: ...

    @abstractmethod
    def shuffle(self, owner: str, size: int, order: np.ndarray | None) -> Shuffle:
        """Only the owner's `order` is read."""

    @abstractmethod
    def permute(self, arrays: Sequence[Shared], shuffles: Sequence[Shuffle], *, back: bool = False) -> list[Shared]:
        """Each `x[..., order]`, or with `back` the array of which x is that."""

    def flush(self) -> None:  # noqa: B027
        """The dealer sends what it has dealt. It must, before it waits for a message."""

    def pace(self) -> None:  # noqa: B027
        """Keep the dealer from running so far ahead that what it has dealt fills a party's memory."""

    def blocks(self, count: int, cost: int, budget: int = 2**20) -> Iterator[slice]:
        """Cuts `count` items of `cost` values each into pieces that fit the cache and a message."""
        step = max(1, budget // max(cost, 1))
        for start in range(0, count, step):
            if start:
                self.pace()
            yield slice(start, min(start + step, count))


def inner(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A `Bilinear`: each row of x times each row of y. `@` has no fast kernel for integers."""
    return np.einsum("zkn,zmn->zkm", x, y)


def dot(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A `Bilinear`: along the last axis."""
    return (x * y).sum(-1, dtype=WORD)


def against(thresholds: ArrayLike, x: Shared) -> np.ndarray:
    """With as many axes as the result of `below`."""
    array = words(thresholds)
    return array.reshape(-1, *[1] * len(x.shape)) if array.ndim == 1 else array
