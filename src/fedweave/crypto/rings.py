"""Fixed-point numbers in rings where adding a uniform mask hides a value completely."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fedweave.errors import RangeError


class Ring(Protocol):
    """Encoded vectors are `uint64` arrays."""

    def encode(self, values: np.ndarray, terms: int) -> np.ndarray:
        """Encode one of `terms` vectors to be summed. Raises `RangeError` if the sum could overflow."""

    def decode(self, total: np.ndarray, terms: int, added: int) -> np.ndarray:
        """The sum of `added` of those vectors, as flat `float64`. Each is off by half a last bit at most."""

    def add(self, total: np.ndarray, other: np.ndarray, sign: int = 1) -> None:
        """Add or subtract in place."""


def _checked(values: np.ndarray, limit: float) -> np.ndarray:
    """A flat `float64` copy. The message names no value, since it may be shown to others."""
    values = np.ravel(values)
    largest = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    if not np.isfinite(largest):
        raise RangeError("a value to be summed is not a finite number")
    if largest >= limit:
        raise RangeError(f"a value to be summed is beyond ±{limit:.3g}, so the sum could overflow")
    return values.astype(np.float64)


@dataclass(frozen=True)
class Ring64:
    """Integers modulo 2^64, in two's complement. One bit is kept spare for rounding."""

    fraction_bits: int = 40

    def encode(self, values: np.ndarray, terms: int) -> np.ndarray:
        scaled = _checked(values, 2.0 ** (62 - self.fraction_bits) / terms)
        scaled *= 2.0**self.fraction_bits
        return np.rint(scaled, out=scaled).astype(np.int64).view(np.uint64)

    def decode(self, total: np.ndarray, terms: int, added: int) -> np.ndarray:
        return total.view(np.int64) * 2.0**-self.fraction_bits

    def add(self, total: np.ndarray, other: np.ndarray, sign: int = 1) -> None:
        (np.add if sign > 0 else np.subtract)(total, other, out=total)


@dataclass(frozen=True)
class WideRing:
    """For statistics, whose size nobody knows in advance: 1e-48 to 1e67 by default.

    A vector is one long integer, with a slot of `words` 64-bit words for each value. Values are
    shifted to be positive and small enough that the true sum carries into no other slot.
    """

    words: int = 6
    fraction_bits: int = 160

    def _shift(self, terms: int) -> int:
        return 2 ** (64 * self.words - 1) // terms

    def encode(self, values: np.ndarray, terms: int) -> np.ndarray:
        shift = self._shift(terms)
        scaled = _checked(values, shift / 2 ** (self.fraction_bits + 1)) * 2.0**self.fraction_bits
        slots = ((round(value) + shift).to_bytes(8 * self.words, "little") for value in scaled.tolist())
        return np.frombuffer(bytearray().join(slots), "<u8")

    def decode(self, total: np.ndarray, terms: int, added: int) -> np.ndarray:
        shift = added * self._shift(terms)
        scale = 2**self.fraction_bits
        slots = total.reshape(-1, self.words)
        return np.array([(int.from_bytes(slot.tobytes(), "little") - shift) / scale for slot in slots])

    def add(self, total: np.ndarray, other: np.ndarray, sign: int = 1) -> None:
        result = int.from_bytes(total.tobytes(), "little") + sign * int.from_bytes(other.tobytes(), "little")
        result &= (1 << 8 * total.nbytes) - 1
        total[:] = np.frombuffer(result.to_bytes(total.nbytes, "little"), "<u8")


@dataclass(frozen=True)
class PackedRing:
    """For whole numbers whose sums stay within ±`largest`. Each word holds several, as its digits.

    A mask covers the whole word, and no digit of the true sum carries into the next.
    """

    largest: int

    @property
    def _powers(self) -> np.ndarray:
        base = 2 * self.largest + 1
        return np.array([base**place for place in range(64) if base ** (place + 1) <= 2**64], np.uint64)

    def encode(self, values: np.ndarray, terms: int) -> np.ndarray:
        """The parties must divide `largest` among themselves, and each keep within its part."""
        digits = _checked(values, self.largest + 0.5).astype(np.int64).view(np.uint64)
        powers = self._powers
        return np.pad(digits, (0, -len(digits) % len(powers))).reshape(-1, len(powers)) @ powers

    def decode(self, total: np.ndarray, terms: int, added: int) -> np.ndarray:
        """With the zeros that fill the last word."""
        powers = self._powers
        shifted = total + np.uint64(self.largest * int(powers.sum()))
        return (shifted[:, None] // powers % np.uint64(2 * self.largest + 1)).ravel() - float(self.largest)

    def add(self, total: np.ndarray, other: np.ndarray, sign: int = 1) -> None:
        RING64.add(total, other, sign)


RING64 = Ring64()
WIDE = WideRing()
