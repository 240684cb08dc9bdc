"""What a site does with one job: hold it against its rules, read its own files, and play its part."""

import hashlib
import json
import secrets
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from fedweave.comm.disclosure import Gate, Kind
from fedweave.comm.link import Link
from fedweave.comm.peers import among_peers
from fedweave.crypto.identity import Trust
from fedweave.data.cells import Words
from fedweave.data.party import PartyData, open_tables, read_party
from fedweave.data.splits import TRAIN, VAL
from fedweave.engines.mailbox import Mailbox
from fedweave.errors import InputError, PartyGoneError, Problems, RefusalError
from fedweave.job import COORDINATOR, Job
from fedweave.progress import quiet
from fedweave.protocols.horizontal import nodes
from fedweave.protocols.horizontal.testing import share_test_totals
from fedweave.protocols.horizontal.training import Oversight
from fedweave.runs import baselines, predict
from fedweave.runs.check import misspelt_columns
from fedweave.runs.disclosures import model_kinds, planned_kinds, reopened_gate, traffic
from fedweave.runs.earlier import missing_features, with_earlier_split
from fedweave.runs.evaluation import rows_to_test
from fedweave.runs.federation import policy
from fedweave.runs.federation.approvals import await_owner
from fedweave.runs.federation.request import READY, ROLL_CALL, ROSTER, WRITTEN, RollCall, run_lock
from fedweave.runs.federation.site import RunRecord, SiteHome
from fedweave.runs.models import try_own_model
from fedweave.runs.outputs import Finished, course, summarise, write_run
from fedweave.runs.resume import data_identity, settings_identity
from fedweave.runs.settle import cpu_threads, make_recipe, pick_device, settle
from fedweave.store.checkpoint import refuse_changes
from fedweave.store.folder import new_folder
from fedweave.store.model import CARD, StoredModel, load_model, model_path
from fedweave.store.result import Spreading

_RARE_CLASSES = 20
"""A label with more classes than this that the site hardly holds is more likely a name than a class."""


class SiteJob:
    def __init__(self, home: SiteHome, mailbox: Mailbox) -> None:
        self.home, self.mailbox, self.name = home, mailbox, mailbox.name
        self.gate = Gate(self.name, home.allowed)
        self.call = RollCall.model_validate(self._link().recv(COORDINATOR, ROLL_CALL))
        self.request, self.problems = self.call.request, Problems()
        self.record = RunRecord(home, self.request.action, self.request.name, resume=self.request.resume)
        self.hosts = sorted({host for host in (self.call.host, home.rules.coordinator_at) if host})

    def play(self) -> None:
        job = self.request.checked_job()
        if self.name != self.home.kit.member or self.name not in job.parties:
            raise RefusalError("it is not a party of this job")
        sys.path.append(str(self.home.folder))  # For the models that the site file allows.
        self.gate = reopened_gate(self.name, self.home.allowed, self.record.keys["ledger"])
        with (
            run_lock(self.home.folder, self.request.name, 2 * job.federation.timeout),
            cpu_threads(job.training.threads),
        ):
            try:
                (self._train if self.request.action == "train" else self._predict)(job)
            finally:
                if self.record.keys["identity"]:
                    self.record.save(self.gate)

    def _link(self, parties: list[str] | None = None) -> Link:
        return Link(self.gate, parties or self.mailbox.parties, self.mailbox, hosts=self.hosts if parties else ())

    def _admit(self, job: Job, kinds: Mapping[Kind, str], peers: list[str]) -> None:
        """Raise unless the site file, and the owner where it says so, allow this job."""
        rules, request = self.home.rules, self.request
        if objections := list(policy.objections(self.home, request, job, kinds, peers)):
            raise RefusalError(objections)
        summary = policy.summary(self.home, request, job, kinds, self.hosts)
        standing = request.action == "predict" and {"*", request.model} & set(rules.standing_approval)
        if rules.approval == "ask" and not standing and self.record.keys.get("approved") != summary:

            def pause(seconds: float) -> None:
                self._link().recv_any([COORDINATOR], ROSTER, self.mailbox.now() + seconds)

            await_owner(self.home, secrets.token_hex(4), summary, job.federation.approval_timeout, pause)
        self.record.keys["approved"] = summary
        self.home.note(f"Taking part in {request.name}.")

    def _read(self, job: Job, kinds: Mapping[str, str] | None, *, labelled: bool) -> PartyData:
        """Errors from here name files, rows and values, so they stay at the site."""
        problems, withheld = self.problems, set(self.home.rules.withheld)
        with problems.gathering():
            pick_device(job.training.device)
        local = policy.with_local_files(self.home, job)
        keys, tables = open_tables(local, self.name, problems)
        for key, table in tables.items():
            tables[key] = replace(table, arrow=table.arrow.drop_columns(sorted(withheld & table.columns.keys())))
        data = read_party(local, self.name, keys, tables, problems, kinds, labelled=labelled)
        problems.raise_errors()
        assert data is not None
        return data

    def _join(self, order: list[str], readiness: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
        """Say that the site is ready, and learn who else takes part."""
        link = self._link()
        link.send(COORDINATOR, Kind.SEALED, READY, readiness)
        roster = link.recv(COORDINATOR, ROSTER)
        return [party for party in order if party in roster["parties"]], roster

    def _connect(self, parties: list[str]) -> Link:
        link, seen = self._link(parties), json.dumps([self.call.model_dump(), parties], sort_keys=True)
        link.connect(Trust(self.home.identity, self.home.rules.peers, hashlib.sha256(seen.encode()).hexdigest()))
        return link

    def _own_model(self) -> StoredModel:
        folder = model_path(self.home.run_folder(str(self.request.model)), self.name)
        if not (folder / CARD).is_file():
            raise RefusalError(f"it has no model from a run named {self.request.model}")
        return load_model(folder)

    def _training_data(self, job: Job) -> tuple[PartyData, StoredModel | None]:
        earlier, previous = self.call.earlier, None
        if earlier and self.name in earlier.parties:
            previous = self._own_model()
            if previous.version() != earlier.version:
                raise RefusalError(f"its model from {self.request.model} is not the one that the coordinator has")
        if not job.model.built_in:
            try_own_model(job.model, weighted=bool(job.party(self.name).weight))
        data = self._read(job, earlier.kinds if earlier else None, labelled=True)
        self.problems.warnings += misspelt_columns({self.name: data})
        for label in (label for label in data.labels if isinstance(label, Words)):
            counts = label.counts(data.rows(TRAIN) | data.rows(VAL))
            if ((counts > 0) & (counts < self.home.rules.min_count)).sum() > _RARE_CLASSES:
                raise RefusalError("the label has so many rare values that naming its classes would name single rows")
        return with_earlier_split(data, self.home.run_folder(str(self.request.model)), previous), previous

    def _train(self, job: Job) -> None:
        request, out = self.request, self.home.run_folder(self.request.name)
        if out.exists() and not self.record.resumed:
            raise RefusalError(f"it already has a run named {request.name}; choose another --name")
        self._admit(job, planned_kinds(job), [party for party in job.parties if party != self.name])
        data, previous = self._training_data(job)
        identity = settings_identity(job, previous) | data_identity(data)
        try:
            refuse_changes(self.record.keys["identity"], identity)
        except InputError as error:
            raise RefusalError(error.problems) from None
        self.record.start(identity, self.gate)
        link = self._connect(self._join(list(job.parties), {})[0])

        start, fields = time.perf_counter(), {}
        role = partial(nodes.party, job=job, data=data, settle=partial(settle, job), previous=previous)
        if job.topology == "peers":
            copy = partial(nodes.coordinator, job=job, settle=partial(settle, job), oversight=Oversight())
            trained, coordinated = among_peers(link, role, copy)
            fields = course(coordinated)
            link = self._link()
        else:
            trained = role(link)
            if chosen := trained.model.score_stage:
                fields = {"spreading": Spreading(method=chosen.method, own_share=chosen.own_share)}
        seconds = time.perf_counter() - start
        finished = Finished(
            job, {self.name: data}, {self.name: trained}, {}, self.problems.warnings, {"federated": seconds}
        )
        if request.compare:
            baselines.add_alone(finished, quiet)
        if job.topology != "peers":
            _, rows = rows_to_test(finished.parties, trained.model.schema.labels, finished.scores)
            with suppress(PartyGoneError):  # The model is trained, and is kept whatever becomes of the others.
                share_test_totals(link, trained.recipe, rows.scores, rows.y)
        finished.traffic = traffic({self.name: self.gate})
        with new_folder(out, overwrite=self.record.resumed) as folder:
            write_run(finished, summarise(finished, scope="site", **fields), folder)
        self.home.note(f"{request.name} has finished: {out / 'report.html'}")
        link.send(COORDINATOR, Kind.SEALED, WRITTEN, {})

    def _predict(self, asked: Job) -> None:
        request, model = self.request, self._own_model()
        out, run = self.home.predictions_folder(request.name), self.home.run_folder(str(request.model))
        if out.exists():
            raise RefusalError(f"it already has predictions named {request.name}; choose another --name")
        try:
            self.problems.errors += predict.absence_problems(
                model, list(asked.parties), allow_local=request.allow_local
            )
            self.problems.raise_errors()
            job = predict.as_trained(asked, {self.name: model}, local=False)
        except InputError as error:
            raise RefusalError(error.problems) from None
        needs = model.parties if predict.joint_setting(model) else []
        kinds = {Kind.SEALED: "every job"} | model_kinds(job)
        self._admit(job, kinds, [party for party in needs if party != self.name])
        data = self._read(job, model.schema.features.kinds, labelled=False)
        if lacking := missing_features(data, model):
            raise RefusalError(lacking)
        self.record.start({"model": model.version()}, self.gate)
        parties, roster = self._join(list(job.parties), {"version": model.version(), "needs": needs})

        if absent := roster["absent"]:
            job, model = predict.as_trained(asked, {self.name: model}, local=True), predict.without_others(model)
        recipe = make_recipe(job, model.schema)
        role, _ = predict.prediction_roles(job, recipe, data, model)
        scores = role(self._connect(parties if needs and not absent else [self.name]))
        with new_folder(out, overwrite=False) as folder:
            drift = predict.write_scores(folder, run, recipe, data, model, scores, local=bool(absent))
            ledgers = traffic({self.name: self.gate})
            predicted = predict.record_scores(
                folder, model, absent, {self.name: drift}, ledgers, self.problems.warnings
            )
        self.home.note("\n".join([f"{request.name} has finished: {out}", *predicted.warnings]))
        self._link().send(COORDINATOR, Kind.SEALED, WRITTEN, {})
