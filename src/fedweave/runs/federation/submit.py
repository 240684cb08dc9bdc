"""What a submitter does: send a job, follow it, ask how things stand, and stop it."""

import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedweave.engines.flare.kit import Kit, load_kit
from fedweave.engines.flare.session import ServerUnreachableError, Session, open_session
from fedweave.errors import FedweaveError, InputError
from fedweave.job.files import JobSource, load_job
from fedweave.progress import Progress, quiet
from fedweave.runs.federation.request import CONTROLLER, EXECUTOR, OUTCOME, STANDING, Outcome, Request, mailbox_settings
from fedweave.runs.resume import why_not_resumed
from fedweave.store.folder import check_target, locking_out, new_folder
from fedweave.store.result import Result

_MOST_LOGINS = 20


@dataclass(frozen=True)
class Submitted:
    result: Result | None
    """The coordinator's totals. None for a prediction, and where there is no aggregator."""
    notes: list[str]


def _follow(session: Session, job_id: str, progress: Progress, folder: Path, remedy: str) -> Outcome:
    while not (state := session.wait(job_id, 0.5)).finished:
        report = session.progress(job_id)
        if report:
            progress(report["stage"], report["done"], report["total"])
    session.download(job_id, folder)
    if state.phase == "aborted":
        raise FedweaveError(f"the job was stopped; you can {remedy}")
    if not (folder / OUTCOME).exists():
        raise FedweaveError(f"the coordinator left the run ({state.detail}); once all are back, {remedy}")
    outcome = Outcome.model_validate_json((folder / OUTCOME).read_bytes())
    (folder / OUTCOME).unlink()
    return outcome


class _Follower:
    """Keeps a session open, and logs in again after an outage that the job itself would survive."""

    def __init__(self, kit: Kit, patience: float, remedy: str) -> None:
        self._kit = kit
        self._patience = patience
        self._remedy = remedy
        self._stack = ExitStack()
        self.session = self._stack.enter_context(open_session(kit))

    def outcome(self, job_id: str, progress: Progress, folder: Path) -> Outcome:
        try:
            for _ in range(_MOST_LOGINS):
                with suppress(ServerUnreachableError):
                    return _follow(self.session, job_id, progress, folder, self._remedy)
                progress("waiting for the coordinator", 0, 1)
                self.close()
                self.session = self._stack.enter_context(open_session(self._kit, patience=self._patience))
            return _follow(self.session, job_id, progress, folder, self._remedy)
        except ServerUnreachableError as error:
            cause = f"the coordinator has left or cannot be reached: {error}"
            raise FedweaveError(f"{cause}; once all are back, {self._remedy}") from None
        except KeyboardInterrupt:
            raise FedweaveError(f"no longer following job {job_id}, which goes on; `federation stop` ends it") from None

    def close(self) -> None:
        self._stack.close()


def _send(kit: Path, request: Request, folder: Path, progress: Progress, on_start: Callable[[str], None]) -> list[str]:
    job = request.checked_job()
    notes: list[str] = []
    resumable = request.action == "train" and not why_not_resumed(job)
    remedy = "go on with --resume" if resumable else "submit it again"
    with closing(_Follower(load_kit(kit), job.federation.timeout, remedy)) as follower:
        progress("submitting", 0, 1)
        parties = list(job.parties)
        settings = mailbox_settings(job)
        job_id: str | None = follower.session.submit(
            request.model_dump(), parties, settings, controller=CONTROLLER, executor=EXECUTOR, title=request.name
        )
        while job_id:
            on_start(job_id)
            outcome = follower.outcome(job_id, progress, folder)
            notes = notes + outcome.notes
            job_id = outcome.successor
    if outcome.status == InputError.exit_status:
        raise InputError(outcome.problems)
    if outcome.status:
        raise FedweaveError("\n".join(outcome.problems))
    return notes


@locking_out
def submit(
    job: JobSource,
    kit: str | os.PathLike[str],
    name: str,
    out: str | os.PathLike[str] | None = None,
    *,
    compare: bool = True,
    resume: bool = False,
    start_from: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: Progress = quiet,
    on_start: Callable[[str], None] = lambda job_id: None,
) -> Submitted:
    """Train across the federation's machines, and wait for the end.

    Args:
        job: as for a local run, but its tables are data names that each site looks up.
        name: of the run, and of its folder at every site.
        out: where to put the coordinator's `result.json` and `report.html`.
        compare: have each site also train alone.
        start_from: the name of a finished run to go on from.
        overwrite: give up an unfinished run of this name, and replace an earlier `out`.
        on_start: called with the id of each job that works on the run.
    """
    keys = {
        "action": "train",
        "name": name,
        "job": load_job(job, overrides, anchor=False).as_dict(),
        "model": start_from,
    }
    request = Request.checked(keys | {"compare": compare, "resume": resume, "overwrite": overwrite})
    if out is not None:
        check_target(Path(out), overwrite=overwrite)
    with tempfile.TemporaryDirectory() as scratch:
        notes = _send(Path(kit), request, Path(scratch), progress, on_start)
        path = Path(scratch) / "result.json"
        if out is not None and path.exists():
            with new_folder(Path(out), overwrite=overwrite) as folder:
                shutil.copytree(scratch, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        return Submitted(Result.model_validate_json(path.read_bytes()) if path.exists() else None, notes)


def predict(
    run: str,
    job: JobSource,
    kit: str | os.PathLike[str],
    name: str | None = None,
    *,
    allow_local: bool = False,
    at_round: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    progress: Progress = quiet,
) -> Submitted:
    """Have each site score the data that the job names with its model from `run`. The scores stay there."""
    name = name or f"{run[:80]}-{datetime.now(UTC):%Y%m%d-%H%M%S}"
    keys = {"action": "predict", "name": name, "job": load_job(job, overrides, anchor=False).as_dict(), "model": run}
    with tempfile.TemporaryDirectory() as scratch:
        request = Request.checked(keys | {"allow_local": allow_local, "at_round": at_round})
        return Submitted(None, _send(Path(kit), request, Path(scratch), progress, lambda job_id: None))


class _StandingByError(Exception):
    """Ends the following of a job that has no end."""


def stand(
    run: str,
    job: JobSource,
    kit: str | os.PathLike[str],
    *,
    overrides: Mapping[str, Any] | None = None,
    progress: Progress = quiet,
) -> str:
    """Start the job that scores single ids with the model from `run`. Returns its name once it takes queries."""

    def until_standing(stage: str, done: int, total: int) -> None:
        if stage == STANDING:
            raise _StandingByError
        progress(stage, done, total)

    keys = {"action": "answer", "name": f"{run[:90]}-queries", "job": load_job(job, overrides, anchor=False).as_dict()}
    request = Request.checked(keys | {"model": run})
    with tempfile.TemporaryDirectory() as scratch, suppress(_StandingByError):
        _send(Path(kit), request, Path(scratch), until_standing, lambda job_id: None)
    return request.name


def stop(kit: str | os.PathLike[str], which: str | None = None) -> list[str]:
    """End the running job with this id or run name, or the only one. Its checkpoint is kept. Returns the ids."""
    with open_session(load_kit(Path(kit))) as session:
        running = {
            state.id: (session.progress(state.id) or {}).get("name") for state in session.jobs() if not state.finished
        }
        chosen = [job_id for job_id, name in running.items() if which in (None, job_id, name)]
        if which is None and len(chosen) > 1:
            raise InputError(f"several jobs are running; name one of {', '.join(running)}")
        if which is not None and not chosen:
            raise InputError(f"no running job is called {which!r}; see `fedweave federation status`")
        for job_id in chosen:
            session.abort(job_id)
            session.wait(job_id, 60)
    return chosen
