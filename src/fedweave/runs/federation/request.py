"""What is submitted, and the first messages of every job. None of it holds private data."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fedweave.data.party import Known
from fedweave.engines.mailbox import MailboxSettings
from fedweave.errors import InputError, RefusalError
from fedweave.job.job import Job
from fedweave.job.rules import unread_keys
from fedweave.settings.choice import Choice

CONTROLLER = "fedweave.runs.federation.roles.CoordinatorRole"
EXECUTOR = "fedweave.runs.federation.roles.PartyRole"

ROLL_CALL = "the job"
READY = "readiness"
ROSTER = "who takes part"
WRITTEN = "that the results are written"
STANDING = "standing by for queries"
FINISHED = "that the run has finished"
OUTCOME = "outcome.json"
UNKNOWN_REQUEST = "the request is not one that this fedweave knows; use one version everywhere"

RunName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$")]
"""It names a folder on every machine."""


class _Form(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Request(_Form):
    format: Literal[1] = 1
    action: Literal["train", "predict", "answer"]
    name: RunName
    job: dict[str, Any]
    """The job's keys. Its tables are data names, which each site looks up in its own site file."""
    model: RunName | None = None
    """The run to predict with, or to go on from."""
    compare: bool = True
    resume: bool = False
    overwrite: bool = False
    """Give up an unfinished run of this name. A finished one is never replaced."""
    allow_local: bool = False
    at_round: int | None = None
    regroupings: int = 0

    @classmethod
    def checked(cls, keys: dict[str, Any]) -> "Request":
        try:
            return cls.model_validate(keys)
        except ValidationError as error:
            odd = next((found for found in error.errors() if found["loc"][0] in ("name", "model")), None)
            if odd:
                raise RefusalError(
                    f"{odd['input']!r:.120} cannot name a run; use up to 100 letters, digits, '_', '-' and '.'"
                ) from None
            raise RefusalError(UNKNOWN_REQUEST) from None

    def checked_job(self) -> Job:
        try:
            job = Job(**self.job)
        except InputError as error:
            raise RefusalError(error.problems) from None
        if job.simulation.active:
            raise RefusalError("[simulation] imitates a federation on one machine; remove it to run on real ones")
        if job.model.weights is not None and self.action == "train":
            raise RefusalError(
                "model.weights: names a file, and a job may name none on another machine; remove the key, "
                "and have the model's function load the file at each machine"
            )
        problems = list(job.spec.unsendable())
        if problems:
            raise RefusalError(problems)
        starts_afresh = self.action == "train" and not (self.model or self.resume)
        unread = list(unread_keys(job)) if starts_afresh else []
        if unread:
            raise RefusalError(unread)
        for name, party in job.parties.items():
            for key, source in party.files().items():
                if not data_names(source):
                    raise RefusalError(f"parties.{name}.{key}: must be a data name from that party's site file")
        return job


def data_names(source: Any) -> list[str]:
    """The names in a job's entry for one table. Empty if it holds anything else."""
    if isinstance(source, dict):
        typed = [data_names(part) for part in source.values()]
        return [name for names in typed for name in names] if all(typed) else []
    names = source if isinstance(source, list) else [source]
    return names if all(isinstance(name, str) for name in names) else []


class Earlier(_Form):
    """What a site must know of the model that a run goes on from."""

    version: str
    parties: list[str]
    known: Known


class RollCall(_Form):
    request: Request
    """With the earlier model's settings filled in, and `resume` only if there is a checkpoint."""
    host: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] | None
    """The party at which the coordinator sits."""
    earlier: Earlier | None = None
    choice: Choice | None = None
    """That of the stopped run, where the job leaves it to the data."""
    attempt: str = ""
    """Names this start of the run in each role's own checkpoints."""


class Outcome(_Form):
    """How a job ended, for the submitter."""

    format: Literal[1] = 1
    status: int = 0
    problems: list[str] = []
    notes: list[str] = []
    successor: str | None = None
    """The job that goes on with the run, after a party has come back."""


def mailbox_settings(job: Job) -> MailboxSettings:
    keys = job.federation
    return MailboxSettings(
        timeout=keys.timeout, message_limit=keys.message_limit, piece_size=keys.piece_size, start_timeout=120
    )


def import_from(home: Path) -> None:
    """Let the users' own models that an owner allows be kept in that owner's folder."""
    if str(home) not in sys.path:
        sys.path.append(str(home))


@contextmanager
def run_lock(home: Path, name: str, patience: float) -> Iterator[None]:
    """Keeps two jobs from working on one run. It waits a little, for a job that is handing over."""
    try:
        lock = FileLock(home / "locks" / name).acquire(timeout=patience, poll_interval=0.2)
    except Timeout:
        raise RefusalError(f"another job is still working on {name}; wait for it, or stop it") from None
    with lock:
        yield
