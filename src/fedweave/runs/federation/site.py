"""A site's folder: its site file, its identity key, and all that jobs leave there.

Jobs that wait for a site's owner. Each is a file, which the owner's answer joins.
"""

import getpass
import json
import os
import shlex
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path

import tomlkit

from fedweave.comm.disclosure import Kind
from fedweave.crypto.keys import Identity
from fedweave.data.paths import seen_from
from fedweave.engines.flare.kit import Kit, load_kit
from fedweave.errors import InputError, RefusalError
from fedweave.runs.federation.journal import Journal
from fedweave.settings.site import SITE_FILE, SITE_FORMAT, UNCONFIRMED, load_site, site_path
from fedweave.store.folder import write_text

_IDENTITY = "identity.key"

_TEMPLATE = """\
# What {name} allows. Only its owner writes this file. It is read afresh for every job.
format = {format}
kit = {kit}

# Kinds beyond sealed, schema, totals and results: "overlap" for cross_edges = "sealed", that and "scores" for "scores",
# "update" for a network with only two parties, "attention" for global attention, "raw" for cross_edges = "exact".
disclose = []
approval = "ask"        # "ask": each job waits for `fedweave federation approve`; "none": it starts at once
standing_approval = []  # runs whose model may predict without asking, or "*" for all
predictions_per_row = 50  # how often one row may be an input to a sealed model's joint prediction
queries_per_minute = 60   # how fast another party may ask for the scores of single ids
models = []             # users' own models that a job may name, as "package.module:function"
withheld = []           # columns that no job may read

# Each party that {name} works with, and the fingerprint that its owner gave you in person or by phone.
[peers]
{peers}
# What each name in a job stands for here. Paths are relative to this file.
[data]
# accounts = "exports/accounts.csv"

# The most that all jobs together may spend on a data set. Jobs without differential privacy then cannot read it.
[budget]
# accounts = {{ unit = "record", epsilon = 8 }}
"""

_STALE_SECONDS = 15
"""A waiting job touches its file more often than this, so one that was killed is not listed."""


def create_site(folder: Path, kit_folder: Path, *, invited: bool = False) -> "SiteHome":
    """Make an identity key and a site file that allows nothing yet. What is already there is kept.

    Args:
        invited: list the federation's other parties as peers whose fingerprints are still to come.
    """
    kit = load_kit(kit_folder)
    kit.require("party")
    if folder.is_file() and folder.name != SITE_FILE:
        raise InputError(f"{folder}: a file, where the site's folder is needed; name another")
    folder = folder.parent if folder.is_file() else folder
    if (folder / SITE_FILE).exists() and Path(SiteHome(folder).rules.kit).resolve() != kit.folder:
        raise InputError(f"{folder / SITE_FILE}: names another kit; change `kit` in that file, or use a new folder")
    if folder.resolve().is_relative_to(kit.folder):
        raise InputError(f"{folder}: is inside the kit, which the organiser made; choose a folder of the site's own")
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    if not (folder / _IDENTITY).exists():
        with open(folder / _IDENTITY, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(Identity().to_pem())
    if not (folder / SITE_FILE).exists():
        line = f'{{}} = "{UNCONFIRMED}"\n' if invited else '# {} = "xxxx-xxxx-..."\n'
        peers = "".join(line.format(peer) for peer in kit.federation.parties if peer != kit.member)
        relative = tomlkit.string(seen_from(folder.resolve(), kit.folder)).as_string()
        write_text(folder / SITE_FILE, _TEMPLATE.format(name=kit.member, format=SITE_FORMAT, kit=relative, peers=peers))
    return SiteHome(folder)


class SiteHome:
    def __init__(self, path: Path) -> None:
        self.file = site_path(path)
        self.folder = self.file.parent
        self.rules = load_site(self.file)

    @cached_property
    def kit(self) -> Kit:
        return load_kit(Path(self.rules.kit))

    @cached_property
    def identity(self) -> Identity:
        path = self.folder / _IDENTITY
        try:
            return Identity(path.read_bytes())
        except (OSError, ValueError):
            raise InputError(
                f"{path}: missing or damaged; restore it, or make one with `fedweave federation site --kit KIT`"
            ) from None

    @cached_property
    def journal(self) -> Journal:
        return Journal(self.folder, self.identity)

    def unconfirmed(self, peers: Sequence[str]) -> list[str]:
        return [peer for peer in peers if self.rules.peers.get(peer) == UNCONFIRMED]

    @property
    def allowed(self) -> set[Kind]:
        return {Kind.SEALED, Kind.SCHEMA, Kind.TOTALS, Kind.RESULTS, *map(Kind, self.rules.disclose)}

    def run_folder(self, name: str) -> Path:
        return self.folder / "runs" / name

    def predictions_folder(self, name: str) -> Path:
        return self.folder / "predictions" / name

    def note(self, text: str) -> None:
        note(self.folder, text)


def note(folder: Path, text: str) -> None:
    """Tell the owner of the site in this folder, and nobody else."""
    printable = "".join(one if one.isprintable() or one == "\n" else repr(one)[1:-1] for one in text)
    line = f"{datetime.now():%Y-%m-%d %H:%M:%S} {printable}\n"
    sys.stderr.write(line)
    with (folder / "log.txt").open("a", encoding="utf-8") as log:
        log.write(line)


def _question(home: SiteHome, ticket: str) -> Path:
    return home.folder / "waiting" / f"{ticket}.txt"


def await_owner(
    home: SiteHome, ticket: str, summary: str, strangers: Sequence[str], patience: float, pause: Callable[[float], None]
) -> None:
    """Return once the owner has approved. `pause` waits that long, and raises if the job has ended.

    Args:
        strangers: the peers whose fingerprints the owner must give with the approval.
    """
    question = _question(home, ticket)
    answer = question.with_suffix(".answer")
    deadline = time.monotonic() + patience
    home.journal.add("asked", ticket=ticket, summary=summary)
    write_text(question.with_suffix(".peers"), " ".join(strangers))
    write_text(question, summary)
    command = f"fedweave federation approve {shlex.quote(str(home.folder))} {ticket}{peer_options(strangers)}"
    home.note(f"Job {ticket} waits for you:\n{summary}\nTo agree: {command}")
    try:
        while not answer.exists():
            if time.monotonic() > deadline:
                raise RefusalError(f"its owner did not answer within {patience:g} s (federation.approval_timeout)")
            question.touch()
            pause(0.5)
        decision = json.loads(answer.read_bytes())
        if not decision["approved"]:
            raise RefusalError(f"its owner said no{': ' + decision['reason'] if decision['reason'] else ''}")
    finally:
        for path in (question, answer, question.with_suffix(".peers")):
            path.unlink(missing_ok=True)


def peer_options(strangers: Sequence[str]) -> str:
    return "".join(f" --peer {peer}=FINGERPRINT" for peer in strangers)


def waiting(home: SiteHome) -> dict[str, str]:
    """The summary of each waiting job, by its ticket."""
    summaries = {}
    for path in sorted((home.folder / "waiting").glob("*.txt")):
        with suppress(FileNotFoundError):  # Its job may end at any moment.
            if time.time() - path.stat().st_mtime < _STALE_SECONDS and not path.with_suffix(".answer").exists():
                summaries[path.stem] = path.read_text(encoding="utf-8")
    return summaries


def decide(home: SiteHome, ticket: str, *, approved: bool, reason: str = "") -> None:
    """The reason for a refusal reaches the submitter."""
    tickets = waiting(home)
    if ticket not in tickets:
        raise InputError(f"no job {ticket!r} is waiting at {home.folder}; waiting: {', '.join(tickets) or 'none'}")
    strangers = home.unconfirmed(_question(home, ticket).with_suffix(".peers").read_text(encoding="utf-8").split())
    if approved and strangers:
        raise InputError(
            f"the site has no fingerprint of {' or '.join(strangers)} yet; get each from its owner in person or by "
            f"phone, and add{peer_options(strangers)}"
        )
    home.journal.add("approved" if approved else "refused", ticket=ticket, reason=reason, user=getpass.getuser())
    write_text(_question(home, ticket).with_suffix(".answer"), json.dumps({"approved": approved, "reason": reason}))
    home.note(f"Job {ticket} was {'approved' if approved else 'refused'}.")
