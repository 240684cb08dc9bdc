"""Key agreement between two roles, and the encrypted channel built on it."""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedweave.errors import ProtocolError


class KeyPair:
    """An X25519 key pair: a fresh one, or that of a `secret`."""

    def __init__(self, secret: bytes | None = None) -> None:
        self._private = X25519PrivateKey.generate() if secret is None else X25519PrivateKey.from_private_bytes(secret)
        self.secret = self._private.private_bytes_raw()
        self.public = self._private.public_key().public_bytes_raw()

    def multiply(self, point: bytes) -> bytes:
        """The secret scalar times a point. For a peer's public key, that is the shared secret."""
        try:
            return self._private.exchange(X25519PublicKey.from_public_bytes(point))
        except ValueError:
            raise ProtocolError("a peer sent a value that is not a usable curve point") from None


def labelled(*purpose: str | int) -> bytes:
    """Bytes that no other list of parts gives."""
    parts = [str(part).encode() for part in ("fedweave 1", *purpose)]
    return b"".join(len(part).to_bytes(4, "big") + part for part in parts)


def derive_key(secret: bytes, *purpose: str | int) -> bytes:
    """A 256-bit key that is independent of those for any other purpose."""
    return HKDF(SHA256(), length=32, salt=None, info=labelled(*purpose)).derive(secret)


class Channel:
    """AES-GCM from one role to another.

    The nonce is the message's number, so a message that is altered, replayed, reordered or sent
    back to its author does not open.
    """

    OVERHEAD = 16
    """Bytes that sealing adds."""

    def __init__(self, secret: bytes, sender: str, receiver: str) -> None:
        self._cipher = AESGCM(derive_key(secret, "channel", sender, receiver))
        self._sender = sender
        self._count = 0

    def _next_nonce(self) -> bytes:
        self._count += 1
        return self._count.to_bytes(12, "big")

    def seal(self, message: bytes) -> bytes:
        return self._cipher.encrypt(self._next_nonce(), message, None)

    def open(self, sealed: bytes) -> bytes:
        try:
            return self._cipher.decrypt(self._next_nonce(), sealed, None)
        except InvalidTag:
            raise ProtocolError(f"a message from {self._sender} was altered, repeated or misdirected") from None
