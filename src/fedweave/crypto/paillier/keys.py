"""Paillier encryption (1999), in the faster form of Damgård, Jurik and Nielsen (2010).

Whoever has the public key can add plaintexts by multiplying ciphertexts. Table look-ups during encryption
do not take constant time; decryption does.
"""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakValueDictionary

import gmpy2
import numpy as np
from gmpy2 import mpz

from fedweave.errors import ProtocolError, RangeError

LEAST_BITS = 2048
_KEPT_WINDOW = 8
"""Only its tables are kept between calls: up to 40 MB under a key of 2048 bits."""


def _random_exponents(count: int, bits: int) -> tuple[int, np.ndarray]:
    """A window, and `[windows, count]` digits of that width, the lowest first. A wider one pays for many values."""
    window = min(range(_KEPT_WINDOW, 16), key=lambda width: (count + (2**width if width > _KEPT_WINDOW else 0)) / width)
    digits = np.frombuffer(secrets.token_bytes(2 * count * -(-bits // window)), np.uint16)
    return window, (digits & 2**window - 1).reshape(-(-bits // window), count)


class _FixedBase:
    """Powers of one base, at one product for each digit of the exponent.

    All values take one digit before any takes the next, so that its table stays in the processor's cache.
    """

    def __init__(self, base: mpz, modulus: mpz) -> None:
        self._base = base % modulus
        self._modulus = modulus
        self._kept = list[list[mpz]]()

    def _tables(self, window: int, base: mpz, count: int) -> Iterator[list[mpz]]:
        for _ in range(count):
            table = [mpz(1)]
            for _ in range(2**window):
                table.append(table[-1] * base % self._modulus)
            base = table.pop()
            yield table

    def times_powers(self, factors: Sequence[mpz], window: int, digits: np.ndarray) -> list[mpz]:
        tables: Iterable[list[mpz]] = self._tables(window, self._base, len(digits))
        if window == _KEPT_WINDOW:
            kept = self._kept
            base = kept[-1][-1] * kept[-1][1] % self._modulus if kept else self._base
            kept = [*kept, *self._tables(window, base, len(digits) - len(kept))]
            self._kept = kept
            tables = kept[: len(digits)]
        modulus = self._modulus
        values = list(factors)
        for table, row in zip(tables, digits, strict=True):
            values = [value * table[digit] % modulus for value, digit in zip(values, row.tolist(), strict=True)]
        return values


_PUBLIC_POWERS = WeakValueDictionary[tuple[mpz, mpz], _FixedBase]()
"""In a local run every party has its own copy of every other's public key. The copies share their tables."""


class PublicKey:
    """`base` is an n-th power modulo n², whose random powers hide the plaintexts."""

    def __init__(self, n: int, base: int) -> None:
        self.n = mpz(n)
        self.base = mpz(base)
        self.square = mpz(n) ** 2
        self.bits = self.n.bit_length()
        if self.bits < LEAST_BITS:
            raise ProtocolError(f"a Paillier key of {self.bits} bits is refused; it needs {LEAST_BITS}")
        self.size = -(-2 * self.bits // 8)
        """Of a ciphertext, in bytes."""
        self._powers = _PUBLIC_POWERS.setdefault((self.n, self.base), _FixedBase(self.base, self.square))

    @property
    def numbers(self) -> tuple[mpz, ...]:
        """What builds this key again."""
        return self.n, self.base

    def in_clear(self, plaintext: int) -> mpz:
        """A ciphertext that hides nothing until it is refreshed. A negative plaintext stands as its residue."""
        if not -self.n < 2 * plaintext < 2 * self.n:
            raise RangeError("a value to be encrypted does not fit the Paillier key")
        return 1 + plaintext % self.n * self.n

    def signed(self, residue: int) -> mpz:
        """The upper half of the residues is negative."""
        value = residue % self.n
        return value - self.n if 2 * value > self.n else value

    def refresh_many(self, ciphertexts: Sequence[mpz]) -> list[mpz]:
        """The same plaintexts, in a form that cannot be traced to the ciphertexts they were computed from.

        The key's owner knows the factors, against which a short exponent is weak. This one is all but uniform.
        """
        return self._powers.times_powers(ciphertexts, *_random_exponents(len(ciphertexts), self.bits + 128))

    def encrypt_many(self, plaintexts: Sequence[int]) -> list[mpz]:
        clear = [self.in_clear(plaintext) for plaintext in plaintexts]
        return self._powers.times_powers(clear, *_random_exponents(len(clear), self.bits // 2))

    def encrypt(self, plaintext: int) -> mpz:
        return self.encrypt_many([plaintext])[0]

    def add(self, ciphertexts: Iterable[mpz]) -> mpz:
        total = mpz(1)
        for ciphertext in ciphertexts:
            total = total * ciphertext % self.square
        return total

    def times(self, ciphertext: mpz, factor: int) -> mpz:
        return gmpy2.powmod(ciphertext, factor, self.square)

    def to_array(self, ciphertexts: Sequence[mpz]) -> np.ndarray:
        data = b"".join(one.to_bytes(self.size, "little") for one in ciphertexts)
        return np.frombuffer(data, np.uint8).reshape(-1, self.size)

    def from_array(self, array: np.ndarray) -> list[mpz]:
        if isinstance(array, np.ndarray) and array.dtype == np.uint8 and array.shape[1:] == (self.size,):
            ciphertexts = [mpz.from_bytes(row.tobytes(), "little") for row in array]
            if all(0 < one < self.square for one in ciphertexts):
                return ciphertexts
        raise ProtocolError("a message holds something other than ciphertexts of the agreed Paillier key")


def _prime(bits: int) -> mpz:
    """Uniform among those that are 3 modulo 4. The two top bits make a product of two fill all its bits."""
    while not gmpy2.is_prime(candidate := mpz(secrets.randbits(bits) | 3 << bits - 2 | 3), 40):
        pass
    return candidate


class PrivateKey:
    """Works modulo p² and q² apart, which speeds up encryption as well as decryption."""

    def __init__(self, p: int, q: int, base: int) -> None:
        self.p = mpz(p)
        self.q = mpz(q)
        self.public = PublicKey(p * q, base)
        self._squares = self.p**2, self.q**2
        self._inverse = gmpy2.invert(self.q, self.p)
        self._square_inverse = gmpy2.invert(*self._squares[::-1])
        self._powers = [_FixedBase(self.public.base, square) for square in self._squares]

    @classmethod
    def generate(cls, bits: int = LEAST_BITS) -> "PrivateKey":
        p = _prime(bits // 2)
        q = _prime(bits // 2)
        while gmpy2.gcd(p - 1, q - 1) != 2:
            q = _prime(bits // 2)
        n = p * q
        return cls(p, q, gmpy2.powmod(-(mpz(secrets.randbelow(n)) ** 2) % n, n, n * n))

    @property
    def numbers(self) -> tuple[mpz, ...]:
        return self.p, self.q, self.public.base

    def encrypt_many(self, plaintexts: Sequence[int]) -> list[mpz]:
        clear = [self.public.in_clear(plaintext) for plaintext in plaintexts]
        exponents = _random_exponents(len(clear), self.public.bits // 2)
        pairs = zip(*(powers.times_powers(clear, *exponents) for powers in self._powers), strict=True)
        return [
            at_q + (at_p - at_q) * self._square_inverse % self._squares[0] * self._squares[1] for at_p, at_q in pairs
        ]

    def encrypt(self, plaintext: int) -> mpz:
        return self.encrypt_many([plaintext])[0]

    def decrypt(self, ciphertext: mpz) -> mpz:
        # Modulo p², c^(p-1) = 1 - m q p.
        at_p, at_q = (
            gmpy2.divm((1 - gmpy2.powmod_sec(ciphertext % square, prime - 1, square)) // prime, other, prime)
            for prime, other, square in zip((self.p, self.q), (self.q, self.p), self._squares, strict=True)
        )
        return at_q + (at_p - at_q) * self._inverse % self.p * self.q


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
