"""The short way in: the organiser's invitations, and a site that is set up from one and from its owner's options."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from fedweave.comm.disclosure import Kind
from fedweave.data.paths import matching_files
from fedweave.engines.flare import authority
from fedweave.engines.flare.extra import require_flare
from fedweave.engines.flare.kit import AUTHORITY, Federation, name_problems
from fedweave.engines.flare.process import check_port
from fedweave.errors import InputError, Problems
from fedweave.names import COORDINATOR
from fedweave.runs.federation.site import SiteHome, create_site
from fedweave.settings.messages import suggestion
from fedweave.settings.site import FINGERPRINT, SITE_FILE
from fedweave.store.folder import write_text


def found(
    folder: Path, name: str, parties: Sequence[str], *, host: str, port: int, at: str | None = None
) -> list[Path]:
    """Make the kits of the submitter and of a coordinator that can run here. Returns the parties' invitations."""
    require_flare()
    problems = Federation.problems(name, host, port)
    if at is not None and at not in parties:
        problems.append(f"--at {at}: is none of the parties {', '.join(parties)}")
    if (folder / COORDINATOR).is_dir():
        problems.append(f"{folder}: holds a federation; run it with `fedweave federation serve {folder / COORDINATOR}`")
    if problems:
        raise InputError(problems)
    check_port(host, port)
    authority.create_kits(folder, name, parties, host=host, port=port, own_keys=parties)
    paths = [folder / f"{party}.invitation" for party in parties]
    for party, path in zip(parties, paths, strict=True):
        authority.invite(folder / AUTHORITY, party, path)
    return paths


def _pairs(option: str, entries: Sequence[str], form: str, problems: Problems) -> list[tuple[str, str]]:
    pairs = [(name.strip(), value.strip()) for name, _, value in (entry.partition("=") for entry in entries)]
    problems.errors += [
        f"{option} {entry}: must be {form}" for entry, pair in zip(entries, pairs, strict=True) if not all(pair)
    ]
    return [pair for pair in pairs if all(pair)]


@dataclass(frozen=True)
class Wishes:
    """What an owner's options add to a site file. A data name or a peer that is there already gets the new value."""

    data: dict[str, list[str]]
    peers: dict[str, str]
    disclose: list[str]
    withheld: list[str]

    @classmethod
    def parse(
        cls,
        data: Sequence[str] = (),
        peers: Sequence[str] = (),
        disclose: Sequence[str] = (),
        withheld: Sequence[str] = (),
    ) -> "Wishes":
        problems = Problems()
        files = defaultdict(list)
        for name, pattern in _pairs("--data", data, "NAME=PATH, with the name that jobs will use", problems):
            path = Path(pattern).expanduser().absolute()
            if not matching_files(path):
                problems.error(f"--data {name}: there is no file {path}; correct the path")
            files[name].append(str(path))
        fingerprints = {}
        for peer, typed in _pairs("--peer", peers, "PARTY=FINGERPRINT", problems):
            problems.errors += name_problems([peer])
            fingerprints[peer] = typed.strip("\"'").lower()
            if not re.fullmatch(FINGERPRINT, fingerprints[peer]):
                problems.error(
                    f"--peer {peer}: {typed!r} is no fingerprint; that has ten groups of four, as in 3f1c-9a02"
                )
        kinds = [kind.strip() for entry in disclose for kind in entry.split(",")]
        known = [kind.value for kind in Kind]
        problems.errors += [
            f"--disclose {kind}: is none of {', '.join(known)}{suggestion(kind, known)}"
            for kind in kinds
            if kind not in known
        ]
        problems.raise_errors()
        return cls(dict(files), fingerprints, kinds, list(withheld))

    def enter(self, home: SiteHome) -> SiteHome:
        """Write them into the site file, whose comments stay. Returns the site as it is then."""
        if not any(vars(self).values()):
            return home
        self._refuse_slips(home)
        document = tomlkit.parse(home.file.read_text(encoding="utf-8-sig"))
        for key, names in (("disclose", self.disclose), ("withheld", self.withheld)):
            if names:
                document[key] = list(dict.fromkeys([*getattr(home.rules, key), *names]))
        data = {name: paths if paths[1:] else paths[0] for name, paths in self.data.items()}
        for key, entries in (("data", data), ("peers", self.peers)):
            if entries:
                document.setdefault(key, tomlkit.table()).update(entries)
        if document.as_string() != home.file.read_text(encoding="utf-8-sig"):
            home.journal.add("set", **{key: value for key, value in vars(self).items() if value})
            write_text(home.file, document.as_string())
        return SiteHome(home.file)

    def _refuse_slips(self, home: SiteHome) -> None:
        if home.kit.member in self.peers:
            raise InputError(f"--peer {home.kit.member}: that is this site; name the other parties")
        everyone = home.rules.peers | self.peers | {home.kit.member: home.identity.fingerprint}
        for peer, fingerprint in self.peers.items():
            twins = [other for other in everyone if other != peer and everyone[other] == fingerprint]
            if twins:
                raise InputError(f"--peer {peer}: that is the fingerprint of {twins[0]}; ask the owner of {peer} again")


def set_up(folder: Path, wishes: Wishes, *, invitation: Path | None = None, kit: Path | None = None) -> SiteHome:
    """Make the site, or change the one that is there. The same arguments a second time change nothing."""
    if invitation and kit:
        raise InputError("--invitation: it holds a kit, so leave out --kit")
    if invitation and (folder.is_file() or (folder / SITE_FILE).exists()):
        authority.accept_invitation(Path(SiteHome(folder).rules.kit), invitation)
    elif invitation:
        kit = authority.accept_invitation(folder / "kit", invitation).folder
        folder.chmod(0o700)
    elif not (kit or folder.is_file() or (folder / SITE_FILE).exists()):
        raise InputError(f"{folder}: holds no {SITE_FILE}; the first time, add --invitation FILE from the organiser")
    return wishes.enter(create_site(folder, kit, invited=bool(invitation)) if kit else SiteHome(folder))
