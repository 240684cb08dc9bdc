"""The same operations for a single party, which has nobody to hide from. The baselines run on these."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from fedweave.comm.disclosure import Kind, kind_of_sum
from fedweave.comm.link import Link
from fedweave.mpc.base import Bilinear, Mpc, Shuffle, against, inverse
from fedweave.mpc.values import WORD, Bits, Masked, Shape, Shared, words
from fedweave.names import COORDINATOR


class InClear(Mpc):
    repeats = True

    def __init__(self, link: Link, parties: Sequence[str], everyone: Sequence[str]) -> None:
        super().__init__(link, parties, parties, everyone)
        self._rng = np.random.default_rng(0)

    def share(self, owner: str, shape: Shape, values: ArrayLike | None) -> Shared:
        return self.held(np.asarray(values) if self.holds else None, shape)

    def share_bits(self, owner: str, shape: Shape, values: np.ndarray | None) -> Bits:
        own = np.asarray(values, np.uint8)[None] if self.holds else np.zeros((0, *shape), np.uint8)
        return Bits(own, first=self.first)

    def secret_order(self, count: int) -> np.ndarray:
        return self._rng.permutation(count)

    def _open(self, x: Shared, to: Sequence[str], kind: Kind, topic: str) -> np.ndarray | None:
        if not self.holds:
            return self.link.recv(self.parties[0], topic)["values"] if COORDINATOR in to else None
        values = x.parts[0][0, ...].astype(np.int64)
        if COORDINATOR in to:
            self.link.send(COORDINATOR, kind_of_sum(self.parties, COORDINATOR, kind), topic, {"values": values})
        return values if self.name in to else None

    def mask(self, *arrays: Shared) -> list[Masked]:
        return [Masked(x.parts[0], x.parts[0][:0], first=self.first) for x in arrays]

    def product(self, x: Masked, y: Masked, how: Bilinear = np.multiply) -> Shared:
        return Shared(how(x.parts[0], y.parts[0]), first=self.first)

    def _rescale(self, x: Shared, bits: int, *, exact: bool) -> Shared:
        return Shared((x.parts[0].view(np.int64) >> bits).view(WORD), first=self.first)

    def below(self, x: Shared, thresholds: ArrayLike, width: int) -> Bits:
        differences = x.parts[0][:, None] - against(thresholds, x)
        return Bits(((differences << WORD(64 - width)).view(np.int64) < 0).view(np.uint8), first=self.first)

    def all_of(self, bits: Bits) -> Bits:
        return Bits(np.asarray(bits.parts[0].all(axis=1), np.uint8), first=self.first)

    def numbers(self, bits: Bits) -> Shared:
        return Shared(words(bits.parts[0]), first=self.first)

    def shuffle(self, owner: str, size: int, order: np.ndarray | None) -> Shuffle:
        return Shuffle(owner, size, rest=order if self.holds else None)

    def permute(self, arrays: Sequence[Shared], shuffles: Sequence[Shuffle], *, back: bool = False) -> list[Shared]:
        orders = (inverse(one.rest) if back and one.rest is not None else one.rest for one in shuffles)
        return [x if order is None else x[..., order] for x, order in zip(arrays, orders, strict=True)]
