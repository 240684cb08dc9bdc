"""How a federation stands: who is connected, and where each job is. `federation status --json` prints just this."""

import os
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from fedweave.engines.flare.kit import load_kit
from fedweave.engines.flare.revocations import load_revocations
from fedweave.engines.flare.session import JobState, Phase, Session, open_session
from fedweave.runs.federation.request import STANDING

_LATEST = 20


class PartyStatus(BaseModel):
    connected: bool
    revoked: bool


class JobStatus(BaseModel):
    """All from `stage` on is known only while the job runs."""

    id: str
    name: str | None
    submitted: datetime
    state: Phase
    parties: list[str]
    stage: str | None = None
    round: int | None = None
    rounds: int | None = None
    """The most that the stage may take."""
    metric: str | None = None
    validation_metric: float | None = None
    validation_loss: float | None = None
    """Of the latest round that was validated, as far as the coordinator is told them."""
    waiting_for: list[str] = []

    def in_words(self) -> str:
        parts = [self.stage] if self.stage else []
        if self.round is not None:
            parts.append(f"round {self.round} of {self.rounds}")
        if self.validation_metric is not None:
            parts.append(f"{self.metric} {self.validation_metric:.4g}")
        elif self.validation_loss is not None:
            parts.append(f"loss {self.validation_loss:.4g}")
        if self.waiting_for and not str(self.stage).startswith("waiting"):
            parts.append(f"waiting for {' and '.join(self.waiting_for)}")
        return ", ".join(parts)


class Status(BaseModel):
    format: Literal[1] = 1
    federation: str
    certificate_expires: datetime
    """That of the kit which asked."""
    parties: dict[str, PartyStatus]
    jobs: list[JobStatus]
    """The latest and all that still run, oldest first."""


def _job(session: Session, state: JobState) -> JobStatus:
    keys: dict[str, Any] = {"id": state.id, "name": state.title, "submitted": state.submitted, "parties": state.parties}
    report = None if state.finished else session.progress(state.id)
    if report and report["stage"] != STANDING:
        keys["waiting_for"] = session.awaited(state.id)
    return JobStatus.model_validate({**keys, "state": state.phase, **(report or {})})


def status(kit_folder: str | os.PathLike[str]) -> Status:
    kit = load_kit(Path(kit_folder))
    with open_session(kit) as session:
        revoked = load_revocations(kit.folder).parties
        # A party that was admitted later is not in this kit.
        names = list(dict.fromkeys([*kit.federation.parties, *session.registered()]))
        reachable = session.reachable([name for name in names if name not in revoked])
        states = session.jobs()
        jobs = [_job(session, state) for state in states if not state.finished or state in states[-_LATEST:]]
    parties = {name: PartyStatus(connected=name in reachable, revoked=name in revoked) for name in names}
    return Status(federation=kit.federation.name, certificate_expires=kit.expires, parties=parties, jobs=jobs)
