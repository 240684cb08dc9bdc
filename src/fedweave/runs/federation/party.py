"""The steps of every job at a site: hold it against the rules, read the site's own files, and meet the others."""

import hashlib
import json
import secrets
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from pydantic import ValidationError

from fedweave.comm.disclosure import Gate, Kind
from fedweave.comm.link import Link
from fedweave.crypto.identity import Trust
from fedweave.data.party import Known, PartyData
from fedweave.engines.mailbox import Mailbox
from fedweave.errors import InputError, Problems, RefusalError
from fedweave.job.job import Job
from fedweave.job.registry import feature_of
from fedweave.names import COORDINATOR
from fedweave.runs.federation import policy
from fedweave.runs.federation.approvals import await_owner
from fedweave.runs.federation.record import RunRecord
from fedweave.runs.federation.request import READY, ROLL_CALL, ROSTER, UNKNOWN_REQUEST, RollCall, import_from, run_lock
from fedweave.runs.federation.site import SiteHome
from fedweave.runs.federation.totals import over_caps, totals
from fedweave.store.lock import locked
from fedweave.store.model import CARD, StoredModel, load_model, model_path
from fedweave.training.device import cpu_threads, pick_device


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
        with public_errors():
            pick_device(job.training.device)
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
        key = self.record.account.key
        if request.action == "train" or set(kinds) - {Kind.SEALED}:
            objections += over_caps(self.home, job, key, spends=request.action == "train")
        if objections:
            raise RefusalError(objections)
        spent = totals(self.home, job, key) if request.action == "train" else []
        summary = policy.summary(self.home, request, job, kinds, self.hosts, spent)
        standing = request.action == "predict" and {"*", request.model} & set(rules.standing_approval)
        if rules.approval == "ask" and not standing and self.record.approved != summary:

            def pause(seconds: float) -> None:
                self.link().recv_any([COORDINATOR], ROSTER, self.mailbox.now() + seconds)

            await_owner(self.home, secrets.token_hex(4), summary, self.job.federation.approval_timeout, pause)
        self.record.approved = summary
        self.gate.allowed = frozenset(kinds)
        self.home.note(f"Taking part in {request.name}.")

    def read(self, job: Job, known: Known | None, *, labelled: bool) -> PartyData:
        """Errors from here name files, rows and values, so they stay at the site."""
        feature = feature_of(policy.with_local_files(self.home, job))
        files = feature.open(self.name, self.problems)
        tables = {key: policy.without_withheld(self.home, table) for key, table in files.tables.items()}
        data = feature.checked(files._replace(tables=tables), self.problems, known, labelled=labelled)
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
