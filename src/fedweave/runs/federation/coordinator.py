"""What the coordinator does with one job. It holds totals and the shared model, and no party's data."""

import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from fedweave.comm.attention import serve_collectives
from fedweave.comm.disclosure import Gate, Kind, hosted_dealer
from fedweave.comm.link import Link
from fedweave.core.advice import about_course
from fedweave.core.ledgers import dumped, reopened_gate, traffic
from fedweave.core.play import Coordinated, Start, wait_for_the_end
from fedweave.core.test_totals import collect_test_totals
from fedweave.engines.flare.revocations import load_revocations
from fedweave.engines.mailbox import Mailbox
from fedweave.errors import InputError, PartyGoneError
from fedweave.job.files import with_overrides, without_shares
from fedweave.job.job import Job
from fedweave.job.registry import feature_of
from fedweave.names import COORDINATOR
from fedweave.progress import Progress
from fedweave.runs import choice as choosing
from fedweave.runs.earlier import continuing
from fedweave.runs.federation.policy import about_hosts
from fedweave.runs.federation.regroup import Lookout
from fedweave.runs.federation.request import (
    FINISHED,
    READY,
    ROLL_CALL,
    ROSTER,
    STANDING,
    WRITTEN,
    Earlier,
    Outcome,
    Request,
    RollCall,
    import_from,
    run_lock,
)
from fedweave.runs.federation.services import Serving
from fedweave.runs.federation.shutout import REVOKED
from fedweave.runs.outputs import course, description, write_result
from fedweave.runs.resume import BEGAN_AGAIN, Attempt, begun_identity, job_as_begun, settings_identity, why_not_resumed
from fedweave.store.checkpoint import Checkpoint
from fedweave.store.folder import CHECKPOINT, locked, new_folder
from fedweave.store.model import CARD, StoredModel, load_model, save_model
from fedweave.store.ownership import SNAPSHOTS
from fedweave.store.result import Arm, Result
from fedweave.training.callbacks import Callbacks
from fedweave.training.coordination import RegroupError
from fedweave.training.device import cpu_threads

_NO_TOTALS = (
    "there are no overall test metrics, since a party left or too few have test rows to hide each other's; "
    "each site's report has its own"
)


class CoordinatorJob:
    """Its errors tell of names, counts and settings alone, so the submitter may read them."""

    def __init__(
        self, home: Path, request: Request, mailbox: Mailbox, results: Path, publish: Callable[[dict[str, Any]], None]
    ) -> None:
        self.home = home
        self.request = request
        self.mailbox = mailbox
        self.results = results
        self._publish = publish
        self.serving = Serving.load(home)
        self.gate = Gate(COORDINATOR, Kind)
        self.hosts = [self.serving.at] if self.serving.at else []

    def play(self) -> Outcome:
        job = self.request.checked_job()
        if list(job.parties) != list(self.mailbox.parties):
            raise InputError("the job names other parties than it was sent to")
        name = self.request.name
        feature_of(job)  # Loads torch, if the job has a network.
        with run_lock(self.home, name, 30), locked(self.home / "runs" / name), cpu_threads(job.training.threads):
            return self._train(job) if self.request.action == "train" else self._predict(job)

    def _progress(self, stage: str, done: int = 0, total: int = 1) -> None:
        self._publish({"name": self.request.name, "stage": stage, "done": done, "total": total})

    def _round_progress(self, job: Job, checkpoint: Checkpoint) -> Progress:
        """With the latest figures of validation, which the submitter gets in the end anyway."""
        metric = cache(lambda: feature_of(job).task(checkpoint.agreed[1]).metric if checkpoint.agreed else None)

        def publish(stage: str, done: int, total: int) -> None:
            report: dict[str, Any] = {"name": self.request.name, "stage": stage, "done": done, "total": total}
            if total > 1 or done:
                report |= {"round": done, "rounds": total}
            history = next(reversed(checkpoint.stages.values())).history if checkpoint.stages else []
            latest = next((figures for figures in reversed(history) if figures[1] is not None), None)
            if latest:
                report |= {"metric": metric(), "validation_loss": latest[1], "validation_metric": latest[2]}
            self._publish(report)

        return publish

    def _link(self, parties: list[str]) -> Link:
        return Link(self.gate, parties, self.mailbox, hosts=self.hosts)

    def _gather(
        self, link: Link, tag: str, doing: str, in_vain: Callable[[], bool] = lambda: False
    ) -> dict[str, dict[str, Any]]:
        """Each party's message, in the job's order, from those that have not left."""
        answers: dict[str, dict[str, Any]] = {}
        while (awaited := [party for party in link.parties if party not in answers]) and not in_vain():
            there = [party for party in awaited if party not in self.mailbox.departures()]
            self._progress(f"waiting for {', '.join(there or awaited)} {doing}", len(answers), len(link.parties))
            try:
                answer = link.recv_any(awaited, tag, link.now() + 0.2)
            except PartyGoneError:
                break
            if answer:
                answers[answer[0]] = answer[1]
        return {party: answers[party] for party in link.parties if party in answers}

    def _roll_call(self, call: RollCall, fewest: int, remedy: str) -> dict[str, dict[str, Any]]:
        """What the parties that are ready said. No owner is kept waiting for a job that cannot start."""
        link = self._link(list(self.mailbox.parties))

        def refused() -> bool:
            """After a regrouping, a party that cannot come back is merely absent."""
            return not self.request.regroupings and any(one.status for one in self.mailbox.departures().values())

        def in_vain() -> bool:
            return refused() or len(link.parties) - len(self.mailbox.departures()) < fewest

        for party in () if in_vain() else link.parties:
            link.send(party, Kind.SCHEMA, ROLL_CALL, call.model_dump())
        ready = self._gather(link, READY, "to approve and read", in_vain)
        if refused():
            raise InputError("the job cannot start")
        barred = [party for party in load_revocations(Path(self.serving.kit)).parties if party in link.parties]
        if in_vain() and barred:
            raise InputError(f"{', '.join(barred)} {REVOKED}; take it out of the job")
        if in_vain():
            raise InputError(f"the job cannot start without {', '.join(self.mailbox.departures())}; {remedy}")
        return ready

    def _begin(self, parties: list[str], absent: list[str]) -> Link:
        link = self._link(parties)
        for party in parties:
            link.send(party, Kind.SEALED, ROSTER, {"parties": parties, "absent": absent})
        return link

    def _written(self, link: Link, *, by_all: bool) -> list[str]:
        """The parties that have stored their results."""
        written = list(self._gather(link, WRITTEN, "to write the results"))
        if not written or (by_all and len(written) < len(link.parties)):
            raise PartyGoneError(COORDINATOR, [party for party in link.parties if party not in written])
        return written

    def _whys(self, parties: Iterable[str]) -> list[str]:
        left = self.mailbox.departures()
        return [f"{party} {(party in left and left[party].reason) or 'left'}" for party in parties]

    def _lacking(self, written: list[str]) -> list[str]:
        whys = self._whys(party for party in self.mailbox.parties if party not in written)
        return [f"{why}, and has no results from this job" for why in whys]

    def _notes(self, written: list[str], where: str) -> list[str]:
        stored = f"{', '.join(written)}: results are in {where}/{self.request.name} in the site's folder"
        return [f"{note}." for note in (stored, *self._lacking(written))]

    def _previous(self) -> StoredModel | None:
        if not self.request.model:
            return None
        folder = self.home / "runs" / self.request.model / "model"
        if not (folder / CARD).is_file():
            raise InputError(f"--from: the coordinator has no finished run named {self.request.model}")
        return load_model(folder)

    def _checkpoint(self, job: Job, previous: StoredModel | None) -> Checkpoint:
        request = self.request
        out = self.home / "runs" / self.request.name
        checkpoint = Checkpoint(out / CHECKPOINT, settings_identity(job, previous))
        if (out / "result.json").exists():
            raise InputError(
                f"a run named {request.name} has finished; choose another --name, and --from to go on from it"
            )
        if (out / CHECKPOINT).exists() and request.resume:
            checkpoint.restore()
        elif request.overwrite:
            # At once: the sites are about to forget the data from which it was made.
            (out / CHECKPOINT).unlink(missing_ok=True)
        elif (out / CHECKPOINT).exists():
            resume = "" if why_not_resumed(job) or not checkpoint.fits() else "--resume to go on with it, or "
            raise InputError(f"{request.name} is unfinished; add {resume}--overwrite to start afresh")
        self.gate = reopened_gate(COORDINATOR, Kind, checkpoint.ledgers.get(COORDINATOR))
        checkpoint.current_ledgers = lambda: dumped({COORDINATOR: self.gate})
        return checkpoint

    def _train(self, job: Job) -> Outcome:
        if job.topology == "peers" and self.request.model:
            raise InputError('--from: under topology = "peers" no coordinator keeps a model; start afresh')
        reason = why_not_resumed(job)
        if self.request.resume and reason:
            raise InputError(f"--resume: {reason}; start afresh")
        job = without_shares(job) if self.hosts else job
        if self.hosts and job.on_shares:
            raise InputError(hosted_dealer(self.hosts))
        effect = next((one for one in job.effects if one.hides_model), None)
        if self.hosts and effect:
            raise InputError(f"{effect.setting} needs a coordinator that sits at no party, since each holds the key")
        for name in job.own_code if job.topology != "peers" else ():
            if name not in self.serving.models:
                raise InputError(f"the coordinator does not allow the model {name}; start it with --allow-model")
        import_from(self.home)
        earlier = None
        previous = self._previous()
        if previous:
            job = continuing(job, previous)
            earlier = Earlier(version=previous.version(), parties=previous.parties, known=previous.schema.known)
        stopped = self.home / "runs" / self.request.name / CHECKPOINT
        if self.request.resume:
            job = job_as_begun(job, begun_identity(stopped))
        asked = job
        if self.request.resume or not self.request.overwrite:
            job = choosing.as_begun(job, stopped)
        checkpoint = self._checkpoint(job, previous)
        attempt = Attempt(stopped.with_name(SNAPSHOTS), checkpoint.begun)
        attempt.begin()
        request = self.request.model_copy(update={"job": asked.as_dict(), "resume": attempt.resumed})
        choice = job.choice.for_parties() if job.choice and asked.candidates else None
        call = RollCall(request=request, host=self.serving.at, earlier=earlier, choice=choice, attempt=attempt.name)
        fewest = job.threshold if request.resume and job.threshold else len(job.parties)
        link = self._begin(list(self._roll_call(call, fewest, "have its owner run `fedweave federation join`")), [])
        if job.candidates and job.topology != "peers":
            job = job.picking(choosing.coordinator(link, job, self._progress))
            checkpoint.identity = settings_identity(job, previous)
        with self._kept_for_resuming(checkpoint, attempt):
            if job.topology == "peers":
                outcome = self._await_peers(job, link, checkpoint)
            else:
                outcome = self._coordinate(job, link, checkpoint, previous, attempt)
        for party in () if outcome.successor else link.parties:
            link.send(party, Kind.SEALED, FINISHED, {})
        if self.request.resume and not request.resume:
            outcome.notes.insert(0, "There was no checkpoint to resume from, so the run started at its first round.")
        return outcome

    @contextmanager
    def _kept_for_resuming(self, checkpoint: Checkpoint, attempt: Attempt) -> Iterator[None]:
        """A new run that is refused before its first round leaves nothing, so that its name is free again."""
        try:
            yield
        except (InputError, PartyGoneError) as error:
            statuses = [error.exit_status, *(one.status for one in self.mailbox.departures().values())]
            if InputError.exit_status in statuses and not (attempt.resumed or attempt.has_saved or checkpoint.stages):
                checkpoint.give_up()
                attempt.discard()
            elif isinstance(error, PartyGoneError) and checkpoint.path and checkpoint.path.exists():
                error.add_note("once the cause is mended, go on with --resume")
            raise

    def _await_peers(self, job: Job, link: Link, checkpoint: Checkpoint) -> Outcome:
        """They keep all the state. The checkpoint only says that the run is unfinished, and with which settings."""
        if not why_not_resumed(job):
            checkpoint.begin()
        written = self._written(link, by_all=True)
        checkpoint.give_up()
        return Outcome(notes=self._notes(written, "runs"))

    def _coordinate(
        self, job: Job, link: Link, checkpoint: Checkpoint, previous: StoredModel | None, attempt: Attempt
    ) -> Outcome:
        began = time.perf_counter()
        with closing(Lookout(self.serving.kit, self.request, self.mailbox)) as lookout:
            try:
                callbacks = Callbacks(self._round_progress(job, checkpoint), checkpoint, lookout.has_returned)
                start = Start(previous, callbacks=callbacks, resumption=attempt.of(COORDINATOR, checkpoint.save))
                coordinated = feature_of(job).coordinator(link, start)
            except RegroupError as regrouping:
                whys = "; ".join(self._whys(self.mailbox.departures()))
                note = f"{whys}. A party has come back: {regrouping}."
                return Outcome(notes=[note], successor=lookout.hand_over())
        return self._finish(job, link, coordinated, time.perf_counter() - began)

    def _finish(self, job: Job, link: Link, coordinated: Coordinated, seconds: float) -> Outcome:
        """The checkpoint goes only once the parties have stored the model, since resuming hands it out again."""
        self._progress("measuring")
        wanted: dict[Arm, bool] = {
            "alone": self.request.compare,
            "previous": bool(self.request.model),
            "federated": True,
        }
        arms = [arm for arm in wanted if wanted[arm]]
        test, variants, headline = collect_test_totals(link, coordinated.config, arms)
        written = self._written(link, by_all=job.threshold is None)
        warnings = [*self._lacking(written), *about_hosts(self.hosts), *[BEGAN_AGAIN] * coordinated.began_again]
        warnings += about_course(coordinated.config.task, coordinated.fit.curves.get("federated"))
        if all(value is None for value in test["federated"].values()):
            warnings.append(_NO_TOTALS)
        result = Result(
            **description(job, coordinated) | course(coordinated),
            scope="coordinator",
            approximate=True,
            test=test,
            headline=headline,
            variants=variants,
            seconds={"federated": round(seconds, 3)},
            parties={},
            coordinator=traffic({COORDINATOR: self.gate})[COORDINATOR],
            warnings=warnings,
        )
        with new_folder(self.home / "runs" / self.request.name, overwrite=True) as folder:
            # A run that goes on from this one hands the model to every party that is not listed.
            if coordinated.model.weights:
                save_model(replace(coordinated.model, parties=written), folder / "model")
            write_result(result, folder)
            for name in ("result.json", "report.html"):
                shutil.copy(folder / name, self.results)
        return Outcome(notes=self._notes(written, "runs"))

    def _predict(self, job: Job) -> Outcome:
        call = RollCall(request=self.request, host=self.serving.at)
        fewest = len(job.parties)
        stands = self.request.action == "answer"
        remedy = "bring it back" + ", or add --allow-local to have the others predict without it" * (not stands)
        ready = self._roll_call(call, 1 if self.request.allow_local else fewest, remedy)
        versions = {answer["version"] for answer in ready.values()}
        if len(versions) > 1:
            raise InputError(f"the parties hold different models under the name {self.request.model}")
        first = next(iter(ready.values()))
        absent = [party for party in first["needs"] if party not in ready]
        if first["keys"] and not absent:  # The submitted job need not name the model.
            job = Job.unruled(with_overrides(job.as_dict(), first["keys"]))
        link = self._begin(list(ready), absent)
        serve_collectives(link, masked=True)
        feature_of(job).roles.serve(link, job)
        if stands:
            self._stand_by(link)
        notes = self._notes(self._written(link, by_all=True), "predictions")
        local = [f"These are local scores, marked as such, since {', '.join(absent)} is missing."] if absent else []
        return Outcome(notes=[f"Model version {versions.pop()}.", *local, *notes])

    def _stand_by(self, link: Link) -> NoReturn:
        """Each query is a prediction of its own, for which the link calls the coordinator's part."""
        self._progress("waiting for the label holder's desk")
        link.recv_any(link.parties, STANDING)
        self._progress(STANDING)
        while True:
            wait_for_the_end(link, needs_everyone=True)
