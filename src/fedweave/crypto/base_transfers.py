"""Random oblivious transfers from X25519, among parties that follow the protocol.

For each transfer the chooser shows two public keys. It has the secret of one, and the other is a hash to the curve,
whose secret nobody has. The sender agrees a seed with both, and cannot tell which of them the chooser can derive.
"""

import os

import numpy as np

from fedweave.crypto.hash_to_curve import hash_to_curve
from fedweave.crypto.keys import KeyPair, derive_key

_DOMAIN = b"FEDWEAVE-OT-V01-CS01-with-curve25519_XMD:SHA-512_ELL2_RO_"


def _seed(secret: bytes, sender: bytes, point: bytes, number: int) -> bytes:
    return derive_key(secret, "oblivious transfer", sender.hex(), point.hex(), number)


class Chooser:
    """`choices` are secret bits. `points` are `uint8 [transfers, 2, 32]`, for the sender."""

    def __init__(self, choices: np.ndarray) -> None:
        self._keys = [KeyPair() for _ in choices]
        pairs = [key.public + hash_to_curve(os.urandom(32), _DOMAIN) for key in self._keys]
        points = np.frombuffer(b"".join(pairs), np.uint8).reshape(-1, 2, 32)
        self.points = np.where(choices[:, None, None], points[:, ::-1], points)

    def seeds(self, sender: bytes) -> list[bytes]:
        """The chosen one of each pair, given the sender's public key."""
        return [_seed(key.multiply(sender), sender, key.public, number) for number, key in enumerate(self._keys)]


def both_seeds(key: KeyPair, points: np.ndarray) -> tuple[list[bytes], list[bytes]]:
    """The sender's seeds for the choices 0, and for the choices 1. `key` is used once."""

    def seeds(choice: int) -> list[bytes]:
        shown = (point.tobytes() for point in points[:, choice])
        return [_seed(key.multiply(point), key.public, point, number) for number, point in enumerate(shown)]

    return seeds(0), seeds(1)
