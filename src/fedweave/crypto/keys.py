"""A role's keys: key agreement, the encrypted channel built on it, and a site's long-lived signing key."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature, InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedweave.errors import IdentityError, ProtocolError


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


class Envelopes:
    """AES-GCM from one role to another, for messages of which some may never arrive. Each has a random nonce."""

    _NONCE = 12

    def __init__(self, secret: bytes, sender: str, receiver: str) -> None:
        self._cipher = AESGCM(derive_key(secret, "envelopes", sender, receiver))
        self._sender = sender

    def seal(self, message: bytes, cover: bytes) -> bytes:
        """It opens only with the same `cover`, for which the sender thus vouches."""
        nonce = os.urandom(self._NONCE)
        return nonce + self._cipher.encrypt(nonce, message, cover)

    def open(self, sealed: bytes, cover: bytes) -> bytes:
        try:
            return self._cipher.decrypt(sealed[: self._NONCE], sealed[self._NONCE :], cover)
        except (InvalidTag, ValueError):
            raise IdentityError(
                f"a key in the name of {self._sender} was not sent by it for this round; it is refused"
            ) from None


def fingerprint(public: bytes) -> str:
    """160 bits of the key's SHA-256, in groups that can be read aloud."""
    return hashlib.sha256(public).digest()[:20].hex("-", 2)


class Identity:
    """An Ed25519 key pair: a new one, or one from `to_pem`."""

    def __init__(self, pem: bytes | None = None) -> None:
        try:
            key = Ed25519PrivateKey.generate() if pem is None else serialization.load_pem_private_key(pem, None)
        except (TypeError, UnsupportedAlgorithm) as error:
            raise ValueError(error) from None
        if not isinstance(key, Ed25519PrivateKey):
            raise ValueError("not an Ed25519 key")
        self.sign = key.sign
        self.public = key.public_key().public_bytes_raw()
        self.fingerprint = fingerprint(self.public)
        self._key = key

    def to_pem(self) -> bytes:
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        return self._key.private_bytes(*form)


@dataclass(frozen=True)
class Trust:
    """Who a party is, and whom it believes, in one session."""

    identity: Identity
    fingerprints: Mapping[str, str]
    """By party, as the owners compared them."""
    session: str
    """Is signed along with every key, so parties that were shown different jobs refuse each other."""

    def vouch(self, key: bytes, *purpose: str) -> dict[str, str]:
        """A short-lived public key, signed, in a form that JSON can hold."""
        signature = self.identity.sign(labelled(self.session, key.hex(), *purpose))
        return {"key": key.hex(), "identity": self.identity.public.hex(), "signature": signature.hex()}

    def accept(self, party: str, vouched: Mapping[str, str], *purpose: str) -> bytes:
        """The key, if that party signed it for this session and purpose."""
        try:
            key, identity, signature = (bytes.fromhex(vouched[part]) for part in ("key", "identity", "signature"))
            if fingerprint(identity) != self.fingerprints.get(party):
                raise IdentityError(
                    f"a key in the name of {party} is signed by {fingerprint(identity)}, which is not the fingerprint "
                    f"on record; compare fingerprints with the owner of {party} before trying again"
                )
            Ed25519PublicKey.from_public_bytes(identity).verify(signature, labelled(self.session, key.hex(), *purpose))
        except (InvalidSignature, KeyError, TypeError, ValueError):
            raise IdentityError(
                f"a key in the name of {party} was not signed by it for this job; it is refused"
            ) from None
        return key
