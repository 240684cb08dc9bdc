"""How real numbers become whole ones, and many whole numbers one plaintext."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import gmpy2
import numpy as np
from gmpy2 import mpz

from fedweave.crypto.paillier.keys import PublicKey
from fedweave.errors import RangeError


def fixed_point(values: np.ndarray, fraction_bits: int) -> np.ndarray:
    """`int64` multiples of 2^-`fraction_bits`. The scale is public, since one for each value would show its size."""
    scaled = np.rint(np.ldexp(np.asarray(values, np.float64), fraction_bits))
    if not (np.abs(scaled) < 2.0**62).all():
        raise RangeError("a value to be encrypted is too large, or not a finite number")
    return scaled.astype(np.int64)


@dataclass(frozen=True)
class Packing:
    """Many whole numbers within ±`limit` in one plaintext, each in a slot with room for a sum of `terms`.

    Packing is linear: any sum of multiples of packed plaintexts, negative ones too, holds that sum in each slot.
    For such a use, `limit` must bound the result. Only an overflow that leaves the limit can be noticed afterwards.
    """

    key: PublicKey
    limit: int
    terms: int = 1

    @property
    def slot_bits(self) -> int:
        return (2 * self.limit * self.terms).bit_length()

    @property
    def slots(self) -> int:
        slots = (self.key.bits - 1) // self.slot_bits
        if not slots:
            raise RangeError("a slot is wider than the Paillier key")
        return slots

    def count(self, values: int) -> int:
        """The plaintexts that this many values take."""
        return -(-values // self.slots)

    @cached_property
    def _ones(self) -> mpz:
        return gmpy2.pack([1] * self.slots, self.slot_bits)

    def pack(self, values: Sequence[int]) -> list[mpz]:
        """The last plaintext is padded with zeros."""
        if max(map(abs, values), default=0) > self.limit:
            raise RangeError("a value to be encrypted is too large for its slot, so a sum could overflow")
        slots = self.slots
        bits = self.slot_bits
        shift = self.limit * self._ones
        shifted = [value + self.limit for value in (*values, *[0] * (-len(values) % slots))]
        return [gmpy2.pack(shifted[start : start + slots], bits) - shift for start in range(0, len(shifted), slots)]

    def unpack(self, plaintexts: Iterable[int], added: int = 1) -> list[int]:
        """Every slot of sums of `added` packed plaintexts each, the padding included. They may be residues."""
        values = []
        shift = added * self.limit
        slots = self.slots
        for plaintext in plaintexts:
            found = gmpy2.unpack((plaintext + shift * self._ones) % self.key.n, self.slot_bits)
            if added > self.terms or len(found) > slots or max(found) > 2 * shift:
                raise RangeError("a decrypted sum has overflowed its slots")
            values += [int(value) - shift for value in (*found, *[0] * (slots - len(found)))]
        return values
