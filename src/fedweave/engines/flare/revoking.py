"""How the organiser revokes a member or a certificate, and makes that known."""

from collections.abc import Sequence
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.x509.oid import NameOID

from fedweave.engines.flare import kit as kits
from fedweave.engines.flare.authority import ISSUED, ROOT_KEY, load_federation
from fedweave.engines.flare.contact import Caller
from fedweave.engines.flare.keys import read_key
from fedweave.engines.flare.kit import SUBMITTER
from fedweave.engines.flare.revocations import Revocations, keep_revocations, load_revocations
from fedweave.errors import InputError
from fedweave.names import COORDINATOR


def revoke(authority: Path, target: str) -> Revocations:
    """Add to the organiser's list a member with all its keys, or the key of the certificate in the file `target`.

    The coordinator and the submitter can be given new keys afterwards. A party's name is barred for good.
    """
    federation = load_federation(authority)
    known = load_revocations(authority)
    members = [COORDINATOR, SUBMITTER, *federation.parties]
    issued = {
        kits.fingerprint(kits.read_certificate(path).public_key()): path.name.partition(".")[0]
        for path in sorted((authority / ISSUED).glob("*.crt"))
    }
    if target in members:
        keys = {key: member for key, member in issued.items() if member == target}
    elif Path(target).is_file():
        keys = dict([_holder(authority, Path(target), members)])
    else:
        raise InputError(f"{target!r} is neither a certificate's file nor one of the members {', '.join(members)}")
    barred = [target] if target in federation.parties and target not in known.parties else []
    longer = Revocations(parties=(*known.parties, *barred), keys=known.keys | keys)
    return keep_revocations(authority, longer.signed(read_key(authority / ROOT_KEY)))


def _holder(authority: Path, path: Path, members: Sequence[str]) -> tuple[str, str]:
    """A certificate's key, and its member."""
    certificate = kits.read_certificate(path)
    names = {name: one for one in members for name in (one, kits.site_name(one), kits.admin_name(one))}
    try:
        certificate.verify_directly_issued_by(kits.read_certificate(authority / kits.ROOT))
        [name] = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
        return kits.fingerprint(certificate.public_key()), names[str(name.value)]
    except (ValueError, TypeError, KeyError, InvalidSignature):
        raise InputError(f"{path}: is not the certificate of a member of this federation") from None


def announce_revocations(authority: Path) -> None:
    """Hand the organiser's list to the coordinator, which passes it on to the sites."""
    own = load_revocations(authority)
    organiser = Caller(authority, load_federation(authority), kits.ROOT, ROOT_KEY)
    held, _ = organiser.exchange(own)
    if not held.covers(own):  # The organiser's folder is from a backup, and lacks some of the coordinator's.
        both = Revocations(parties=tuple(dict.fromkeys(held.parties + own.parties)), keys=held.keys | own.keys)
        organiser.exchange(keep_revocations(authority, both.signed(read_key(authority / ROOT_KEY))))
