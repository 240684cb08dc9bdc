"""The sparse graph along which many parties mask (Bell et al., 2020).

The parties sit on a circle in a random order, and each is joined to the nearest few on both sides. The masks of a
connected set of parties hide all but their sum. docs/strategies.md derives the number of neighbours.
"""

import hashlib
import math
from collections.abc import Collection, Iterable
from functools import cache

from fedweave.crypto.keys import labelled

SECURITY_BITS = 40
_FEWEST_LOST = 15


def most_lost(count: int) -> int:
    """The parties that may collude with the coordinator, or leave in mid-round, without cutting the graph."""
    return max(count // 3, _FEWEST_LOST)


@cache
def degree(count: int) -> int:
    """A cut takes two runs of `degree / 2` lost parties. This is the least that makes one unlikely enough."""
    for even in range(2, count - 1, 2):
        if math.comb(count, 2) * math.comb(most_lost(count), even) << SECURITY_BITS <= math.comb(count, even):
            return even
    return count - 1


def joint_seed(keys: Iterable[bytes]) -> bytes:
    """From every member's fresh public key, so that no one role picks the order."""
    return hashlib.sha256(labelled("circle") + b"".join(sorted(keys))).digest()


class Circle:
    def __init__(self, members: Collection[str], seed: bytes) -> None:
        self._order = sorted(members, key=lambda name: hashlib.sha256(seed + name.encode()).digest())
        self._degree = degree(len(members))

    @property
    def _is_complete(self) -> bool:
        return self._degree == len(self._order) - 1

    def neighbours(self, name: str) -> list[str]:
        place = self._order.index(name)
        others = self._order[place + 1 :] + self._order[:place]
        return others if self._is_complete else others[: self._degree // 2] + others[-(self._degree // 2) :]

    def connects(self, members: Collection[str]) -> bool:
        """Whether the graph among just these is connected. It is, unless two gaps are too wide to reach across."""
        places = [place for place, name in enumerate(self._order) if name in members]
        gaps = ((place - places[index - 1]) % len(self._order) for index, place in enumerate(places))
        return self._is_complete or sum(gap > self._degree // 2 for gap in gaps) < 2
