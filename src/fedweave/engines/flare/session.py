"""Submits jobs to the server and follows them."""

import json
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from fedweave.engines.flare import workspace
from fedweave.engines.flare.contact import ServerUnreachableError, check_standing
from fedweave.engines.flare.extra import require_flare
from fedweave.engines.flare.internals import tune_flare
from fedweave.engines.flare.kit import Kit, admin_name, name_problems, party_name, site_name
from fedweave.engines.flare.order import AWAITED, DEPARTURES, PROGRESS, RESULTS, UNTITLED, Order, write_job
from fedweave.engines.flare.revocations import load_revocations, refuse_revoked
from fedweave.engines.mailbox import Departure, MailboxSettings
from fedweave.errors import FedweaveError, InputError

Phase = Literal["waiting", "running", "completed", "failed", "aborted", "abandoned"]
"""A job is abandoned if the server ended before it did."""

_PHASES: dict[str, Phase] = {
    "SUBMITTED": "waiting",
    "DISPATCHED": "waiting",
    "RUNNING": "running",
    "FINISHED:COMPLETED": "completed",
    "FINISHED:ABORTED": "aborted",
    "FINISHED:ABANDONED": "abandoned",
}
_NEVER_ARCHIVED = ("FINISHED:ABANDONED", "FINISHED:FAILED_TO_RUN", "FINISHED:CAN_NOT_SCHEDULE")


@dataclass(frozen=True)
class JobState:
    id: str
    title: str | None
    phase: Phase
    submitted: datetime
    parties: tuple[str, ...]
    """Those that were reachable when it was submitted."""
    detail: str
    """FLARE's own words."""

    @property
    def finished(self) -> bool:
        return self.phase not in ("waiting", "running")


class Session:
    """Made by `open_session`, for one thread. Every method raises `FedweaveError` on failure."""

    def __init__(self, kit: Kit, flare: Any, scratch: Path) -> None:
        self.kit = kit
        self._flare = flare
        self._scratch = scratch

    def registered(self) -> list[str]:
        """The parties that have joined since the server started, whether or not they are still there."""
        with _translated(self.kit):
            return [party_name(client.name) for client in self._flare.get_system_info().client_info]

    def reachable(self, parties: Sequence[str]) -> list[str]:
        """Those of the parties whose sites answer now. One that is cut off delays this by a few seconds."""
        from nvflare.fuel.flare_api.api_spec import InvalidTarget, NoClientsAvailable

        known = self.registered()
        with _translated(self.kit):
            replies: list[dict[str, Any]] = []
            sites = [site_name(party) for party in parties if party in known]
            if sites:
                with suppress(InvalidTarget, NoClientsAvailable):
                    replies = self._flare.get_client_job_status(sites) or []
        answered = {reply["client_name"] for reply in replies if reply["status"] not in ("no_reply", "error")}
        return [party for party in parties if site_name(party) in answered]

    def submit(
        self,
        request: dict[str, Any],
        parties: Sequence[str],
        settings: MailboxSettings,
        *,
        controller: str,
        executor: str,
        title: str = UNTITLED,
    ) -> str:
        """Start a job at those of the parties that are reachable, and return its id. The rest are gone from the start.

        Args:
            request: any JSON. Every role gets it unchanged.
            controller: the dotted path with which the server was started; `executor` likewise for the sites.
        """
        problems = name_problems(parties)
        if problems:
            raise InputError(problems)
        present = self.reachable(parties)
        if not present:
            raise FedweaveError(f"none of the parties ({', '.join(parties)}) is connected to the server")
        with tempfile.TemporaryDirectory(dir=self._scratch) as scratch:
            folder = Path(scratch) / "job"
            order = Order(request, tuple(parties), settings)
            write_job(folder, order, present, controller=controller, executor=executor, title=title)
            self._flare.set_timeout(60)  # Giving up early would leave a job whose id nobody knows.
            try:
                with _translated(self.kit):
                    return str(self._flare.submit_job(str(folder)))
            finally:
                self._flare.unset_timeout()

    def state(self, job: str) -> JobState:
        with _translated(self.kit, job):
            return _state(self._flare.get_job_meta(job))

    def jobs(self) -> list[JobState]:
        """All that the server knows, oldest first."""
        with _translated(self.kit):
            listed = [self._flare.get_job_meta(job["job_id"]) for job in self._flare.list_jobs()]
        return sorted(map(_state, listed), key=lambda state: state.submitted)

    def wait(self, job: str, seconds: float | None = None) -> JobState:
        """The job's state once it has finished, or after this long."""
        started = time.monotonic()
        while not (state := self.state(job)).finished and (seconds is None or time.monotonic() - started < seconds):
            time.sleep(0.25)
        return state

    def progress(self, job: str) -> dict[str, Any] | None:
        """What the coordinator published last. None before it has, and once the job has ended."""
        return self._ask(job, PROGRESS) or None

    def awaited(self, job: str) -> list[str]:
        """The parties that a running job's coordinator waits for."""
        return self._ask(job, AWAITED) or []

    def _ask(self, job: str, topic: str) -> Any:
        from nvflare.fuel.flare_api.api_spec import InternalError, JobNotRunning, NoConnection, NoReply

        # A job that is just ending leaves the question unanswered, which FLARE takes for a lost connection.
        with _translated(self.kit, job), suppress(JobNotRunning, NoConnection, NoReply, InternalError):
            return json.loads(self._flare.do_app_command(job, topic, None).get(topic, "null"))
        return None

    def abort(self, job: str) -> None:
        """Ask every role to stop. Does nothing to a finished job."""
        # FLARE marks a job that it is just starting as aborted, and then runs it all the same.
        deadline = time.monotonic() + 30
        while self.state(job).detail.startswith("DISPATCHED") and time.monotonic() < deadline:
            time.sleep(0.1)
        with _translated(self.kit, job):
            self._flare.abort_job(job)

    def download(self, job: str, folder: Path) -> dict[str, Departure]:
        """Copy a finished job's results into the folder. Returns how its roles left, as the coordinator saw it.

        Both are empty if the job never started or was abandoned; the departures also if the coordinator was killed.
        """
        with _translated(self.kit, job):
            if self.state(job).detail.startswith(_NEVER_ARCHIVED):
                return {}
            fetched = Path(self._flare.download_job_result(job))
        try:
            results = fetched / "workspace" / RESULTS
            departures = fetched / "workspace" / DEPARTURES
            if results.is_dir():
                shutil.copytree(results, folder, dirs_exist_ok=True)
            left = json.loads(departures.read_text()) if departures.exists() else {}
            return {role: Departure(**keys) for role, keys in left.items()}
        finally:
            shutil.rmtree(fetched, ignore_errors=True)


def _await_server(kit: Kit, patience: float) -> None:
    """FLARE would give the same words for a revoked kit, a foreign one, a closed port and a proxy's refusal."""
    known = load_revocations(kit.folder)
    refuse_revoked(kit, known)
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        with suppress(ServerUnreachableError):
            check_standing(kit, known)
            return
        time.sleep(0.5)
    check_standing(kit, known)


@contextmanager
def open_session(kit: Kit, *, patience: float = 10) -> Iterator[Session]:
    """Log in with the submitter's or the coordinator's kit, trying for `patience` seconds."""
    require_flare()
    kit.require("submitter", "coordinator")
    _await_server(kit, patience)
    from nvflare.fuel.flare_api import flare_api

    tune_flare()
    with tempfile.TemporaryDirectory(prefix="fedweave-") as scratch:
        workspace.write_admin(kit, Path(scratch))
        with _translated(kit):
            flare = flare_api.Session(admin_name(kit.member), scratch)
        try:
            with _translated(kit):
                flare.try_connect(patience)
            yield Session(kit, flare, Path(scratch))
        finally:
            with suppress(Exception):
                flare.close()


def _state(meta: dict[str, Any]) -> JobState:
    troubles = [line for line in meta.get("job_deploy_detail") or [] if not line.endswith(": OK")]
    sites = [site for deployed in meta["deploy_map"].values() for site in deployed if site != "server"]
    return JobState(
        id=meta["job_id"],
        title=None if meta["name"] == UNTITLED else meta["name"],
        phase=_PHASES.get(meta["status"], "failed"),
        submitted=datetime.fromtimestamp(meta["submit_time"], UTC),
        parties=tuple(map(party_name, sites)),
        detail="; ".join([meta["status"], *troubles]),
    )


@contextmanager
def _translated(kit: Kit, job: str = "") -> Iterator[None]:
    from nvflare.fuel.flare_api import api_spec

    server = f"the server at {kit.federation.host}:{kit.federation.port}"
    try:
        yield
    except FedweaveError:
        raise
    except api_spec.JobNotFound:
        raise InputError(f"{server} has no job {job!r}") from None
    except api_spec.JobNotDone:
        raise FedweaveError(f"job {job} has not finished") from None
    except (api_spec.NoConnection, api_spec.SessionClosed) as error:
        raise ServerUnreachableError(f"cannot reach {server}; check that it runs") from error
    except Exception as error:
        raise FedweaveError(f"{server}: {error}") from error
