"""Jobs that wait for a site's owner. Each is a file, which the owner's answer joins."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fedweave.errors import InputError, RefusalError
from fedweave.runs.federation.site import SiteHome
from fedweave.store.folder import write_text

_STALE_SECONDS = 15
"""A waiting job touches its file more often than this, so one that was killed is not listed."""


def _question(home: SiteHome, ticket: str) -> Path:
    return home.folder / "waiting" / f"{ticket}.txt"


def await_owner(home: SiteHome, ticket: str, summary: str, patience: float, pause: Callable[[float], None]) -> None:
    """Return once the owner has approved. `pause` waits that long, and raises if the job has ended."""
    question = _question(home, ticket)
    answer = question.with_suffix(".answer")
    deadline = time.monotonic() + patience
    write_text(question, summary)
    home.note(f"Job {ticket} waits for you:\n{summary}\nTo agree: fedweave federation approve {home.folder} {ticket}")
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
        question.unlink(missing_ok=True)
        answer.unlink(missing_ok=True)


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
    write_text(_question(home, ticket).with_suffix(".answer"), json.dumps({"approved": approved, "reason": reason}))
    home.note(f"Job {ticket} was {'approved' if approved else 'refused'}.")
