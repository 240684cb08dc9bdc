"""A site's long-lived signing key, and the fingerprint by which other owners recognise it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from fedweave.crypto.keys import labelled
from fedweave.errors import IdentityError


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
