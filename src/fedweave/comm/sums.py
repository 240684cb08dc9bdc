"""Sums over all parties, of which the coordinator sees only the total.

Each party encodes its vector in fixed point and adds masks that cancel in the sum. Integer addition
is exact, so the total depends neither on the masks nor on the order in which the vectors arrive.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fedweave.comm.disclosure import Kind, Learner, kind_of_sum
from fedweave.comm.link import Link
from fedweave.crypto.masks import add_masks
from fedweave.crypto.rings import RING64, Ring
from fedweave.errors import ProtocolError
from fedweave.names import COORDINATOR


@dataclass(frozen=True)
class SecureSum:
    """One kind of sum. Every role builds the same description, and calls the methods of its side.

    Attributes:
        contributors: the parties whose vectors hold data. The rest are known to send zeros, so
            they hide nobody.
        shared: whether the parties get to see the total, or something from which it follows.
        kind: what the total tells, as long as it mixes several parties.
        others_add: whether the rest may add something after all, too little to count on for hiding.
        senders: the parties that send a vector, if not all do.
        on_term: called at the coordinator with each party's own vector, if it is not masked. Not for a wide ring.
    """

    tag: str
    contributors: Collection[str]
    ring: Ring = RING64
    masked: bool = True
    shared: bool = True
    kind: Kind = Kind.TOTALS
    others_add: bool = False
    senders: Sequence[str] | None = None
    on_term: Callable[[str, np.ndarray], None] | None = None

    def __post_init__(self) -> None:
        if self.senders is not None:  # A party that sends nothing hides nobody.
            object.__setattr__(self, "contributors", [one for one in self.contributors if one in self.senders])

    def _require_shared(self) -> None:
        if not self.shared:
            raise ProtocolError(f"the sum of {self.tag} has shared=False, so the parties may not be told it")

    def group(self, link: Link) -> Sequence[str]:
        return link.parties if self.senders is None else self.senders

    def kind_for(self, receiver: str) -> Kind:
        if self.others_add and self.kind is Kind.TOTALS and set(self.contributors) == {receiver}:
            return Kind.UPDATE  # What remains may be the part of just one of the rest.
        return kind_of_sum(self.contributors, receiver, self.kind)

    def _has_data(self, party: str) -> bool:
        return self.others_add or party in self.contributors

    def learners(self, link: Link) -> set[Learner]:
        """Who learns what of this party's vector, once the sum is opened."""
        if not self._has_data(link.name):
            return set()
        viewers = [COORDINATOR, *(peer for peer in link.peers if self.shared or peer in link.hosts)]
        contributors = {*self.contributors, link.name}
        learners = {(kind_of_sum(contributors, viewer, self.kind), viewer) for viewer in viewers}
        return learners if self.masked else learners | {(Kind.UPDATE, COORDINATOR)}

    def encode(self, link: Link, values: np.ndarray) -> np.ndarray:
        """Raises `RangeError` if the values do not fit."""
        encoded = self.ring.encode(values, len(link.parties))
        if not self._has_data(link.name) and np.any(values):
            raise ProtocolError(f"{link.name} has data for {self.tag}, but is not listed as a contributor")
        return encoded

    def contribute(self, link: Link, values: np.ndarray) -> None:
        """Party: send a vector. Raises `RangeError`, before anything is sent, if it does not fit."""
        encoded = self.encode(link, values)
        peers = link.mask_neighbours(self.group(link))
        for peer in peers if self.masked else ():
            secret, number = link.next_mask(peer)
            add_masks(encoded, self.ring, link.name, {peer: secret}, number)
        in_clear = self._has_data(link.name) and not (self.masked and peers)
        kind = Kind.UPDATE if in_clear else Kind.SEALED
        link.send(COORDINATOR, kind, self.tag, {"vector": encoded}, onward=self.learners(link))

    def total(self, link: Link, values: np.ndarray) -> np.ndarray:
        """Party: contribute, and wait for the total that the coordinator's `share` sends back."""
        self._require_shared()
        self.contribute(link, values)
        return link.recv(COORDINATOR, self.tag)["total"].reshape(values.shape).copy()

    def add_up(self, vectors: Iterable[tuple[str, np.ndarray]]) -> np.ndarray:
        """Coordinator: the sum, still encoded, of vectors by party."""
        first = None
        total = np.zeros(0, np.uint64)
        for party, vector in vectors:
            if not (isinstance(vector, np.ndarray) and vector.dtype == np.uint64 and vector.ndim == 1):
                raise ProtocolError(f"{party} sent {self.tag} that are not a fixed-point vector")
            if self.on_term and not self.masked:
                self.on_term(party, self.ring.decode(vector, 1, 1))
            if first is None:
                first = party
                total = vector.copy()
            elif vector.shape != total.shape:
                raise ProtocolError(f"{party} and {first} sent {self.tag} of different sizes")
            else:
                self.ring.add(total, vector)
        return total

    def collect(self, link: Link) -> np.ndarray:
        """Coordinator: the flat total."""
        total = self.add_up((party, link.recv(party, self.tag)["vector"]) for party in self.group(link))
        return self.ring.decode(total, len(link.parties), len(self.group(link)))

    def share(self, link: Link) -> np.ndarray:
        """Coordinator: collect, and tell every party the total."""
        self._require_shared()
        total = self.collect(link)
        for party in link.parties:
            link.send(party, self.kind_for(party), self.tag, {"total": total})
        return total
