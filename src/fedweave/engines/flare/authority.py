"""Issues and renews kits under one root certificate.

`create_kits` and `invite` make the members' keys centrally; an invitation is a kit in one file. For a key that never
leaves its owner, the member calls `request_kit`, the organiser `approve`, and the member `accept`. `renew` and `accept`
extend either kind. Requests and grants hold no secret.
"""

import ipaddress
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import NameOID

from fedweave.engines.flare import kit as kits
from fedweave.engines.flare.keys import new_key, own_key, parse_key, pem, read_key, write_secret
from fedweave.engines.flare.kit import AUTHORITY, SUBMITTER, Description, Document, Federation, Kit, KitRole
from fedweave.engines.flare.revocations import load_revocations
from fedweave.errors import InputError
from fedweave.names import COORDINATOR

MEMBER_DAYS = 360
ROOT_DAYS = 3650
ORGANISATION = "fedweave"

_FEDERATION = "federation.json"
ROOT_KEY = "root.key"
ISSUED = "issued"
_PEM = serialization.Encoding.PEM


class _Grant(Document):
    description: Description
    root: str
    certificate: str
    admin_certificate: str | None


class _Invitation(Document):
    grant: _Grant
    key: str


def create_kits(
    folder: Path, name: str, parties: Sequence[str], *, host: str, port: int, own_keys: Collection[str] = ()
) -> dict[str, Kit]:
    """Found a federation: `folder/AUTHORITY`, and a kit `folder/MEMBER` for the coordinator, submitter and each party.

    Args:
        host: where the others reach the coordinator. With a loopback address it listens on loopback alone.
        own_keys: members that get no kit here, since they will request one.
    """
    members = [COORDINATOR, SUBMITTER, *parties]
    problems = Federation.problems(name, host, port) + kits.name_problems(parties)
    problems += [f"{member!r} is to make its own key but is no member" for member in own_keys if member not in members]
    if not parties:
        problems.append("a federation needs at least one party")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        problems.append(f"{folder}: exists and is not an empty folder; choose another, so that no key is overwritten")
    if problems:
        raise InputError(problems)
    authority = folder / AUTHORITY
    root_key = own_key(authority / ROOT_KEY)
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"{name} root")])
    usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)  # Signs certificates and lists.
    root = (
        _draft(subject, root_key.public_key(), subject, ROOT_DAYS)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
        .sign(root_key, hashes.SHA256())
    )
    (authority / kits.ROOT).write_bytes(root.public_bytes(_PEM))
    Federation(name=name, host=host, port=port, parties=tuple(parties)).write(authority / _FEDERATION)
    made = {}
    for member in members:
        if member not in own_keys:
            key = own_key(folder / member / kits.KEY)
            made[member] = _install(folder / member, _grant(authority, member, key.public_key(), MEMBER_DAYS))
    return made


def load_federation(authority: Path) -> Federation:
    what = f"the organiser's record of a federation, in the folder `{AUTHORITY}` beside the kits"
    return kits.read_document(Federation, authority / _FEDERATION, what)


def root_fingerprint(authority: Path) -> str:
    """For members to compare with that of their kits."""
    return kits.fingerprint(kits.read_certificate(authority / kits.ROOT).public_key())


def admit(authority: Path, party: str) -> None:
    """Add a party, whose request can then be approved. The other kits need no change."""
    federation = load_federation(authority)
    _refuse_revoked(authority, party)
    if party in federation.parties:
        raise InputError(f"{party} is already a member of {federation.name}")
    parties = (*federation.parties, party)
    problems = kits.name_problems(parties)
    if problems:
        raise InputError(problems)
    federation.model_copy(update={"parties": parties}).write(authority / _FEDERATION)


def invite(authority: Path, party: str, path: Path, *, replace: bool = False) -> None:
    """Write a party's kit, with a new key, into one file that only its owner can read. A new party is admitted.

    Args:
        replace: allow a new key though the party has one that is not revoked.
    """
    if not path.parent.is_dir() or path.exists():
        raise InputError(f"{path}: exists, or its folder does not; choose another --out")
    if party not in load_federation(authority).parties:
        admit(authority, party)
    key = new_key()
    _require_replace(authority, party, key.public_key(), replace=replace)
    invitation = _Invitation(grant=_grant(authority, party, key.public_key(), MEMBER_DAYS), key=pem(key).decode())
    write_secret(path, invitation.model_dump_json(indent=2).encode())


def accept_invitation(folder: Path, path: Path) -> Kit:
    """Make the kit in this folder. One that is there is kept, unless the invitation has a later key for its party."""
    invitation = kits.read_document(_Invitation, path, "an invitation from a federation's organiser")
    root, certificate = _certificates(invitation.grant, path)
    if parse_key(invitation.key.encode(), path).public_key() != certificate.public_key():
        raise InputError(f"{path}: its key is damaged; ask the organiser for it again")
    if (folder / kits.DESCRIPTION).exists():
        kit = kits.load_kit(folder)
        if kits.read_certificate(folder / kits.ROOT) != root:
            raise InputError(f"{path}: comes from another federation than the kit in {folder}; use a new folder")
        if kit.member != invitation.grant.description.member:
            raise InputError(f"{path}: is for {invitation.grant.description.member}, and {folder} is of {kit.member}")
        is_earlier = certificate.not_valid_before_utc < kit.certificate.not_valid_before_utc
        if is_earlier or certificate.public_key() == kit.certificate.public_key():
            return kit
    (folder / kits.KEY).unlink(missing_ok=True)
    write_secret(folder / kits.KEY, invitation.key.encode())
    return _install(folder, invitation.grant)


def _refuse_revoked(authority: Path, member: str, key: rsa.RSAPublicKey | None = None) -> None:
    revocations = load_revocations(authority)
    if member in revocations.parties:
        raise InputError(f"{member} has been revoked; to let it in again, invite it under another name")
    if key and kits.fingerprint(key) in revocations.keys:
        raise InputError(
            f"that key of {member} has been revoked; it needs a new invitation, or a request from a new kit"
        )


def _require_replace(authority: Path, member: str, key: rsa.RSAPublicKey, *, replace: bool) -> None:
    issued = authority / ISSUED / f"{member}.crt"
    earlier = kits.read_certificate(issued) if issued.exists() else None
    if earlier and earlier.public_key() != key and not replace and not load_revocations(authority).bars(earlier):
        raise InputError(
            f"{member} already has a certificate for another key; if it really has a new one, add --replace"
        )


def request_kit(folder: Path, member: str) -> Path:
    """Make a private key in the folder of a kit to be, unless it has one. Returns the file for the organiser."""
    problems = [] if member in (COORDINATOR, SUBMITTER) else kits.name_problems([member])
    if problems:
        raise InputError(problems)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: a file, where a folder is needed; name another")
    holder = kits.load_kit(folder).member if (folder / kits.DESCRIPTION).exists() else member
    if holder != member:
        raise InputError(f"{folder}: is the kit of {holder}; use a new folder for {member}")
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, member)])
    request = x509.CertificateSigningRequestBuilder(subject).sign(own_key(folder / kits.KEY), hashes.SHA256())
    (folder / kits.REQUEST).write_bytes(request.public_bytes(_PEM))
    return folder / kits.REQUEST


def read_request(request: Path) -> tuple[str, str]:
    """The member that a request names, and its key's fingerprint, which the organiser should confirm with it."""
    member, key = _open_request(request)
    return member, kits.fingerprint(key)


def approve(authority: Path, request: Path, grant: Path, *, days: int = MEMBER_DAYS, replace: bool = False) -> None:
    """Certify a member's request, and write the grant to send back.

    Args:
        replace: allow another key than the one last certified for that member.
    """
    member, key = _open_request(request)
    _role(load_federation(authority), member)
    _require_replace(authority, member, key, replace=replace)
    _write_grant(authority, member, key, days, grant)


def renew(authority: Path, member: str, grant: Path, *, days: int = MEMBER_DAYS) -> None:
    """Certify a member's present key again under the same root, and write the grant to send to it."""
    _role(load_federation(authority), member)
    issued = authority / ISSUED / f"{member}.crt"
    if not issued.exists():
        raise InputError(f"{member} has no certificate to renew; approve its request first")
    key = kits.read_certificate(issued).public_key()
    assert isinstance(key, rsa.RSAPublicKey)
    _write_grant(authority, member, key, days, grant)


def _write_grant(authority: Path, member: str, key: rsa.RSAPublicKey, days: int, path: Path) -> None:
    if not path.parent.is_dir():
        raise InputError(f"{path.parent}: no such folder; choose another --out")
    if path.exists() and not _is_grant(path):
        raise InputError(f"{path}: exists and is not an earlier grant; choose another --out")
    _grant(authority, member, key, days).write(path)


def _is_grant(path: Path) -> bool:
    with suppress(InputError):
        return bool(kits.read_document(_Grant, path, "a grant"))
    return False


def accept(folder: Path, grant: Path) -> Kit:
    """Complete or renew the kit whose key is in this folder. A running server or site must then be restarted."""
    granted = kits.read_document(_Grant, grant, "a grant from a federation's organiser")
    root, certificate = _certificates(granted, grant)
    if certificate.public_key() != read_key(folder / kits.KEY).public_key():
        raise InputError(f"{grant}: was made for a key of {granted.description.member}, not for the one in {folder}")
    if (folder / kits.ROOT).exists() and kits.read_certificate(folder / kits.ROOT) != root:
        raise InputError(f"{grant}: comes from another federation than the kit in {folder}; use a new folder")
    return _install(folder, granted)


def _certificates(grant: _Grant, source: Path) -> tuple[x509.Certificate, x509.Certificate]:
    """The root's and the member's."""
    try:
        root = x509.load_pem_x509_certificate(grant.root.encode())
        certificate = x509.load_pem_x509_certificate(grant.certificate.encode())
        certificate.verify_directly_issued_by(root)
    except (ValueError, TypeError, InvalidSignature):
        raise InputError(f"{source}: its certificates are damaged; ask the organiser for it again") from None
    return root, certificate


def _install(folder: Path, grant: _Grant) -> Kit:
    (folder / kits.ROOT).write_text(grant.root)
    (folder / kits.CERTIFICATE).write_text(grant.certificate)
    if grant.admin_certificate:
        (folder / kits.ADMIN_CERTIFICATE).write_text(grant.admin_certificate)
    grant.description.write(folder / kits.DESCRIPTION)
    return kits.load_kit(folder)


def _role(federation: Federation, member: str) -> KitRole:
    if member in federation.parties:
        return "party"
    if member not in (COORDINATOR, SUBMITTER):
        raise InputError(
            f"{member!r} is no member of {federation.name}; its parties: {', '.join(federation.parties)}; "
            "add one with `fedweave federation kit admit`"
        )
    return "coordinator" if member == COORDINATOR else "submitter"


def _grant(authority: Path, member: str, key: rsa.RSAPublicKey, days: int) -> _Grant:
    federation = load_federation(authority)
    role = _role(federation, member)
    _refuse_revoked(authority, member, key)
    root = kits.read_certificate(authority / kits.ROOT)
    root_key = read_key(authority / ROOT_KEY)
    days_left = (root.not_valid_after_utc - datetime.now(UTC)).days
    if days_left < 1:
        raise InputError(f"{authority}: the root certificate has run out; found the federation anew")
    if days < 1:
        raise InputError(f"a certificate must last at least one day, not {days}")

    def certify(name: str, *, admin: bool = False, host: str | None = None) -> str:
        subject = {NameOID.COMMON_NAME: name, NameOID.ORGANIZATION_NAME: ORGANISATION}
        if admin:
            subject[NameOID.UNSTRUCTURED_NAME] = "lead"  # Where FLARE reads an admin's role.
        attributes = [x509.NameAttribute(*pair) for pair in subject.items()]
        draft = _draft(x509.Name(attributes), key, root.subject, min(days, days_left))
        draft = draft.add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(root_key.public_key()), False)
        if host:
            draft = draft.add_extension(x509.SubjectAlternativeName([_address(host)]), critical=False)
        return draft.sign(root_key, hashes.SHA256()).public_bytes(_PEM).decode()

    admin = None if role == "party" else certify(kits.admin_name(member), admin=True)
    if role == "coordinator":
        certificate = certify(COORDINATOR, host=federation.host)
    else:
        certificate = admin or certify(kits.site_name(member))
    _file_certificate(authority, member, key, certificate)
    return _Grant(
        description=Description(federation=federation, role=role, member=member),
        root=root.public_bytes(_PEM).decode(),
        certificate=certificate,
        admin_certificate=admin,
    )


def _file_certificate(authority: Path, member: str, key: rsa.RSAPublicKey, certificate: str) -> None:
    """That of an earlier key is kept beside it, so that it can still be revoked."""
    path = authority / ISSUED / f"{member}.crt"
    earlier = kits.read_certificate(path).public_key() if path.exists() else key
    if earlier != key:
        path.replace(path.with_suffix(f".{kits.fingerprint(earlier)}.crt"))
    path.parent.mkdir(exist_ok=True)
    path.write_text(certificate)


def _draft(subject: x509.Name, key: rsa.RSAPublicKey, issuer: x509.Name, days: int) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    start = now - timedelta(hours=1)  # Another machine's clock may be behind.
    draft = x509.CertificateBuilder(issuer, subject, key, x509.random_serial_number())
    draft = draft.not_valid_before(start).not_valid_after(now + timedelta(days=days))
    return draft.add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)


def _address(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _open_request(path: Path) -> tuple[str, rsa.RSAPublicKey]:
    try:
        request = x509.load_pem_x509_csr(path.read_bytes())
        [name] = request.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
        key = request.public_key()
    except (OSError, ValueError):
        raise InputError(f"{path}: is missing or is not a request for a kit") from None
    if not request.is_signature_valid or not isinstance(key, rsa.RSAPublicKey) or key.key_size < 2048:
        raise InputError(f"{path}: must be signed by its own RSA key of at least 2048 bits; ask for a new request")
    return str(name.value), key
