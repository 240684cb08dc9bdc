"""What the coordinator does with one job. It holds totals and the shared model, and no party's data."""

import shutil
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from fedweave.comm.collectives import serve_collectives
from fedweave.comm.disclosure import Gate, Kind
from fedweave.comm.link import Link
from fedweave.data.layout import Layout
from fedweave.data.schema import Schema
from fedweave.engines.mailbox import Mailbox
from fedweave.errors import InputError, PartyGoneError
from fedweave.job import COORDINATOR, Job
from fedweave.protocols.horizontal import nodes
from fedweave.protocols.horizontal.nodes import Coordinated
from fedweave.protocols.horizontal.recipe import Recipe
from fedweave.protocols.horizontal.testing import collect_test_totals
from fedweave.protocols.horizontal.training import Oversight, RegroupError
from fedweave.runs.check import setting_problems
from fedweave.runs.disclosures import reopened_gate, traffic
from fedweave.runs.earlier import continuing
from fedweave.runs.federation.regroup import Lookout
from fedweave.runs.federation.request import (
    READY,
    ROLL_CALL,
    ROSTER,
    WRITTEN,
    Earlier,
    Outcome,
    Request,
    RollCall,
    run_lock,
)
from fedweave.runs.federation.services import Serving
from fedweave.runs.outputs import course, description, write_result
from fedweave.runs.resume import settings_identity
from fedweave.runs.settle import cpu_threads, settle
from fedweave.store.checkpoint import Checkpoint
from fedweave.store.folder import CHECKPOINT, new_folder
from fedweave.store.model import CARD, StoredModel, load_model, save_model
from fedweave.store.result import Arm, Result


class CoordinatorJob:
    """Its errors tell of names, counts and settings alone, so the submitter may read them."""

    def __init__(
        self, home: Path, request: Request, mailbox: Mailbox, results: Path, publish: Callable[[dict[str, Any]], None]
    ) -> None:
        self.home, self.request, self.mailbox, self.results, self._publish = home, request, mailbox, results, publish
        self.serving, self.gate = Serving.load(home), Gate(COORDINATOR, Kind)

    def play(self) -> Outcome:
        job = self.request.checked_job()
        if list(job.parties) != list(self.mailbox.parties):
            raise InputError("the job names other parties than it was sent to")
        with run_lock(self.home, self.request.name, 30), cpu_threads(job.training.threads):
            return self._train(job) if self.request.action == "train" else self._predict(job)

    def _progress(self, stage: str, done: int = 0, total: int = 1) -> None:
        self._publish({"name": self.request.name, "stage": stage, "done": done, "total": total})

    def _link(self, parties: list[str]) -> Link:
        return Link(self.gate, parties, self.mailbox, hosts=[self.serving.at] if self.serving.at else [])

    def _gather(self, link: Link, tag: str, doing: str) -> dict[str, dict[str, Any]]:
        """Each party's message, in the job's order, from those that have not left."""
        answers: dict[str, dict[str, Any]] = {}
        while awaited := [party for party in link.parties if party not in answers]:
            there = [party for party in awaited if party not in self.mailbox.departures()]
            self._progress(f"waiting for {', '.join(there or awaited)} {doing}", len(answers), len(link.parties))
            try:
                answer = link.recv_any(awaited, tag, link.now() + 1)
            except PartyGoneError:
                break
            if answer:
                answers[answer[0]] = answer[1]
            elif tag == READY and self._refused():
                break
        return {party: answers[party] for party in link.parties if party in answers}

    def _refused(self) -> bool:
        """After a regrouping, a party that cannot come back is merely absent."""
        return not self.request.regroupings and any(one.status for one in self.mailbox.departures().values())

    def _roll_call(self, job: Job, call: RollCall) -> dict[str, dict[str, Any]]:
        link = self._link(list(job.parties))
        for party in link.parties:
            link.send(party, Kind.SCHEMA, ROLL_CALL, call.model_dump())
        ready = self._gather(link, READY, "to approve and read")
        if self._refused():
            raise InputError("the job cannot start")
        return ready

    def _begin(self, parties: list[str], absent: list[str]) -> Link:
        link = self._link(parties)
        for party in parties:
            link.send(party, Kind.SEALED, ROSTER, {"parties": parties, "absent": absent})
        return link

    def _confirmed(self, link: Link, where: str) -> Outcome:
        written = self._gather(link, WRITTEN, "to write the results")
        if not written:
            raise PartyGoneError(COORDINATOR, link.parties)
        notes = [f"{', '.join(written)}: results are in {where}/{self.request.name} in the site's folder."]
        if lacking := [party for party in self.mailbox.parties if party not in written]:
            notes.append(f"{', '.join(lacking)}: left before the end, and has no results from this job.")
        return Outcome(notes=notes)

    def _previous(self) -> StoredModel | None:
        if not self.request.model:
            return None
        folder = self.home / "runs" / self.request.model / "model"
        if not (folder / CARD).is_file():
            raise InputError(f"--from: the coordinator has no finished run named {self.request.model}")
        return load_model(folder)

    def _checkpoint(self, job: Job, previous: StoredModel | None) -> Checkpoint:
        request, out = self.request, self.home / "runs" / self.request.name
        checkpoint = Checkpoint(out / CHECKPOINT, settings_identity(job, previous))
        if (out / "result.json").exists():
            raise InputError(
                f"a run named {request.name} has finished; choose another --name, and --from to go on from it"
            )
        if (out / CHECKPOINT).exists() and request.resume:
            checkpoint.restore()
        elif (out / CHECKPOINT).exists() and not request.overwrite:
            raise InputError(
                f"{request.name} is unfinished; add --resume to go on with it, or --overwrite to start afresh"
            )
        self.gate = reopened_gate(COORDINATOR, Kind, checkpoint.ledgers.get(COORDINATOR))
        checkpoint.current_ledgers = lambda: {COORDINATOR: traffic({COORDINATOR: self.gate})[COORDINATOR].model_dump()}
        return checkpoint

    def _train(self, job: Job) -> Outcome:
        if job.topology == "peers" and (self.request.resume or self.request.model):
            raise InputError('under topology = "peers" no coordinator keeps a model or a checkpoint; start afresh')
        if not job.model.built_in and job.topology != "peers" and job.model.name not in self.serving.models:
            raise InputError(f"the coordinator does not allow the model {job.model.title}; start it with --allow-model")
        sys.path.append(str(self.home))
        earlier, previous = None, self._previous()
        if previous:
            job = continuing(job, previous)
            earlier = Earlier(
                version=previous.version(), parties=previous.parties, kinds=previous.schema.features.kinds
            )
        checkpoint = self._checkpoint(job, previous)
        request = self.request.model_copy(update={"job": job.as_dict(), "resume": checkpoint.agreed is not None})
        ready = list(self._roll_call(job, RollCall(request=request, host=self.serving.at, earlier=earlier)))
        absent = [party for party in job.parties if party not in ready]
        if absent and not (request.resume and job.threshold and len(ready) >= job.threshold):
            raise PartyGoneError(COORDINATOR, absent, "the run cannot start without it")
        link = self._begin(ready, [])
        if job.topology == "peers":
            return self._confirmed(link, "runs")

        def checked_settle(layout: Layout, schema: Schema) -> Recipe:
            if problems := list(setting_problems(job, layout)):
                raise InputError(problems)
            return settle(job, layout, schema)

        start = time.perf_counter()
        with closing(Lookout(self.serving.kit, self.request, self.mailbox)) as lookout:
            try:
                oversight = Oversight(self._progress, checkpoint, lookout.has_returned)
                coordinated = nodes.coordinator(link, job, checked_settle, oversight, previous)
            except RegroupError as regrouping:
                return Outcome(notes=[f"A party has come back: {regrouping}."], successor=lookout.hand_over())
        self._write(job, link, coordinated, time.perf_counter() - start)
        return self._confirmed(link, "runs")

    def _write(self, job: Job, link: Link, coordinated: Coordinated, seconds: float) -> None:
        self._progress("measuring")
        wanted: dict[Arm, bool] = {
            "alone": self.request.compare,
            "previous": bool(self.request.model),
            "federated": True,
        }
        test = collect_test_totals(link, coordinated.recipe, [arm for arm in wanted if wanted[arm]])
        result = Result(
            **description(job, coordinated) | course(coordinated),
            scope="coordinator",
            approximate=True,
            test=test,
            seconds={"federated": round(seconds, 3)},
            parties={},
            coordinator=traffic({COORDINATOR: self.gate})[COORDINATOR],
        )
        with new_folder(self.home / "runs" / self.request.name, overwrite=True) as folder:
            save_model(coordinated.model, folder / "model")
            write_result(result, folder)
            for name in ("result.json", "report.html"):
                shutil.copy(folder / name, self.results)

    def _predict(self, job: Job) -> Outcome:
        ready = self._roll_call(job, RollCall(request=self.request, host=self.serving.at))
        versions = {answer["version"] for answer in ready.values()}
        if len(versions) > 1:
            raise InputError(f"the parties hold different models under the name {self.request.model}")
        needs = next(iter(ready.values()))["needs"] if ready else []
        missing = [party for party in dict.fromkeys([*needs, *job.parties]) if party not in ready]
        if not ready or (missing and not self.request.allow_local):
            raise PartyGoneError(COORDINATOR, missing, "bring it back, or add --allow-local for local scores")
        absent = [party for party in needs if party not in ready]
        link = self._begin(list(ready), absent)
        serve_collectives(link, masked=True)
        outcome = self._confirmed(link, "predictions")
        if (
            needs
            and not absent
            and (gone := [one for one, left in self.mailbox.departures().items() if left.status != 0])
        ):
            raise PartyGoneError(COORDINATOR, gone)
        local = [f"These are local scores, marked as such, since {', '.join(absent)} is missing."] if absent else []
        return Outcome(notes=[f"Model version {versions.pop()}.", *local, *outcome.notes])
