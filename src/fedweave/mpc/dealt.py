"""Shares among two or more computing parties, with the coordinator as dealer.

The dealer knows every mask and relays every message, so a masked value goes only to other parties, under the keys
that they have agreed. The seeds that share an input come from those keys too, and never from the dealer.
"""

import math
import os
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from fedweave.comm.disclosure import Kind, hosted_dealer
from fedweave.comm.link import Link
from fedweave.crypto.keys import derive_key
from fedweave.crypto.masks import Stream
from fedweave.errors import ProtocolError, RefusalError
from fedweave.mpc import shuffles as oblivious
from fedweave.mpc.base import LARGEST_BITS, Bilinear, Mpc, Shuffle, against
from fedweave.mpc.gates import DIGIT, Gates, packed, unpacked
from fedweave.mpc.supply import Supply
from fedweave.mpc.values import WORD, Bits, Masked, Shape, Shared, words
from fedweave.names import COORDINATOR

MASKED = "masked values"
INPUTS = "shares of inputs"


def _narrowest(bits: int) -> type:
    return next(dtype for dtype in (np.uint8, np.uint16, np.uint32, WORD) if 8 * np.dtype(dtype).itemsize >= bits)


class OnShares(Mpc):
    def __init__(self, link: Link, parties: Sequence[str], computing: Sequence[str]) -> None:
        if link.hosts or link.stand_in:
            raise RefusalError(hosted_dealer(link.hosts or ["the parties"]))
        if len(set(computing)) < 2 or not set(computing) <= set(parties) <= set(link.parties):
            raise ProtocolError("shares need two or more of the parties to hold them")
        super().__init__(link, parties, computing, [*parties, COORDINATOR])
        self._others = [party for party in computing if party != link.name]
        self._supply = Supply(link, parties, computing)
        self._gates = Gates(self._supply, self._reveal_bits, first=self.first)
        peers = [] if self._supply.deals else [party for party in parties if party != link.name]
        agreed = {peer: link.next_mask(peer) for peer in peers}
        self._pairs = {peer: Stream(derive_key(secret, "inputs", number)) for peer, (secret, number) in agreed.items()}

    def close(self) -> None:
        self._supply.close()

    def flush(self) -> None:
        self._supply.flush()

    def secret_order(self, count: int) -> np.ndarray:
        return np.argsort(Stream(os.urandom(32)).draw((count,)))

    def pace(self) -> None:
        self._supply.pace()

    def _shared(self, part: np.ndarray) -> Shared:
        return Shared(part, first=self.first)

    def _reveal(self, parts: Sequence[np.ndarray], join: np.ufunc = np.add) -> list[np.ndarray]:
        """Among the computing parties. Each part must be under a mask that was dealt for it alone."""
        if not self.holds:
            return list(parts)
        payload = {str(place): part.ravel().view(np.uint8) for place, part in enumerate(parts)}
        sizes = [part.nbytes for part in parts]
        self.link.send_each(self._others, Kind.SEALED, MASKED, payload)
        for party in self._others:
            theirs = self.link.recv(party, MASKED).values()
            if [one.nbytes for one in theirs] != sizes:
                raise ProtocolError(f"{party} is at another step than {self.name}")
            for total, other in zip(parts, theirs, strict=True):
                join(total, np.ndarray(total.shape, total.dtype, other), out=total)
        return list(parts)

    def _reveal_bits(self, octets: np.ndarray) -> np.ndarray:
        return self._reveal([octets], np.bitwise_xor)[0]

    def _part(self, owner: str, shape: Shape, values: np.ndarray | None, dtype: type, take: np.ufunc) -> np.ndarray:
        keeper = owner if owner in self.computing else self.computing[-1]
        if self.name == owner:
            assert values is not None
            rest = values.reshape(1, *shape)
            for party in (party for party in self.computing if party != keeper):
                rest = take(rest, self._pairs[party].draw((1, *shape), dtype))
            if self.holds:
                return rest
            self.link.send(keeper, Kind.SEALED, INPUTS, {"share": rest})
        elif self.name == keeper:
            return self.link.recv(owner, INPUTS)["share"].reshape(1, *shape)
        elif self.holds:
            return self._pairs[owner].draw((1, *shape), dtype)
        return np.zeros((0, *shape), dtype)

    def share(self, owner: str, shape: Shape, values: ArrayLike | None) -> Shared:
        own = words(values) if self.name == owner and values is not None else None
        return self._shared(self._part(owner, shape, own, WORD, np.subtract))

    def share_bits(self, owner: str, shape: Shape, values: np.ndarray | None) -> Bits:
        own = np.packbits(values) if self.name == owner and values is not None else None
        octets = self._part(owner, (-(-math.prod(shape) // 8),), own, np.uint8, np.bitwise_xor)
        return Bits(unpacked(octets, shape), first=self.first)

    def _open(self, x: Shared, to: Sequence[str], kind: Kind, topic: str) -> np.ndarray | None:
        share = x.parts[0]
        receivers = [role for role in to if role != self.name]
        if self.holds:
            # The dealer could tell much from shares as they are, so they are made anew without it.
            for pair in (pair for pair in combinations(self.computing, 2) if self.name in pair):
                if self.name == pair[0]:
                    share = share + self._pairs[pair[1]].draw(share.shape)
                else:
                    share = share - self._pairs[pair[0]].draw(share.shape)
            self.link.send_each(receivers, kind, topic, {"share": share})
        elif receivers and not self._supply.deals:
            self.link.disclose([(kind, role) for role in receivers], topic, 8 * math.prod(x.shape))
        if self.name not in to:
            return None
        self._supply.flush()
        shares = [*share, *(self.link.recv(party, topic)["share"][0] for party in self._others)]
        return np.asarray(np.sum(shares, axis=0, dtype=WORD)).astype(np.int64)

    def mask(self, *arrays: Shared) -> list[Masked]:
        if not arrays:
            return []
        masks = [self._supply.random(x.shape) for x in arrays]
        opened = self._reveal([x.parts[0] - mask[: int(self.holds)] for x, mask in zip(arrays, masks, strict=True)])
        return [Masked(*pair, first=self.first) for pair in zip(opened, masks, strict=True)]

    def product(self, x: Masked, y: Masked, how: Bilinear = np.multiply) -> Shared:
        if len(x.shape) != len(y.shape) and how is np.multiply:
            raise TypeError(f"{x.shape} does not go with {y.shape}")
        if not self.holds:
            of_masks = how(x.parts[1], y.parts[1])
            return self._shared(self._supply.deal(of_masks, of_masks.shape[1:]))
        if math.prod(x.shape) < math.prod(y.shape):
            own = how(x.shared.parts[0], y.parts[0]) + how(x.parts[0], y.parts[1])
        else:
            own = how(x.parts[0], y.shared.parts[0]) + how(x.parts[1], y.parts[0])
        own += self._supply.deal(None, own.shape[1:])
        return self._shared(own)

    def _rescale(self, x: Shared, bits: int, *, exact: bool) -> Shared:
        supply = self._supply
        shift = WORD(bits)
        mask = supply.random(x.shape)
        high = supply.deal(mask >> shift if supply.deals else None, x.shape)
        top = supply.deal(mask >> WORD(63) if supply.deals else None, x.shape)
        (opened,) = self._reveal([(x + 2**LARGEST_BITS).parts[0] + mask[: int(self.holds)]])
        # x + 2^62 has no top bit. So the sum wrapped just if the mask has that bit and the opened value lacks it.
        wrapped = (~opened >> WORD(63) << WORD(63) >> WORD(bits - 1)) * top if bits else np.zeros_like(top)
        share = wrapped - high
        if self.first:
            share += (opened >> shift) - WORD(2 ** (LARGEST_BITS - bits))
        if not (exact and bits):
            return self._shared(share)
        spare = WORD(-bits % DIGIT)
        borrow = self._gates.borrow(opened[:, None] << spare, mask << spare, -(-bits // DIGIT), signed=False)
        return self._shared(share) - self.numbers(borrow[0])

    def below(self, x: Shared, thresholds: ArrayLike, width: int) -> Bits:
        spare = WORD(-width % DIGIT)
        digits = -(-width // DIGIT)
        mask = self._supply.random(x.shape)
        masked = (x.parts[0] << spare) + mask[: int(self.holds)]
        (opened,) = self._reveal([masked.astype(_narrowest(digits * DIGIT))])
        public = opened[:, None] - (against(thresholds, x) << spare)
        return self._gates.borrow(public, mask, digits, signed=True)

    def all_of(self, bits: Bits) -> Bits:
        return self._gates.all_of(bits)

    def numbers(self, bits: Bits) -> Shared:
        supply = self._supply
        own = packed(bits.parts[0], 1)
        mask = supply.random(own.shape[1:], np.uint8)
        share = supply.deal(words(unpacked(mask, bits.shape)) if supply.deals else None, bits.shape)
        if not self.holds:
            return self._shared(share)
        flipped = unpacked(self._reveal_bits(own ^ mask), bits.shape).view(np.int8)
        share = share.view(np.int64) * (1 - 2 * flipped)
        if self.first:
            share += flipped
        return self._shared(share.view(WORD))

    def shuffle(self, owner: str, size: int, order: np.ndarray | None) -> Shuffle:
        return oblivious.agree(self, self._supply, owner, size, order)

    def permute(self, arrays: Sequence[Shared], shuffles: Sequence[Shuffle], *, back: bool = False) -> list[Shared]:
        return oblivious.permute(self, self._supply, arrays, shuffles, back=back)
