"""RFC 9380's `curve25519_XMD:SHA-512_ELL2_RO_`. Not constant-time.

Giving X25519 a plain hash would not do: half of all values lie on the curve's twist, and
blinding keeps that bit, which a peer could check against a guessed id.
"""

from hashlib import sha512

from gmpy2 import invert, legendre, mpz, powmod

P = mpz(2**255 - 19)
A = mpz(486662)
_ROOT_OF_MINUS_ONE = powmod(2, (P - 1) // 4, P)

Point = tuple[mpz, mpz]


def _hash_to_field(message: bytes, domain: bytes) -> tuple[mpz, mpz]:
    """Two field elements from `expand_message_xmd` (sections 5.2 and 5.3.1)."""
    suffix = domain + bytes([len(domain)])
    seed = sha512(bytes(128) + message + (96).to_bytes(2, "big") + b"\0" + suffix).digest()
    first = sha512(seed + b"\1" + suffix).digest()
    mixed = (int.from_bytes(seed, "big") ^ int.from_bytes(first, "big")).to_bytes(64, "big")
    uniform = first + sha512(mixed + b"\2" + suffix).digest()
    return mpz.from_bytes(uniform[:48], "big") % P, mpz.from_bytes(uniform[48:96], "big") % P


def _y_squared(x: mpz) -> mpz:
    return x * (x * (x + A) + 1) % P


def map_to_curve(u: mpz) -> Point:
    """Elligator 2 with Z = 2 (section 6.7.1)."""
    x = -A * invert(1 + 2 * u * u, P) % P
    first_fits = legendre(_y_squared(x), P) >= 0
    if not first_fits:
        x = (-x - A) % P
    square = _y_squared(x)
    y = powmod(square, (P + 3) // 8, P)
    if y * y % P != square:
        y = y * _ROOT_OF_MINUS_ONE % P
    return x, y if y.is_odd() == first_fits else -y % P


def hash_to_curve(message: bytes, domain: bytes) -> bytes:
    """The x-coordinate of a uniform point of the prime-order group, as X25519 encodes it."""
    (x0, y0), (x1, y1) = map(map_to_curve, _hash_to_field(message, domain))
    slope = (y1 - y0) * invert(x1 - x0, P) % P
    x, z = (slope * slope - A - x0 - x1) % P, mpz(1)
    for _ in range(3):  # Times the cofactor 8, by doubling in projective form.
        x, z = (x * x - z * z) ** 2 % P, 4 * x * z * (x * x + A * x * z + z * z) % P
    return int(x * invert(z, P) % P).to_bytes(32, "little")
