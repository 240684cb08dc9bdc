"""The organiser's signed list of revoked members and keys. Each kit keeps the fullest one that it has seen.

A list only ever grows, and carries the root's signature. So anyone may pass it on, and an old one undoes nothing.
"""

import json
from contextlib import suppress
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.x509.oid import NameOID

from fedweave.engines.flare.kit import ROOT, Document, Kit, Name, fingerprint, read_certificate, site_name
from fedweave.errors import InputError

REVOKED = "revoked.json"


class Revocations(Document):
    parties: tuple[Name, ...] = ()
    """Those that are members no more, whatever their key."""
    keys: dict[str, Name] = {}
    """By fingerprint, each with its member. A renewed certificate has the same key, and so falls with it."""
    signature: str = ""

    def __len__(self) -> int:
        return len(self.parties) + len(self.keys)

    def _content(self) -> bytes:
        return json.dumps(["fedweave revocations", self.format, self.parties, self.keys]).encode()

    def signed(self, root_key: rsa.RSAPrivateKey) -> "Revocations":
        signature = root_key.sign(self._content(), padding.PKCS1v15(), hashes.SHA256())
        return self.model_copy(update={"signature": signature.hex()})

    @classmethod
    def checked(cls, content: bytes, folder: Path, source: str) -> "Revocations":
        """Raises `InputError` unless it is empty, or signed under the root certificate in this folder."""
        root = read_certificate(folder / ROOT).public_key()
        assert isinstance(root, rsa.RSAPublicKey)
        try:
            found = cls.model_validate_json(content)
            if found:
                root.verify(bytes.fromhex(found.signature), found._content(), padding.PKCS1v15(), hashes.SHA256())
        except (ValueError, InvalidSignature):
            raise InputError(
                f"{source}: is not a list of revocations that this federation's organiser signed; ask for it again"
            ) from None
        return found

    def covers(self, other: "Revocations") -> bool:
        return set(other.parties) <= set(self.parties) and other.keys.keys() <= self.keys.keys()

    def bars(self, certificate: x509.Certificate) -> bool:
        names = {name.value for name in certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)}
        return fingerprint(certificate.public_key()) in self.keys or not names.isdisjoint(map(site_name, self.parties))

    def members_since(self, earlier: "Revocations") -> set[str]:
        """Those who are members no more, and those who have lost a key since then."""
        return {*self.parties, *(member for key, member in self.keys.items() if key not in earlier.keys)}


def load_revocations(folder: Path) -> Revocations:
    """Those in a kit, or in the organiser's folder."""
    path = folder / REVOKED
    return Revocations.checked(path.read_bytes(), folder, str(path)) if path.exists() else Revocations()


def keep_revocations(folder: Path, found: Revocations) -> Revocations:
    """Store a checked list if it adds to the folder's. Returns the one that holds there now."""
    known = load_revocations(folder)
    if len(found) == len(known) or not found.covers(known):
        return known
    from fedweave.store.folder import write_text  # Slow to load, and most processes never come here.

    write_text(folder / REVOKED, found.model_dump_json(indent=2) + "\n")
    return found


def refuse_revoked(kit: Kit, revocations: Revocations) -> None:
    if kit.member in revocations.parties:
        raise InputError(f"{kit.folder}: the organiser has revoked {kit.member}, which is a member no more")
    if revocations.bars(kit.certificate):
        raise InputError(
            f"{kit.folder}: the organiser has revoked this certificate of {kit.member}; ask the organiser for a new one"
        )


class RevocationWatch:
    """Follows a kit's list while a process runs. A file that turns bad or goes away takes nothing back."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._seen: tuple[int, int] | None = None
        self._known = load_revocations(folder)

    def current(self) -> Revocations:
        with suppress(OSError, InputError):
            status = (self.folder / REVOKED).stat()
            if self._seen != (status.st_mtime_ns, status.st_size):
                self._seen = status.st_mtime_ns, status.st_size
                found = load_revocations(self.folder)
                self._known = found if found.covers(self._known) else self._known
        return self._known
