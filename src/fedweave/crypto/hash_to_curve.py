"""RFC 9380's suites `curve25519_XMD:SHA-512_ELL2_RO_` and `_NU_`. Not constant-time.

Giving X25519 a plain hash would not do: half of all values lie on the curve's twist, and
blinding keeps that bit, which a peer could check against a guessed id.
"""

from hashlib import sha512

from gmpy2 import invert, legendre, mpz, powmod

P = mpz(2**255 - 19)
A = mpz(486662)
_ROOT_OF_MINUS_ONE = powmod(2, (P - 1) // 4, P)

Point = tuple[mpz, mpz]


def _hash_to_field(message: bytes, domain: bytes, count: int) -> list[mpz]:
    """One field element or two, from `expand_message_xmd` (sections 5.2 and 5.3.1)."""
    suffix = domain + bytes([len(domain)])
    seed = sha512(bytes(128) + message + (48 * count).to_bytes(2, "big") + b"\0" + suffix).digest()
    uniform = sha512(seed + b"\1" + suffix).digest()
    if count == 2:
        mixed = (int.from_bytes(seed, "big") ^ int.from_bytes(uniform, "big")).to_bytes(64, "big")
        uniform += sha512(mixed + b"\2" + suffix).digest()
    return [mpz.from_bytes(uniform[start : start + 48], "big") % P for start in range(0, 48 * count, 48)]


def _y_squared(x: mpz) -> mpz:
    return x * (x * (x + A) + 1) % P


def _elligator(u: mpz) -> tuple[mpz, bool]:
    """Elligator 2 with Z = 2 (section 6.7.1): x, and whether y is odd."""
    x = -A * invert(1 + 2 * u * u, P) % P
    return (x, True) if legendre(_y_squared(x), P) >= 0 else ((-x - A) % P, False)


def map_to_curve(u: mpz) -> Point:
    x, odd = _elligator(u)
    square = _y_squared(x)
    y = powmod(square, (P + 3) // 8, P)
    if y * y % P != square:
        y = y * _ROOT_OF_MINUS_ONE % P
    return x, y if y.is_odd() == odd else -y % P


def times_cofactor(x: mpz) -> bytes:
    """By three doublings in projective form. Gives the x-coordinate, as X25519 encodes it."""
    z = mpz(1)
    for _ in range(3):
        xx = x * x
        xz = x * z
        zz = z * z
        x = (xx - zz) ** 2 % P
        z = 4 * xz * (xx + A * xz + zz) % P
    return (x * invert(z, P) % P).to_bytes(32, "little")


def hash_to_curve(message: bytes, domain: bytes) -> bytes:
    """A uniform point of the prime-order group."""
    (x0, y0), (x1, y1) = map(map_to_curve, _hash_to_field(message, domain, 2))
    slope = (y1 - y0) * invert(x1 - x0, P) % P
    return times_cofactor((slope * slope - A - x0 - x1) % P)


def encode_to_curve(message: bytes, domain: bytes) -> bytes:
    """A point that is not quite uniform, and needs no square root. X25519's scalars clear the cofactor themselves.

    That is enough where only its multiple by a secret scalar is shown. The map can be inverted on half of the curve,
    so a reduction to DDH can make the hash yield points of its own choice, at two tries each.
    """
    return _elligator(*_hash_to_field(message, domain, 1))[0].to_bytes(32, "little")
