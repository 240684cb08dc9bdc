"""A member's kit: who it is, where the server is, and its TLS credentials.

A kit holds no path and none of FLARE's files, which are written afresh at each start. So it can be moved.
"""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fedweave.errors import InputError
from fedweave.names import COORDINATOR

SUBMITTER = "submitter"
AUTHORITY = "authority"
"""The organiser's folder beside the kits. It holds the key that signs them."""

DESCRIPTION = "kit.json"
KEY = "tls.key"
CERTIFICATE = "tls.crt"
ADMIN_CERTIFICATE = "admin.crt"
ROOT = "root.crt"
REQUEST = "request.pem"

KitRole = Literal["coordinator", "party", "submitter"]

_NAME = "[A-Za-z0-9][A-Za-z0-9_-]{0,57}"
_HOST = "[A-Za-z0-9]([A-Za-z0-9.-]{0,251}[A-Za-z0-9])?"
_SITE_PREFIX = "party-"

Name = Annotated[str, Field(pattern=f"^{_NAME}$")]


def name_problems(parties: Iterable[str]) -> list[str]:
    """Why these cannot be the parties of a federation, if so."""
    problems = []
    seen = set()
    for party in parties:
        if not re.fullmatch(_NAME, party):
            problems.append(
                f"the party name {party!r} cannot be used across machines; "
                "use 1 to 58 of A-Z, a-z, 0-9, '_' and '-', starting with a letter or digit"
            )
        elif party.casefold() in (COORDINATOR, SUBMITTER, AUTHORITY):
            problems.append(f"the party name {party!r} is reserved; rename the party")
        elif party.casefold() in seen:
            problems.append(f"the party name {party!r} repeats another, or differs from it only in case; rename one")
        seen.add(party.casefold())
    return problems


def site_name(party: str) -> str:
    """FLARE's name for a party. Without the prefix it would misread names such as "server", "true" or "7"."""
    return _SITE_PREFIX + party


def party_name(site: str) -> str:
    return site.removeprefix(_SITE_PREFIX)


def admin_name(member: str) -> str:
    """FLARE wants those who submit jobs to be named like an email address."""
    return f"{member}@fedweave.invalid"


class Document(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1

    def write(self, path: Path) -> None:
        path.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")


D = TypeVar("D", bound=Document)


def read_document(kind: type[D], path: Path, what: str) -> D:
    try:
        return kind.model_validate_json(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; expected {what}") from None
    except ValidationError:
        raise InputError(f"{path}: is not {what} that this fedweave can read") from None


class Federation(Document):
    """What all kits of one federation say. The parties are those admitted when the kit was issued."""

    name: Name
    host: str = Field(pattern=f"^{_HOST}$")
    port: int = Field(ge=1, le=65535)
    parties: tuple[Name, ...]

    @staticmethod
    def problems(name: str, host: str, port: int) -> list[str]:
        checks = [
            (re.fullmatch(_NAME, name), f"the federation's name {name!r} must be 1 to 58 of A-Z, a-z, 0-9, '_', '-'"),
            (re.fullmatch(_HOST, host), f"the host {host!r} must be a host name or an IPv4 address, without a port"),
            (1 <= port <= 65535, f"the port must be from 1 to 65535, not {port}"),
        ]
        return [problem for passed, problem in checks if not passed]


class Description(Document):
    federation: Federation
    role: KitRole
    member: Name


def fingerprint(key: CertificatePublicKeyTypes) -> str:
    """A short digest for two people to compare."""
    encoded = key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(encoded).digest()[:16].hex("-", 2)


def read_certificate(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except (OSError, ValueError):
        raise InputError(f"{path}: is missing or damaged; ask the organiser for it again") from None


@dataclass(frozen=True)
class Kit:
    folder: Path
    federation: Federation
    role: KitRole
    member: str
    """A party's name, `COORDINATOR` or `SUBMITTER`."""

    @property
    def certificate(self) -> x509.Certificate:
        return read_certificate(self.folder / CERTIFICATE)

    @property
    def expires(self) -> datetime:
        return self.certificate.not_valid_after_utc

    @property
    def root_fingerprint(self) -> str:
        """The same in every kit of one federation."""
        return fingerprint(read_certificate(self.folder / ROOT).public_key())

    def require(self, *roles: KitRole) -> None:
        """Raise `InputError` unless this is a whole, unexpired kit of one of these roles."""
        if self.role not in roles:
            raise InputError(f"{self.folder}: is a {self.role}'s kit; this needs the kit of a {' or a '.join(roles)}")
        if not (self.folder / KEY).is_file():
            raise InputError(f"{self.folder / KEY}: is missing; a kit needs the private key that it was issued for")
        read_certificate(self.folder / ROOT)
        if self.expires < datetime.now(UTC):
            raise InputError(
                f"{self.folder}: the certificate expired on {self.expires:%Y-%m-%d}; ask the organiser to renew it"
            )


def load_kit(folder: Path) -> Kit:
    if (folder / REQUEST).exists() and not (folder / DESCRIPTION).exists():
        raise InputError(
            f"{folder}: waits for the organiser's grant; complete it with `fedweave federation kit accept`"
        )
    description = read_document(Description, folder / DESCRIPTION, "the description of a kit")
    return Kit(folder.resolve(), description.federation, description.role, description.member)
