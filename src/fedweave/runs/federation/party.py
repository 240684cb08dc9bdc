"""The steps of every job at a site: hold it against the rules, read the site's own files, and meet the others.

What a site remembers of one run or prediction, however that ends: its inputs, its approval and its ledger.

The record is on the disk before any new kind, receiver or topic leaves. Syncing it for every message would
slow a run, so the counts in between go to a second, unsynced file, which outlives a crash of the process.
"""

import hashlib
import json
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import IO, Any

from pydantic import ValidationError

from fedweave.comm.disclosure import Gate, Kind, Learner, hosted_dealer
from fedweave.comm.link import Link
from fedweave.core.ledgers import reopened_gate, traffic
from fedweave.crypto.keys import Trust
from fedweave.data.party import Known, PartyData, PartyFiles
from fedweave.engines.flare.revocations import load_revocations
from fedweave.engines.mailbox import Mailbox
from fedweave.errors import InputError, Problems, RefusalError
from fedweave.job.job import Job
from fedweave.job.registry import feature_of
from fedweave.names import COORDINATOR
from fedweave.runs.federation import policy, ticket
from fedweave.runs.federation.request import (
    READY,
    ROLL_CALL,
    ROSTER,
    UNKNOWN_REQUEST,
    Request,
    RollCall,
    import_from,
    run_lock,
)
from fedweave.runs.federation.shutout import REVOKED
from fedweave.runs.federation.site import SiteHome, await_owner
from fedweave.runs.federation.totals import over_caps, totals
from fedweave.store.account import Account
from fedweave.store.checksum import is_first_format, verify, with_checksum
from fedweave.store.folder import locked, write_text
from fedweave.store.model import CARD, StoredModel, load_model, model_path
from fedweave.training.device import cpu_threads, require_device

RECORD_FORMAT = 2
_FIRST_KEYS = {"format", "approved", "identity", "ledger"}
_SYNC_SECONDS = 5


class RunRecord:
    def __init__(self, home: SiteHome, request: Request) -> None:
        self._path = home.folder / "ledgers" / f"{request.action}-{request.name}.json"
        self._counts_path = self._path.with_suffix(".counts")
        self._resumed = request.resume and request.action == "train"
        if request.action == "answer":  # All of a model's queries share one ledger, and one approval.
            self._resumed = self._path.exists()
        if self._resumed and not self._path.exists():
            raise RefusalError(f"it has no record of {request.name} to hold its data against; start the run afresh")
        keys = self._load() if self._resumed else {}
        self.identity: dict[str, Any] = keys.get("identity", {})
        self.approved: str | None = keys.get("approved")
        """The summary that was agreed to."""
        self.gate = reopened_gate(home.kit.member, (), keys.get("ledger"))
        self.account = Account(self._path.with_suffix(".budget"))
        if self._resumed and self._path.with_suffix(".budget").exists():
            self.account.restore()
        elif self.identity.get("privacy.epsilon"):
            raise RefusalError(f"it has lost its record of what {request.name} has spent; start the run afresh")
        self._counts: IO[bytes] | None = None
        self._synced = (0.0, 0)
        self._journal = home.journal
        self._run = {"run": request.name, "action": request.action}
        self._receivers: set[Learner] = set(self.gate.ledger)
        """The kinds and receivers that the journal has."""

    def start(self, identity: dict[str, Any]) -> None:
        """From now on the record follows the gate. That of an abandoned run of this name is set aside."""
        if self._path.exists() and not self._resumed:
            with suppress(RefusalError):  # A damaged one is set aside as it is.
                write_text(self._path, json.dumps(with_checksum(self._load() | {"format": RECORD_FORMAT}), indent=1))
            self._path.rename(self._path.with_suffix(f".{time.time_ns()}.json"))
            self._counts_path.unlink(missing_ok=True)
        self.identity = identity
        if "privacy.epsilon" in identity:
            self.account.save()
        self._sync()
        self._counts = self._counts_path.open("wb", buffering=0)
        self.gate.on_entry = self._follow

    def identify(self, identity: dict[str, Any]) -> None:
        """Anew, once the model is picked."""
        self.identity = identity
        self._sync()

    def close(self) -> None:
        if self._counts:
            self._sync()
            self._counts.close()
            self._counts_path.unlink()
            self._journal.add("ended", **self._run, ledger=self._ledger())

    def _load(self) -> dict[str, Any]:
        try:
            keys = json.loads(self._path.read_bytes())
            if not is_first_format(keys, _FIRST_KEYS):
                verify(keys)
        except ValueError:
            raise RefusalError(f"its record {self._path.name} is damaged; start the run afresh") from None
        with suppress(OSError, ValueError):
            counts = json.loads(self._counts_path.read_bytes())
            keys["ledger"] = max(keys["ledger"], counts, key=lambda one: sum(e["messages"] for e in one["disclosed"]))
        return keys

    def _ledger(self) -> dict[str, Any]:
        return traffic({self.gate.role: self.gate})[self.gate.role].model_dump()

    def _topics(self) -> int:
        return sum(len(entry.topics) for entry in self.gate.ledger.values())

    def _sync(self) -> None:
        keys = {"format": RECORD_FORMAT, "approved": self.approved, "identity": self.identity, "ledger": self._ledger()}
        write_text(self._path, json.dumps(with_checksum(keys), indent=1))
        self._synced = time.monotonic(), self._topics()

    def _follow(self) -> None:
        assert self._counts is not None
        if len(self._receivers) < len(self.gate.ledger):
            new = sorted(self.gate.ledger.keys() - self._receivers)
            self._journal.add("disclosing", **self._run, what=[{"kind": kind, "to": to} for kind, to in new])
            self._receivers.update(new)
        if time.monotonic() - self._synced[0] > _SYNC_SECONDS or self._topics() != self._synced[1]:
            self._sync()
        else:
            self._counts.seek(0)  # A ledger only grows, so each text covers the one before.
            self._counts.write(json.dumps(self._ledger()).encode())


@contextmanager
def public_errors() -> Iterator[None]:
    """For checks whose errors tell of settings and names of parties alone, so that the submitter may read them."""
    try:
        yield
    except InputError as error:
        raise RefusalError(error.problems) from None


class SiteJob:
    def __init__(self, home: SiteHome, mailbox: Mailbox, call: RollCall, job: Job, record: RunRecord) -> None:
        self.home = home
        self.mailbox = mailbox
        self.call = call
        self.job = job
        self.record = record
        self.name = mailbox.name
        self.request = call.request
        self.gate = record.gate
        self.problems = Problems()
        self.hosts = sorted({host for host in (call.host, home.rules.coordinator_at) if host})

    @classmethod
    @contextmanager
    def called(cls, home: SiteHome, mailbox: Mailbox) -> Iterator["SiteJob"]:
        """The job of the coordinator's roll call. Until it is admitted, nothing passes its gate."""
        try:
            link = Link(Gate(mailbox.name, ()), mailbox.parties, mailbox)
            call = RollCall.model_validate(link.recv(COORDINATOR, ROLL_CALL))
        except ValidationError:
            raise RefusalError(UNKNOWN_REQUEST) from None
        request = call.request
        job = call.request.checked_job()
        if mailbox.name != home.kit.member or mailbox.name not in job.parties:
            raise RefusalError("it is not a party of this job")
        feature_of(job)  # Loads torch, if the job has a network.
        with public_errors():
            require_device(job.training.device)
        import_from(home.folder)
        out = home.run_folder(request.name) if request.action == "train" else home.predictions_folder(request.name)
        # The record is read under the lock, since the job before this one may still be writing it.
        with (
            run_lock(home.folder, request.name, 2 * job.federation.timeout),
            locked(out),
            closing(RunRecord(home, request)) as record,
            cpu_threads(job.training.threads),
        ):
            yield cls(home, mailbox, call, job, record)

    def link(self, parties: list[str] | None = None) -> Link:
        return Link(self.gate, parties or self.mailbox.parties, self.mailbox, hosts=self.hosts)

    def admit(self, job: Job, kinds: Mapping[Kind, str], peers: list[str]) -> None:
        """Open the gate to these kinds. Raises unless the site file, and the owner where it says so, allow the job."""
        rules = self.home.rules
        request = self.request
        objections = list(policy.objections(self.home, request, job, kinds, peers))
        barred = set(load_revocations(self.home.kit.folder).parties) - self.mailbox.departures().keys()
        objections += [f"{party} {REVOKED}" for party in job.parties if party in barred]
        if self.hosts and job.on_shares and (request.action == "train" or job.joint):
            objections.append(hosted_dealer(self.hosts))
        key = self.record.account.key
        if request.action == "train" or set(kinds) - {Kind.SEALED}:
            objections += over_caps(self.home, job, key, spends=request.action == "train")
        if objections:
            raise RefusalError(objections)
        spent = totals(self.home, job, key) if request.action == "train" else []
        summary = policy.summary(self.home, request, job, kinds, self.hosts, spent)
        standing = request.action == "predict" and {"*", request.model} & set(rules.standing_approval)
        strangers = self.home.unconfirmed(peers)
        if strangers or (rules.approval == "ask" and not standing and self.record.approved != summary):
            basis = f"ticket {self._ask(ticket.in_full(summary, self.home, request, job, kinds, strangers), strangers)}"
        elif rules.approval == "none":
            basis = 'approval = "none"'
        else:
            basis = "standing_approval" if standing else "an earlier approval"
        self.home.journal.add("admitted", run=request.name, action=request.action, basis=basis, summary=summary)
        self.record.approved = summary
        self.gate.allowed = frozenset(kinds)
        self.home.note(f"Taking part in {request.name}.")

    def _ask(self, text: str, strangers: list[str]) -> str:
        """Returns the ticket, once the owner has approved it."""

        def pause(seconds: float) -> None:
            self.link().recv_any([COORDINATOR], ROSTER, self.mailbox.now() + seconds)

        number = secrets.token_hex(4)
        await_owner(self.home, number, text, strangers, self.job.federation.approval_timeout, pause)
        self.home.rules = self.home.rules.model_copy(update={"peers": SiteHome(self.home.file).rules.peers})
        return number

    def opened(self, job: Job, problems: Problems) -> PartyFiles:
        """Without the columns that the site withholds."""
        files = feature_of(policy.with_local_files(self.home, job)).open(self.name, problems)
        tables = {key: policy.without_withheld(self.home, table) for key, table in files.tables.items()}
        return files._replace(tables=tables)

    def read(self, job: Job, known: Known | None, *, labelled: bool) -> PartyData:
        """Errors from here name files, rows and values, so they stay at the site."""
        feature = feature_of(policy.with_local_files(self.home, job))
        data = feature.checked(self.opened(job, self.problems), self.problems, known, labelled=labelled)
        self.problems.raise_errors()
        assert data is not None
        return data

    def own_model(self) -> StoredModel:
        folder = model_path(self.home.run_folder(str(self.request.model)), self.name)
        if not (folder / CARD).is_file():
            raise RefusalError(f"it has no model from a run named {self.request.model}")
        return load_model(folder)

    def join(self, order: list[str], readiness: dict[str, Any]) -> tuple[list[str], list[str]]:
        """Say that the site is ready. Returns the parties that take part, and those that a model needs but lacks."""
        link = self.link()
        link.send(COORDINATOR, Kind.SEALED, READY, readiness)
        roster = link.recv(COORDINATOR, ROSTER)
        return [party for party in order if party in roster["parties"]], roster["absent"]

    def connect(self, parties: list[str]) -> Link:
        link = self.link(parties)
        seen = json.dumps([self.call.model_dump(), parties], sort_keys=True)
        link.connect(Trust(self.home.identity, self.home.rules.peers, hashlib.sha256(seen.encode()).hexdigest()))
        return link
