"""The two classes that FLARE may build, and what each lets out when a job fails."""

import json
import time
import traceback
from pathlib import Path
from typing import Any

from fedweave.engines.flare.roles import MailboxController, MailboxExecutor
from fedweave.engines.mailbox import Mailbox, StoppedError, Tap
from fedweave.errors import DivergenceError, FedweaveError, InputError, PartyGoneError, ProtocolError, RefusalError
from fedweave.job import COORDINATOR
from fedweave.runs.federation.request import OUTCOME, Outcome, Request
from fedweave.runs.federation.services import Serving
from fedweave.runs.federation.site import SiteHome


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


def _status(error: Exception) -> int:
    return error.exit_status if isinstance(error, FedweaveError) else 1


class PartyRole(MailboxExecutor):
    def play(self, request: dict[str, Any], mailbox: Mailbox, home: Path) -> None:
        """The job comes from the coordinator's roll call, which may have filled in an earlier model's settings."""
        site = None
        try:
            site = SiteHome(home)
            from fedweave.runs.federation.party import SiteJob  # Loading torch takes a while; heartbeats run by now.

            SiteJob(site, mailbox).play()
        except Exception as error:
            if site is None:
                mailbox.close(_public_reason(error), _status(error))
                raise
            left = mailbox.departures().get(COORDINATOR) if isinstance(error, PartyGoneError) else None
            detail = str(error) if isinstance(error, FedweaveError) else traceback.format_exc()
            site.note(f"The job has ended here: {f'the coordinator {left.reason}' if left and left.reason else detail}")
            mailbox.close(_public_reason(error), _status(error))


class CoordinatorRole(MailboxController):
    def tap(self, request: dict[str, Any], home: Path) -> Tap | None:
        if not Serving.load(home).record:
            return None
        (home / "recordings").mkdir(exist_ok=True)
        file = (home / "recordings" / f"{self.job_id}.frames").open("ab", buffering=0)

        def record(sender: str, receiver: str, frame: bytes) -> None:
            file.write(json.dumps({"format": 1, "from": sender, "to": receiver, "bytes": len(frame)}).encode() + b"\n")
            file.write(frame)

        return record

    def play(self, request: dict[str, Any], mailbox: Mailbox, home: Path) -> None:
        try:
            from fedweave.runs.federation.coordinator import CoordinatorJob

            outcome = CoordinatorJob(home, Request.checked(request), mailbox, self.results, self.publish).play()
        except Exception as error:
            if not isinstance(error, FedweaveError):
                traceback.print_exc()
            outcome = _failure(error, mailbox)
        (self.results / OUTCOME).write_text(outcome.model_dump_json(), encoding="utf-8")
        if outcome.successor:
            mailbox.close("is taking a party back, and goes on in a new job", 1)
        elif outcome.status:
            mailbox.close(f"ended the job: {'; '.join(outcome.problems)}", outcome.status)


def _failure(error: Exception, mailbox: Mailbox) -> Outcome:
    """The parties' own reasons come first, since the coordinator's error mostly follows from them."""
    time.sleep(0.5)  # Lets the goodbyes of parties that failed at the same moment arrive.
    left = {party: one for party, one in mailbox.departures().items() if one.status != 0 and one.reason}
    problems = [f"{party} {one.reason}" for party, one in left.items()]
    if isinstance(error, InputError):
        problems += error.problems
    else:
        problems.append(str(error) if isinstance(error, FedweaveError) else "the coordinator failed; see its log")
    refused = any(one.status == InputError.exit_status for one in left.values())
    return Outcome(status=InputError.exit_status if refused else _status(error), problems=problems)
