"""One party's side of SecureBoost: its bins, its splits, and how rows descend trees whose splits several parties hold.

A set of rows travels as a row of bits. Each of the holder's calls returns a function that waits for the answer, so that
parties on other machines work at the same time.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from gmpy2 import mpz

from fedweave.comm import ciphers
from fedweave.comm.disclosure import Kind
from fedweave.core.vertical.monotone import column_signs
from fedweave.core.vertical.session import Holding, Session
from fedweave.crypto import paillier
from fedweave.crypto.paillier import Packing, PrivateKey, PublicKey
from fedweave.errors import ProtocolError, RangeError
from fedweave.trees.bins import MOST_BINS, Bins
from fedweave.trees.growth import SCALE, histograms

ORDERS = "the rows at each node"
WIDTHS = "counts of bins"
GRADIENTS = "encrypted gradients"
COUNTS = "rows by bin"
SUMS = "gradient histograms"
BRANCHES = "the rows that go left"
MASK_BYTES = (MOST_BINS + 1) // 8
_LARGEST_MEAN = 64

BYTES_AT_ONCE = 2**24
"""Of sets of rows in one question."""


def unpacked(sets: np.ndarray, count: int) -> np.ndarray:
    return np.unpackbits(sets, axis=-1, count=count).view(bool)


@dataclass(frozen=True)
class Pairs:
    """A row's gradient and curvature as one plaintext, with room for the sum over all training rows."""

    rows: int

    @property
    def _limit(self) -> int:
        return _LARGEST_MEAN * int(SCALE) * self.rows

    def packing(self, key: PublicKey) -> Packing:
        return Packing(key, 2 * self._limit * (self._limit + 1))

    def join(self, terms: np.ndarray) -> list[int]:
        if not (np.abs(terms[:2]).sum(axis=-1) <= self._limit).all():
            raise RangeError("the gradients are so large that their encrypted sum could overflow")
        gradient, curvature = terms[:2].astype(np.int64).astype(object).reshape(2, -1)
        return (gradient + curvature * (2 * self._limit + 1)).tolist()

    def part(self, sums: list[int]) -> np.ndarray:
        """`[2, len(sums)]`."""
        pairs = [divmod(one + self._limit, 2 * self._limit + 1) for one in sums]
        return np.array([(low - self._limit, high) for high, low in pairs], np.int64).reshape(-1, 2).T


@dataclass
class Owner:
    """Its splits are numbered as they come. Nobody else has their thresholds."""

    bins: Bins
    codes: np.ndarray
    column: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    left: np.ndarray = field(default_factory=lambda: np.zeros((0, MASK_BYTES), np.uint8))
    signs: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """Of its columns, while it trains."""
    _sample: tuple[np.ndarray, np.ndarray] = field(init=False)

    @classmethod
    def fit(cls, session: Session, holding: Holding, train: np.ndarray) -> "Owner":
        assert session.job.model.bins
        bins = holding.at(train).bins(session.job.model.bins, session.job.privacy.min_count)
        signs = column_signs(session.job.model.monotone, holding.features)
        return cls(bins, holding.codes(bins), signs=np.pad(signs, (0, len(bins.widths) - len(signs))))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], holding: Holding) -> "Owner":
        bins = Bins.from_arrays(arrays)
        return cls(bins, holding.codes(bins), arrays["split columns"], arrays["split bins"])

    def arrays(self) -> dict[str, np.ndarray]:
        return self.bins.arrays() | {"split columns": self.column, "split bins": self.left}

    def shape(self) -> tuple[np.ndarray, int]:
        """Each column's count of bins, and how many of the columns hold numbers."""
        return self.bins.widths, len(self.bins.cuts)

    def begin(self, sample: np.ndarray, terms: np.ndarray) -> None:
        self._sample = self.codes[sample], terms

    def histograms(self, trees: np.ndarray, sets: np.ndarray) -> Callable[[], np.ndarray]:
        """For nodes of these trees with these of the sampled rows."""
        codes, terms = self._sample
        nodes = np.full(terms.shape[1:], len(trees))
        for node, (tree, rows) in enumerate(zip(trees, unpacked(sets, len(codes)), strict=True)):
            nodes[tree, rows] = node
        return lambda: histograms(self.bins, codes, terms, nodes, np.arange(len(trees)))

    def add(self, column: np.ndarray, left: np.ndarray) -> None:
        self.column = np.append(self.column, column)
        self.left = np.vstack([self.left, left])

    def keep(self, count: int) -> None:
        self.column = self.column[:count]
        self.left = self.left[:count]

    def goes_left(self, splits: np.ndarray, sets: np.ndarray) -> Callable[[], np.ndarray]:
        if len(splits) and not 0 <= splits.min() <= splits.max() < len(self.column):
            raise ProtocolError("the label holder asks about a split that this party's model does not have")
        masks = np.unpackbits(self.left[splits], axis=1, bitorder="little")
        left = [
            np.packbits(mask[self.codes[:, column]]) for mask, column in zip(masks, self.column[splits], strict=True)
        ]
        return lambda: np.array(left, np.uint8).reshape(sets.shape) & sets


class Remote:
    """What the holder has in place of another party's `Owner`."""

    def __init__(self, session: Session, party: str) -> None:
        self._session = session
        self._link = session.link
        self._party = party

    def order(self, do: str, kind: Kind = Kind.BRANCHES, **more: object) -> None:
        self._link.send(self._party, kind, ORDERS, {"do": do, **more})

    def start(self, key: PrivateKey, pairs: Pairs) -> None:
        message = self._link.recv(self._party, WIDTHS)
        self._key = key
        self._pairs = pairs
        self._shape = (message["widths"], message["numbers"])
        self.signs: np.ndarray = message["signs"]

    def shape(self) -> tuple[np.ndarray, int]:
        return self._shape

    def begin(self, sample: np.ndarray, ciphertexts: list[mpz]) -> None:
        self.order("begin", Kind.OVERLAP, sample=sample)
        ciphers.send_ciphertexts(self._link, self._party, GRADIENTS, self._key.public, ciphertexts)

    def histograms(self, trees: np.ndarray, sets: np.ndarray) -> Callable[[], np.ndarray]:
        self.order("sum", trees=trees, sets=sets)

        def answer() -> np.ndarray:
            counts = self._link.recv(self._party, COUNTS)["counts"]
            packing = self._pairs.packing(self._key.public)
            filled = np.flatnonzero(counts)
            packed = ciphers.receive_ciphertexts(self._link, self._party, SUMS, packing.key, packing.count(len(filled)))
            sums = packing.unpack(paillier.decrypt_all(self._key, packed, self._session.cores))[: len(filled)]
            found = np.zeros((3, len(counts)), np.int64)
            found[:2, filled] = self._pairs.part(sums)
            found[2] = counts
            return found.reshape(3, len(trees), -1).swapaxes(0, 1)

        return answer

    def add(self, column: np.ndarray, left: np.ndarray) -> None:
        self.order("add", Kind.UPDATE, column=column, left=left)

    def keep(self, count: int) -> None:
        self.order("keep", Kind.UPDATE, count=count)

    def goes_left(self, splits: np.ndarray, sets: np.ndarray) -> Callable[[], np.ndarray]:
        self.order("ask", splits=splits, sets=sets)
        return lambda: self._link.recv(self._party, BRANCHES)["sets"]


class Follower:
    """Answers a `Remote`."""

    def __init__(self, session: Session, owner: Owner) -> None:
        self._session = session
        self._link = session.link
        self._holder = session.holder
        self._owner = owner

    def start(self, pairs: Pairs) -> None:
        widths, numbers = self._owner.shape()
        self._link.send(
            self._holder, Kind.SCHEMA, WIDTHS, {"widths": widths, "numbers": numbers, "signs": self._owner.signs}
        )
        self._packing = pairs.packing(ciphers.receive_key(self._link, self._holder))

    def _sum(self, sample: np.ndarray, pairs: list[mpz], trees: np.ndarray, sets: np.ndarray) -> None:
        link = self._link
        owner = self._owner
        key = self._packing.key
        cores = self._session.cores
        nodes, rows = np.nonzero(unpacked(sets, len(sample)))
        cells = owner.codes[sample[rows]] + owner.bins.starts + nodes[:, None] * owner.bins.size
        counts = np.bincount(cells.ravel(), minlength=len(trees) * owner.bins.size)
        terms = [pairs[place] for place in (trees[nodes] * len(sample) + rows).tolist()]
        # Empty bins are left out, which the counts tell the holder.
        sums = paillier.histograms(key, terms, (np.cumsum(counts > 0) - 1)[cells], int(np.sum(counts > 0)), cores)
        packed = paillier.refresh_all(key, paillier.compress(self._packing, sums, cores), cores)
        link.send(self._holder, Kind.UPDATE, COUNTS, {"counts": counts.astype(np.int32)})
        ciphers.send_ciphertexts(link, self._holder, SUMS, key, packed, kind=Kind.UPDATE)

    def _branch(self, splits: np.ndarray, sets: np.ndarray) -> None:
        """The rows that go left are those of a child, about which the holder asks every other member."""
        left = self._owner.goes_left(splits, sets)()
        onward = [(Kind.BRANCHES, other) for other in self._session.others]
        self._link.send(self._holder, Kind.BRANCHES, BRANCHES, {"sets": left}, onward=onward)

    def follow(self) -> None:
        link = self._link
        owner = self._owner
        sample = np.zeros(0, int)
        pairs = list[mpz]()
        while (order := link.recv(self._holder, ORDERS))["do"] != "end":
            match order["do"]:
                case "begin":
                    sample = order["sample"]
                    pairs = ciphers.receive_ciphertexts(link, self._holder, GRADIENTS, self._packing.key)
                case "sum":
                    self._sum(sample, pairs, order["trees"], order["sets"])
                case "add":
                    owner.add(order["column"], order["left"])
                case "keep":
                    owner.keep(order["count"])
                case "ask":
                    self._branch(order["splits"], order["sets"])


Side = Owner | Remote


@dataclass
class Nodes:
    """Of any number of trees. A child comes after its parent."""

    output: np.ndarray
    child: np.ndarray
    """The left child, which the right one follows; 0 in a leaf."""
    owner: np.ndarray
    split: np.ndarray
    """Its number at its owner."""
    value: np.ndarray
    rows: np.ndarray
    """The training rows that reach it."""

    @classmethod
    def of_leaves(cls, output: np.ndarray) -> "Nodes":
        return cls(output, *np.zeros((3, len(output)), np.int64), *np.zeros((2, len(output))))

    def __add__(self, other: "Nodes") -> "Nodes":
        other = Nodes(**vars(other) | {"child": np.where(other.child, other.child + len(self.child), 0)})
        return Nodes(*map(np.append, vars(self).values(), vars(other).values()))

    @property
    def roots(self) -> np.ndarray:
        children = self.child[self.child > 0]
        return np.setdiff1d(np.arange(len(self.child)), [children, children + 1])


def going_left(sides: Sequence[Side], nodes: Nodes, asked: np.ndarray, sets: np.ndarray) -> np.ndarray:
    left = np.zeros_like(sets)
    step = max(1, BYTES_AT_ONCE // sets.shape[1])
    for start in range(0, len(asked), step):
        owners = nodes.owner[asked[start : start + step]]
        places = {owner: start + np.flatnonzero(owners == owner) for owner in np.unique(owners).tolist()}
        answers = [sides[owner].goes_left(nodes.split[asked[at]], sets[at]) for owner, at in places.items()]
        for at, answer in zip(places.values(), answers, strict=True):
            left[at] = answer()
    return left


def descend(sides: Sequence[Side], nodes: Nodes, reached: dict[int, np.ndarray]) -> bool:
    """Replace each node that has a split by its children, with their sets of rows. Says whether there was one."""
    asked = [node for node in reached if nodes.child[node]]
    if not asked:
        return False
    sets = np.stack([reached.pop(node) for node in asked])
    for child, rows, left in zip(
        nodes.child[asked].tolist(), sets, going_left(sides, nodes, np.array(asked), sets), strict=True
    ):
        reached |= {child: rows & left, child + 1: rows & ~left}
    return True
