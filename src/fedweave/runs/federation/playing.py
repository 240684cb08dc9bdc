"""Plays one role of a submitted job over a mailbox, and decides what it lets out when the job fails."""

import math
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fedweave.engines.mailbox import Mailbox, StoppedError
from fedweave.errors import DivergenceError, FedweaveError, InputError, PartyGoneError, ProtocolError, RefusalError
from fedweave.names import COORDINATOR
from fedweave.runs.federation.request import OUTCOME, Outcome, Request
from fedweave.runs.federation.shutout import heeding_revocations, refuse_if_outdated
from fedweave.runs.federation.site import SiteHome, note

GRACE_SECONDS = 0.5
"""For the goodbyes of parties that failed at the same moment."""


def _public_reason(error: Exception) -> str:
    """Only errors that are known to hold no value, path or row of a site's data are passed on."""
    if isinstance(error, RefusalError):
        return f"refused: {'; '.join(error.problems)}"
    if isinstance(error, PartyGoneError | StoppedError):
        return ""
    if isinstance(error, DivergenceError | ProtocolError):
        return f"stopped: {error}"
    if isinstance(error, InputError):
        return "cannot use its data or its site file for this job; its owner has the details in the site's log.txt"
    return "stopped on an error; its owner has the details in the site's log.txt"


def _private_detail(error: Exception, mailbox: Mailbox) -> str:
    if not isinstance(error, FedweaveError):
        return traceback.format_exc()
    own = mailbox.departures().get(mailbox.name)
    if own and own.status == InputError.exit_status:
        return f"this site {own.reason}"
    left = mailbox.departures() if isinstance(error, PartyGoneError) else {}
    if mailbox.name in left:
        return f"the coordinator gave this site up, since it {left[mailbox.name].reason}"
    if COORDINATOR in left and left[COORDINATOR].reason:
        return f"the coordinator {left[COORDINATOR].reason}"
    return str(error)


def _status(error: Exception) -> int:
    return error.exit_status if isinstance(error, FedweaveError) else 1


def play_party(mailbox: Mailbox, site_file: Path) -> None:
    try:
        home = SiteHome(site_file)
        with heeding_revocations(home.kit.folder, mailbox):
            # Loading torch takes a while, so it waits until the heartbeats run and revocations are heeded.
            from fedweave.runs.federation.party import SiteJob
            from fedweave.runs.federation.party_jobs import predict, train
            from fedweave.runs.federation.queries import answer

            with SiteJob.called(home, mailbox) as site:
                {"train": train, "predict": predict, "answer": answer}[site.request.action](site)
    except Exception as error:
        note(site_file.parent, f"The job has ended here: {_private_detail(error, mailbox)}")
        mailbox.close(_public_reason(error), _status(error))


def play_coordinator(
    request: dict[str, Any],
    mailbox: Mailbox,
    home: Path,
    results: Path,
    publish: Callable[[dict[str, Any]], None],
    submitted: float = math.inf,
) -> None:
    """Leaves the `Outcome` in `results`, beside all else that the submitter gets.

    Args:
        submitted: when the job was taken, as a Unix time, if it may have waited since.
    """
    try:
        checked = Request.checked(request)
        publish({"name": checked.name, "stage": "starting", "done": 0, "total": 1})
        from fedweave.runs.federation.coordinator import CoordinatorJob

        job = CoordinatorJob(home, checked, mailbox, results, publish)
        with heeding_revocations(Path(job.serving.kit), mailbox):
            refuse_if_outdated(Path(job.serving.kit), submitted)
            outcome = job.play()
    except Exception as error:
        if not isinstance(error, FedweaveError):
            traceback.print_exc()
        outcome = _failure(error, mailbox)
    (results / OUTCOME).write_text(outcome.model_dump_json(), encoding="utf-8")
    if outcome.successor:
        mailbox.close("is taking a party back, and goes on in a new job", 1)
    elif outcome.status:
        mailbox.close(f"ended the job: {'; '.join(outcome.problems)}", outcome.status)


def _failure(error: Exception, mailbox: Mailbox) -> Outcome:
    """The parties' own reasons come first, since the coordinator's error mostly follows from them."""
    time.sleep(GRACE_SECONDS)
    left = {party: one for party, one in mailbox.departures().items() if one.status != 0 and one.reason}
    problems = [f"{party} {one.reason}" for party, one in left.items()]
    if isinstance(error, InputError):
        problems += error.problems
    else:
        problems.append(str(error) if isinstance(error, FedweaveError) else "the coordinator failed; see its log")
    problems += getattr(error, "__notes__", []) if isinstance(error, FedweaveError) else []
    refused = any(one.status == InputError.exit_status for one in left.values())
    return Outcome(status=InputError.exit_status if refused else _status(error), problems=problems)
